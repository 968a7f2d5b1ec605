"""What `kuik status` reports. Programs read it as JSON."""

import msgspec

from kuik.cli.reports import JsonReport
from kuik.cli.states import ImageState, Word


class NotableImage(JsonReport, kw_only=True):
    """An image that needs attention, with the cause that it shares with others and the command to run next."""

    image: str
    workloads: list[str]
    cause: str
    """One stable word."""
    summary: str
    """The cause for people. It names no image, so equal causes can be grouped."""
    next: list[str]
    """A command line, as its words. Empty if none would help."""


class FailingImage(NotableImage, kw_only=True):
    """An image that some pods cannot pull now. With the cause `SandboxFailed`, it is the pause image, or empty."""

    origin: str
    pods: list[str]
    """`namespace/name`."""
    message: str
    """The kubelet's, for one of the pods."""
    new_pod_gets: str
    """The source that a new pod would start from. Empty if there is none."""


class FallbackImage(NotableImage, kw_only=True):
    """An origin whose pods run from another source, because it failed when they were created."""

    runs_from: str
    pods: list[str]


class UnprotectedImage(NotableImage, kw_only=True):
    """An image that would or might fail to pull if its registry died."""

    image_state: ImageState
    outlook: str = msgspec.field(name="state")
    """`waiting` if the reconciler is due to mend it, and else `unknown` or `none`."""
    reason: str
    idle_workloads: list[str]
    """Those of `workloads` that have no pod now."""


class ApartImage(NotableImage, kw_only=True):
    """An image that is no finding, although it has no second source. `image` is empty for an unknown pause image."""

    registry: str


class RegistryReport(JsonReport):
    """How many of one registry's images are in each state. The four single counts go by their outlook."""

    registry: str
    images: int
    image_states: dict[Word, int]
    protected: int = msgspec.field(name="covered")
    waiting: int
    not_protected: int = msgspec.field(name="none")
    unknown: int
    wait_seconds: float
    wait_reason: str = ""
    """One of the reasons of a mirror's `copyBacklog`, or `SourceDown`. Empty when nothing waits."""
    wait_cause: str = ""
    advice: str = ""


class MoveObstacle(JsonReport):
    """One thing for which an earlier mirror must stay."""

    cause: str
    """One stable word."""
    subject: str
    """Usually an image."""
    needed_by: list[str]
    """Workloads and revisions. With the cause `OriginUnknown`, pods as `namespace/name`."""


class MoveReport(JsonReport):
    """How far a mirror has got with the move from its earlier mirrors."""

    mirror: str
    earlier_mirrors: list[str]
    to_move: int | None
    """None until the reconciler has counted."""
    refused: int
    """The images there that are another origin's, or may be."""
    workloads: list[str]
    """Those whose pods still name an earlier mirror."""
    is_moved: bool
    """No image would be lost with the earlier mirrors."""
    obstacles: list[MoveObstacle]
    unlisted: list[str]
    """The earlier mirrors that have no catalog to read, so that only the images which something names were checked."""


class StorageReport(JsonReport):
    """How full the bundled registry's volume is."""

    used_bytes: int
    free_bytes: int


class StatusReport(JsonReport):
    """Everything that `kuik status` reports."""

    without: list[str]
    failing: list[FailingImage]
    fallbacks: list[FallbackImage]
    registries: list[RegistryReport]
    unprotected: list[UnprotectedImage] = msgspec.field(name="exposed")
    own_images: list[str]
    """The images of kuik's own pods, which are never routed and so are not counted."""
    unprotectable: list[ApartImage] = []
    """What a new node needs before kuik can help it, and what kuik never routes."""
    left_out: list[ApartImage] = []
    """What is in a mirror's own registry, or is excluded."""
    moves: list[MoveReport] = []
    storage: StorageReport | None = None
    old_verdicts: str = ""
    """Why the verdicts may no longer be true. Empty while they are current."""
