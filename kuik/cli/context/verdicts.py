"""Gives a command the verdict on a copy: the reconciler's, or the same judge's on facts from this machine."""

from typing import NamedTuple

from msgspec.structs import replace

from kuik.cli.context.known_images import KnownImages
from kuik.cli.context.mirror_reader import MirrorReader
from kuik.cli.context.records import entry_for
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.source_questions import SourceQuestions
from kuik.copies.bundled_access import with_granted
from kuik.copies.changes import with_absent, with_found
from kuik.copies.image import CopyState, KnownImage
from kuik.copies.pod_digests import believed_digests, digest_in_doubt, with_answer, with_outdated
from kuik.copies.records import image_without_pod, with_record
from kuik.copies.verdict import WAITING, Surroundings, destination_down, judge
from kuik.images.reference import Reference
from kuik.resources.conditions import NODES_CANNOT_PULL
from kuik.resources.copies import Cause, CopyContent, CopyVerdict, Unprotected
from kuik.resources.model import Mirror
from kuik.resources.pods import PullSecrets
from kuik.runtime.clock import Clock

_MAX_DIGESTS_ASKED = 4


class JudgedCopy(NamedTuple):
    """A copy's verdict, and what its tag points at, or did last."""

    verdict: CopyVerdict
    content: CopyContent | None = None
    dropped_digest: str = ""
    """What the newest pods run, where that is known and the origin no longer has it."""


class Verdicts:
    """Reads verdicts off the records, unless the command checks for itself."""

    def __init__(self, snapshot: ClusterSnapshot, images: KnownImages, *, may_ask_sources: bool = True) -> None:
        self.questions = SourceQuestions(snapshot, may_ask=may_ask_sources)
        self._snapshot = snapshot
        self.images = images
        self._clock = Clock()
        self._readers = {each.key: MirrorReader(snapshot, each) for each in snapshot.catalog.mirrors}

    def reader_of(self, mirror: Mirror) -> MirrorReader:
        return self._readers[mirror.key]

    async def of(
        self, mirror: Mirror, stored: Reference, origin: Reference | None, secrets: PullSecrets | None
    ) -> JudgedCopy:
        """`secrets` are those of a pod that uses the image, if there is one."""
        if self._snapshot.trusts_records:
            return self.recorded(mirror, stored, origin)
        return await self._verified(mirror, stored, origin, secrets)

    def recorded(self, mirror: Mirror, stored: Reference, origin: Reference | None) -> JudgedCopy:
        record = self._snapshot.records.get(stored)
        entry = entry_for(record, mirror.name, str(origin or ""))
        return JudgedCopy(entry.verdict, record.content) if record and entry else JudgedCopy(WAITING)

    async def with_origins_word(self, judged: JudgedCopy, mirror: Mirror, origin: Reference) -> JudgedCopy:
        """Asks whether the origin still has an image that waits for its copy, since the reconciler's turn may be far.

        The answer adds a cause to a verdict, and never changes its reason.
        """
        reason = judged.verdict.reason
        if reason not in (Unprotected.WAITING, Unprotected.OUTDATED) or not self.questions.take_turn():
            return judged
        image = self.images.of_mirror(mirror, origin)
        if reason == Unprotected.WAITING:
            image = replace(image, state=CopyState.NOT_COPIED, copy=None, failure=None)
        else:
            image = with_outdated(
                replace(image, state=CopyState.STORED, copy=judged.content), mirror, self._clock.now()
            )
        digest = image.outdated.digest if image.outdated else next(iter(believed_digests(image)), "")
        if (answer := await self.questions.about_digest(image, digest)) is None:
            return judged
        verdict = judge(with_answer(image, digest, answer), Surroundings(mirror, ()), is_tag_gone=not answer.tag_digest)
        if verdict.reason != reason or verdict.cause != Cause.NO_SOURCE:
            return judged
        return JudgedCopy(verdict, judged.content, "" if answer.has_digest else digest)

    async def _verified(
        self, mirror: Mirror, stored: Reference, origin: Reference | None, secrets: PullSecrets | None
    ) -> JudgedCopy:
        now = self._clock.now()
        image = self.images.of_mirror(mirror, origin) if origin else self._without_origin(mirror, stored)
        checked = await self._readers[mirror.key].read(stored, secrets, image.copy)
        content = checked.content
        if checked.doubt:
            return JudgedCopy(
                CopyVerdict(reason=Unprotected.UNKNOWN, cause=Cause.CANNOT_ASK, message=checked.doubt), content
            )
        if content is None and checked.refusal:
            return JudgedCopy(destination_down(checked.refusal))
        if content is None:
            return JudgedCopy(judge(with_absent(image, now.stamp), Surroundings(mirror, ())), image.copy)
        is_narrow = content.upstream_digest or content.damaged or content.may_lack_platforms
        nodes = (await self._snapshot.node_platforms() or mirror.node_platforms or ()) if is_narrow else ()
        # Only a download would show other bytes, so the reconciler's word on those stands.
        is_corrupt = image.problem and image.suspect_blobs and content.digest == image.last_digest
        if not is_corrupt:
            image = with_found(image, content, checked.why_broken, nodes, now.stamp)
        image = await self._with_answers(with_outdated(image, mirror, now), mirror)
        if checked.granted:
            image = with_granted(image, checked.granted)
        reach = await self._snapshot.reach_of(mirror.host)
        problem = checked.refusal or (NODES_CANNOT_PULL if reach.problem else "")
        return JudgedCopy(judge(image, Surroundings(mirror, nodes, problem, reach.needs)), content)

    def _without_origin(self, mirror: Mirror, stored: Reference) -> KnownImage:
        image = image_without_pod(stored, "")
        record = self._snapshot.records.get(stored)
        return with_record(image, record, mirror, self._clock.now()) if record else image

    async def _with_answers(self, image: KnownImage, mirror: Mirror) -> KnownImage:
        """Asks the origin about a running digest that a copy lacks, and about the next if that one is passed over."""
        asked: set[str] = set()
        while len(asked) < _MAX_DIGESTS_ASKED:
            subject = digest_in_doubt(image)
            if subject is None or subject.digest in asked:
                break
            digest = subject.digest
            asked.add(digest)
            if self.questions.take_turn() and (answer := await self.questions.about_digest(image, digest)):
                image = with_outdated(with_answer(image, digest, answer), mirror, self._clock.now())
        return image
