"""What a command does before it pushes to a mirror.

Nothing is pushed until the origin is reserved and the copy has a record, or cleanup would miss it.
"""

import asyncio
import time
from collections.abc import Iterable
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


async def reserve(api: Api, mirror: Mirror, origins: Iterable[Reference], until: float) -> None:
    """Has a mirror want some images until then. Each change also has the reconciler look them up again."""
    path = f"{MIRROR.api_path}/{mirror.name}"
    expiries = dict.fromkeys(origins, until)
    for tries_left in reversed(range(_CONFLICT_TRIES)):
        metadata = read_resource(MIRROR, await api.request("GET", path)).metadata
        try:
            reservations = with_reservations(metadata.annotations.preflight, expiries, time.time())
            change = {"resourceVersion": metadata.resource_version, "annotations": {PREFLIGHT: reservations}}
            await api.request("PATCH", path, {"metadata": change}, content_type=MERGE_PATCH)
            return
        except ValueError as error:
            raise InvalidRequest(f"{mirror.key}: {error}") from error
        except ApiError as error:
            if error.status != 409 or not tries_left:
                raise


async def await_record(api: Api, mirror: Mirror, stored: Reference) -> CopyRecord:
    """Waits until a tag's record says that it may be pushed, and returns that record."""
    while True:
        body = await api.find(f"{RECORDS_PATH}/{record_name(copy_key(stored))}")
        if body and (record := read_record(body)).push_started and record.entries_of(mirror.name):
            return record
        await asyncio.sleep(POLL_INTERVAL)
