"""Builds the pod that a controller would create in place of an evicted one. No I/O happens here."""

import copy
from typing import Any

from kuik.cli.context.whole_pod import WholePod, without_rewrites
from kuik.resources.templates import dig, template_path

_CONTROLLERS_LABELS = (
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "pod-template-generation",
    "statefulset.kubernetes.io/pod-name",
)


def successor_of(pod: WholePod, controller: dict[str, Any]) -> dict[str, Any]:
    """Returns the next pod as admission would receive it.

    Only Kubernetes' own controllers are known to follow their template. For another, the pod itself is the model.
    """
    template = _from_template(pod, controller) if template_path(controller) else without_rewrites(pod)
    owner = {key: value for key, value in (pod.controller or {}).items() if key != "blockOwnerDeletion"}
    metadata = {
        "generateName": pod.item["metadata"].get("generateName") or f"{pod.name}-",
        "labels": dig(template, "metadata", "labels") or {},
        "annotations": dig(template, "metadata", "annotations") or {},
        "ownerReferences": [owner],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _from_template(pod: WholePod, controller: dict[str, Any]) -> dict[str, Any]:
    template: dict[str, Any] = copy.deepcopy(controller["spec"]["template"])
    added = {key: value for key, value in pod.pod.labels.items() if key in _CONTROLLERS_LABELS}
    template["metadata"]["labels"] = template["metadata"].get("labels", {}) | added
    claims = {dig(each, "metadata", "name") for each in controller["spec"].get("volumeClaimTemplates", ())}
    own = [each for each in template["spec"].get("volumes", ()) if each["name"] not in claims]
    template["spec"]["volumes"] = own + [each for each in pod.item["spec"].get("volumes", ()) if each["name"] in claims]
    return template
