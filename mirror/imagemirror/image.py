"""One image of one mirror: what is known of it, and how far the work on it has got."""

from enum import Enum, auto
from typing import NamedTuple

from kuik.copies.image import KnownImage
from kuik.credentials.route import Route
from kuik.registry.errors import Account, RegistryError


class SourceError(NamedTuple):
    """A source that did not give the image."""

    route: Route
    error: RegistryError


class QuotaWait(NamedTuple):
    """A source that was not read, since its account is paused or has no quota to spare."""

    route: Route
    account: Account
    is_begun: bool
    """Some of the image's manifests are paid for."""


class Attempts(NamedTuple):
    """The failed attempts to copy an image. A round tries each source once."""

    failed_rounds: int = 0
    not_before: float = 0.0
    errors: tuple[SourceError, ...] = ()
    """Of the present round."""
    waits: tuple[QuotaWait, ...] = ()
    """Of the present round, the latest last."""


class Lookups(NamedTuple):
    """When an image was last looked up at the destination, and when it is due again."""

    due_at: float = 0.0
    started_at: float = float("-inf")
    failures: int = 0
    """In a row."""


class Stage(Enum):
    """Where the work on an image stands. Its `state` says what the destination has."""

    INHERITED = auto()
    """An earlier leader may have copied it, and this one has yet to hear that from the destination."""
    IDLE = auto()
    COPYING = auto()


class MirroredImage(KnownImage, frozen=True):
    """An image as the reconciler works on it. It is frozen: only MirroredImages makes a changed one."""

    stage: Stage = Stage.IDLE
    attempts: Attempts = Attempts()
    lookups: Lookups = Lookups()
    last_failed_at: str = ""
    returns: int = 0
    """How often in a row its tag has gone back to content that it had left."""
    revision: int = 0
    """Changes when its tag is written or deleted, so that an answer from before that can be ignored."""
