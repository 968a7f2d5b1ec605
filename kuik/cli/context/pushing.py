"""What a command does before it pushes to a mirror.

Nothing is pushed until the origin is reserved and the copy has a record, or cleanup would miss it.
"""

import asyncio
import time
from collections.abc import Collection
from functools import partial

from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cluster.api import MERGE_PATCH, Api, ApiError
from kuik.copies.audience import grants_for
from kuik.copying.destination_access import DestinationAccess
from kuik.copying.privacy import PrivacyCheck
from kuik.copying.reader import SourceReader
from kuik.images.naming import copy_key, record_name
from kuik.images.reference import Reference
from kuik.inventory.users import ImageUser
from kuik.resources.copies import RECORDS_PATH, CopyRecord, read_record
from kuik.resources.kinds import MIRROR
from kuik.resources.model import PREFLIGHT, Mirror, read_resource
from kuik.resources.reservations import with_reservations

POLL_INTERVAL = 0.25
_CONFLICT_TRIES = 20


def refuse_foreign_id(snapshot: ClusterSnapshot) -> None:
    if snapshot.identity.is_foreign:
        raise InvalidRequest("the cluster ID is another cluster's, so nothing may be written: see `kuik doctor`")


def privacy_check(
    snapshot: ClusterSnapshot, mirror: Mirror, users: tuple[ImageUser, ...], reader: SourceReader
) -> PrivacyCheck:
    """Builds the reconciler's own check of who can read an image at a mirror."""
    open_as_manager = partial(snapshot.user_access.open_destination, mirror)
    timeout = snapshot.config.host(mirror.host).check_timeout
    destination = DestinationAccess(snapshot.cluster_access, mirror, snapshot.identity.id, open_as_manager, timeout)
    return PrivacyCheck(
        destination, grants_for(mirror, snapshot.catalog, snapshot.config), users, reader, snapshot.config
    )


class MirrorReservation:
    """Reserves some images on one mirror, and waits for the reconciler to record their copies."""

    def __init__(self, api: Api, mirror: Mirror, origins: Collection[Reference]) -> None:
        self._api = api
        self._mirror = mirror
        self._origins = origins
        self._path = f"{MIRROR.api_path}/{mirror.name}"

    async def reserve(self, until: float) -> None:
        """Has the mirror want the images until then. Each change also has it look them up again."""
        for tries_left in reversed(range(_CONFLICT_TRIES)):
            metadata = read_resource(MIRROR, await self._api.request("GET", self._path)).metadata
            try:
                reservations = with_reservations(
                    metadata.annotations.preflight, dict.fromkeys(self._origins, until), time.time()
                )
                change = {"resourceVersion": metadata.resource_version, "annotations": {PREFLIGHT: reservations}}
                await self._api.request("PATCH", self._path, {"metadata": change}, content_type=MERGE_PATCH)
            except ValueError as error:
                raise InvalidRequest(f"{self._mirror.key}: {error}") from error
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise
            else:
                return

    async def await_record(self, stored: Reference) -> CopyRecord:
        """Waits until a tag's record says that it may be pushed, and returns that record."""
        while True:
            body = await self._api.find(f"{RECORDS_PATH}/{record_name(copy_key(stored))}")
            if body and (record := read_record(body)).push_started and record.entries_of(self._mirror.name):
                return record
            await asyncio.sleep(POLL_INTERVAL)
