"""Notices when a copied tag has moved upstream."""

from dataclasses import dataclass

from kuik.copies.choice import first_route
from kuik.credentials.route import Route
from kuik.images.reference import parse_reference
from kuik.resources.status import Drift
from kuik.routing.probing.probe import Verdict
from kuik.runtime.clock import Clock
from kuik.runtime.logs import Logger
from mirror.imagemirror.image import MirroredImage
from mirror.imagemirror.images import MirroredImages
from mirror.pacing.checks import ImageCheck
from mirror.reporting.reporter import Reporter

log = Logger("mirror")


@dataclass(eq=False)
class DriftCheck:
    """Compares a copied tag with its first source's, and records in the image when they differ."""

    _images: MirroredImages
    _clock: Clock
    _reporter: Reporter

    def check_for(self, name: str) -> ImageCheck | None:
        image = self._images.get(parse_reference(name))
        return ImageCheck([first_route(image)], _last_upstream_digest(image)) if image else None

    def checked(self, name: str, verdicts: dict[Route, Verdict]) -> None:
        (verdict,) = verdicts.values()
        image = self._images.get(parse_reference(name))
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
        log.info("a copied tag has moved upstream", digest=verdict.digest, **self._images.log_fields(image.origin))
        if self._images.mirror.drift_policy == "Warn":
            note = f"{name} now points at {verdict.digest}, and its copy at {image.copy.digest}"
            self._reporter.emit("CopyOutOfDate", note, warning=True)


def _last_upstream_digest(image: MirroredImage) -> str:
    if image.drift:
        return image.drift.upstream_digest
    return image.copy.source_digest if image.copy else ""
