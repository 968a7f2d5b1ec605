"""Failures of a registry request, classed by what the caller can do next."""

import email.utils
import re
import time
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import msgspec

from kuik.documents.text import printable
from kuik.registry.rate_limits import Quota
from kuik.runtime.redaction import without_secrets

MAX_RETRY_AFTER = 3600.0
_TRANSIENT_STATUSES = frozenset({408, 499, 500, 502, 503, 504, 520, 522})
_STORAGE_ERROR = re.compile(r"\W*(?:<\?xml[^>]*>\s*)?<Error>")
_STORAGE_WORDS = re.compile(r"<(?:Code|Message)>([^<]*)")


class CheckReason(StrEnum):
    """Why an image could not be read, as statuses and metrics name it."""

    NOT_FOUND = "ManifestNotFound"
    UNAUTHORIZED = "Unauthorized"
    QUOTA_EXCEEDED = "QuotaExceeded"
    UNREACHABLE = "Unreachable"
    BROKEN = "Incomplete"  # Statuses and JSON have this name for it.
    """The tag is there, and a part of its image is not."""


class Side(StrEnum):
    """Which end of a copy a repository or an error belongs to."""

    SOURCE = "source"
    DESTINATION = "destination"


class RegistryError(Exception):
    """A request to a registry failed. Its text never contains a credential or the query of a URL."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 0,
        reason: CheckReason | None = None,
        transient: bool = False,
        retry_after: float = 0.0,
        is_burst: bool = False,
        quota: Quota | None = None,
    ) -> None:
        """`is_burst` marks a 429 that only asks to slow down."""
        super().__init__(message)
        self.message = message
        self.status = status
        self.reason = reason or _reason_of(status)
        self.transient = transient or status in _TRANSIENT_STATUSES
        self.retry_after = retry_after
        self.is_burst = is_burst
        self.quota = quota
        self.is_from_other_host = False
        """The answer came from a host that the registry had redirected to."""
        self.is_about_a_push = False
        self.is_full = False
        """The registry has no room for a push: its disk is full, or its storage quota is used up."""
        self.side: Side | None = None

    def __str__(self) -> str:
        return f"{self.side}: {self.message}" if self.side else self.message

    def on(self, side: Side | None) -> "RegistryError":
        self.side = self.side or side
        return self

    @property
    def has_lost_a_part(self) -> bool:
        """Whether the registry has refused a manifest since it lacks something that this names."""
        return self.is_about_a_push and self.status == 400 and "BLOB_UNKNOWN" in self.message

    @property
    def may_be_about_the_method(self) -> bool:
        """Whether a GET may work, or give a better error, where a HEAD has failed like this."""
        is_overloaded = self.transient and self.status != 500
        return bool(self.status) and not is_overloaded and self.reason is not CheckReason.QUOTA_EXCEEDED

    @property
    def is_overload(self) -> bool:
        """Whether the registry is better off with fewer requests: it timed out, or answered 5xx or a burst's 429."""
        return self.transient or self.is_burst or self.status >= 500


class NoAnswer(RegistryError):
    """The registry did not answer before the caller's own timeout."""


class Disconnected(RegistryError):
    """The registry took the connection, and closed it without an answer."""


class Unresolved(RegistryError):
    """The name of the registry, or of the proxy before it, has no address."""


class Untrusted(RegistryError):
    """The registry's certificate cannot be verified."""


class NotSent(RegistryError):
    """A hook stopped the request before it left."""


class Account(NamedTuple):
    """What a registry counts pulls by: its host, and the fingerprint of a credential."""

    host: str
    fingerprint: str


class Postponed(RegistryError):
    """kuik held a request back, since its account is paused or has no quota to spare. It says nothing of the image."""

    def __init__(self, message: str, account: Account, retry_after: float) -> None:
        super().__init__(message, reason=CheckReason.QUOTA_EXCEEDED, retry_after=retry_after)
        self.account = account


def _reason_of(status: int) -> CheckReason:
    match status:
        case 404:
            return CheckReason.NOT_FOUND
        case 401 | 403:
            return CheckReason.UNAUTHORIZED
        case 429:
            return CheckReason.QUOTA_EXCEEDED
    return CheckReason.UNREACHABLE


def copy_reason(error: RegistryError) -> str:
    if error.reason in (CheckReason.UNAUTHORIZED, CheckReason.QUOTA_EXCEEDED):
        return error.reason.value
    if error.side is Side.DESTINATION:
        return "DestinationUnreachable" if error.transient or not error.status else "PushRejected"
    return "SourceNotFound" if error.reason is CheckReason.NOT_FOUND else "SourceUnreachable"


def most_informative(errors: Iterable[RegistryError]) -> RegistryError:
    """The error to report when every source failed. It is "not found" only if they all said so."""
    return min(errors, key=lambda error: error.reason is CheckReason.NOT_FOUND)


class _ErrorEntry(msgspec.Struct):
    """One error in a registry's error response."""

    code: str | None = None
    message: str | None = None


class _ErrorBody(msgspec.Struct):
    """A registry's error response, as the distribution spec defines it."""

    errors: list[_ErrorEntry]


def registry_message(body: bytes, secrets: Iterable[str]) -> str:
    """The registry's own words. Some repeat what they were sent, so the secrets are taken out."""
    try:
        problems = msgspec.json.decode(body, type=_ErrorBody).errors
        text = "; ".join(": ".join(filter(None, (problem.code, problem.message))) for problem in problems)
    except (msgspec.DecodeError, ValueError, RecursionError):
        text = body.decode(errors="replace")
    if _STORAGE_ERROR.match(text[:200]):
        # The other elements of an error of S3, GCS or Azure repeat the signed request, also in hexadecimal.
        text = ": ".join(_STORAGE_WORDS.findall(text))
    return printable(without_secrets(text, secrets), 200)


def parse_retry_after(header: str) -> float:
    try:
        seconds = (
            float(header) if header.isdecimal() else email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), MAX_RETRY_AFTER)
