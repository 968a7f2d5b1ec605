"""Leaves requests on a mirror, and finds out what the reconciler has made of them."""

import asyncio
from collections.abc import Callable, Collection

from kuik.cli.prune.report import ListedCopy, PruneState
from kuik.cli.prune.selection import ChosenCopy
from kuik.cluster.api import MERGE_PATCH, Api, ApiError
from kuik.copies.prune_requests import PruneRequest, read_requests, with_requests, write_requests
from kuik.documents.timestamps import format_time
from kuik.images.naming import record_name
from kuik.resources.conditions import DELETE_UNAUTHORIZED, DELETE_UNSUPPORTED, READY
from kuik.resources.copies import RECORDS_PATH, read_record
from kuik.resources.kinds import MIRROR
from kuik.resources.model import PRUNE, Resource, read_resource
from kuik.resources.status import Condition
from kuik.runtime.tasks import for_each

POLL_INTERVAL = 0.5
# A mirror may still report a refusal that the user has just fixed.
_REFUSAL_PATIENCE = 10.0
_REFUSALS = (DELETE_UNSUPPORTED, DELETE_UNAUTHORIZED)
_RECORDS_AT_ONCE = 8


class MirrorPruning:
    """Has one mirror delete some copies, in batches that fit its annotation. It writes the outcome in their reports."""

    def __init__(
        self, api: Api, mirror: str, copies: Collection[ChosenCopy], expires: float, wall: Callable[[], float]
    ) -> None:
        self._api = api
        self._path = f"{MIRROR.api_path}/{mirror}"
        self._wall = wall
        self._expires = format_time(expires)
        self._unsent: dict[PruneRequest, ListedCopy] = {
            PruneRequest(record.copy, listed.digest or "", record.unused_since, self._expires): listed
            for record, listed, _ in copies
        }
        self._sent: dict[PruneRequest, ListedCopy] = {}

    async def run(self, timeout: float, step: Callable[[], None]) -> None:
        """Returns when every request is finished, the registry refuses, or the time is over."""
        now = asyncio.get_running_loop().time
        started = now()
        while self._unsent or self._sent:
            body = await self._api.find(self._path)
            resource = read_resource(MIRROR, body) if body else None
            if resource is None or resource.metadata.deletion_timestamp:
                # Records go with their mirror, so they no longer show what was deleted.
                for listed in (*self._unsent.values(), *self._sent.values()):
                    _set(listed, PruneState.PENDING, "Its mirror was deleted meanwhile: look at the registry")
                return
            present = _requests_in(resource)
            await self._read_outcomes(self._sent.keys() - set(present), step, are_finished=True)
            await self._send(resource, present)
            problem = next((each for each in resource.status.conditions if _says_not_ready(each)), None)
            is_refused = problem is not None and problem.reason in _REFUSALS
            if now() - started >= (min(timeout, _REFUSAL_PATIENCE) if is_refused else timeout):
                await self._read_outcomes(list(self._sent), step, are_finished=False)
                self._give_up(resource, problem, PruneState.REFUSED if is_refused else PruneState.PENDING)
                return
            await asyncio.sleep(POLL_INTERVAL if self._unsent or self._sent else 0)

    async def _send(self, resource: Resource, present: list[PruneRequest]) -> None:
        requests = with_requests(present, self._unsent, self._wall())
        batch = [each for each in requests if each in self._unsent]
        if not batch:
            return
        annotations = {PRUNE: write_requests(requests)}
        change = {"resourceVersion": resource.metadata.resource_version, "annotations": annotations}
        try:
            await self._api.request("PATCH", self._path, {"metadata": change}, content_type=MERGE_PATCH)
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            self._sent |= {each: self._unsent.pop(each) for each in batch}

    async def _read_outcomes(
        self, requests: Collection[PruneRequest], step: Callable[[], None], *, are_finished: bool
    ) -> None:
        async def read(request: PruneRequest) -> None:
            body = await self._api.find(f"{RECORDS_PATH}/{record_name(request.copy)}")
            if body is None:
                _set(self._sent.pop(request), PruneState.DELETED, "")
            elif not request.is_about(read_record(body)):
                _set(self._sent.pop(request), PruneState.KEPT, "It has been used or has changed meanwhile")
            elif are_finished:
                message = "Its request expired or was removed: check this machine's clock, and ask again"
                _set(self._sent.pop(request), PruneState.KEPT, message)
            else:
                return
            step()

        await for_each(requests, read, at_once=_RECORDS_AT_ONCE)

    def _give_up(self, resource: Resource, problem: Condition | None, state: PruneState) -> None:
        cause = "The reconciler has not deleted it in time: see `kuik doctor`"
        if problem:
            cause = f"{resource.key} reports {problem.reason}: {problem.message}"
        for listed in self._sent.values():
            _set(listed, state, f"{cause}. The request stands until {self._expires}")
        for listed in self._unsent.values():
            _set(listed, state, f"{cause}. No request was left for it, so ask again")


def _requests_in(resource: Resource) -> list[PruneRequest]:
    try:
        return read_requests(resource.metadata.annotations.prune)
    except ValueError:
        return []  # The reconciler ignores it too, so it may be overwritten.


def _says_not_ready(condition: Condition) -> bool:
    return condition.type == READY and condition.status == "False"


def _set(listed: ListedCopy, state: PruneState, message: str) -> None:
    listed.state = state
    listed.message = message
