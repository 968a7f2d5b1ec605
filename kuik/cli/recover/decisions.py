"""Decides which content may go under a mirror's tag, and which nodes to read it from. These functions do no I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from kuik.cli.output import some_of
from kuik.images.platforms import ATTESTATION, Platform, runnable_on
from kuik.images.reference import Reference
from kuik.inventory.live_pods import ContainerUse
from kuik.inventory.running import candidate_of, running_digest
from kuik.registry.manifests import Descriptor, Manifest
from kuik.registry.trimming import trim_of
from kuik.resources.model import Mirror
from kuik.routing.candidates import sources_of_copy
from kuik.routing.catalog import Scope


class NotRecoverable(Exception):
    """An image cannot be recovered. The message says why, and what to do."""


class StartedContainer(NamedTuple):
    """A container that a node has started with an image."""

    node: str
    workload: str
    digest: str
    """Empty unless `believed_digest` accepts it."""
    doubted: str = ""
    """A digest that the kubelet reports under another name, or for a container that has ended."""


class NodeFacts(NamedTuple):
    """What decides whether a node is worth reading."""

    name: str
    platform: Platform | None
    problem: str = ""
    """Why no helper pod could read it."""

    def is_of(self, platform: Platform | None) -> bool:
        """Whether it has that platform, if one is given. A kubelet reports no variant."""
        return platform is None or self.platform == Platform(platform.os, platform.architecture)


def believed_digest(scope: Scope, mirror: Mirror, container: ContainerUse) -> str:
    """The digest of a container, if that may go under a mirror's tag without the origin's word for it.

    The node must have got it from where the mirror itself would copy, or from that copy. An alternative or a mirror
    that is meant for only some pods could hold anything under the name.
    """
    origin = container.origin
    if origin is None or container.is_digest_doubtful or not (digest := running_digest(scope, container)):
        return ""
    if container.image == origin:
        return digest
    trusted = {each.reference for each in sources_of_copy(scope, mirror, origin) if not each.needs_proof}
    trusted.add(mirror.copy_name(origin, scope.catalog.cluster_id).in_pod)
    candidate = candidate_of(scope, container)
    return digest if candidate and candidate.reference in trusted else ""


def digest_to_recover(origin: Reference, started: Collection[StartedContainer], chosen: str) -> str:
    """The digest that the tag gets. `chosen` is that of `--digest`, if any.

    When pods disagree, none wins: any pod can become the newest, on a node that has an old image cached.
    """
    if not started:
        raise NotRecoverable("no node has started it, so none is known to have it: push it again")
    if origin.digest:
        return origin.digest
    believed = {each.digest for each in started if each.digest}
    workloads: dict[str, set[str]] = {}
    for each in started:
        if digest := each.digest or each.doubted:
            workloads.setdefault(digest, set()).add(each.workload)
    if not workloads:
        raise NotRecoverable(
            "no kubelet reports a digest for it that can be believed. That takes a container that runs under this "
            "very tag, pulled from its origin or from an alternative that applies to all the mirror's pods"
        )
    if chosen in workloads or (not chosen and len(believed) == 1):
        return chosen or believed.pop()
    listed = some_of([f"{digest} in {some_of(sorted(names))}" for digest, names in sorted(workloads.items())], 5)
    if chosen:
        problem = f"no pod runs {chosen}"
    elif believed:
        problem = "its pods run different content, and no source says which is right"
    else:
        problem = (
            "the kubelets report a digest only for a container that has ended, or under another name, "
            "as they do when a node has one image under two"
        )
    raise NotRecoverable(f"{problem}: choose with --digest among {listed}")


def nodes_with(
    digests: Collection[str], started: Iterable[StartedContainer], nodes: Mapping[str, NodeFacts]
) -> list[NodeFacts]:
    """The nodes that report one of these digests, by name."""
    names = sorted({each.node for each in started if (each.digest or each.doubted) in digests})
    return [nodes.get(name) or NodeFacts(name, None, "it is gone from the cluster") for name in names]


def platforms_of(nodes: Iterable[NodeFacts]) -> list[Platform]:
    return sorted({node.platform for node in nodes if node.platform}, key=str)


def children_for(platform: Platform, index: Manifest) -> list[Descriptor]:
    """The children of an index of which a node of that platform has pulled one."""
    pulled = runnable_on(platform, [child.platform for child in index.children])
    own = [child for child in index.children if pulled.admits(child.platform)]
    return own or [child for child in index.children if child.platform is None]


def platforms_lacking(copy: Manifest, platforms: Iterable[Platform]) -> list[Platform]:
    """Those of the platforms that were trimmed from a copy."""
    trim = trim_of(copy)
    return [each for each in platforms if trim and (trim.lacks([each]) or trim.unserved_on([each]))]


def why_pinned_fails(lacking: Sequence[Descriptor]) -> str:
    names = list(dict.fromkeys(_name_of(child) for child in lacking))
    return (
        f"pods pin the digest of its index, which cannot be trimmed, and no node has {some_of(names, 5)}. "
        "Push it again, or have its pods name it by a tag alone and recover that"
    )


def _name_of(child: Descriptor) -> str:
    if child.platform == ATTESTATION:
        return "its attestations"
    return str(child.platform or child.digest)
