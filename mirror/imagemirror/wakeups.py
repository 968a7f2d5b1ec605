"""How one loop of a mirror asks another to look again, without knowing it."""

import math

from kuik.runtime.tasks import Signal


class Wakeups:
    """The signals that a mirror's scanner, finalizer and status writer wait for."""

    def __init__(self, status: Signal) -> None:
        self.status = status
        self.scanner = Signal()
        self.finalizer = Signal()
        self.scan_at = math.inf
        """When a scan is asked for, ahead of the interval."""
        self.scan_after_loss_at = math.inf
        """From when on a loss may start a scan. During a scan it starts none."""

    def cleanup_may_go_on(self) -> None:
        """Has it worked out again when to scan and to sweep, and what a deleted mirror waits for."""
        self.scanner.wake()
        self.finalizer.wake()
        self.status.wake()

    def destination_recovered(self) -> None:
        """Has the destination scanned, as it may have come back empty."""
        self.scan_at = 0.0
        self.cleanup_may_go_on()

    def copy_lost(self) -> None:
        """Has the other copies looked up too, since a destination that has lost one may have lost all."""
        self.scan_at = min(self.scan_at, self.scan_after_loss_at)
        self.scanner.wake()
