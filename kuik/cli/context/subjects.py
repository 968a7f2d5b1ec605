"""Finds what a user names as kubectl would take it: a namespace, or an object such as `deploy/api`."""

from typing import Any, NamedTuple

from kuik.cli.context.objects import find_object
from kuik.cli.context.rights import unless_forbidden
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cluster.api import Api
from kuik.documents.nodes import text_at
from kuik.documents.values import value_of
from kuik.resources.templates import TEMPLATE_PATHS

_SHORT_NAMES = {
    "Pod": "po",
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "Job": "job",
    "CronJob": "cj",
}
_KINDS = {
    word + suffix: kind
    for group, kind in TEMPLATE_PATHS
    if kind in _SHORT_NAMES
    for word in (_SHORT_NAMES[kind], kind.lower(), f"{kind.lower()}s")
    for suffix in (("", f".{group}", f".v1.{group}") if group else ("",))
}


class NamedObject(NamedTuple):
    """A pod or a workload, by its kind and name."""

    kind: str
    name: str


def subject_named(text: str) -> NamedObject | None:
    """Reads `KIND/NAME`. None for anything else, such as an image."""
    word, _, name = text.partition("/")
    kind = _KINDS.get(word.lower())
    return NamedObject(kind, name) if kind and name and not set(name) & set("/:@") else None


async def find_subject(snapshot: ClusterSnapshot, namespace: str, subject: NamedObject) -> dict[str, Any]:
    """Reads a pod or a workload from the files, or else from the cluster. Raises InvalidRequest if there is none."""
    for _, node in snapshot.inputs.documents:
        is_named = (text_at(node, "kind"), text_at(node, "metadata", "name")) == subject
        if is_named and text_at(node, "metadata", "namespace") in ("", namespace):
            written: dict[str, Any] = value_of(node)
            return written
    if stored := await find_object(snapshot.api, subject.kind, namespace, subject.name):
        return stored
    raise InvalidRequest(
        f"there is no {subject.kind.lower()} {subject.name!r} in the namespace {namespace!r}: check the name, and -n"
    )


async def refuse_unknown_namespace(api: Api, namespace: str) -> None:
    """A namespace that does not exist has no pods, and a typo must not read as "all is well"."""
    with unless_forbidden():
        if await find_object(api, "Namespace", "", namespace) is None:
            raise InvalidRequest(f"there is no namespace {namespace}: check -n and --context")
