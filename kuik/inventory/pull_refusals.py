"""Tells from a kubelet's error whether a registry refused a pull."""

import re

REFUSAL = r"unauthorized|403 Forbidden|denied|no basic auth|authorization failed|authentication required"
# A name such as `team/access-denied` is no sign.
_NAMES = re.compile(r'"[^"]*"|\S+/\S+')
_BARE_BACK_OFF = re.compile(r"\s*(?:Back-off pulling image)?\s*")


def is_refusal(message: str) -> bool | None:
    """Whether the error is a refusal, or None if it gives no cause, as the back-off of an older kubelet does."""
    text = _NAMES.sub("", message[:4096])
    return None if _BARE_BACK_OFF.fullmatch(text) else bool(re.search(REFUSAL, text, re.IGNORECASE))
