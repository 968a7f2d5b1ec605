"""Reads what the nodes say of their sandboxes: the pause images that they have, and the failures."""

import re
from collections.abc import AsyncIterator, Mapping

import msgspec

from kuik.cli.context.rights import missing_right
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cluster.api import ApiError
from kuik.cluster.listing import list_all
from kuik.documents.nodes import text_at
from kuik.documents.values import value_of
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.nodes import read_node
from kuik.resources.sandboxes import SANDBOX_EVENTS, SandboxFailure, read_sandbox_failure
from kuik.resources.templates import collection_of

# No API names a runtime's pause image. These are the names that distributions give it.
_PAUSE = re.compile(r"(?:\w+-)?pause(?:-\w+)?|sandbox|ose-pod")


async def sandbox_failures(snapshot: ClusterSnapshot, namespace: str | None) -> dict[str, SandboxFailure]:
    """Returns the last failure of each pod that has one, by the pod's UID."""
    bodies = _objects(snapshot, "Event", namespace, SANDBOX_EVENTS, "Pods whose sandbox fails")
    return {failure.pod_uid: failure async for body in bodies if (failure := read_sandbox_failure(body))}


async def pause_images(snapshot: ClusterSnapshot) -> set[Reference] | None:
    """Returns the pause images that nodes list among their images, or None if no node is known."""
    nodes = [read_node(body) async for body in _objects(snapshot, "Node", None, {}, "The nodes' pause images")]
    images = filter(None, map(reference_or_none, {name for node in nodes for name in node.image_names}))
    found = {each for each in images if _PAUSE.fullmatch(each.path.rpartition("/")[2])}
    tagged = {each.repository for each in found if not each.digest}
    return {each for each in found if not each.digest or each.repository not in tagged} if nodes else None


async def _objects(
    snapshot: ClusterSnapshot, kind: str, namespace: str | None, query: Mapping[str, str], purpose: str
) -> AsyncIterator[msgspec.Raw]:
    if snapshot.api is None:
        for _, node in snapshot.inputs.documents:
            if (text_at(node, "apiVersion"), text_at(node, "kind")) == ("v1", kind):
                yield msgspec.Raw(msgspec.json.encode(value_of(node)))
        return
    try:
        async for body in list_all(snapshot.api, collection_of(kind, namespace), query):
            yield body
    except ApiError as error:
        if error.status != 403:
            raise
        snapshot.notes.append(f"{purpose} are not shown: {missing_right(error) or error}")
