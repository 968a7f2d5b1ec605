"""Bounds the evictions of one workload. No I/O happens here.

An eviction is unproven until a new pod of the workload has passed the webhook. Only a few may be unproven, so
evictions stop when they do not help, and otherwise end with the pods that missed the webhook.
"""

from dataclasses import dataclass, field

TRIES_AFTER = (0.0, 30.0, 90.0, 180.0, 600.0, 1800.0)
"""The seconds from the first unproven eviction to each one. The API server may take a while to reach a new webhook."""
MORE_WITH_PROOF = 9
"""How many more may be unproven once a new pod has passed the webhook."""
WORTH_OF_PROOF = 3
"""Each such pod also makes up for some that missed it, as when one replica of the webhook cannot be reached."""


@dataclass
class EvictionAllowance:
    """What came of one workload's evictions, and so how many more it may have."""

    started_at: float
    unproven: int = 0
    awaited: int = 0
    """The evictions whose replacement has not come yet."""
    has_proof: bool = False
    replacements: dict[str, bool] = field(default_factory=dict)
    """By UID, the pods that came after an eviction, and whether each counts as a proof."""

    def left(self, now: float) -> int:
        tries = sum(self.started_at + wait <= now for wait in TRIES_AFTER)
        return max(tries + MORE_WITH_PROOF * self.has_proof - self.unproven, 0)

    @property
    def is_spent(self) -> bool:
        """Whether waiting alone allows no more."""
        return self.unproven >= len(TRIES_AFTER) + MORE_WITH_PROOF * self.has_proof

    def note_eviction(self, now: float) -> None:
        if not self.unproven:
            self.started_at = now
        self.unproven += 1
        self.awaited += 1

    def note_refusal(self) -> None:
        """Takes back an eviction that the API server has refused."""
        self.unproven = max(self.unproven - 1, 0)
        self.awaited = max(self.awaited - 1, 0)

    def note_new_pod(self, uid: str, *, has_passed_webhook: bool) -> None:
        if not self.awaited:
            return
        self.awaited -= 1
        self.replacements[uid] = has_passed_webhook
        if has_passed_webhook:
            self.unproven = max(self.unproven - WORTH_OF_PROOF, 0)
            self.has_proof = True

    def note_stuck(self, uid: str, evictions_before_it: int) -> None:
        """Takes in a pod that needs an eviction. `evictions_before_it` is what an earlier leader has noted on it."""
        if self.replacements.get(uid):
            self.replacements[uid] = False
            self.unproven += WORTH_OF_PROOF
        if not self.has_proof:
            self.unproven = max(self.unproven, evictions_before_it)
