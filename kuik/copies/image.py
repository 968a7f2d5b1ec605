"""What is known of one image of one mirror."""

from enum import Enum, auto
from typing import NamedTuple, TypeVar

import msgspec

from kuik.credentials.route import Route
from kuik.images.naming import CopyName
from kuik.images.reference import Reference
from kuik.inventory.retention import Usage
from kuik.inventory.running import PulledFrom
from kuik.inventory.users import ImageUser
from kuik.registry.bundled_api import ImageAccess
from kuik.registry.digest_match import DigestMatch, Objection, OriginView
from kuik.registry.manifests import Descriptor
from kuik.resources.copies import CopyContent, CopyFailure, OriginAnswer, Sharing
from kuik.resources.earlier_mirror import EarlierMirror
from kuik.resources.status import Drift, Failure, RefusedCopy
from kuik.runtime.timestamp import Timestamp


class CopyState(Enum):
    """What the destination has of an image."""

    UNKNOWN = auto()
    """The destination has not answered yet, or the tag may just have been deleted."""
    NOT_COPIED = auto()
    LOST = auto()
    """There was a copy, and no node can pull it any more."""
    LACKS_REFERRERS = auto()
    """The copy is there, and its signatures are still to be copied."""
    CAN_BE_COMPLETED = auto()
    """The copy is there, and a source now serves a platform or a child that it was made without."""
    STORED = auto()
    """Some node can pull the copy. Its content says whether a child is damaged."""


class PodDigest(NamedTuple):
    """A digest that an image's pods run, or that the newest ones ran."""

    digest: str
    pulled_from: PulledFrom
    first_start: tuple[int, int]
    is_running: bool = True
    answer: OriginAnswer | None = None
    is_known_older: bool = False
    """It started before the copy's content, and the origin's tag has not contradicted that order."""
    is_unfit: bool = False
    """A copy of it would lose a platform that the present copy has."""
    is_left_behind: bool | None = None
    """An earlier mirror has it, and the copy is another version. None until the earlier mirrors have answered."""


class Outdated(NamedTuple):
    """The digest that the newest pods run and the copy lacks."""

    digest: str
    since: Timestamp


class EarlierCopy(NamedTuple):
    """An image that an earlier mirror has, or may have."""

    mirror: EarlierMirror
    route: Route
    match: DigestMatch
    digest: str = ""
    objection: Objection | None = None
    at_origin: OriginView = OriginView()
    """What the origin last said about it. Kept when the origin later stops answering."""
    children: tuple[Descriptor, ...] = ()
    is_only_source: bool = False
    """Pods run it, and the origin's tag has moved on to another image."""

    def view_of(self, digest: str) -> OriginView:
        return self.at_origin if digest == self.digest else OriginView(self.at_origin.tag_digest)

    @property
    def is_at_origin(self) -> bool:
        return self.at_origin.has_image or self.at_origin.has_part

    @property
    def goes_first(self) -> bool:
        return self.match in (DigestMatch.WANTED, DigestMatch.UNCONFIRMED)


class Privacy(NamedTuple):
    """Who may read an image."""

    needs_login: bool | None = None
    """Its source refuses it without a login. None until the source has said."""
    readers: frozenset[str] = frozenset()
    """The namespaces that are known to be able to read it at its source. Kept when the source is down."""
    sharing: Sharing | None = None
    former_readers: frozenset[str] = frozenset()
    """The origin has refused their Secrets. Only its word lets one back in: its pods may still run the image."""
    secrets: frozenset[str] = frozenset()
    """The pull Secrets of past and present readers, by which they are checked once their pods have gone."""


class KnownImage(msgspec.Struct, frozen=True):
    """The facts from which an image's verdict follows, and what to copy from where."""

    origin: Reference
    name: CopyName
    usage: Usage
    state: CopyState = CopyState.UNKNOWN
    copy: CopyContent | None = None
    """The last one seen. It stays known when the copy is lost."""
    problem: Failure | None = None
    """What the copy has lost."""
    suspect_blobs: frozenset[str] = frozenset()
    """Blobs that a look-up must hash, since a pull or a look-up has found other bytes."""
    fails_pull: bool = False
    """A check as a node has failed, after a pod could not pull the copy."""
    anchors: tuple[CopyContent, ...] = ()
    """What the tag pointed at before it moved, as far as the destination keeps that whole."""
    pod_digests: tuple[PodDigest, ...] = ()
    """Newest first."""
    has_run: bool = False
    """Some pod has reported a digest for it, now or earlier."""
    pulled: tuple[str, ...] = ()
    """What pods have got from alternatives, as NAME@DIGEST, for as long as the copy or a pod has that digest."""
    outdated: Outdated | None = None
    drift: Drift | None = None
    earlier: tuple[EarlierCopy, ...] | None = None
    """What the earlier mirrors had when it last lacked a copy. None until they are asked."""
    refusals: tuple[RefusedCopy, ...] = ()
    """The earlier copies that are refused. A record keeps them, since an origin that has died cannot object again."""
    failure: CopyFailure | None = None
    privacy: Privacy = Privacy()
    granted: ImageAccess | None = None
    """Whom the bundled registry lets read the copy. None until it has been asked."""
    users: tuple[ImageUser, ...] = ()
    """Only filled in where it matters, since thousands of namespaces may use one image."""

    @property
    def is_stored(self) -> bool:
        return self.state in (CopyState.STORED, CopyState.LACKS_REFERRERS, CopyState.CAN_BE_COMPLETED)

    @property
    def stored_copy(self) -> CopyContent | None:
        return self.copy if self.is_stored else None

    @property
    def last_digest(self) -> str:
        """What its tag last pointed at. Empty if it is not known to have been copied."""
        return self.copy.digest if self.copy else ""

    @property
    def is_only_for_readers(self) -> bool:
        return self.privacy.sharing is not None and self.privacy.sharing.only_for_readers

    def keeps(self, digest: str) -> bool:
        """Whether the copy's tag or an anchor has a digest."""
        return any(content.has(digest) for content in (self.copy, *self.anchors) if content)

    def pod_digest(self, digest: str) -> PodDigest | None:
        return next((each for each in self.pod_digests if each.digest == digest), None)


ImageT = TypeVar("ImageT", bound=KnownImage)
