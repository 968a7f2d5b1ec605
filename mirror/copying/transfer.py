"""One attempt to copy one image from one source."""

import asyncio
from functools import partial

from kuik.availability.attempts import first_success
from kuik.documents.durations import format_duration
from kuik.images.naming import anchor_tag
from kuik.mirroring.facts import CLUSTER, Table, repository_key
from kuik.mirroring.ledger import Image
from kuik.mirroring.routes import Route
from kuik.registry.copier import read_tree
from kuik.registry.credential import Credential
from kuik.registry.errors import RegistryError, Side
from kuik.registry.manifests import Manifest
from kuik.registry.messages import Endpoint
from kuik.registry.repository import Repository
from kuik.registry.retries import with_retries
from kuik.registry.session import Session
from mirror.copying.state import MirrorState
from mirror.reporting import metrics


async def transfer(state: MirrorState, image: Image, route: Route) -> None:
    """Raises RegistryError, or ApiError when the repository cannot be recorded."""
    timeout = state.services.config.current.host(route.reference.host).copy_timeout
    with state.writes(image):
        async with state.mirrors.locks.hold(image.name.stored.repository):
            await state.record_repository(image)
            try:
                async with asyncio.timeout(timeout or None):
                    await _copy(state, image, route)
            except TimeoutError:
                message = f"{route.reference} was not copied within copy.timeout ({format_duration(timeout)})"
                raise RegistryError(message).on(Side.SOURCE) from None


async def _copy(state: MirrorState, image: Image, route: Route) -> None:
    services = state.services
    started = services.clock.monotonic()
    destination = await state.destination(image.name.stored)
    # Another mirror of the same path may have copied it while this one waited.
    old = await with_retries(lambda: state.stored_manifest(destination, image))
    if old and not (
        image.drift and image.drift.copied_digest == old.digest and state.mirror.spec.drift_policy == "Sync"
    ):
        state.found(image, old.digest)
        return
    source, manifest = await _open_source(state, route)
    if old and old.digest == manifest.digest:
        image.drift = None
        state.found(image, old.digest)
        state.changed(image)
        return
    if old:
        await state.copier.copy(source, manifest, destination, "")
        await _anchor_pinned(state, destination, image, old)
    await state.copier.copy(source, manifest, destination, image.name.stored.tag)
    state.copied(
        image, manifest.digest, "Resync" if old else "Recopy" if image.digest else "Initial", str(route.reference)
    )
    if services.config.current.metrics.copy_duration:
        labels = state.controller.writer.series.track(metrics.COPY_DURATION)
        metrics.COPY_DURATION.labels(*labels).observe(services.clock.monotonic() - started)


async def _open_source(state: MirrorState, route: Route) -> tuple[Repository, Manifest]:
    services, reference = state.services, route.reference
    endpoint, spacing = Endpoint(reference.host, route.insecure), partial(services.spacing.wait_turn, reference.host)

    async def attempt(credential: Credential) -> tuple[Repository, Manifest]:
        source = Repository(Session(services.client, endpoint, [credential], spacing), reference.path, Side.SOURCE)
        return source, await with_retries(lambda: source.get_manifest(reference.identifier))

    credentials = services.credentials.for_reconciler(reference, route.auth, route.pods)
    opened, _ = await first_success(credentials, attempt, reference.host, "Copy")
    return opened


async def _anchor_pinned(state: MirrorState, destination: Repository, image: Image, old: Manifest) -> None:
    """A signature verifier pins pods to the digest that the tag has now. It must outlive the tag's move."""
    manifests = (await read_tree(destination, old)).manifests
    runs = state.services.inventory.table(CLUSTER, Table.RUNS).get(repository_key(image.name.stored), ())
    for digest in {run.digest for run in runs} & manifests.keys():
        await destination.put_manifest(anchor_tag(digest, state.ledger.cluster_id), manifests[digest])
