"""Reads the small bodies of a registry: errors, and those that nobody needs."""

import asyncio
import re
from collections.abc import Iterable

from kuik.registry.errors import MAX_RETRY_AFTER, CheckReason, RegistryError, parse_retry_after, registry_message
from kuik.registry.http.encodings import codings_of, decoded
from kuik.registry.http.messages import Response, read_body
from kuik.registry.rate_limits import is_burst_limit, quota_in, wait_named_in

MAX_SMALL_BODY = 64 * 1024
_SMALL_BODY_TIMEOUT = 1.0
_WRITES = ("POST", "PUT", "PATCH")
_OWN_PARAMETERS = ("scope", "service", "digest", "mount", "from", "last", "ns")
# The words of Harbor, Quay and GitLab, and those for ENOSPC, which distribution gives as a number.
_STORAGE_FULL = re.compile(
    rb'upper limit|quota (?:has been )?exceeded|storage limit|no space left|insufficient storage|"Err": ?28\b',
    re.IGNORECASE,
)


def is_web_page(response: Response) -> bool:
    """Whether an answer is HTML, as from a parked domain, a captive portal or a maintenance page."""
    return "html" in response.headers.get("Content-Type", "").lower()


def length_of(response: Response) -> int | None:
    """The size of an answer's content, if its headers give it."""
    text = response.headers.get("Content-Length", "").strip()
    return int(text) if text.isdecimal() and len(text) <= 20 and not codings_of(response) else None


async def drain(response: Response) -> bytes:
    """Reads a small body to its end, so that the connection can be used again.

    The status is known, so a bad body changes nothing.
    """
    try:
        async with asyncio.timeout(_SMALL_BODY_TIMEOUT):
            return await read_body(decoded(response), MAX_SMALL_BODY, cut=True)
    except (RegistryError, TimeoutError):
        return b""


def _signatures_in(response: Response) -> list[str]:
    """The parts of a response's URL that may be a signature. A storage service repeats one that it refuses."""
    parameters = (each.partition("=") for each in response.url.raw_query_string.split("&"))
    parts = [value or name for name, _, value in parameters if name not in _OWN_PARAMETERS]
    parts += [each for each in response.url.raw_parts if each not in response.request_line]
    return [each for each in parts if len(each) >= 16 and not each.startswith(("sha256", "sha512"))]


async def failure_of(response: Response, secrets: Iterable[str]) -> RegistryError:
    body = await drain(response)
    hidden = [*secrets, *_signatures_in(response)]
    message = f"{response.request_line}: {response.status} {registry_message(body, hidden)}".rstrip()
    quota = quota_in(response.headers)
    if response.status != 429:
        is_push = response.request_line.startswith(_WRITES)
        is_full = is_push and (response.status == 507 or bool(_STORAGE_FULL.search(body)))
        # A full registry has accepted the credential, so its 403 must not read as a wrong one.
        reason = CheckReason.UNREACHABLE if is_full else None
        failure = RegistryError(message, status=response.status, reason=reason, quota=quota)
        failure.is_about_a_push = is_push
        failure.is_full = is_full
        failure.is_from_other_host = not response.from_registry
        return failure
    retry_after = parse_retry_after(response.headers.get("Retry-After", "")) or wait_named_in(message)
    is_burst = is_burst_limit(quota, retry_after, message)
    return RegistryError(
        message, status=429, retry_after=min(retry_after, MAX_RETRY_AFTER), is_burst=is_burst, quota=quota
    )
