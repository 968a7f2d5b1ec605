"""Reads the old resources and their config from parsed documents."""

from collections.abc import Iterable

import yaml

from kuik.cli.migrate.formats import SPECS, Name, OldResource, OldSetup, V2Config
from kuik.cli.migrate.values import is_values, read_values
from kuik.documents.files import Document, blaming
from kuik.documents.loader import load_document, load_node
from kuik.documents.nodes import DocumentError, child, line_of, section_at, text_at
from kuik.documents.streams import compose
from kuik.images.hosts import normalise_host
from kuik.resources.kinds import GROUP
from kuik.resources.old_kinds import OLD_KINDS
from kuik.resources.written import kind_in


def setup_in(documents: Iterable[Document]) -> OldSetup:
    """Picks the old resources, the namespaces and v1's registry out of any objects."""
    resources: dict[str, OldResource] = {}
    namespaces = []
    registries = []
    for source, node in documents:
        with blaming(source):
            kind = text_at(node, "kind")
            if kind in OLD_KINDS and text_at(node, "apiVersion").startswith(f"{GROUP}/"):
                resource = _resource(kind, node)
                if resources.setdefault(resource.key, resource) != resource:
                    raise DocumentError(f"{resource.key} is given twice, and differs: keep one", line_of(node))
            elif kind == "Namespace":
                namespaces.append(_name(node, "name"))
            elif kind == "Service":
                registries += _v1_registry(node)
            elif not kind:
                raise DocumentError("this has no kind: give a config or Helm values with --config", line_of(node))
            elif kind.removesuffix("List") not in OLD_KINDS:
                kind_in(node)  # It refuses a misspelt kind, which would otherwise be left out unnoticed.
            elif "." not in (version := text_at(node, "apiVersion")) or ("kuik" in version and kind in OLD_KINDS):
                raise DocumentError(f"a {kind} is in {GROUP}/v1alpha1: write that", line_of(node), "apiVersion")
    return OldSetup(list(resources.values()), namespaces, registries)


def _resource(kind: str, node: yaml.Node) -> OldResource:
    namespace = _name(node, "namespace") if OLD_KINDS[kind].is_namespaced else ""
    spec = section_at(node, "spec")
    return OldResource(kind, namespace, _name(node, "name"), load_node(spec, SPECS[kind], "spec"))


def _name(node: yaml.Node, key: str) -> str:
    found = child(node, "metadata", key)
    if found is None or not (name := text_at(found)):
        raise DocumentError(f"{key} is missing: add it", line_of(node), "metadata")
    load_node(found, Name, f"metadata.{key}")
    return name


def _v1_registry(service: yaml.Node) -> list[str]:
    name = text_at(service, "metadata", "name")
    chart = text_at(service, "metadata", "labels", "app.kubernetes.io/name")
    if not name.endswith("-registry") or "kube-image-keeper" not in f"{name} {chart}":
        return []
    namespace = text_at(service, "metadata", "namespace")
    try:
        return [normalise_host(f"{name}.{namespace}.svc:{text_at(service, 'spec', 'ports', 0, 'port')}")]
    except ValueError:
        return []


def with_config(setup: OldSetup, data: bytes) -> OldSetup:
    """Adds v2's config file, the ConfigMap that holds it, or the Helm values of v1 or v2."""
    if not data.strip():
        raise DocumentError("the file is empty: check the command that wrote it, or leave out --config")
    # `helm get values` prints null for a release that has only the chart's defaults.
    documents = compose(data) or compose(b"{}")
    if len(documents) == 1 and text_at(documents[0], "kind") == "ConfigMap":
        if not (text := text_at(documents[0], "data", "config.yaml")):
            raise DocumentError("this ConfigMap has no config.yaml: give the one of v2's manager")
        return setup._replace(config=load_document(text.encode(errors="replace"), V2Config))
    if len(documents) == 1 and is_values(documents[0]):
        values = read_values(documents[0])
        return setup._replace(config=values.config, values=values)
    return setup._replace(config=load_document(data, V2Config))
