"""Says how a user replaces the pod of a workload that cannot spare it. No I/O happens here."""

from typing import Any

from kuik.cli.context.connecting import kubectl_flags
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.failback.report import Obstacle, StayReason
from kuik.cluster.target import Target
from kuik.resources.templates import dig

_STRATEGY_FIELDS = {"Deployment": "strategy", "StatefulSet": "updateStrategy", "DaemonSet": "updateStrategy"}
_DOWN = "It is down until the new pod is ready, so choose the moment"


def restart_advice(pod: WholePod, controller: dict[str, Any], target: Target) -> Obstacle:
    """Returns the command that replaces a workload's only pod, and what it costs. `controller` is the topmost."""
    if not _rolls_out(controller):
        action = ["delete", "pod", pod.name]
        cost = f"A rollout would not replace it. {_DOWN}"
    else:
        action = ["rollout", "restart", f"{controller['kind'].lower()}/{controller['metadata']['name']}"]
        cost = "A rollout starts the new pod first" if _starts_new_pod_first(controller) else _DOWN
    command = ("kubectl", *action, "-n", pod.namespace, *kubectl_flags(target))
    return Obstacle(StayReason.ONE_POD, f"It has no other pod, so kuik does not evict this one. {cost}", command)


def _strategy_of(controller: dict[str, Any]) -> Any:
    return dig(controller, "spec", _STRATEGY_FIELDS[controller["kind"]])


def _rolls_out(controller: dict[str, Any]) -> bool:
    """Whether `kubectl rollout restart` would replace its first pod."""
    if controller["apiVersion"] != "apps/v1" or controller["kind"] not in _STRATEGY_FIELDS:
        return False
    strategy = _strategy_of(controller)
    is_held = dig(controller, "spec", "paused") or dig(strategy, "rollingUpdate", "partition")
    return not is_held and dig(strategy, "type") != "OnDelete"


def _starts_new_pod_first(controller: dict[str, Any]) -> bool:
    """Of one pod, Kubernetes rounds a surge up, and the share that may be unavailable down."""
    update = dig(_strategy_of(controller), "rollingUpdate")
    return _percent(dig(update, "maxSurge")) > 0 and _percent(dig(update, "maxUnavailable")) < 100


def _percent(pods: int | str | None) -> int:
    return int(pods.removesuffix("%")) if isinstance(pods, str) else 100 * (pods or 0)
