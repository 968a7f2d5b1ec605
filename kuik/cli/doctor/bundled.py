"""Checks the bundled registry: its storage, its pods, the forwarders and its mirror. One cause gets one message."""

import contextlib
from collections.abc import AsyncIterator

from kuik.cli.context.bundled_reach import find_node_problem, list_store_pods
from kuik.cli.context.loading import find_config
from kuik.cli.context.objects import find_object, list_objects
from kuik.cli.context.temporary_pods import dry_run
from kuik.cli.doctor.checks import Check, state_of_replicas
from kuik.cli.doctor.pod_trouble import Trouble, find_trouble
from kuik.cluster.api import Api, ApiError
from kuik.config.schema import BundledRegistry
from kuik.documents.nodes import DocumentError
from kuik.resources.bundled_mirror import NAME, PATH, bundled_mirror
from kuik.resources.bundled_pods import COMPONENT, FORWARDER, REGISTRY, StorePod
from kuik.resources.conditions import DESTINATION_UNREACHABLE, NODES_CANNOT_PULL
from kuik.resources.kinds import MIRROR
from kuik.resources.model import Mirror, read_resource
from kuik.resources.templates import collection_of, dig

PREFIX = "bundled "
_WHILE_STARTING = (DESTINATION_UNREACHABLE, NODES_CANNOT_PULL, "SecretNotFound")
_POD_SECURITY = "pod-security.kubernetes.io/enforce"


async def bundled_registry(api: Api, namespace: str) -> AsyncIterator[Check]:
    try:
        config = await find_config(api, namespace)
    except (ApiError, DocumentError):
        return  # The check of the config reports it.
    if config is None or (settings := config.bundled_registry) is None:
        return
    checks = [await _storage(api, namespace, settings)]
    pods = await list_store_pods(api, namespace)
    if not _any_fails(checks):
        checks.append(_registry(pods, namespace, await find_trouble(api, namespace, REGISTRY)))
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
        return Check(name, "warning", message, "Upgrade with --set bundledRegistry.storage.ephemeral=false")
    if not settings.claim:
        return Check(name, "ok", "S3")
    if (claim := await find_object(api, "PersistentVolumeClaim", namespace, settings.claim)) is None:
        fix = "Create it, or upgrade without bundledRegistry.storage.existingClaim"
        return Check(name, "failed", f"the claim {settings.claim} does not exist", fix)
    if (phase := dig(claim, "status", "phase")) == "Bound":
        if await _is_on_one_node(api, claim["spec"]["volumeName"]):
            message = f"the volume of {settings.claim} is on one node, so every copy is lost when that is replaced"
            return Check(name, "warning", message, "Use a StorageClass of network volumes, or bundledRegistry.s3")
        return Check(name, "ok", f"the claim {settings.claim} is bound")
    storage_class = dig(claim, "spec", "storageClassName")
    cause = "there is no default StorageClass"
    if phase == "Lost":
        cause = "its PersistentVolume is gone"
    elif storage_class:
        cause = f"the StorageClass {storage_class} has given it no volume"
    fix = (
        f"See `kubectl describe pvc -n {namespace} {settings.claim}`. Give it a PersistentVolume, or delete it and "
        "upgrade with --set bundledRegistry.storage.className=NAME"
    )
    return Check(name, "failed", f"the claim {settings.claim} is {phase}: {cause}", fix)


async def _is_on_one_node(api: Api, volume: str) -> bool:
    """False if the user may not read the volume."""
    with contextlib.suppress(ApiError):
        found = await find_object(api, "PersistentVolume", "", volume)
        terms = dig(found, "spec", "nodeAffinity", "required", "nodeSelectorTerms") or ()
        keys = (
            each["key"] for term in terms for each in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
        )
        return any(key.endswith(("/hostname", "/node", "/nodename", "metadata.name")) for key in keys)
    return False


def _registry(pods: list[StorePod], namespace: str, trouble: Trouble | None) -> Check:
    replicas = [each for each in pods if each.component == REGISTRY]
    ready = sum(each.is_ready for each in replicas)
    state = state_of_replicas(ready, len(replicas))
    if trouble and state != "ok":
        return Check(f"{PREFIX}registry", state, f"{ready} of {len(replicas)} ready: {trouble.message}", trouble.fix)
    fix = "" if state == "ok" else _see_pods(namespace, REGISTRY)
    return Check(f"{PREFIX}registry", state, f"{ready} of {len(replicas)} ready", fix)


async def _forwarders(api: Api, namespace: str, pods: list[StorePod]) -> Check:
    name = f"{PREFIX}forwarders"
    if (problem := await find_node_problem(api, pods)) is None:
        return Check(name, "ok", "every node can pull from the registry")
    if not problem.fix and (trouble := await find_trouble(api, namespace, FORWARDER)):
        return Check(name, "failed", f"{problem.cause}: {trouble.message}", trouble.fix)
    return Check(name, "failed", problem.cause, problem.fix or _see_pods(namespace, FORWARDER))


def _see_pods(namespace: str, component: str) -> str:
    where = f"-n {namespace} -l {COMPONENT}={component}"
    return f"See `kubectl describe pods {where}` and `kubectl logs {where}`"


async def _pod_security(api: Api, namespace: str) -> Check | None:
    """Tries a forwarder's pod, since the level may be the cluster's default, and the namespace may be exempt."""
    query = {"labelSelector": f"{COMPONENT}={FORWARDER}"}
    for daemon_set in await list_objects(api, collection_of("DaemonSet", namespace), query):
        pod = daemon_set["spec"]["template"]
        pod["metadata"]["generateName"] = "kuik-doctor-"
        try:
            await dry_run(api, namespace, pod)
        except ApiError as error:
            if "violates PodSecurity" in str(error) or await _has_strict_label(api, namespace):
                message = f"the Pod Security level of {namespace} refuses them, since they use the nodes' network"
                fix = f"Run `kubectl label namespace {namespace} --overwrite {_POD_SECURITY}=privileged`"
                return Check(f"{PREFIX}forwarders", "failed", message, fix)
    return None


async def _has_strict_label(api: Api, namespace: str) -> bool:
    found = await find_object(api, "Namespace", "", namespace)
    return dig(found, "metadata", "labels", _POD_SECURITY) in ("baseline", "restricted")


async def _mirror(api: Api, settings: BundledRegistry, *, is_up: bool) -> Check | None:
    name = f"{PREFIX}mirror"
    try:
        bundled_mirror(settings.host, settings.mirror)
    except ValueError as error:
        return Check(name, "failed", f"bundledRegistry.mirror is refused: {error}", "Fix it in the chart's values")
    if (body := await api.find(PATH)) is None:
        return Check(name, "failed", f"the ImageMirror {NAME} has not been made", "See the reconciler's log")
    resource = read_resource(MIRROR, body)
    mirror = resource.policy
    if not isinstance(mirror, Mirror) or not mirror.is_bundled:
        fix = "Create that mirror under another name, and then delete this one"
        return Check(name, "failed", f"another ImageMirror is named {NAME}", fix)
    if mirror.deleting:
        return Check(
            name, "failed", f"the ImageMirror {NAME} is being deleted", f"See `kubectl describe imagemirror {NAME}`"
        )
    if mirror.host != settings.host:
        fix = f"Set bundledRegistry.port back. If no pod uses the old port, run `kubectl delete imagemirror {NAME}`"
        return Check(name, "failed", f"the ImageMirror {NAME} is for {mirror.host}", fix)
    ready = resource.ready
    if is_up and (ready is None or ready.reason in _WHILE_STARTING):
        message = f"the reconciler does not see it work yet: {ready.message if ready else 'the mirror has no status'}"
        return Check(name, "failed", message, "Give it a moment with `kuik doctor --wait 1m`, then see its log")
    return None
