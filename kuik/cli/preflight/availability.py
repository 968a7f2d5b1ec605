"""Checks that each image of the manifests has a source with all of its parts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from enum import StrEnum

from kuik.cli.context.concurrency import map_concurrently
from kuik.cli.context.inputs import NamedPod
from kuik.cli.context.mentions import is_left_to_istio, unclear_note
from kuik.cli.context.pulls import ImagePull, pulls_of
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.reports import JsonReport
from kuik.cli.states import ImageState, Word
from kuik.documents.text import printable
from kuik.images.platforms import Platform
from kuik.images.reference import InvalidReference, parse_reference
from kuik.registry.errors import CheckReason
from kuik.resources.pods import ImageSlot
from kuik.routing.candidates import Candidate
from kuik.routing.probing.probe import Verdict
from kuik.runtime.progress import ShowProgress

IMAGES_AT_ONCE = 8


class PullResult(StrEnum):
    """The JSON's `result`, from which the exit code follows. Of several sources, the first in this order decides."""

    AVAILABLE = "pullable"
    BROKEN = "incomplete"
    UNKNOWN = "unknown"
    """The source did not say whether it has the image."""
    UNAVAILABLE = "missing"


class SourceReport(JsonReport):
    """Whether an image can be pulled from one of its candidates."""

    reference: str
    by: str | None
    image_state: ImageState
    result: PullResult
    message: str = ""


class ImageReport(JsonReport):
    """Whether an image can be pulled at all, with the sources that were tried and the workloads that use it."""

    image: str
    image_state: ImageState
    result: PullResult
    workloads: list[str]
    message: str
    source: str | None = None
    sources: list[SourceReport] = []


async def pulls_in(
    snapshot: ClusterSnapshot, workloads: Iterable[NamedPod]
) -> tuple[dict[ImagePull, list[str]], list[ImageReport]]:
    """Returns each pull with the workloads that cause it, and a report for each image that does not parse.

    An image that is never pulled is left out.
    """
    found: dict[ImagePull, list[str]] = defaultdict(list)
    invalid = []
    for name, namespace, pod in workloads:
        for slot, _, pull in pulls_of(pod, await snapshot.context_of(namespace, pod), snapshot.config):
            if is_left_to_istio(slot):
                snapshot.notes.append(unclear_note(name, [slot.image]))
            elif pull is None:
                invalid.append(_invalid_image(slot, name))
            elif slot.pull_policy != "Never" and name not in found[pull]:
                found[pull].append(name)
    return found, invalid


def _invalid_image(slot: ImageSlot, workload: str) -> ImageReport:
    problem = f"{slot.key} has no image: set one"
    try:
        parse_reference(slot.image)
    except InvalidReference as error:
        problem = str(error) if slot.image else problem
    state = ImageState(Word.UNAVAILABLE, "InvalidImageName")
    return ImageReport(printable(slot.image), state, PullResult.UNAVAILABLE, [workload], printable(problem))


class PullChecker:
    """Tries each image's candidates in the webhook's order, and reports whether a node could pull it."""

    def __init__(
        self,
        snapshot: ClusterSnapshot,
        platforms: Sequence[Platform],
        *,
        mirrored: bool,
        just_copied: Container[str] = (),
    ) -> None:
        """The records of the copies in `just_copied` are older than their content."""
        self._just_copied = just_copied
        self._snapshot = snapshot
        self._platforms = platforms
        self._mirrored = mirrored

    async def check(self, pulls: dict[ImagePull, list[str]], report: ShowProgress) -> list[ImageReport]:
        return await map_concurrently(lambda each: self._image(*each), pulls.items(), report, at_once=IMAGES_AT_ONCE)

    async def _image(self, pull: ImagePull, workloads: list[str]) -> ImageReport:
        sources = await self._sources(pull)
        if not sources:
            message = pull.why_unrouted or "no resource offers another source"
            return ImageReport(
                str(pull.origin),
                ImageState(Word.UNAVAILABLE, "NoCandidate"),
                PullResult.UNAVAILABLE,
                workloads,
                message,
            )
        decisive = min(sources, key=lambda each: list(PullResult).index(each.result))
        return ImageReport(
            image=str(pull.origin),
            image_state=decisive.image_state,
            result=decisive.result,
            workloads=workloads,
            message="; ".join(each.message for each in sources if each.message),
            source=decisive.reference if decisive.result == PullResult.AVAILABLE else None,
            sources=sources,
        )

    async def _sources(self, pull: ImagePull) -> list[SourceReport]:
        """Checks the candidates up to the one that the webhook would pick. Without one, it adds those it withholds."""
        sources = []
        for candidate in self._snapshot.router.ranked(pull.offer, pull.secrets, original_answers=True):
            if not self._mirrored or candidate.reference != pull.origin:
                verdict = await self._verdict(candidate, pull)
                state = self._snapshot.state_of(candidate, pull.secrets, verdict)
                result = _result_of(verdict, state)
                sources.append(SourceReport(candidate.text, candidate.by or None, state, result, verdict.message))
                # The webhook asks for the manifest alone, so it would pick a broken source and look no further.
                if result in (PullResult.AVAILABLE, PullResult.BROKEN):
                    return sources
        for candidate, state, cause in self._snapshot.withheld(pull.offer, pull.secrets.namespace):
            sources.append(
                SourceReport(candidate.text, candidate.by, state, PullResult.BROKEN, f"{candidate.text} is {cause}")
            )
        return sources

    async def _verdict(self, candidate: Candidate, pull: ImagePull) -> Verdict:
        snapshot = self._snapshot
        if lacking := await snapshot.lacking_platform(candidate, pull.offer, pull.secrets):
            return Verdict(CheckReason.NOT_FOUND, lacking, lacks_platform=True)
        probed = await snapshot.probe(candidate, pull.secrets) if candidate.compared_with else Verdict()
        if probed.has_other_content and not probed.is_available:
            return probed._replace(message=f"{candidate.text} is {probed.message}")
        if candidate.text not in self._just_copied and (corrupt := snapshot.corruption_of(candidate)):
            return corrupt
        verdict = await snapshot.check_pull(candidate, pull.secrets, self._platforms)
        if verdict.is_available:
            return Verdict(has_other_content=probed.has_other_content)
        fails_to_answer = verdict.reason in (CheckReason.UNREACHABLE, CheckReason.QUOTA_EXCEEDED)
        is_half_dead = fails_to_answer and (await snapshot.probe(candidate, pull.secrets)).is_available
        return verdict._replace(reason=CheckReason.BROKEN) if is_half_dead else verdict


def _result_of(verdict: Verdict, state: ImageState) -> PullResult:
    if verdict.is_available:
        return PullResult.AVAILABLE
    # A copy that is lost is broken too, but the webhook passes it over.
    if state.word is Word.BROKEN and verdict.reason is CheckReason.BROKEN:
        return PullResult.BROKEN
    is_absent = verdict.reason is CheckReason.NOT_FOUND and state.word is not Word.UNKNOWN
    return PullResult.UNAVAILABLE if is_absent else PullResult.UNKNOWN
