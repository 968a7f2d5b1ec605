"""The objects in the files that a command is given."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from kuik.cluster.secrets import Secret
from kuik.documents.files import Document, blaming
from kuik.documents.nodes import DocumentError, line_of, text_at
from kuik.documents.values import value_of
from kuik.resources.model import Resource
from kuik.resources.written import resource_in
from kuik.workloads.pods import Pod
from kuik.workloads.templates import dig, pod_in

_LOOKED_UP = ("Namespace", "Secret", "ServiceAccount", "ConfigMap", "Pod")


class Workload(NamedTuple):
    name: str
    """`namespace/Kind/name`."""
    namespace: str
    pod: Pod


def name_of(item: dict[str, Any], default_namespace: str) -> tuple[str, str]:
    """As a Workload has it, and the namespace."""
    namespace = str(dig(item, "metadata", "namespace") or default_namespace)
    name = dig(item, "metadata", "name") or dig(item, "metadata", "generateName") or ""
    return f"{namespace}/{item.get('kind')}/{name}", namespace


class Given:
    def __init__(self, documents: Iterable[Document] = ()) -> None:
        self.documents = list(documents)
        self._by_name: dict[tuple[str, str, str], dict[str, Any]] = {}
        for source, node in self.documents:
            with blaming(source):
                if text_at(node, "apiVersion") == "v1" and (kind := text_at(node, "kind")) in _LOOKED_UP:
                    key = kind, text_at(node, "metadata", "namespace"), text_at(node, "metadata", "name")
                    self._by_name[key] = value_of(node)

    def __add__(self, other: "Given") -> "Given":
        return Given([*self.documents, *other.documents])

    def find(self, kind: str, namespace: str, name: str) -> dict[str, Any] | None:
        """One that names no namespace is in whichever is asked for."""
        return self._by_name.get((kind, namespace, name)) or self._by_name.get((kind, "", name))

    def secret(self, namespace: str, name: str) -> Secret | None:
        """Raises ValueError, with no part of the Secret in it."""
        if (item := self.find("Secret", namespace, name)) is None:
            return None
        try:
            data = {key: base64.b64decode(value) for key, value in (item.get("data") or {}).items()}
            data |= {key: value.encode() for key, value in (item.get("stringData") or {}).items()}
            return Secret(msgspec.convert(item.get("type") or "Opaque", str), data)
        except (AttributeError, TypeError, ValueError, msgspec.ValidationError):
            raise ValueError("has data that is not base64 text") from None

    def resources(self) -> list[Resource]:
        found: dict[str, tuple[Resource, str]] = {}
        for source, node in self.documents:
            with blaming(source):
                if resource := resource_in(node):
                    if resource.key in found:
                        problem = f"{resource.key} is given twice, first at {found[resource.key][1]}: keep one"
                        raise DocumentError(problem, line_of(node))
                    found[resource.key] = resource, f"{source}:{line_of(node)}"
        return [resource for resource, _ in found.values()]

    def workloads(self, default_namespace: str) -> Iterator[Workload]:
        for source, node in self.documents:
            with blaming(source):
                item = value_of(node)
                name, namespace = name_of(item, default_namespace)
                try:
                    pod = pod_in(item)
                except ValueError as error:
                    raise DocumentError(str(error), line_of(node), name) from error
            if pod and pod.spec:
                yield Workload(name, namespace, pod)
