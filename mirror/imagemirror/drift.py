"""Notices when a copied tag has moved upstream."""

from kuik.credentials.route import Route
from kuik.images.reference import Reference
from kuik.inventory.routes import copy_routes
from kuik.resources.status import Checks, Drift
from kuik.routing.probing.probe import Verdict
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import TaskOwner
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.outcomes import log_fields
from mirror.pacing.checks import Checker, ImageCheck
from mirror.pacing.cycles import CheckCycles
from mirror.pacing.windows import Pacer
from mirror.reporting.reporter import Reporter

log = Logger("mirror")


class DriftWatch:
    """Checks each copied tag against its first source, in turn, and records in the image when they differ."""

    def __init__(
        self,
        images: MirroredImages,
        saved: Checks | None,
        checker: Checker,
        pacer: Pacer,
        clock: Clock,
        tasks: TaskOwner,
        reporter: Reporter,
    ) -> None:
        self.cycles = CheckCycles(self, saved, checker, pacer, clock, tasks, reporter.status_changed)
        self._images = images
        self._clock = clock
        self._reporter = reporter
        self._watched: dict[str, MirroredImage] = {}

    def follow(self, origin: Reference) -> None:
        """Starts or stops checking an image, as its record and the policy now ask."""
        image = self._images.get(origin)
        name = str(origin)
        before = self._watched.pop(name, None)
        if image is None or origin.digest or not image.last_digest or not self._images.mirror.watches_drift:
            self.cycles.discard(name)
            return
        self._watched[name] = image
        self.cycles.add(name, copy_routes(image.usage.uses)[0].reference.host)
        if before is None or (before.last_digest, before.revision) != (image.last_digest, image.revision):
            self.cycles.mark_read(name)

    def check_for(self, name: str) -> ImageCheck:
        image = self._watched[name]
        return ImageCheck(copy_routes(image.usage.uses)[:1], _last_upstream_digest(image))

    def checked(self, name: str, verdicts: dict[Route, Verdict]) -> None:
        (verdict,) = verdicts.values()
        image = self._images.get(self._watched[name].origin)
        if image is None or image.copy is None or not image.is_stored or not verdict.is_available:
            return
        if verdict.digest == _last_upstream_digest(image):
            return
        if verdict.digest in (image.copy.digest, image.copy.source_digest):
            self._images.set_drift(image.origin, None)
            return
        since = (image.drift and image.drift.since) or self._clock.now().stamp
        drift = Drift(ref=name, upstream_digest=verdict.digest, copied_digest=image.copy.digest, since=since)
        self._images.set_drift(image.origin, drift)
        log.info(
            "a copied tag has moved upstream", digest=verdict.digest, **log_fields(image.origin, self._reporter.key)
        )
        if self._images.mirror.drift_policy == "Warn":
            note = f"{name} now points at {verdict.digest}, and its copy at {image.copy.digest}"
            self._reporter.emit("CopyOutOfDate", note, warning=True)


def _last_upstream_digest(image: MirroredImage) -> str:
    if image.drift:
        return image.drift.upstream_digest
    return image.copy.source_digest if image.copy else ""
