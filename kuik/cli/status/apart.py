"""Lists the images that have no second source and are no finding, each with its registry and what to do."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from kuik.cli.context.pulls import ImagePull
from kuik.cli.status.protection import Protection
from kuik.cli.status.report import ApartImage
from kuik.cli.status.usage import ClusterUsage
from kuik.images.reference import Reference, reference_or_none

PAUSE_FIX = "Put it in the nodes' disk image, or have their runtime take it from a registry that stays up."
_PAUSE = f"A node starts no pod without its pause image. {PAUSE_FIX}"
_UNKNOWN_PAUSE = f"{_PAUSE} No node lists it: see `crictl info` or `containerd config dump` on one."
_OWN = "kuik's own pods are never routed. Keep their image in a registry that stays up."
_NETWORK = (
    "kuik's own pods need these for their network, so nothing routes them when every node is new. "
    "Name a registry that stays up in their templates."
)


def of_new_nodes(usage: ClusterUsage, pause_images: Collection[Reference] | None) -> Iterator[ApartImage]:
    """Yields the pause images and kuik's own. `pause_images` are those that nodes list, or None without a node."""
    known = {*(pause_images or ()), *filter(None, (each.pause_image for each in usage.failed_sandboxes.values()))}
    for image in sorted(map(str, known)):
        yield _entry(image, (), "PauseImage", _PAUSE)
    if pause_images is not None and not known:
        yield _entry("", (), "PauseImage", _UNKNOWN_PAUSE)
    for image, workloads in sorted(usage.own_images.items()):
        yield _entry(image, workloads, "OwnImage", _OWN)


def of_network(usage: ClusterUsage, listed: Collection[ApartImage]) -> Iterator[ApartImage]:
    """Yields the images of the nodes' network, unless they are `listed` already or share the fate of kuik's own."""
    own_hosts = {each.registry for each in listed if each.cause == "OwnImage"}
    for image, workloads in sorted(usage.network_images.items(), key=str):
        if image.host not in own_hosts and all(each.image != str(image) for each in listed):
            yield _entry(str(image), workloads, "NodeNetwork", _NETWORK)


def of_pulls(usage: ClusterUsage, results: Mapping[ImagePull, Protection], causes: Collection[str]) -> list[ApartImage]:
    """Lists the pulls that are set apart for one of some causes."""
    workloads: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for pull, result in results.items():
        if result.cause in causes:
            workloads[result.cause, result.summary, pull.offer.origin] |= usage.pulls[pull].workloads
    return [_entry(image, names, cause, summary) for (cause, summary, image), names in sorted(workloads.items())]


def _entry(image: str, workloads: Iterable[str], cause: str, summary: str) -> ApartImage:
    registry = reference.host if (reference := reference_or_none(image)) else ""
    return ApartImage(
        image=image, registry=registry, workloads=sorted(workloads), cause=cause, summary=summary, next=[]
    )
