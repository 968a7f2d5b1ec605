"""Says why the pods of one of kuik's workloads are not ready, and what to do."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from kuik.cli.context.objects import list_objects
from kuik.cli.context.pull_errors import PULL_ERRORS, UNKNOWN, cause_of, fix_on_node, summary_of
from kuik.cluster.api import Api, ApiError
from kuik.cluster.listing import list_all
from kuik.registry.errors import CheckReason
from kuik.resources.bundled_pods import COMPONENT
from kuik.resources.pods import UNFINISHED, Pod
from kuik.resources.sandboxes import SANDBOX_EVENTS, SandboxFailure, read_sandbox_failure
from kuik.resources.templates import collection_of, dig, pod_refusals
from kuik.runtime.redaction import without_secrets

_MOUNT_EVENTS = {"fieldSelector": "reason=FailedMount"}
_IMAGE_FIX = "Push kuik's image there, or upgrade with the right image.repository and image.tag"
_LOGIN_FIX = "Give the chart imagePullSecrets that can read it, and see that image.repository and image.tag are right"


class Trouble(NamedTuple):
    """A cause that lies outside kuik's program."""

    cause: str
    """The same for all pods with this trouble, whose messages may differ."""
    message: str
    fix: str
    is_specific: bool = True
    """False for a back-off whose message no longer says why the pull fails."""


async def find_trouble(api: Api, namespace: str, component: str) -> Trouble | None:
    """Reads the pods of one component, as far as the user may."""
    pods = []
    sandboxes = {}
    mounts = {}
    with contextlib.suppress(ApiError):
        query = UNFINISHED | {"labelSelector": f"{COMPONENT}={component}"}
        pods = await list_objects(api, collection_of("Pod", namespace), query)
        events = list_all(api, collection_of("Event", namespace), SANDBOX_EVENTS)
        sandboxes = {failure.pod_uid: failure async for body in events if (failure := read_sandbox_failure(body))}
        for event in await list_objects(api, collection_of("Event", namespace), _MOUNT_EVENTS):
            mounts[event["involvedObject"].get("uid", "")] = event.get("message", "")
    staying = (each for each in pods if "deletionTimestamp" not in each["metadata"])
    troubles = (trouble for each in staying for trouble in _troubles(each, sandboxes, mounts))
    return max(troubles, key=lambda each: each.is_specific, default=None)


def refusal_of(workload: Mapping[str, Any]) -> Trouble | None:
    """Says why a Deployment's pods are not even created."""
    if not (refusals := pod_refusals(workload)):
        return None
    words = refusals[0].rpartition(" is forbidden: ")[2]
    return Trouble(words, f"their pods are refused: {words}", "Let that quota, policy or webhook admit kuik's pods")


def _troubles(
    item: dict[str, Any], sandboxes: Mapping[str, SandboxFailure], mounts: Mapping[str, str]
) -> Iterator[Trouble]:
    pod = msgspec.convert(item, Pod)
    for status in pod.container_statuses.values():
        waiting = status.state.waiting if status.state else None
        if waiting and waiting.reason in PULL_ERRORS:
            image = item["spec"]["containers"][0]["image"]
            host = image.partition("/")[0]
            cause = cause_of(waiting)
            fix = _LOGIN_FIX if cause == CheckReason.UNAUTHORIZED else fix_on_node(cause, host).rstrip(".")
            # The kubelet alternates between ErrImagePull and ImagePullBackOff.
            reason = "ImagePullBackOff" if status.has_failed_pull else waiting.reason
            yield Trouble(image, f"{reason} on {image}: {summary_of(cause, host)}", fix or _IMAGE_FIX, cause != UNKNOWN)
        elif waiting and waiting.reason == "CreateContainerConfigError":
            message = f"{waiting.reason}: {waiting.message}"
            yield Trouble(message, message, "Create what is missing, or fix the chart's values")
    for status in dig(item, "status", "containerStatuses") or ():
        if not status.get("ready") and dig(status, "lastState", "terminated", "reason") == "OOMKilled":
            yield Trouble("OOMKilled", "OOMKilled", "Raise resources.limits.memory in the chart's values")
    for condition in dig(item, "status", "conditions") or ():
        if condition.get("reason") == "Unschedulable":
            words = condition.get("message", "").partition(" preemption:")[0].rstrip(".")
            fix = "Add a node, or see availability, resources, nodeSelector and tolerations in the chart's values"
            yield Trouble(words, f"no node takes their pods: {words}", fix)
    if pod.awaits_sandbox and (failure := sandboxes.get(item["metadata"]["uid"])):
        if failure.pause_image:
            yield Trouble("Sandbox", f"nodes cannot pull their pause image {failure.pause_image}", "See `kuik status`")
        else:
            words = without_secrets(failure.message.rpartition(": ")[2])
            yield Trouble("Sandbox", f"their sandboxes fail: {words}", "See the nodes' runtime and network plugin")
    elif pod.awaits_sandbox and (words := mounts.get(item["metadata"]["uid"])):
        yield Trouble(
            words, f"FailedMount: {words}", "Create what is missing, or fix extraVolumes in the chart's values"
        )
