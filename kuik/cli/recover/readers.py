"""Says who will be able to read a recovered image, since no origin can say whether it is private."""

from kuik.cli.context.pushing import privacy_check
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.recover.decisions import NotRecoverable
from kuik.copies.image import KnownImage
from kuik.copies.privacy import WAYS_OUT
from kuik.copying.reader import SourceReader
from kuik.resources.model import Mirror


async def readers_of_copy(snapshot: ClusterSnapshot, mirror: Mirror, image: KnownImage) -> list[str]:
    """Raises NotRecoverable for an image that the reconciler has refused to copy, which the nodes must not undo."""
    sharing = image.privacy.sharing
    if sharing and sharing.objection and image.copy is None:
        raise NotRecoverable(f"it is private, and {sharing.objection}. {WAYS_OUT}")
    check = privacy_check(snapshot, mirror, image.users, SourceReader(snapshot.cluster_access))
    return await check.readers_at_destination(image)
