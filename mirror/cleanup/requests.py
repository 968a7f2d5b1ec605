"""The requests that `kuik prune --yes` has left on one mirror."""

from dataclasses import dataclass

from kuik.cluster.api import MERGE_PATCH, ApiError
from kuik.copies.prune_requests import PruneRequest, read_requests, write_requests
from kuik.images.naming import copy_key, repository_key, repository_of_copy
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.model import PRUNE, Resource
from kuik.resources.status import MirrorStatus
from kuik.runtime.backoff import doubling
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import Signal
from mirror.lease import LeaderApi
from mirror.records.store import RecordStore
from mirror.records.writer import RecordWriter

_POLL_INTERVAL = 1.0

log = Logger("cleanup")


@dataclass(eq=False)
class PruneRequests:
    """Says which requests are in force, and takes the others out of the annotation."""

    _resource: Resource
    _api: LeaderApi
    _records: RecordStore
    _record_writer: RecordWriter
    _clock: Clock

    def __post_init__(self) -> None:
        self.added = Signal()
        """Wakes when there is a new request."""
        self._changed = Signal()
        self._requests = _requests_of(self._resource)

    def update(self, resource: Resource) -> None:
        has_changed = resource.metadata.annotations.prune != self._resource.metadata.annotations.prune
        self._resource = resource
        if has_changed:
            before = self._requests
            self._requests = _requests_of(resource)
            self._changed.wake()
            if set(self._requests) - set(before):
                self.added.wake()

    @property
    def are_any_left(self) -> bool:
        return bool(self._requests)

    def repositories(self) -> set[str]:
        """The `repository_key` of each repository with a request in force."""
        return {repository_of_copy(each.copy) for each in self._requests if self._is_in_force(each)}

    def digests_in(self, repository: Reference) -> dict[str, str]:
        """By tag of a repository, the digest that a request in force names."""
        prefix = f"{repository_key(repository)}:"
        return {
            each.copy.removeprefix(prefix): each.digest
            for each in self._requests
            if each.copy.startswith(prefix) and self._is_in_force(each)
        }

    async def remove_finished(self) -> None:
        """Keeps taking out the requests that are done, void or expired."""
        failures = 0
        while True:
            try:
                await self._remove_once()
                failures = 0
            except ApiError as error:
                failures += 1
                if error.status != 409:
                    log.warning("could not remove a prune request", resource=self._resource.key, error=str(error))
            await self._changed.wait(doubling(_POLL_INTERVAL, failures + 1, 60) if self._requests else None)

    def _is_in_force(self, request: PruneRequest) -> bool:
        record = self._records.get(request.copy)
        if record is None or not record.entries_of(self._resource.metadata.name):
            return False
        return request.is_about(record) and self._clock.wall() < request.expires_at

    async def _remove_once(self) -> None:
        resource = self._resource
        requests = self._requests
        finished = self._finished() if requests else set()
        if not finished:
            return
        # The command reads the outcome off the record as soon as its request has gone.
        for request in finished:
            await self._record_writer.flush(request.copy)
        rest = write_requests(each for each in requests if each not in finished)
        change = {"resourceVersion": resource.metadata.resource_version, "annotations": {PRUNE: rest or None}}
        await self._api.patch(resource.api_path, {"metadata": change}, MERGE_PATCH)

    def _finished(self) -> set[PruneRequest]:
        status = self._resource.status
        assert isinstance(status, MirrorStatus)
        pending = (reference_or_none(each.ref) for each in status.pending_deletion)
        listed = {copy_key(each) for each in pending if each}
        now = self._clock.wall()

        def is_finished(request: PruneRequest) -> bool:
            # A next leader would build the record again from a status that still lists the tag, and copy the image.
            may_return = self._records.get(request.copy) is None and request.copy in listed
            return self._record_writer.has_all_records and not may_return and not self._is_in_force(request)

        return {each for each in self._requests if each.expires_at <= now or is_finished(each)}


def _requests_of(resource: Resource) -> list[PruneRequest]:
    try:
        return read_requests(resource.metadata.annotations.prune)
    except ValueError as error:
        log.warning(f"ignored a malformed annotation {PRUNE}", resource=resource.key, error=str(error))
        return []
