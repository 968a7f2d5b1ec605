"""Pods that are created with `dryRun`, so that they pass all of admission and are never stored."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.temporary_pods import dry_run
from kuik.cli.doctor.checks import Check
from kuik.cli.doctor.processes import deployed_processes
from kuik.cluster.api import Api, ApiError
from kuik.cluster.hooks import find_registration
from kuik.cluster.listing import list_all
from kuik.credentials.injection import pull_path
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.model import Mirror
from kuik.resources.namespaces import read_namespace
from kuik.resources.pods import STATIC_POD_ANNOTATION
from kuik.resources.selectors import Selector
from kuik.resources.templates import dig
from kuik.routing.records import REWRITES
from kuik.routing.resource_cache import NAMESPACES

MAX_NAMESPACES = 20
SAMPLE = Reference("registry.k8s.io", "pause", "3.10")
_PODS_READ = 50
_DRY_RUN_FIX = "Name a namespace where you may create a pod with -n, and the labels that it needs with -l"
_WEBHOOK_DOWN = re.compile(r'failed calling webhook "([\w.-]+)"')
_ABOUT_IMAGES = re.compile("image|registr", re.IGNORECASE)
# Refusals that are about the user or the namespace, whatever the image.
_UNRELATED_REFUSALS = ("cannot create resource", "exceeded quota", "service account", "serviceaccount", "terminated")


def _pod(labels: Mapping[str, str]) -> dict[str, Any]:
    """Builds a pod that the `restricted` Pod Security level and a quota let through."""
    amounts = {"cpu": "10m", "memory": "16Mi"}
    container = {
        "name": "probe",
        "image": str(SAMPLE),
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {"metadata": {"generateName": "kuik-doctor-", "labels": labels}, "spec": {"containers": [container]}}


async def _namespaces(api: Api, only: str | None) -> dict[str, dict[str, str]]:
    """Returns the labels of each namespace. `default` comes first, and the system's own last."""
    found = {}
    async for body in list_all(api, NAMESPACES, {"fieldSelector": f"metadata.name={only}"} if only else {}):
        if not (namespace := read_namespace(body)).terminating:
            found[namespace.labels["kubernetes.io/metadata.name"]] = namespace.labels
    return dict(sorted(found.items(), key=lambda each: (each[0] != "default", each[0].startswith("kube-"))))


class DryRunOptions(NamedTuple):
    """The namespace that dry-run pods are created in, and further labels that they get."""

    namespace: str | None
    labels: Mapping[str, str]


async def admission(api: Api, own_namespace: str, options: DryRunOptions) -> AsyncIterator[Check]:
    """Checks that the API server calls the webhook, with a dry-run pod that has a broken record.

    The webhook removes a record that does not decode, and with the pull policy Never it asks no registry.
    """
    if (registration := await find_registration(api)) is None:
        deployed = await deployed_processes(api, own_namespace)
        if deployed and "webhook" not in deployed:
            yield Check("admission", "skipped", "the chart is installed without the webhook")
        else:
            yield Check("admission", "failed", "no MutatingWebhookConfiguration calls kuik", "Install the chart")
        return
    hook = registration.webhook
    namespaces = await _namespaces(api, options.namespace)
    canary = _pod({**hook.object_selector.example(), **options.labels})
    canary["spec"]["containers"][0]["imagePullPolicy"] = "Never"
    seen = [name for name, labels in namespaces.items() if hook.namespace_selector.selects(labels)]
    result = Check("admission", "failed", "the webhook selects no such namespace", "See -n, and its namespaceSelector")
    for namespace in seen[:MAX_NAMESPACES]:
        for pod in filter(None, (canary, await _model_pod(api, namespace, hook.object_selector, lambda _: True))):
            pod["metadata"]["annotations"] = pod["metadata"].get("annotations", {}) | {REWRITES: "-"}
            try:
                yield _verdict_on(msgspec.json.decode(await dry_run(api, namespace, pod)), namespace)
                return
            except ApiError as error:
                result = _not_tried("admission", str(error))
    yield result


def _not_tried(name: str, refusal: str) -> Check:
    if hook := _WEBHOOK_DOWN.search(refusal):
        return Check(name, "unknown", refusal, f"Bring back the webhook {hook[1]}, which denies pods while it is down")
    return Check(name, "unknown", refusal, _DRY_RUN_FIX)


def _verdict_on(admitted: Any, namespace: str) -> Check:
    if dig(admitted, "metadata", "annotations", REWRITES) != "-":
        return Check("admission", "ok", f"the webhook changed a dry-run pod in {namespace}")
    fix = "See that the webhook is ready, and that the API server can reach its port (webhook.port, hostNetwork)"
    return Check("admission", "failed", f"a dry-run pod in {namespace} was admitted without the webhook", fix)


async def policies(snapshot: ClusterSnapshot, mirror: Mirror, options: DryRunOptions) -> AsyncIterator[Check]:
    """Checks whether anything would deny a pod that runs this mirror's copy."""
    api = snapshot.cluster
    name = f"policy {mirror.key}"
    hook = snapshot.registration and snapshot.registration.webhook
    selected = [
        namespace
        for namespace, labels in (await _namespaces(api, options.namespace)).items()
        if mirror.namespace_selector.selects(labels) and (not hook or hook.namespace_selector.selects(labels))
    ]
    admitted = 0
    unclear = ""
    for namespace in selected[:MAX_NAMESPACES]:
        model = await _model_pod(api, namespace, mirror.pod_selector, mirror.covers)
        control = model or _pod({**mirror.pod_selector.example(), **options.labels})
        if not (refusal := await _refusal(api, namespace, _with_copies(control, mirror, snapshot.identity.id))):
            admitted += 1
        elif pull_path(mirror) and (mirror.pull_secret in str(refusal) or "imagePullSecrets" in str(refusal)):
            # The webhook names the Secret in the control pod too, so that pod would prove nothing.
            fix = (
                f"Allow {mirror.pull_secret} there, as in the imagePullSecrets of the ServiceAccount. "
                "With destination.pull.attachToAllPods: false, only rerouted pods name it"
            )
            yield Check(name, "failed", f"a pod with its pull Secret is denied in {namespace}: {refusal}", fix)
            return
        # An allow-list denies a made-up pod's own image too.
        elif _is_unrelated(refusal) or (
            await _refusal(api, namespace, control) and (model or not _ABOUT_IMAGES.search(str(refusal)))
        ):
            unclear = str(refusal)
        else:
            fix = f"Let that policy allow {mirror.path}/, or in an outage it will deny the pods that kuik reroutes"
            yield Check(name, "failed", f"a pod with a copy is denied in {namespace}: {refusal}", fix)
            return
    if admitted:
        yield Check(name, "ok", f"a pod with a copy is admitted (namespaces tried: {admitted} of {len(selected)})")
    elif unclear:
        yield _not_tried(name, unclear)
    else:
        yield Check(name, "warning", "it selects no namespace that the webhook sees", "Check its namespaceSelector")


def _is_unrelated(refusal: ApiError) -> bool:
    is_about_secrets = "imagePullSecrets" in str(refusal)
    if not refusal.status or _WEBHOOK_DOWN.search(str(refusal)):
        return True
    return not is_about_secrets and any(each in str(refusal) for each in _UNRELATED_REFUSALS)


async def _refusal(api: Api, namespace: str, pod: Mapping[str, Any]) -> ApiError | None:
    try:
        await dry_run(api, namespace, pod)
    except ApiError as error:
        return error
    return None


async def _model_pod(
    api: Api, namespace: str, selector: Selector, is_covered: Callable[[Reference], bool]
) -> dict[str, Any] | None:
    """A copy of a real pod, which passes the rules that are not about images."""
    with contextlib.suppress(ApiError):
        body = await api.request("GET", f"{NAMESPACES}/{namespace}/pods", query={"limit": str(_PODS_READ)})
        for pod in msgspec.json.decode(body)["items"]:
            labels, annotations = (pod["metadata"].get(field, {}) for field in ("labels", "annotations"))
            images = (reference_or_none(each["image"]) for each in pod["spec"]["containers"])
            is_usual = not annotations.keys() & {REWRITES, STATIC_POD_ANNOTATION}
            if is_usual and selector.selects(labels) and any(map(is_covered, filter(None, images))):
                spec = {
                    key: value for key, value in pod["spec"].items() if key not in ("nodeName", "ephemeralContainers")
                }
                metadata = {"generateName": "kuik-doctor-", "labels": labels, "annotations": annotations}
                return {"metadata": metadata, "spec": spec}
    return None


def _with_copies(pod: dict[str, Any], mirror: Mirror, cluster_id: str) -> dict[str, Any]:
    def rerouted(container: dict[str, Any]) -> dict[str, Any]:
        image = reference_or_none(container["image"]) or SAMPLE
        is_copied = mirror.covers(image) or image == SAMPLE
        return container | {"image": str(mirror.copy_name(image, cluster_id).in_pod)} if is_copied else container

    spec = pod["spec"] | {
        field: [rerouted(each) for each in pod["spec"].get(field, ())] for field in ("initContainers", "containers")
    }
    named = spec.get("imagePullSecrets", ())
    if pull_path(mirror) and {"name": mirror.pull_secret} not in named:
        spec["imagePullSecrets"] = [*named, {"name": mirror.pull_secret}]
    return pod | {"spec": spec}
