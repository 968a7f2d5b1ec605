"""What `kuik failback` reports, and the reasons for which a workload stays on its fallback."""

from enum import StrEnum
from typing import Literal, NamedTuple

from kuik.cli.context.replacement import Irreplaceable
from kuik.cli.reports import JsonReport


class StayReason(StrEnum):
    """Why a workload stays on its fallback."""

    BARE_POD = "BarePod"
    STATIC_POD = "StaticPod"
    JOB = "Job"
    ALWAYS = "Always"
    IN_TEMPLATE = "InTemplate"
    ONE_POD = "OnePod"
    NOT_READY = "NotReady"
    NO_CONTROLLER = "NoController"
    TEMPLATE_CHANGED = "TemplateChanged"
    POD_REFUSED = "PodRefused"
    ORIGIN_UNAVAILABLE = "OriginFails"
    OTHER_IMAGE_UNAVAILABLE = "OtherImageFails"
    OUTDATED = "ContentDiffers"
    STILL_ROUTED = "StillRouted"
    UNKNOWN = "Unknown"
    DISRUPTION_BUDGET = "DisruptionBudget"
    EVICTION_REFUSED = "EvictionRefused"
    REPLACEMENT_NOT_READY = "ReplacementNotReady"
    REPLACEMENT_ON_FALLBACK = "ReplacementOnFallback"
    HALTED = "Halted"


LEFT_ALONE = frozenset((*map(StayReason, Irreplaceable), StayReason.ALWAYS, StayReason.ONE_POD))
"""The reasons that no wait will change. They are not findings."""


class Obstacle(NamedTuple):
    """What keeps a pod on its fallback."""

    reason: StayReason
    message: str
    command: tuple[str, ...] = ()
    """What the user can run instead."""


class FallbackReport(JsonReport):
    """An origin, and the image that runs in its place."""

    origin: str
    running: str


class WorkloadReport(JsonReport, kw_only=True):
    """A workload with pods on a fallback, and what became of it."""

    workload: str
    """`namespace/Kind/name`."""
    state: Literal["ready", "stays", "done", "stopped"] = "ready"
    reason: StayReason | None = None
    message: str = ""
    images: list[FallbackReport]
    pods: list[str]
    evicted: list[str] = []
    has_one_pod: bool = False
    """No other pod would serve after an eviction."""
    command: tuple[str, ...] = ()
    """With the reason OnePod, the words of the command that replaces the pod."""

    def stop_at(self, obstacle: Obstacle) -> None:
        """Records why the workload goes no further."""
        self.state = "stopped" if self.evicted else "stays"
        self.reason = obstacle.reason
        self.message = obstacle.message
        self.command = obstacle.command
        self.has_one_pod |= obstacle.reason is StayReason.ONE_POD
