"""Decides whether a workload can spare a pod. No I/O happens here."""

from collections.abc import Sequence
from typing import Any

from kuik.cli.context.whole_pod import WholePod
from kuik.resources.templates import dig, template_path

_ROLLS_OUT = ("Deployment", "StatefulSet", "DaemonSet")


def why_not_ready(controllers: Sequence[dict[str, Any]], pods: Sequence[WholePod]) -> str:
    """Says what a workload lacks to be fully ready. `controllers` starts with the one that owns `pods`."""
    staying = [pod for pod in pods if not pod.is_terminating]
    if unready := [pod for pod in staying if not pod.is_ready]:
        return f"the pod {unready[0].name} is not ready ({unready[0].why_waiting})"
    # A controller's status lags behind its pods.
    if template_path(controllers[0]) and len(staying) < (wanted := _wanted(controllers[0])):
        return f"it has {len(staying)} of {wanted} pods"
    return next(filter(None, map(_lack_in_status, controllers)), "")


def has_one_pod(controller: dict[str, Any], pods: Sequence[WholePod]) -> bool:
    """Whether at most one pod is there to stay. The others may be ending, or be due to end after a scale-down."""
    return sum(not pod.is_terminating for pod in pods) <= 1 or _wanted(controller) == 1


def _wanted(controller: dict[str, Any]) -> int:
    path = ("status", "desiredNumberScheduled") if controller["kind"] == "DaemonSet" else ("spec", "replicas")
    wanted = dig(controller, *path)
    return wanted if isinstance(wanted, int) else 0


def _lack_in_status(controller: dict[str, Any]) -> str:
    is_built_in = template_path(controller) is not None

    def is_short(field: str, of: int) -> bool:
        # Kubernetes leaves a zero out, where another controller may not have the field at all.
        count = dig(controller, "status", field)
        return count < of if isinstance(count, int) else is_built_in and of > 0

    kind = controller["kind"]
    wanted = _wanted(controller)
    if is_short("observedGeneration", controller["metadata"].get("generation", 0)):
        return f"its {kind} has a change that is not acted on yet"
    updated = "updatedNumberScheduled" if kind == "DaemonSet" else "updatedReplicas"
    if (kind in _ROLLS_OUT or not is_built_in) and is_short(updated, wanted):
        return "its rollout is not finished, so a new pod may get another template"
    if kind == "Deployment" and (dig(controller, "status", "replicas") or 0) > wanted:
        return "its rollout is not finished"
    available = ("numberAvailable",) if kind == "DaemonSet" else ("readyReplicas", "availableReplicas")
    if any(is_short(field, wanted) for field in available):
        return f"its {kind} does not count all {wanted} pods as available"
    return ""
