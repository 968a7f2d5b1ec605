"""Whether rescue could move a stuck pod to a private mirror. A pod cannot be given a pull Secret later."""

from collections import defaultdict
from collections.abc import AsyncIterator, Container

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import live_pods, workload_templates
from kuik.cli.doctor.checks import Check
from kuik.cli.output import some_of
from kuik.credentials.injection import is_named_for_rescue, pull_path
from kuik.images.reference import reference_or_none
from kuik.resources.model import Mirror
from kuik.routing.attaching import attached_secrets, images_of

_ATTACH = "destination.pull.attachToAllPods: false"
_RESCUE = "rescue.enabled: false from the config"


async def rescue_in_place(snapshot: ClusterSnapshot, mirror: Mirror) -> AsyncIterator[Check]:
    name = f"rescue {mirror.key}"
    if not pull_path(mirror) or mirror.deleting or mirror.spec.rewrite_policy == "None":
        return
    is_on = snapshot.config.rescue.enabled
    if not mirror.attaches_to_all_pods and not is_named_for_rescue(mirror):
        message = "a pod that gets stuck on a pull must be recreated to use this mirror"
        settings = _ATTACH if is_on else f"{_ATTACH}, and {_RESCUE}"
        yield Check(name, "warning", message, f"Remove {settings}")
    elif not is_on:
        yield Check(name, "warning", "rescue is off, so a stuck pod must be recreated", f"Remove {_RESCUE}")
    elif lacking := await _workloads_without_secret(snapshot, mirror):
        message = f"these have pods without its pull Secret: {some_of(lacking)}"
        yield Check(name, "warning", message, "Their next pods get it. `kuik status` shows whether those would start")
    else:
        yield Check(name, "ok", "a stuck pod can be moved to it in place")


async def _workloads_without_secret(snapshot: ClusterSnapshot, mirror: Mirror) -> list[str]:
    lacking = set()
    async for workload, namespace, pod in live_pods(snapshot):
        # Without a UID it comes from a file, and has yet to pass the webhook.
        if pod.metadata and pod.metadata.uid and pod.spec and mirror.pull_secret not in pod.spec.pull_secret_names:
            context = await snapshot.context_of(namespace, pod)
            needing = (each for each in images_of(pod) if _needs_login(snapshot, mirror, each))
            attached = attached_secrets(context.scope, needing, rescue_is_on=True)
            if not context.why_unseen and mirror.pull_secret in attached:
                lacking.add(workload)
    return sorted(lacking)


async def half_started_workloads(snapshot: ClusterSnapshot, staying_up: Container[str]) -> dict[str, list[str]]:
    """Returns the workloads that rescue could not help if they missed the webhook, by the Secret that they would lack.

    Such a pod starts a container from a host in `staying_up`, so it is not evicted, and needs a copy for another.
    """
    found = defaultdict(list)
    async for name, namespace, pod in workload_templates(snapshot):
        assert pod.spec is not None
        first = (pod.spec.init_containers or [])[:1] or pod.spec.containers or []
        starting = filter(None, (reference_or_none(each.image or "") for each in first))
        if not any(image.host in staying_up for image in starting):
            continue
        context = await snapshot.context_of(namespace, pod)
        down = [image for image in filter(None, map(reference_or_none, images_of(pod))) if image.host not in staying_up]
        needed = {
            mirror.pull_secret
            for image in down
            for mirror in context.scope.mirrors_of(image)
            if pull_path(mirror) and mirror.spec.rewrite_policy != "None" and _needs_login(snapshot, mirror, str(image))
        }
        if needed and not context.why_unseen:
            for secret in sorted(needed.difference(await snapshot.pull_secret_names(namespace, pod))):
                found[secret].append(name)
    return found


def _needs_login(snapshot: ClusterSnapshot, mirror: Mirror, image: str) -> bool:
    """The bundled registry gives a public image to any pod."""
    origin = reference_or_none(image) if mirror.is_bundled else None
    record = snapshot.records.get(snapshot.stored_name(mirror, origin)) if origin else None
    return record is None or record.needs_login is not False
