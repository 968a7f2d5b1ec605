"""The annotation in which `kuik prune --yes` asks a mirror to delete some copies.

A request names a copy as the user saw it, so it can never apply to other content or outlast another use.
"""

from collections.abc import Iterable

import msgspec

from kuik.documents.timestamps import parse_time
from kuik.images.reference import is_digest
from kuik.resources.copies import CopyRecord

REQUEST_LIFETIME = 900.0
# All annotations of an object share 256 KiB, and reservations may take 200 of them.
MAX_BYTES = 32 * 1024


class PruneRequest(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Asks for the deletion of one tag. An unknown field may be a condition, so it makes the request unreadable."""

    copy: str
    """As its record names it."""
    digest: str
    unused_since: str
    expires: str

    @property
    def expires_at(self) -> float:
        return parse_time(self.expires) or 0.0

    def is_about(self, record: CopyRecord) -> bool:
        """Whether a copy is still as the user saw it: with the same content, and not used since."""
        has_other_content = record.content is not None and record.content.digest != self.digest
        return record.copy == self.copy and record.unused_since == self.unused_since and not has_other_content


def read_requests(annotation: str) -> list[PruneRequest]:
    """Returns the requests of an annotation, expired ones too. Raises ValueError if any part of it is malformed."""
    if len(annotation.encode()) > MAX_BYTES:
        raise ValueError(f"it is longer than {MAX_BYTES // 1024} KiB")
    try:
        requests = msgspec.json.decode(annotation or "[]", type=list[PruneRequest])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    for request in requests:
        if not is_digest(request.digest) or None in (parse_time(request.unused_since), parse_time(request.expires)):
            raise ValueError("a request has a bad digest or a bad time")
    return requests


def write_requests(requests: Iterable[PruneRequest]) -> str:
    """Returns the annotation for some requests, which is empty for none."""
    listed = list(requests)
    return msgspec.json.encode(listed).decode() if listed else ""


def with_requests(present: Iterable[PruneRequest], more: Iterable[PruneRequest], now: float) -> list[PruneRequest]:
    """Adds as many requests as fit in the annotation. Each replaces any other for its copy, and expired ones go."""
    requests = {each.copy: each for each in present if each.expires_at > now}
    for request in more:
        extended = requests | {request.copy: request}
        if len(write_requests(extended.values()).encode()) > MAX_BYTES:
            break
        requests = extended
    return list(requests.values())
