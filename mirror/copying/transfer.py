"""One attempt to copy one image from one source."""

import asyncio
from functools import partial

from kuik.availability.source import open_source
from kuik.documents.durations import format_duration
from kuik.mirroring.facts import repository_key
from kuik.mirroring.ledger import Image
from kuik.mirroring.routes import Route
from kuik.registry.errors import RegistryError, Side
from kuik.registry.manifests import Manifest
from kuik.registry.repository import Repository
from kuik.registry.retries import with_retries
from mirror.copying.state import MirrorState
from mirror.reporting import metrics


async def transfer(state: MirrorState, image: Image, route: Route) -> None:
    """Raises RegistryError, or ApiError when the repository cannot be recorded."""
    timeout = state.services.config.current.host(route.reference.host).copy_timeout
    with state.writes(image):
        async with state.mirrors.locks.hold(repository_key(image.name.stored)):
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
    # A repair is no reason for the tag to move, as long as the source still has what was copied.
    same_again = (
        image.digest if not old and state.mirror.spec.drift_policy != "Sync" and not image.origin.digest else ""
    )
    source, manifest = await _open_source(state, route, same_again)
    if old and old.digest == manifest.digest:
        image.drift = None
        state.found(image, old.digest)
        state.changed(image)
        return
    if pinned := state.pinned_through(image) - {manifest.digest}:
        await state.anchor(destination, pinned)
    await state.copier.copy(source, manifest, destination, image.name.stored.tag)
    state.copied(
        image, manifest.digest, "Resync" if old else "Recopy" if image.digest else "Initial", str(route.reference)
    )
    if services.config.current.metrics.copy_duration:
        labels = state.controller.writer.series.track(metrics.COPY_DURATION)
        metrics.COPY_DURATION.labels(*labels).observe(services.clock.monotonic() - started)


async def _open_source(state: MirrorState, route: Route, preferred: str) -> tuple[Repository, Manifest]:
    services, image = state.services, route.reference
    credentials = services.credentials.for_reconciler(image, route.auth, route.pods)
    spacing = partial(services.spacing.wait_turn, image.host)
    return await open_source(
        services.client, image, route.insecure, credentials, preferred=preferred, before_send=spacing
    )
