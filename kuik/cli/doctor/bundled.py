"""Checks the bundled registry: its storage, its pods, the forwarders and its mirror. One cause gets one message."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from kuik.cli.context.bundled import find_node_problem, list_store_pods
from kuik.cli.doctor.checks import Check, CheckState, check
from kuik.cluster.api import Api, ApiError
from kuik.cluster.listing import list_all
from kuik.config.schema import BundledRegistry
from kuik.resources.bundled_mirror import NAME, PATH, bundled_mirror
from kuik.resources.bundled_pods import COMPONENT, FORWARDER, REGISTRY, StorePod
from kuik.resources.conditions import DESTINATION_UNREACHABLE, NODES_CANNOT_PULL, READY
from kuik.resources.kinds import MIRROR
from kuik.resources.model import Mirror, read_resource
from kuik.resources.templates import dig

PREFIX = "bundled "
_WHILE_STARTING = (DESTINATION_UNREACHABLE, NODES_CANNOT_PULL, "SecretNotFound")
_POD_SECURITY = "pod-security.kubernetes.io/enforce"


async def bundled_registry(api: Api, namespace: str, settings: BundledRegistry) -> AsyncIterator[Check]:
    checks = [await _storage(api, namespace, settings)]
    pods = await list_store_pods(api, namespace)
    if not _any_fails(checks):
        checks.append(_registry(pods, namespace))
    if refusal := await _pod_security(api, namespace):
        checks.append(refusal)
    elif not _any_fails(checks):
        checks.append(await _forwarders(api, namespace, pods))
    for each in checks:
        yield each
    if problem := await _mirror(api, settings, is_up=not _any_fails(checks)):
        yield problem


def _any_fails(checks: list[Check]) -> bool:
    return any(each.state == "failed" for each in checks)


async def _storage(api: Api, namespace: str, settings: BundledRegistry) -> Check:
    name = f"{PREFIX}storage"
    if settings.is_ephemeral:
        message = "it is ephemeral, so every copy is lost when the registry's pod is replaced"
        return check(name, "warning", message, "Upgrade with --set bundledRegistry.storage.ephemeral=false")
    if not settings.claim:
        return check(name, "ok", "S3")
    body = await api.find(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{settings.claim}")
    if body is None:
        fix = "Create it, or upgrade without bundledRegistry.storage.existingClaim"
        return check(name, "failed", f"the claim {settings.claim} does not exist", fix)
    claim = msgspec.json.decode(body)
    if (phase := dig(claim, "status", "phase")) == "Bound":
        return check(name, "ok", f"the claim {settings.claim} is bound")
    storage_class = dig(claim, "spec", "storageClassName")
    cause = (
        f"the StorageClass {storage_class} has given it no volume"
        if storage_class
        else "there is no default StorageClass"
    )
    fix = (
        f"See `kubectl describe pvc -n {namespace} {settings.claim}`. Give it a PersistentVolume, or delete it and "
        "upgrade with --set bundledRegistry.storage.className=NAME"
    )
    if phase == "Lost":
        cause = "its PersistentVolume is gone"
    return check(name, "failed", f"the claim {settings.claim} is {phase}: {cause}", fix)


def _registry(pods: list[StorePod], namespace: str) -> Check:
    replicas = [each for each in pods if each.component == REGISTRY]
    ready = sum(each.is_ready for each in replicas)
    state: CheckState = "failed" if not ready else "warning" if ready < len(replicas) else "ok"
    fix = "" if state == "ok" else _see_pods(namespace, REGISTRY)
    return check(f"{PREFIX}registry", state, f"{ready} of {len(replicas)} ready", fix)


async def _forwarders(api: Api, namespace: str, pods: list[StorePod]) -> Check:
    name = f"{PREFIX}forwarders"
    if (problem := await find_node_problem(api, pods)) is None:
        return check(name, "ok", "every node can pull from the registry")
    return check(name, "failed", problem.cause, problem.fix or _see_pods(namespace, FORWARDER))


def _see_pods(namespace: str, component: str) -> str:
    where = f"-n {namespace} -l {COMPONENT}={component}"
    return f"See `kubectl describe pods {where}` and `kubectl logs {where}`"


async def _pod_security(api: Api, namespace: str) -> Check | None:
    """Tries a forwarder's pod, since the level may be the cluster's default, and the namespace may be exempt."""
    path = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
    async for body in list_all(api, path, {"labelSelector": f"{COMPONENT}={FORWARDER}"}):
        pod: dict[str, Any] = msgspec.json.decode(body)["spec"]["template"]
        pod["metadata"]["generateName"] = "kuik-doctor-"
        try:
            await api.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod, query={"dryRun": "All"})
        except ApiError as error:
            if "violates PodSecurity" in str(error) or await _has_strict_label(api, namespace):
                message = f"the Pod Security level of {namespace} refuses them, since they use the nodes' network"
                fix = f"Run `kubectl label namespace {namespace} --overwrite {_POD_SECURITY}=privileged`"
                return check(f"{PREFIX}forwarders", "failed", message, fix)
    return None


async def _has_strict_label(api: Api, namespace: str) -> bool:
    found = msgspec.json.decode(await api.request("GET", f"/api/v1/namespaces/{namespace}"))
    return dig(found, "metadata", "labels", _POD_SECURITY) in ("baseline", "restricted")


async def _mirror(api: Api, settings: BundledRegistry, *, is_up: bool) -> Check | None:
    name = f"{PREFIX}mirror"
    try:
        bundled_mirror(settings.host, settings.mirror)
    except ValueError as error:
        return check(name, "failed", f"bundledRegistry.mirror is refused: {error}", "Fix it in the chart's values")
    if (body := await api.find(PATH)) is None:
        return check(name, "failed", f"the ImageMirror {NAME} has not been made", "See the reconciler's log")
    resource = read_resource(MIRROR, body)
    mirror = resource.policy
    if not isinstance(mirror, Mirror) or not mirror.is_bundled:
        fix = "Create that mirror under another name, and then delete this one"
        return check(name, "failed", f"another ImageMirror is named {NAME}", fix)
    if mirror.deleting:
        return check(
            name, "failed", f"the ImageMirror {NAME} is being deleted", f"See `kubectl describe imagemirror {NAME}`"
        )
    if mirror.host != settings.host:
        fix = f"Set bundledRegistry.port back. If no pod uses the old port, run `kubectl delete imagemirror {NAME}`"
        return check(name, "failed", f"the ImageMirror {NAME} is for {mirror.host}", fix)
    ready = next((each for each in resource.status.conditions if each.type == READY), None)
    if is_up and (ready is None or ready.reason in _WHILE_STARTING):
        message = f"the reconciler does not see it work yet: {ready.message if ready else 'the mirror has no status'}"
        return check(name, "failed", message, "Give it a moment with `kuik doctor --wait 1m`, then see its log")
    return None
