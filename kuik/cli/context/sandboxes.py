"""Reads what the nodes say of their sandboxes: the pause images that they have, and the failures."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TypeVar

import msgspec

from kuik.cli.context.inputs import locating_errors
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

T = TypeVar("T")
# No API names a runtime's pause image. These are the names that distributions give it.
_PAUSE = re.compile(r"(?:\w+-)?pause(?:-\w+)?|sandbox|ose-pod")


async def sandbox_failures(snapshot: ClusterSnapshot, namespace: str | None) -> dict[str, SandboxFailure]:
    """Returns the last failure of each pod that has one, by the pod's UID."""
    failures = _objects(snapshot, "Event", read_sandbox_failure, "Pods whose sandbox fails", namespace, SANDBOX_EVENTS)
    return {failure.pod_uid: failure async for failure in failures if failure}


async def pause_images(snapshot: ClusterSnapshot) -> set[Reference] | None:
    """Returns the pause images that nodes list among their images, or None if no node is known."""
    nodes = [node async for node in _objects(snapshot, "Node", read_node, "The nodes' pause images")]
    images = filter(None, map(reference_or_none, {name for node in nodes for name in node.image_names}))
    found = {each for each in images if _PAUSE.fullmatch(each.path.rpartition("/")[2])}
    tagged = {each.repository for each in found if not each.digest}
    return {each for each in found if not each.digest or each.repository not in tagged} if nodes else None


async def _objects(
    snapshot: ClusterSnapshot,
    kind: str,
    read: Callable[[msgspec.Raw], T],
    purpose: str,
    namespace: str | None = None,
    query: Mapping[str, str] = {},
) -> AsyncIterator[T]:
    if snapshot.api is None:
        for document in snapshot.inputs.documents:
            if (text_at(document.node, "apiVersion"), text_at(document.node, "kind")) == ("v1", kind):
                with locating_errors(document, kind):
                    item = read(msgspec.Raw(msgspec.json.encode(value_of(document.node))))
                yield item
        return
    try:
        async for body in list_all(snapshot.api, collection_of(kind, namespace), query):
            yield read(body)
    except ApiError as error:
        if error.status != 403:
            raise
        snapshot.notes.append(f"{purpose} are not shown: {missing_right(error) or error}")
