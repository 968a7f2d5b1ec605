"""One attempt to copy one image from one source, and what follows from its failure."""

import asyncio
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from kuik.cluster.api import ApiError
from kuik.config.live import LiveConfig
from kuik.copies.image import CopyState
from kuik.copies.pod_digests import digest_to_follow, with_unfit
from kuik.copies.privacy import with_privacy
from kuik.copying.earlier_mirrors import EarlierSources
from kuik.copying.opening import ChosenImage, SourceOpener
from kuik.credentials.route import Route
from kuik.documents.durations import format_duration
from kuik.images.reference import Reference
from kuik.registry.copying import CopyTarget, FoundCopy
from kuik.registry.errors import Postponed, RegistryError, Side, copy_reason, most_informative
from kuik.registry.manifests import Manifest
from kuik.registry.retries import with_retries
from kuik.resources.copies import CopyContent
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from mirror.checks.schedule import may_be_private
from mirror.imagemirror.actions import Action, needed_copy, untried_routes
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.image import MirroredImage, QuotaWait, SourceError
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.outcomes import CopyOutcomes, CopyReason
from mirror.pacing.paced_repository import SourceActivity
from mirror.pacing.schedule import Outcome
from mirror.pacing.sources import PacedReader, PacedSources

log = Logger("mirror")


@dataclass(eq=False)
class CopyJobs:
    """Runs a mirror's copies. What an attempt learns goes into the image's record, so many may run at once."""

    _images: MirroredImages
    _destination: MirrorDestination
    _sources: PacedSources
    _earlier: EarlierSources
    _outcomes: CopyOutcomes
    _config: LiveConfig
    _clock: Clock

    async def run(self, image: MirroredImage, route: Route, namespace: str, activity: SourceActivity) -> Outcome:
        """Makes one attempt to copy an image. `namespace` is the one whose turn it uses."""
        origin = image.origin
        try:
            async with self._destination.shared(image).locks.hold(image.name.stored.tag):
                with self._sources.reader(f"namespace {namespace}", activity) as reader:
                    await self._copy_in_time(image, route, reader)
        except Postponed as error:
            log.debug("a copy waits", source=str(route.reference), cause=str(error), **self._images.log_fields(origin))
            self._images.record_wait(origin, QuotaWait(route, error.account, activity.has_read))
            return Outcome.DONE if activity.has_sent else Outcome.UNSENT
        except RegistryError as error:
            self._record_failure(origin, route, error)
            if error.is_overload:
                return Outcome.DESTINATION_OVERLOADED if error.side is Side.DESTINATION else Outcome.SOURCE_OVERLOADED
        except ApiError as error:
            log.warning("could not record a repository", error=str(error), **self._images.log_fields(origin))
            self._end_round(origin, route, was_overload=True)
        except Exception:
            self._end_round(origin, route)
            raise
        else:
            self._images.reset_attempts(origin)
        return Outcome.DONE

    async def _copy_in_time(self, image: MirroredImage, route: Route, reader: PacedReader) -> None:
        timeout = self._config.current.host(route.reference.host).copy_timeout
        try:
            async with asyncio.timeout(timeout or None):
                target = await self._destination.target_of(image, reader.memory)
                with reader.copying(image.origin, target.repository) as copying:
                    try:
                        await self._copy_what_is_lacking(image.origin, route, copying, target)
                    except Postponed as error:
                        if not error.account.fingerprint or not reader.activity.has_read:
                            raise
                        # That login ran out midway, and now comes after any other that the image has.
                        await self._copy_what_is_lacking(image.origin, route, copying, target)
        except TimeoutError:
            message = f"{route.reference} was not copied within copy.timeout ({format_duration(timeout)})"
            raise RegistryError(message, transient=True).on(Side.SOURCE) from None

    async def _copy_what_is_lacking(
        self, origin: Reference, route: Route, reader: PacedReader, target: CopyTarget
    ) -> None:
        if (image := self._images.get(origin)) is None:
            return
        # Another mirror of the same path may have copied it while this one waited.
        looked_up = await with_retries(partial(self._destination.look_up, image, target))
        found = looked_up[0] if looked_up else None
        if looked_up:
            self._images.record_found(image, *looked_up)
            await self._destination.settle_access(origin)
        else:
            self._images.record_absent(origin)
        copy = found.manifest if found else None
        chosen = None
        image = self._image_that_needs(origin, Action.COPY)
        if image and (chosen := await self._opener(image, reader).open(image, route)):
            self._images.records.access_narrowed(image, chosen.privacy)
            await self._destination.prepare_push(image)
            image = replace(image, privacy=chosen.privacy)
            copy = await self._copy_image(image, route, chosen, target, found)
            await self._destination.settle_access(origin)
            self._images.records.source_was_read(image, chosen.source.repository.credential.secret_name)
        if copy and not chosen and (image := self._image_that_needs(origin, Action.COPY_REFERRERS)):
            await self._find_out_if_private(image, reader)
        if copy and not route.needs_proof and (image := self._image_that_needs(origin, Action.COPY_REFERRERS)):
            await self._destination.prepare_push(image)
            repository = chosen.source.repository if chosen else await reader.open_repository(route)
            self._outcomes.copied_referrers(origin, await target.copy_referrers(repository, copy))
            self._images.set_referrers(origin, are_copied=True)

    async def _find_out_if_private(self, image: MirroredImage, reader: PacedReader) -> None:
        """Checks a copy that this mirror did not make, since its signatures and SBOMs are as private as it is."""
        if image.copy and image.privacy.needs_login is None and may_be_private(image, self._images.spec):
            privacy, _ = await self._destination.privacy_check(image, reader).of_copy(image, image.copy)
            self._images.update(image.origin, partial(with_privacy, privacy=privacy))

    def _image_that_needs(self, origin: Reference, action: Action) -> MirroredImage | None:
        image = self._images.get(origin)
        return image if image and needed_copy(image, self._images.mirror) is action else None

    def _opener(self, image: MirroredImage, reader: PacedReader) -> SourceOpener:
        return SourceOpener(
            self._images.spec.surroundings,
            reader,
            self._earlier,
            partial(self._images.update, image.origin),
            self._destination.privacy_check(image, reader),
            waiting=[each.route for each in image.attempts.waits],
            is_first_round=not image.attempts.failed_rounds,
        )

    async def _copy_image(
        self, image: MirroredImage, route: Route, chosen: ChosenImage, target: CopyTarget, found: FoundCopy | None
    ) -> Manifest:
        mirror = self._images.mirror
        started = self._clock.monotonic()
        old = found.manifest if found else None
        upstream = chosen.source.manifest.digest
        followed = digest_to_follow(image, mirror) if image.is_stored else ""
        await self._anchor_pins(image, target, old, upstream)
        copy, content = await self._destination.tag_writer(image, target).copy(chosen, found)
        self._images.record_copy(image.origin, content, chosen.privacy)
        if found is None or found.why_broken or found.manifest.digest != copy.digest:
            self._outcomes.copied(image, _reason_for(image, content), str(route.reference), copy.digest)
            self._outcomes.took(self._clock.monotonic() - started)
        if followed and not content.has(followed):
            # `platforms` has left it out, so another copy would not help.
            self._images.update(image.origin, partial(with_unfit, digest=followed))
        await self._anchor_pins(image, target, old, upstream)  # For the pods that came during the copy.
        return copy

    async def _anchor_pins(self, image: MirroredImage, target: CopyTarget, old: Manifest | None, new: str) -> None:
        """Gives an anchor tag to each digest that pods are pinned to, and that the tag loses when it moves."""
        contents = (old.digest, *(child.digest for child in old.children)) if old else ()
        pins = self._destination.shared(image).pins_on(target.tag, contents)
        await target.anchor(pins - {new}, self._images.cluster_id)

    def _record_failure(self, origin: Reference, route: Route, error: RegistryError) -> None:
        """Moves on to the next source, or ends the round when the destination or the last source has failed."""
        if error.side is not Side.DESTINATION:
            log.debug(
                "a source failed", source=str(route.reference), error=str(error), **self._images.log_fields(origin)
            )
            self._images.record_source_error(origin, SourceError(route, error))
        if (image := self._images.get(origin)) is None:
            return
        host = image.name.stored.host
        if error.side is not Side.DESTINATION:
            if untried_routes(image):
                return
            hosts = {each.error: each.route.reference.host for each in image.attempts.errors} or {error: host}
            error = most_informative(hosts)
            host = hosts[error]
        if copy_reason(error) == "SourceNotFound" and not image.usage.is_live and not image.last_digest:
            log.info("dropped an image that has no pod and no source", **self._images.log_fields(origin))
            self._images.drop_uncopied(image)
            return
        self._outcomes.failed(image, error, host)
        self._end_round(origin, route, was_overload=error.is_overload)

    def _end_round(self, origin: Reference, last: Route, *, was_overload: bool = False) -> None:
        image = self._images.get(origin)
        first = image.attempts.errors[0].route if image and image.attempts.errors else last
        settings = self._config.current.host(first.reference.host)
        self._images.end_round(origin, self._clock.monotonic(), settings, was_overload=was_overload)


def _reason_for(image: MirroredImage, new: CopyContent) -> CopyReason:
    if image.state is CopyState.LOST or (image.problem and new.digest == image.last_digest):
        return CopyReason.RECOPY
    return CopyReason.RESYNC if image.is_stored else CopyReason.INITIAL
