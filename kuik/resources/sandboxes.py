"""A pod's sandbox that its node cannot make. No status says so: only the kubelet's events do."""

from typing import NamedTuple

import msgspec

from kuik.images.reference import Reference, reference_or_none
from kuik.resources.pods import images_named_in

SANDBOX_FAILED = "SandboxFailed"
"""The cause that commands report."""
_EVENT_REASON = "FailedCreatePodSandBox"
SANDBOX_EVENTS = {"fieldSelector": f"reason={_EVENT_REASON}"}
_CRI_O_PULL = "initializing source docker://"


class _Involved(msgspec.Struct):
    """The object that an event is about."""

    uid: str = ""


class _KubeletEvent(msgspec.Struct, rename="camel"):
    """The fields that kuik reads of an event."""

    involved_object: _Involved = msgspec.field(default_factory=_Involved)
    reason: str = ""
    message: str = ""


class SandboxFailure(NamedTuple):
    """One report that a pod's sandbox could not be made."""

    pod_uid: str
    message: str
    pause_image: Reference | None
    """The image that could not be pulled. None for another cause, such as the network plugin."""


def read_sandbox_failure(body: bytes | msgspec.Raw) -> SandboxFailure | None:
    event = msgspec.json.decode(body, type=_KubeletEvent)
    if event.reason != _EVENT_REASON:
        return None
    of_cri_o = event.message.partition(_CRI_O_PULL)[2].partition(": ")[0]
    image = next(iter(images_named_in(event.message)), None) or reference_or_none(of_cri_o)
    return SandboxFailure(event.involved_object.uid, event.message, image)
