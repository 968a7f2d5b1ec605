"""Whether rescue could move a stuck pod to a private mirror. A pod cannot be given a pull Secret later."""

from collections.abc import AsyncIterator

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import running_workloads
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
    async for workload, namespace, pod in running_workloads(snapshot):
        # Without a UID it comes from a file, and has yet to pass the webhook.
        if pod.metadata and pod.metadata.uid and pod.spec and mirror.pull_secret not in pod.spec.pull_secret_names:
            context = await snapshot.context_of(namespace, pod)
            needing = (each for each in images_of(pod) if _needs_login(snapshot, mirror, each))
            attached = attached_secrets(context.scope, needing, rescue_is_on=True)
            if not context.why_unseen and mirror.pull_secret in attached:
                lacking.add(workload)
    return sorted(lacking)


def _needs_login(snapshot: ClusterSnapshot, mirror: Mirror, image: str) -> bool:
    """The bundled registry gives a public image to any pod."""
    origin = reference_or_none(image) if mirror.is_bundled else None
    record = snapshot.records.get(mirror.copy_name(origin, snapshot.identity.id).stored) if origin else None
    return record is None or record.needs_login is not False
