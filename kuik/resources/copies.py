"""The ImageCopy kind: the record of one tag at a destination. Only the reconciler writes it.

Like an EndpointSlice it has no spec and no status, since nobody asks anything of it. Fields are only ever added.
"""

import re
from enum import StrEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from kuik.images.reference import is_digest
from kuik.resources.kinds import API_VERSION
from kuik.resources.status import Drift, Failure, Message, OriginText, Reason, RefusedCopy, Since, Sparse

RECORD_KIND = "ImageCopy"
RECORD_PLURAL = "imagecopies"
RECORDS_PATH = f"/apis/{API_VERSION}/{RECORD_PLURAL}"
RECORDS_OUT_OF_DATE = "RecordsOutOfDate"
"""The condition of a mirror whose records do not yet say what the reconciler knows."""


def _described(text: str, *, is_time: bool = False) -> Any:
    return Meta(description=text, extra_json_schema={"format": "date-time"} if is_time else None)


class Unprotected(StrEnum):
    """Why a mirror does not protect an image."""

    WAITING = "Waiting"
    COPY_FAILED = "CopyFailed"
    BROKEN = "Broken"
    OUTDATED = "Outdated"
    UNKNOWN = "Unknown"
    DESTINATION_DOWN = "DestinationDown"
    PRIVATE = "Private"
    NEEDED_TO_START = "NeededToStart"
    """A new node cannot reach the bundled registry before it has pulled the image, or one from the same registry."""


class Cause(StrEnum):
    """What is behind a reason, where that calls for a remedy of its own."""

    NO_SOURCE = "NoSource"
    """No source has what the pods run, so only their nodes may."""
    PLATFORM_MISSING = "PlatformMissing"
    OLD_PODS = "OldPods"
    """The copy has what the origin's tag points at, and the pods run something older."""
    NODES_UNKNOWN = "NodesUnknown"
    ONLY_FOR_READERS = "OnlyForReaders"
    """The copy is whole, and some of the namespaces that use it are not known to be allowed to read it."""
    CANNOT_ASK = "CannotAsk"
    """A command could not read the copy from the user's machine."""


class SourceAnswer(StrEnum):
    """What the sources say about a copy's name and content. Only the first allows a deletion."""

    AVAILABLE = "Available"
    UNAVAILABLE = "Unavailable"
    UNKNOWN = "Unknown"


class CopyContent(Sparse, frozen=True, kw_only=True, gc=False):
    """The image that a tag points at."""

    digest: Annotated[str, _described("Where the tag points.")]
    upstream_digest: Annotated[str, _described("For a trimmed index: the digest of the full one.")] = ""
    children: Annotated[tuple[str, ...], _described("For an index: the digests of its children.")] = ()
    platforms: Annotated[tuple[str, ...], _described("The platforms that it lists.")] = ()
    trimmed_to: Annotated[tuple[str, ...], _described("The platforms that it was trimmed to.")] = ()
    unserved: Annotated[tuple[str, ...], _described("Children that no source served, as PLATFORM@DIGEST.")] = ()
    damaged: Annotated[tuple[str, ...], _described("Children that have lost a part, as PLATFORM@DIGEST.")] = ()
    origin_platforms: Annotated[tuple[str, ...], _described("For a trimmed index: the platforms of the full one.")] = ()
    may_lack_platforms: Annotated[
        bool, _described("It may be only some platforms of an index that could not be read.")
    ] = False
    size: Annotated[int, _described("The bytes of its manifests and blobs.")] = 0
    parts: Annotated[str, _described("Each manifest and blob, as the start of its digest and its size.")] = ""

    @property
    def source_digest(self) -> str:
        """The digest that it has at its source."""
        return self.upstream_digest or self.digest

    @property
    def digests(self) -> tuple[str, ...]:
        """Each digest that a container which runs this image may report."""
        return (self.digest, self.source_digest, *self.children)

    def has(self, digest: str) -> bool:
        return digest in self.digests


class OriginAnswer(Sparse, frozen=True, kw_only=True):
    """What an origin has said about a digest that pods run, and about their tag."""

    has_digest: Annotated[bool, _described("The origin serves the digest.")] = False
    tag_digest: Annotated[str, _described("Where its tag points. Absent if the tag is gone.")] = ""
    is_tagged: Annotated[bool, _described("The tag points at the digest, or at an index that has it.")] = False
    followed_by: Annotated[str, _described("The copy's digest, if the tag has pointed at that since.")] = ""


class RecordedDigest(Sparse, frozen=True, kw_only=True):
    """A digest that pods have run, and that is newer than any which the copy has."""

    digest: Annotated[str, _described("The digest that the kubelet reported.")]
    first_started: Annotated[str, _described("When the first container started with it.", is_time=True)] = ""
    pulled_from: Annotated[str, _described("Origin, Copy, Trusted or Doubtful.")] = ""
    answer: Annotated[OriginAnswer | None, _described("What the origin has said about it.")] = None


class CopyFailure(Sparse, frozen=True, kw_only=True):
    """Why an image cannot be copied."""

    reason: Reason = ""
    message: Message = ""
    since: Since = ""
    host: Annotated[str, _described("The registry that fails.")] = ""
    at_destination: Annotated[bool, _described("That registry is the destination.")] = False
    push_problem: Annotated[str, _described("DestinationFull or PushFailing, if a push was refused so.")] = ""


class CopyVerdict(Sparse, frozen=True, kw_only=True):
    """Whether a cold node could pull from a mirror what the newest pods run. It could if there is no reason."""

    reason: Annotated[str, _described("Why the image is not protected. Absent if it is.")] = ""
    cause: Annotated[str, _described("What is behind the reason, where that has a remedy of its own.")] = ""
    message: Message = ""
    missing_platforms: Annotated[tuple[str, ...], _described("Platforms of nodes that could not pull it.")] = ()

    @property
    def is_protected(self) -> bool:
        return not self.reason

    def is_only_about_platforms(self, content: CopyContent | None) -> bool:
        """Whether the copy works for pods of the platforms that it has, and it is known which those are."""
        lacks_a_part = content is not None and bool(content.damaged or content.unserved)
        return self.cause == Cause.PLATFORM_MISSING and (bool(self.missing_platforms) or not lacks_a_part)


class RunningContent(Sparse, frozen=True, kw_only=True):
    """What an image's pods run, as far as routing needs to know in order not to give a new pod other content."""

    newest: Annotated[tuple[str, ...], _described("What the newest pods run, if the copy lacks it.")] = ()
    tolerated: Annotated[
        tuple[str, ...], _described("Other digests that live pods run, or that the origin's tag has moved on to.")
    ] = ()
    pulled: Annotated[
        tuple[str, ...], _described("The alternatives whose tag has given pods the newest content, as NAME@DIGEST.")
    ] = ()
    is_required: Annotated[bool, _described("A source with any other content is not offered at all.")] = False


class Sharing(Sparse, frozen=True, kw_only=True):
    """Whether a mirror may offer its copy of a private image to every namespace that it selects."""

    audience: Annotated[str, _described("A hash of the mirror's namespace and login at that check.")] = ""
    objection: Annotated[str, _described("Who can read the copy, and could not read its source.")] = ""
    only_for_readers: Annotated[bool, _described("It is offered only to the record's readers.")] = False

    @property
    def cleared_for(self) -> str:
        """The audience that may all be offered the copy. Empty if there is none."""
        return "" if self.objection else self.audience


class MirrorEntry(Sparse, frozen=True, kw_only=True):
    """What one mirror knows of a copy. Mirrors that share a tag may differ in policy and in logins."""

    mirror: Annotated[str, _described("The name of the ImageMirror.")]
    origin: Annotated[str, _described("The image that it has wanted. Absent for an orphan or an anchor.")] = ""
    verdict: Annotated[CopyVerdict, _described("Whether this mirror protects the image.")]
    pod_digests: Annotated[tuple[RecordedDigest, ...], _described("Newer digests that pods ran, newest first.")] = ()
    outdated_since: Since = ""
    running: Annotated[RunningContent | None, _described("What its pods run, for routing.")] = None
    sharing: Annotated[Sharing | None, _described("Set for a private image, unless the mirror says Share.")] = None
    drift: Annotated[Drift | None, _described("Set if the tag has moved upstream.")] = None
    failure: Annotated[CopyFailure | None, _described("Set while copying fails.")] = None
    earlier_copies: Annotated[
        tuple[str, ...], _described("With copyFrom: where it was found, until it is copied.")
    ] = ()
    refused_copies: Annotated[tuple[RefusedCopy, ...], _described("Those that are another origin's, or may be.")] = ()
    shared_names: Annotated[
        tuple[str, ...], _described("Its names in earlier mirrors that other origins may have too.")
    ] = ()
    left_behind: Annotated[tuple[str, ...], _described("Digests that pods run, and only an earlier mirror has.")] = ()


class CopyRecord(Sparse, frozen=True, kw_only=True):
    """An ImageCopy, without its metadata."""

    copy: Annotated[str, _described("The tag at the destination.")]
    origin: OriginText = ""
    protected: Annotated[bool | None, _described("Whether each of its mirrors protects the image.")] = None
    reason: Annotated[str, _described("If not, the first mirror's reason.")] = ""
    size: Annotated[str, _described("The size of the content, for people.")] = ""
    mirrors: Annotated[tuple[MirrorEntry, ...], _described("One entry for each mirror, with its verdict.")] = ()
    content: Annotated[CopyContent | None, _described("What the tag points at, or did last.")] = None
    problem: Annotated[Failure | None, _described("What the copy has lost.")] = None
    corrupt_blobs: Annotated[tuple[str, ...], _described("Blobs whose bytes have another digest.")] = ()
    push_started: Annotated[bool, _described("Something may have been pushed to its repository.")] = False
    anchor_of: Annotated[tuple[str, ...], _described("For an anchor: the tags that have left this content.")] = ()
    owner: Annotated[str, _described("The mirror that made the copy, while no other has wanted it.")] = ""
    pull_secrets: Annotated[tuple[str, ...], _described("Pull Secrets that read the origin, as NAMESPACE/NAME.")] = ()
    fallback_selectors: Annotated[tuple[str, ...], _described("The selectors of fallbackAuth that its pods met.")] = ()
    needs_login: Annotated[bool | None, _described("The source refused it without a login. Absent if unknown.")] = None
    readers: Annotated[tuple[str, ...], _described("For a private image: the namespaces that may read it.")] = ()
    former_readers: Annotated[
        tuple[str, ...], _described("In the bundled registry: namespaces whose Secret the origin has refused.")
    ] = ()
    reader_secrets: Annotated[
        tuple[str, ...], _described("In the bundled registry: the pull Secrets of both, as NAMESPACE/NAME.")
    ] = ()
    unused_since: Annotated[str, _described("When its last use ended.", is_time=True)] = ""
    delete_after: Annotated[str, _described("When its retention ends.", is_time=True)] = ""
    source_answer: Annotated[str, _described("With keepLastCopy, once due: Available, Unavailable or Unknown.")] = ""

    def entry_of(self, mirror: str, origin: str) -> MirrorEntry | None:
        return next((each for each in self.mirrors if each.mirror == mirror and each.origin == origin), None)

    def entries_of(self, mirror: str) -> list[MirrorEntry]:
        """A mirror has several only where pinned images share one anchor."""
        return [each for each in self.mirrors if each.mirror == mirror]

    @property
    def is_wanted_for_an_origin(self) -> bool:
        """Whether a mirror has wanted the tag itself, which it never has an orphan or a moved tag's anchor."""
        return any(each.origin for each in self.mirrors)


_decode = msgspec.json.Decoder(CopyRecord).decode
_PARTS = re.compile(r"(?:\w+:[0-9]{1,20} ?)*+")


def read_record(body: bytes | msgspec.Raw) -> CopyRecord:
    """Decodes an ImageCopy. Content that someone has garbled is left out, so that it is looked up again."""
    record = _decode(body)
    if (content := record.content) is None:
        return record
    children = (each.rpartition("@")[2] for each in (*content.children, *content.unserved, *content.damaged))
    is_sound = all(map(is_digest, (content.digest, content.source_digest, *children)))
    return record if is_sound and _PARTS.fullmatch(content.parts) else replace(record, content=None)
