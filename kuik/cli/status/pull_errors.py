"""Reads the cause of a failed pull from what the kubelet says."""

import re
from collections.abc import Iterable

from kuik.images.reference import reference_or_none
from kuik.inventory.pull_refusals import REFUSAL
from kuik.registry.errors import CheckReason
from kuik.resources.pods import ContainerStateWaiting, ImageSlot, images_named_in

PULL_ERRORS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "RegistryUnavailable",
    "SignatureValidationFailed",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
)
UNKNOWN = "Unknown"
# The first match counts. The words are those of containerd and CRI-O, and of the registries that they quote.
_SIGNS = {
    "InvalidImageName": r"InvalidImageName",
    "ErrImageNeverPull": r"ErrImageNeverPull",
    "SignatureValidationFailed": r"SignatureValidationFailed",
    "DiskFull": r"no space left on device",
    "PlatformMissing": r"no match for platform|no image found in .* for architecture",
    CheckReason.QUOTA_EXCEEDED.value: r"too ?many ?requests|rate limit",
    "UntrustedCertificate": r"x509: ",
    CheckReason.UNAUTHORIZED.value: REFUSAL,
    CheckReason.UNREACHABLE.value: r"RegistryUnavailable|dial tcp|timeout|deadline exceeded|connection re|\bEOF\b"
    r"|\b5\d\d (Internal|Bad|Service|Gateway)",
    CheckReason.INCOMPLETE.value: r"could not fetch content descriptor|blob unknown",
    CheckReason.NOT_FOUND.value: r"not found|manifest unknown|name unknown",
}
_SUMMARIES = {
    "InvalidImageName": "The image is no valid reference",
    "ErrImageNeverPull": "The pull policy is Never, and the node lacks the image",
    "SignatureValidationFailed": "The node refuses the image's signature",
    "DiskFull": "The node's disk is full",
    "PlatformMissing": "The image at {host} lacks the node's platform",
    "UntrustedCertificate": "The node does not trust the certificate of {host}",
    CheckReason.QUOTA_EXCEEDED.value: "{host} limits the rate of pulls",
    CheckReason.UNAUTHORIZED.value: "{host} refuses the login, or hides a missing image that way",
    CheckReason.UNREACHABLE.value: "{host} does not answer",
    CheckReason.INCOMPLETE.value: "{host} has lost a part of the image",
    CheckReason.NOT_FOUND.value: "{host} does not have the image",
    UNKNOWN: "The node cannot pull from {host}",
}


def cause_of(waiting: ContainerStateWaiting) -> str:
    """Returns the cause as one word. It is `UNKNOWN` for a back-off, whose message older kubelets leave bare."""
    # A name such as `team/access-denied` is no sign.
    text = re.sub(r'"[^"]*"|\S+/\S+', "", f"{waiting.reason} {waiting.message}")
    return next((cause for cause, sign in _SIGNS.items() if re.search(sign, text, re.IGNORECASE)), UNKNOWN)


def failed_slot(container: ImageSlot, waiting: ContainerStateWaiting, slots: Iterable[ImageSlot]) -> ImageSlot:
    """The slot that a container's error is about. An image volume's is reported on the containers that mount it."""
    named = images_named_in(waiting.message or "")
    volumes = (each for each in slots if each.key.startswith("volume/"))
    return next((each for each in (container, *volumes) if reference_or_none(each.image) in named), container)


def summary_of(cause: str, host: str) -> str:
    return _SUMMARIES[cause].format(host=host)


def is_about_the_source(cause: str) -> bool:
    """Whether another source could help."""
    return cause not in ("InvalidImageName", "ErrImageNeverPull", "SignatureValidationFailed", "DiskFull")
