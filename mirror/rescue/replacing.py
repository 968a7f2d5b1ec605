"""Decides whether a controller would replace an evicted pod at no cost to its workload. No I/O happens here."""

from collections.abc import Mapping
from typing import Any

from kuik.resources.pods import Pod
from kuik.resources.templates import dig, may_start_pods, pod_refusals

CONTROLLER_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job")
"""Those that are known to make a new pod from their template."""
_DEFAULT_BACKOFF_LIMIT = 6
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
# The kubelet reports it for a container that is deleted before it has started.
_EXIT_CODE = 137


def why_never_evicted(pod: Pod) -> str:
    """Says what speaks against an eviction, going by the pod alone. Empty if nothing does."""
    if pod.owner is None:
        return "no controller would replace it"
    if pod.owner.kind not in CONTROLLER_KINDS:
        return f"its {pod.owner.kind} may not replace it"
    return "it has started a container" if pod.has_started_a_container else ""


def why_not_replaced(pod: Pod, controller: Mapping[str, Any]) -> str:
    """Says why a controller would make no new pod, or would fail. `controller` is empty if it is gone."""
    assert pod.owner is not None
    is_same = dig(controller, "metadata", "uid") == pod.owner.uid
    is_stopped = dig(controller, "spec", "replicas") == 0 or dig(controller, "spec", "suspend")
    if not is_same or is_stopped or not may_start_pods(controller):
        return f"its {pod.owner.kind} would not replace it"
    return "an eviction would fail its Job" if pod.owner.kind == "Job" and _would_fail(controller, pod) else ""


def is_denied_pods(controller: Mapping[str, Any]) -> bool:
    """Whether admission denies a controller's pods. A full quota does not count, since an eviction frees a share."""
    return any("exceeded quota" not in message for message in pod_refusals(controller))


def is_short_of_pods(controller: Mapping[str, Any]) -> bool:
    """Whether a controller has not made all the pods that it should, for whatever cause."""
    spec = controller["spec"]
    status = controller.get("status", {})
    lacks_daemon: bool = status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0)
    lacks_replica: bool = spec.get("podManagementPolicy") == "Parallel" and status.get("replicas", 0) < spec["replicas"]
    return bool(pod_refusals(controller)) or lacks_daemon or lacks_replica


def _would_fail(job: Mapping[str, Any], pod: Pod) -> bool:
    """Whether a Job, or one of its indexes, would fail. It counts an evicted pod as failed, unless a rule says not."""
    spec = job["spec"]
    is_counted = False
    for rule in dig(spec, "podFailurePolicy", "rules") or ():
        if rule["action"] == "Ignore" and _matches_every_eviction(rule) and not is_counted:
            return False
        if rule["action"].startswith("Fail") and _may_match(rule):
            return True
        is_counted |= rule["action"] == "Count" and _may_match(rule)
    failures_of_index = pod.annotations.get(_INDEX_FAILURES, "0")
    limit_per_index = spec.get("backoffLimitPerIndex")
    if limit_per_index is not None and not (failures_of_index.isdecimal() and int(failures_of_index) < limit_per_index):
        return True
    status = job.get("status", {})
    uncounted = len(dig(status, "uncountedTerminatedPods", "failed") or ())
    failures: int = status.get("failed", 0) + uncounted + status.get("terminating", 0)
    limit: int = spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT)
    return failures >= limit


def _matches_every_eviction(rule: Mapping[str, Any]) -> bool:
    conditions = rule.get("onPodConditions") or ()
    return any(each["type"] == "DisruptionTarget" and each.get("status", "True") == "True" for each in conditions)


def _may_match(rule: Mapping[str, Any]) -> bool:
    codes = rule.get("onExitCodes")
    return codes is None or (_EXIT_CODE in codes["values"]) == (codes["operator"] == "In")
