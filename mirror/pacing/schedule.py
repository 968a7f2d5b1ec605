"""Computes when windows open, which work gets them, and how long a failed copy waits."""

import math
from enum import Enum, StrEnum, auto

from kuik.config.schema import Config, HostSettings
from kuik.runtime.backoff import doubling

MAX_COPY_BACKOFF = 1800.0
RETRY_SHARE = 4
ADAPTIVE_START = 10.0
# A margin for the imprecision of timers and floats. Without it, a window could open twice.
_SLACK = 0.005


class Operation(StrEnum):
    """What a window is for."""

    CHECK = "Check"
    COPY = "Copy"

    def interval(self, config: Config, host: str) -> float:
        """The time between two windows, or 0 where there are none."""
        settings = config.host(host)
        if self is Operation.CHECK:
            return settings.check_interval
        return 0 if settings.is_adaptive else settings.copy_interval


class Lane(Enum):
    """The priority class of work that waits for a window.

    MISSING is a copy that was lost from the destination, FIRST is a first attempt or a check, WITHOUT_POD is either
    for an image that no live pod has, and RETRY is a copy that has failed before.
    """

    MISSING = "missing"
    FIRST = "first"
    WITHOUT_POD = "without pod"
    RETRY = "retry"


class Outcome(Enum):
    """What a piece of work has shown about the registries."""

    DONE = auto()
    """They answered, whatever they said."""
    UNSENT = auto()
    """It was postponed before its first request, so it has not used its window."""
    SOURCE_OVERLOADED = auto()
    DESTINATION_OVERLOADED = auto()


def next_window(start: float, interval: float, after: float) -> float:
    """Returns when the first window after `after` opens. Windows open at start + k * interval, for k from 1."""
    return start + interval * max(math.floor((after + _SLACK - start) / interval) + 1, 1)


def is_still_open(window: float, interval: float, now: float) -> bool:
    """Whether a window opened recently enough to be used.

    A process that was frozen must not use an old window right before the next one.
    """
    return now - window <= max(interval / 10, 1.0)


def copy_backoff(settings: HostSettings, failures: int, *, was_overload: bool) -> float:
    """How long a copy waits after its failures. Under Adaptive, an overloaded host has a backoff of its own."""
    if not settings.is_adaptive:
        return doubling(settings.copy_interval, failures, MAX_COPY_BACKOFF)
    return doubling(5, failures, 60) if was_overload else doubling(10, failures, MAX_COPY_BACKOFF)


def lane_order(windows_since_retry: int) -> tuple[Lane, ...]:
    if windows_since_retry >= RETRY_SHARE - 1:
        return Lane.MISSING, Lane.RETRY, Lane.FIRST, Lane.WITHOUT_POD
    return Lane.MISSING, Lane.FIRST, Lane.WITHOUT_POD, Lane.RETRY
