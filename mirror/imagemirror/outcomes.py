"""Records how copies ended, and tells of it in events, metrics and the log."""

from dataclasses import dataclass
from enum import StrEnum

from kuik.config.live import LiveConfig
from kuik.copying.privacy import reason_of
from kuik.images.reference import Reference
from kuik.registry.errors import RegistryError, Side
from kuik.resources.copies import CopyFailure
from kuik.routing.probing.destination import push_problem_in
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from mirror.imagemirror.health import DestinationHealth
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.reporting import metrics
from mirror.reporting.reporter import Reporter

log = Logger("mirror")


class CopyReason(StrEnum):
    """Why an image was copied."""

    INITIAL = "Initial"
    RECOPY = "Recopy"
    RESYNC = "Resync"


_EVENTS = {CopyReason.INITIAL: "ImageCopied", CopyReason.RECOPY: "ImageRecopied", CopyReason.RESYNC: "ImageResynced"}


@dataclass(eq=False)
class CopyOutcomes:
    """Announces each copy of a mirror, and each failure once."""

    _images: MirroredImages
    _config: LiveConfig
    _health: DestinationHealth
    _clock: Clock
    _reporter: Reporter

    def copied(self, image: MirroredImage, reason: CopyReason, source: str, digest: str) -> None:
        was_lost = reason is CopyReason.RECOPY
        note = f"Copied {source} to {image.name.stored}" + (", which had gone missing" if was_lost else "")
        self._reporter.series.count(metrics.COPIES, reason.value)
        self._reporter.emit(_EVENTS[reason], note, warning=was_lost)
        fields = self._images.log_fields(image.origin)
        log.info("copied an image", reason=reason.value, source=source, digest=digest, **fields)

    def took(self, seconds: float) -> None:
        if self._config.current.metrics.copy_duration:
            metrics.COPY_DURATION.labels(*self._reporter.series.track(metrics.COPY_DURATION)).observe(seconds)

    def copied_referrers(self, origin: Reference, count: int) -> None:
        if count:
            self._reporter.series.count(metrics.REFERRERS_COPIED, amount=count)
            log.info("copied referrers", count=count, **self._images.log_fields(origin))

    def failed(self, image: MirroredImage, error: RegistryError, host: str) -> None:
        """Puts a failure in the image's record, and announces it if its reason is new."""
        origin = image.origin
        known = image.failure
        reason = reason_of(error)
        at_destination = error.side is Side.DESTINATION
        failure = CopyFailure(
            reason=reason,
            message=str(error),
            since=(known and known.since) or self._clock.now().stamp,
            host=host,
            at_destination=at_destination,
            push_problem=push_problem_in(error) if at_destination else "",
        )
        self._images.set_failure(origin, failure)
        if at_destination:
            self._health.request_failed()
        if known and known.reason == reason:
            return
        log.warning("could not copy an image", reason=reason, error=str(error), **self._images.log_fields(origin))
        self._reporter.emit("ImageCopyFailed", f"{origin}: {reason}: {error}", warning=True)
        if reason == "SourceNotFound" and not image.is_stored:
            note = (
                f"{origin} is neither at the destination nor at any source: "
                f"run `kuik recover {origin}` while a node still has it, or push it again"
            )
            self._reporter.emit("ImageUnrecoverable", note, warning=True)
