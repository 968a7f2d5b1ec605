"""Lets a command that pushes ask what the reconciler does: who can read an image at a mirror."""

from functools import partial

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.copies.audience import grants_for
from kuik.copying.destination_access import DestinationAccess
from kuik.copying.privacy import PrivacyCheck
from kuik.copying.reader import SourceReader
from kuik.inventory.users import ImageUser
from kuik.resources.model import Mirror


def privacy_check(
    snapshot: ClusterSnapshot, mirror: Mirror, users: tuple[ImageUser, ...], reader: SourceReader
) -> PrivacyCheck:
    open_as_manager = partial(snapshot.user_access.open_destination, mirror)
    timeout = snapshot.config.host(mirror.host).check_timeout
    destination = DestinationAccess(snapshot.cluster_access, mirror, snapshot.identity.id, open_as_manager, timeout)
    return PrivacyCheck(
        destination, grants_for(mirror, snapshot.catalog, snapshot.config), users, reader, snapshot.config
    )
