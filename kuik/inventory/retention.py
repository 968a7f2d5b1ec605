"""How long an image is still tracked after its last pod, for mirrors and monitors alike."""

import math
from typing import NamedTuple

from kuik.inventory.facts import ImageUse
from kuik.runtime.timestamp import Timestamp


class Usage(NamedTuple):
    """The pods that use an image, or that used it last."""

    uses: tuple[ImageUse, ...]
    unused_since: Timestamp | None = None

    @property
    def is_live(self) -> bool:
        return self.unused_since is None

    @property
    def live_uses(self) -> tuple[ImageUse, ...]:
        return self.uses if self.is_live else ()

    def updated(self, live_uses: tuple[ImageUse, ...], now: Timestamp) -> "Usage":
        """The usage after its pods changed. The last uses are kept, as they say how the image can be read."""
        return Usage(live_uses) if live_uses else Usage(self.uses, self.unused_since or now)

    def time_left(self, retention: float, now: float) -> float:
        return math.inf if self.unused_since is None else self.unused_since.monotonic + retention - now

    def is_wanted(self, retention: float, now: float) -> bool:
        return self.time_left(retention, now) > 0
