"""Copies one image where a person says, with the copier that the mirrors use."""

from kuik.availability.attempts import first_success
from kuik.credentials.user import UserAccess
from kuik.images.reference import Reference
from kuik.registry.copier import Copier, Progress
from kuik.registry.credential import ANONYMOUS, Credential
from kuik.registry.errors import RegistryError, Side
from kuik.registry.manifests import Manifest, algorithm_of, digest_of
from kuik.registry.messages import Endpoint
from kuik.registry.repository import Repository
from kuik.registry.retries import with_retries
from kuik.registry.session import RegistryClient, Session


async def copy_by_hand(
    client: RegistryClient,
    access: UserAccess,
    source: Reference,
    destination: Reference,
    plain_hosts: set[str],
    progress: Progress,
) -> str:
    """Returns the digest."""

    def repository(image: Reference, credentials: list[Credential], side: Side) -> Repository:
        return Repository(
            Session(client, Endpoint(image.host, image.host in plain_hosts), credentials), image.path, side
        )

    async def read(credential: Credential) -> tuple[Repository, Manifest]:
        origin = repository(source, [credential], Side.SOURCE)
        return origin, await with_retries(lambda: origin.get_manifest(source.identifier))

    (origin, manifest), _ = await first_success(access.credentials(source), read, source.host, "Copy")
    if destination.digest:
        manifest = manifest._replace(digest=digest_of(manifest.body, algorithm_of(destination.digest)))
        if manifest.digest != destination.digest:
            raise RegistryError(f"the source has the digest {manifest.digest}, and the destination names another")
    writers = [credential async for credential in access.credentials(destination)]
    target = repository(destination, [*writers, ANONYMOUS], Side.DESTINATION)
    await Copier().copy(origin, manifest, target, destination.tag, progress)
    return manifest.digest
