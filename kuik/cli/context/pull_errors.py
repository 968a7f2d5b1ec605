"""Reads the cause of a failed pull from what the kubelet says."""

import re
from collections.abc import Iterable

from kuik.images.reference import reference_or_none
from kuik.inventory.pull_refusals import REFUSAL
from kuik.registry.errors import CheckReason
from kuik.resources.pods import ContainerStateWaiting, ContainerStatus, ImageSlot, images_named_in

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
NAME_NOT_RESOLVED = "NameNotResolved"
# The first match counts. The words are those of containerd and CRI-O, and of the registries that they quote.
_SIGNS = {
    "InvalidImageName": r"InvalidImageName",
    "ErrImageNeverPull": r"ErrImageNeverPull",
    "SignatureValidationFailed": r"SignatureValidationFailed",
    "DiskFull": r"no space left on device",
    "PlatformMissing": r"no match for platform|no image found in .* for architecture",
    CheckReason.QUOTA_EXCEEDED.value: r"too ?many ?requests|rate limit",
    "UntrustedCertificate": r"x509: ",
    "PlainHttp": r"server gave HTTP response to HTTPS client",
    NAME_NOT_RESOLVED: r"dial tcp: lookup |no such host",
    CheckReason.UNAUTHORIZED.value: REFUSAL,
    CheckReason.UNREACHABLE.value: r"RegistryUnavailable|dial tcp|timeout|deadline exceeded|connection re|\bEOF\b"
    r"|\b5\d\d (Internal|Bad|Service|Gateway)",
    CheckReason.BROKEN.value: r"could not fetch content descriptor|blob unknown",
    CheckReason.NOT_FOUND.value: r"not found|manifest unknown|name unknown",
}
_SUMMARIES = {
    "InvalidImageName": "The image is no valid reference",
    "ErrImageNeverPull": "The pull policy is Never, and the node lacks the image",
    "SignatureValidationFailed": "The node refuses the image's signature",
    "DiskFull": "The node's disk is full",
    "PlatformMissing": "The image at {host} lacks the node's platform",
    "UntrustedCertificate": "The node does not trust the certificate of {host}",
    "PlainHttp": "The node expects HTTPS from {host}, which speaks plain HTTP",
    NAME_NOT_RESOLVED: "The node's DNS gives no address for {host}",
    CheckReason.QUOTA_EXCEEDED.value: "{host} limits the rate of pulls",
    CheckReason.UNAUTHORIZED.value: "{host} refuses the login, or hides a missing image that way",
    CheckReason.UNREACHABLE.value: "{host} does not answer",
    CheckReason.BROKEN.value: "{host} has lost a part of the image",
    CheckReason.NOT_FOUND.value: "{host} does not have the image",
    UNKNOWN: "The node cannot pull from {host}",
}
_NODE_FIXES = {
    "UntrustedCertificate": "Give the nodes' runtime its CA, as in /etc/containerd/certs.d/{host}/ca.crt.",
    "PlainHttp": "Give the registry a certificate, or allow plain HTTP in the nodes' runtime.",
    NAME_NOT_RESOLVED: "Add it to the nodes' DNS. They do not use the cluster's.",
    "SignatureValidationFailed": "Set copyReferrers, and let the nodes' signature policy accept the mirror's names.",
    CheckReason.UNREACHABLE.value: "See the firewall or the proxy between the node and {host}.",
}


def pull_error_in(status: ContainerStatus | None) -> ContainerStateWaiting | None:
    """What the kubelet says of a container that waits for an image which it cannot pull."""
    waiting = status.state.waiting if status and status.state else None
    return waiting if waiting and waiting.reason in PULL_ERRORS else None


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


def fix_on_node(cause: str, host: str) -> str:
    """What to change when a node fails to pull what others can. Empty if the cause is not the node's."""
    return _NODE_FIXES.get(cause, "").format(host=host)


def is_about_the_source(cause: str) -> bool:
    """Whether another source could help."""
    return cause not in ("InvalidImageName", "ErrImageNeverPull", "SignatureValidationFailed", "DiskFull")
