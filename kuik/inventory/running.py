"""Which digests of a tag the pods run, and which of them is the newest."""

import itertools
from enum import IntEnum, auto
from typing import NamedTuple

from cachetools import LRUCache

from kuik.images.reference import Reference
from kuik.inventory.live_pods import ContainerUse, LivePod
from kuik.resources.model import Mirror
from kuik.routing.candidates import Candidate, offer_for, sources_of_copy
from kuik.routing.catalog import Scope

MAX_DIGESTS = 50_000


def candidate_of(scope: Scope, container: ContainerUse) -> Candidate | None:
    """The candidate of its origin that a container names, if it names one. Its record alone could be forged."""
    offer = offer_for(scope, container.origin, False) if container.origin else None
    if offer is None:
        return None
    return next((each for each in offer.candidates if each.text == container.running), None)


class PulledFrom(IntEnum):
    """Where a container's digest came from, which decides how far a mirror believes it. The best comes last."""

    DOUBTFUL = auto()
    """A source that the mirror does not trust, or a status that may be about another image."""
    TRUSTED = auto()
    """A source that the mirror itself would copy from."""
    COPY = auto()
    ORIGIN = auto()


class RunningDigest(NamedTuple):
    """A digest that a container runs under its origin's tag."""

    digest: str
    pulled_from: PulledFrom


def running_digest(scope: Scope, container: ContainerUse) -> str:
    """The digest that a container reports for its origin's tag.

    A pod that could have any digest believed could move a tag that others share. So its image must be the origin's
    tag, or a true candidate of that tag, with no digest of the pod's own choosing.
    """
    image = container.image
    if not container.digest or image is None or image.digest:
        return ""
    is_true_name = image == container.origin or container.is_from_earlier_mirror or candidate_of(scope, container)
    return container.digest if is_true_name else ""


def pulled_from(scope: Scope, mirror: Mirror, container: ContainerUse) -> PulledFrom:
    """Classifies the source of a container that has a `running_digest`.

    An alternative or a mirror that is meant for only some pods could hold anything under the name.
    """
    origin = container.origin
    if container.is_digest_doubtful or origin is None:
        return PulledFrom.DOUBTFUL
    if container.image == origin:
        return PulledFrom.ORIGIN
    cluster_id = scope.catalog.cluster_id
    if container.image == mirror.copy_name(origin, cluster_id).in_pod:
        return PulledFrom.COPY
    trusted = [each.reference for each in sources_of_copy(scope, mirror, origin) if not each.needs_proof]
    earlier = [each.name_of(origin, cluster_id) for each in mirror.earlier_mirrors]
    is_trusted = container.image in (*trusted, *earlier) or (container.is_from_earlier_mirror and bool(earlier))
    return PulledFrom.TRUSTED if is_trusted else PulledFrom.DOUBTFUL


class Starts(NamedTuple):
    """The first and the last start of a container with one digest. A sequence number settles ties."""

    first: tuple[int, int] = (0, 0)
    last: tuple[int, int] = (0, 0)


class StartTimes:
    """Remembers when containers with each digest were started. It outlasts their pods, so the order is stable."""

    def __init__(self) -> None:
        self._starts: LRUCache[tuple[Reference, str], Starts] = LRUCache(MAX_DIGESTS)
        self._newest_from_origin: LRUCache[Reference, str] = LRUCache(MAX_DIGESTS)
        self._sequence = itertools.count()

    def note(self, scope: Scope, pod: LivePod) -> None:
        if not pod.start_delays:
            return
        for index, container in enumerate(pod.workload.containers):
            if container.origin and (digest := running_digest(scope, container)):
                start = pod.started_at(index), next(self._sequence)
                known = self._starts.get((container.origin, digest), Starts(start, start))
                self._starts[container.origin, digest] = Starts(min(known.first, start), max(known.last, start))
                if container.image == container.origin and not container.is_digest_doubtful:
                    self._note_from_origin(container.origin, digest)

    def _note_from_origin(self, origin: Reference, digest: str) -> None:
        if self.of(origin, digest).first >= self.of(origin, self.newest_from_origin(origin)).first:
            self._newest_from_origin[origin] = digest

    def newest_from_origin(self, origin: Reference) -> str:
        """The digest that was last new among those which nodes have pulled from an origin itself. Empty if none."""
        return self._newest_from_origin.get(origin, "")

    def of(self, origin: Reference, digest: str) -> Starts:
        return self._starts.get((origin, digest), Starts())
