"""Checks that each image of the manifests has a source with all of its parts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from kuik.cli.context.concurrency import map_concurrently
from kuik.cli.context.inputs import NamedPod
from kuik.cli.context.mentions import is_left_to_istio, unclear_note
from kuik.cli.context.pulls import ImagePull, pulls_of
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.reports import JsonReport
from kuik.documents.text import printable
from kuik.images.platforms import Platform
from kuik.images.reference import InvalidReference, parse_reference
from kuik.registry.errors import CheckReason
from kuik.routing.candidates import Candidate
from kuik.routing.order import why_not_offered
from kuik.runtime.progress import ShowProgress

IMAGES_AT_ONCE = 8

PullResult = Literal["pullable", "missing", "incomplete", "unknown"]
_DECISIVE: tuple[PullResult, ...] = ("pullable", "incomplete", "unknown", "missing")


class SourceReport(JsonReport):
    """Whether an image can be pulled from one of its candidates."""

    reference: str
    by: str | None
    result: PullResult
    message: str = ""


class ImageReport(JsonReport):
    """Whether an image can be pulled at all, with the sources that were tried and the workloads that use it."""

    image: str
    result: PullResult
    source: str | None
    workloads: list[str]
    sources: list[SourceReport]
    message: str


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
                continue
            if pull is None:
                try:
                    parse_reference(slot.image)
                except InvalidReference as error:
                    problem = str(error) if slot.image else f"{slot.key} has no image: set one"
                    image = printable(slot.image)
                    invalid.append(
                        ImageReport(
                            image=image,
                            result="missing",
                            source=None,
                            workloads=[name],
                            sources=[],
                            message=printable(problem),
                        )
                    )
            if pull and slot.pull_policy != "Never" and name not in found[pull]:
                found[pull].append(name)
    return found, invalid


class PullChecker:
    """Tries each image's candidates in the webhook's order, and reports whether a node could pull it."""

    def __init__(self, snapshot: ClusterSnapshot, platforms: Sequence[Platform], *, mirrored: bool) -> None:
        self._snapshot = snapshot
        self._platforms = platforms
        self._mirrored = mirrored

    async def check(self, pulls: dict[ImagePull, list[str]], report: ShowProgress) -> list[ImageReport]:
        return await map_concurrently(lambda each: self._image(*each), pulls.items(), report, at_once=IMAGES_AT_ONCE)

    async def _image(self, pull: ImagePull, workloads: list[str]) -> ImageReport:
        sources = []
        for candidate in self._snapshot.router.ranked(pull.offer, pull.secrets, original_answers=True):
            if not self._mirrored or candidate.reference != pull.origin:
                result, message = await self._source(candidate, pull)
                sources.append(
                    SourceReport(reference=candidate.text, by=candidate.by or None, result=result, message=message)
                )
                # The webhook asks for the manifest alone, so it would pick an incomplete source and look no further.
                if result in ("pullable", "incomplete"):
                    break
        if not sources or sources[-1].result not in ("pullable", "incomplete"):
            sources += self._not_offered(pull)
        results = {each.result for each in sources}
        overall = next((each for each in _DECISIVE if each in results), _DECISIVE[-1])
        no_source = "" if sources else pull.why_unrouted or "no resource offers another source"
        return ImageReport(
            image=str(pull.origin),
            result=overall,
            source=sources[-1].reference if overall == "pullable" else None,
            workloads=workloads,
            sources=sources,
            message=no_source or "; ".join(each.message for each in sources if each.message),
        )

    def _not_offered(self, pull: ImagePull) -> list[SourceReport]:
        reasons = {
            each: why_not_offered(each, pull.offer, self._snapshot.failures, pull.secrets.namespace)
            for each in pull.offer.candidates
        }
        return [
            SourceReport(reference=each.text, by=each.by, result="incomplete", message=f"{each.text} is {why}")
            for each, why in reasons.items()
            if why
        ]

    async def _source(self, candidate: Candidate, pull: ImagePull) -> tuple[PullResult, str]:
        secrets = pull.secrets
        if lacking := await self._snapshot.lacking_platform(candidate, pull.offer, secrets):
            return "missing", lacking
        if candidate.compared_with:
            probed = await self._snapshot.probe(candidate, secrets)
            if probed.has_other_content and not probed.is_available:
                return "missing", f"{candidate.text} is {probed.message}"
        verdict = await self._snapshot.check_pull(candidate, secrets, self._platforms)
        if verdict.is_available:
            return "pullable", ""
        fails_to_answer = verdict.reason in (CheckReason.UNREACHABLE, CheckReason.QUOTA_EXCEEDED)
        is_half_dead = fails_to_answer and (await self._snapshot.probe(candidate, secrets)).is_available
        if verdict.reason is CheckReason.INCOMPLETE or is_half_dead:
            return "incomplete", verdict.message
        is_missing = verdict.reason is CheckReason.NOT_FOUND and not self._snapshot.lacks_access(
            candidate, secrets, verdict
        )
        return "missing" if is_missing else "unknown", verdict.message
