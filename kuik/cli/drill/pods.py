"""Builds the pods of a drill. No I/O happens here.

A pod that pulls has one image, as its first init container, with a command that no image has. That fails once the
image is pulled, and nothing after it starts.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from kuik.cli.context.temporary_pods import NO_SIDECAR_ANNOTATIONS, NO_SIDECAR_LABELS
from kuik.resources.pods import COPIES_FIRST, DRILL_LABEL
from kuik.resources.selectors import Selector
from kuik.resources.templates import dig
from kuik.routing.records import Records

PULLER = "pull"
_OTHER_VALUE = "kuik-drill"
_NO_AGENTS = {"admission.datadoghq.com/enabled": "false"}
# They decide how the image is pulled, and whether policies take the pod.
_OF_POD = (
    "serviceAccountName",
    "imagePullSecrets",
    "securityContext",
    "tolerations",
    "runtimeClassName",
    "hostNetwork",
    "hostUsers",
    "os",
)
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
# The kubelet of a full node refuses a pod that requests anything.
_SMALL = {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "100m", "memory": "64Mi"}}


class DrillSetting(NamedTuple):
    """What all pods of one drill share."""

    run_id: str
    namespace: str
    namespace_uid: str
    lifetime: int
    """The seconds after which the kubelet ends a pod."""
    routing_labels: Collection[str]
    """The keys that kuik's resources and its webhook select pods by."""
    selectors: Sequence[Selector]
    """Those of the namespace's Services and disruption budgets."""
    copies_first: bool = False

    @property
    def label(self) -> dict[str, str]:
        return {DRILL_LABEL: self.run_id + (COPIES_FIRST if self.copies_first else "")}

    @property
    def command(self) -> list[str]:
        return [f"/kuik-drill-starts-nothing-{self.run_id}"]


def trial_pod(template: Mapping[str, Any], setting: DrillSetting, *, in_outage: bool = True) -> dict[str, Any]:
    """Returns a workload's next pod, for a dry run."""
    labels = (dig(template, "metadata", "labels") or {}) | (setting.label if in_outage else {})
    metadata = _metadata(labels, dig(template, "metadata", "annotations") or {}, setting)
    return {"metadata": metadata | {"name": f"kuik-drill-{setting.run_id}"}, "spec": template["spec"]}


def with_small_resources(pod: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a pod that fits a quota which is nearly used up. A real replacement would take another's share."""
    spec = {key: value for key, value in pod["spec"].items() if key != "resources"}
    for field in spec.keys() & {"initContainers", "containers"}:
        spec[field] = [each | {"resources": _SMALL} for each in spec[field]]
    return {**pod, "spec": spec}


def pulling_pods(
    template: Mapping[str, Any], container: Mapping[str, Any], image: str, setting: DrillSetting
) -> list[dict[str, Any]]:
    """Returns pods that would pull an image for a workload, without a name and a node.

    The first has as little of the workload as routing needs, so that no other tool takes it for one of its pods. The
    others are for policies that ask for resources, and for labels or annotations.
    """
    labels = dig(template, "metadata", "labels") or {}
    for_routing = {key: value for key, value in labels.items() if key in setting.routing_labels}
    selecting = {key for each in setting.selectors if each.selects(labels) for key in each.keys & labels.keys()}
    unselected = labels | dict.fromkeys(selecting, _OTHER_VALUE) | for_routing
    annotations = dig(template, "metadata", "annotations") or {}
    own_annotations = {key: value for key, value in annotations.items() if key not in Records().by_annotation()}
    resources = {
        bound: {name: amount for name, amount in amounts.items() if name in ("cpu", "memory", "ephemeral-storage")}
        for bound, amounts in container.get("resources", {}).items()
        if bound in _SMALL
    }
    variants: list[tuple[Any, Any, Any]] = [
        (for_routing, {}, _SMALL),
        (for_routing, {}, resources),
        (unselected, own_annotations, resources),
    ]
    return [
        {
            "metadata": _metadata(
                its_labels | NO_SIDECAR_LABELS | _NO_AGENTS | setting.label,
                its_annotations | NO_SIDECAR_ANNOTATIONS,
                setting,
            ),
            "spec": _pulling_spec(template["spec"], container, image, its_resources, setting),
        }
        for its_labels, its_annotations, its_resources in variants
    ]


def placed(pod: Mapping[str, Any], name: str, node: str) -> dict[str, Any]:
    """Names a pod's node itself: a pod that waits for the scheduler could preempt others, or have a node added."""
    return {"metadata": pod["metadata"] | {"name": name}, "spec": pod["spec"] | {"nodeName": node}}


def why_unfit(admitted: Mapping[str, Any], setting: DrillSetting) -> str:
    """Says how admission has changed a pulling pod so that it would run a program, or prove nothing."""
    first: Mapping[str, Any] = next(iter(admitted["spec"].get("initContainers", ())), {})
    if first.get("name") != PULLER:
        return f"another webhook puts the container {first.get('name')} first, and that would run"
    if first.get("command") != setting.command:
        return "another webhook changes the pod's command, and that would run"
    if first.get("imagePullPolicy") != "Always":
        return "another webhook changes the pull policy, so the node might not ask the registry"
    return ""


def _metadata(labels: Mapping[str, str], annotations: Mapping[str, str], setting: DrillSetting) -> dict[str, Any]:
    # No controller adopts a pod that has one.
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": setting.namespace, "uid": setting.namespace_uid}
    return {"labels": labels, "annotations": annotations, "ownerReferences": [owner | {"controller": True}]}


def _pulling_spec(
    spec: Mapping[str, Any], container: Mapping[str, Any], image: str, resources: object, setting: DrillSetting
) -> dict[str, Any]:
    common = {
        "image": image,
        "imagePullPolicy": "Always",
        "command": setting.command,
        "resources": resources,
        "securityContext": container.get("securityContext", {}),
    }
    probes = {name: probe for name, probe in spec["containers"][0].items() if name in _PROBES}
    return {field: spec[field] for field in _OF_POD if field in spec} | {
        "initContainers": [common | {"name": PULLER}],
        "containers": [common | probes | {"name": "never-starts"}],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": setting.lifetime,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
