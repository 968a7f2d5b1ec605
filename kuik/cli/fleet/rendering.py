"""One cluster's files, and what is wrong with them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from kuik.cli.fleet.documents import Cluster
from kuik.cli.fleet.folder import FleetFolder
from kuik.cli.fleet.merging import Field, field_of, merge
from kuik.cli.lint.findings import Finding, graded
from kuik.cli.lint.resources import lint_resource
from kuik.cli.lint.shared_paths import SharedPaths
from kuik.cli.lint.values import lint_values
from kuik.config.schema import Config
from kuik.documents.dumping import dump
from kuik.documents.files import Document, blaming
from kuik.documents.loader import load_node
from kuik.documents.nodes import MANIFESTS, child, line_at, section_at
from kuik.documents.streams import compose
from kuik.images.cluster_id import CONFIG_MAP
from kuik.resources.model import Policy
from kuik.resources.templates import dig
from kuik.resources.written import resource_in

VALUES = "values"
FILES = ("values.yaml", "resources.yaml", "cluster-id.yaml", "digest")


@dataclass(frozen=True)
class Rendered:
    """One cluster with its layers merged. Its config and policies can be read only if it has no lint error."""

    cluster: Cluster
    declared: Document
    fields: dict[str, Field]
    """Under VALUES, and under each resource's `Kind/name`."""
    config_map: dict[str, Any] | None

    @property
    def values(self) -> Any:
        return self.fields[VALUES].plain if VALUES in self.fields else {}

    @property
    def resources(self) -> dict[str, Any]:
        return {key: _without_nulls(field.plain) for key, field in self.fields.items() if key != VALUES}

    @cached_property
    def config(self) -> Config:
        return load_node(section_at(_node_of(self.values), "config"), Config)

    @cached_property
    def policies(self) -> list[Policy]:
        resources = (resource_in(_node_of(each)) for each in self.resources.values())
        return [each.policy for each in resources if each and each.policy]

    def files(self) -> dict[str, str]:
        """The text of each file, by name. The last is the digest of the others."""
        files = {"values.yaml": dump(self.values), "resources.yaml": "---\n".join(map(dump, self.resources.values()))}
        if self.config_map:
            files["cluster-id.yaml"] = dump(self.config_map)
        whole = "".join(f"{name}\0{text}\0" for name, text in files.items())
        return files | {"digest": f"sha256:{hashlib.sha256(whole.encode()).hexdigest()}\n"}


def _node_of(value: Any) -> yaml.Node:
    return compose(dump(value).encode(), MANIFESTS)[0]


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(each) for key, each in value.items() if each is not None}


def render(fleet: FleetFolder, name: str, namespace: str) -> Rendered:
    """Merges the layers that select a cluster. Raises DocumentError for a conflict or a bad placeholder."""
    cluster, declared = fleet.clusters[name]
    gathered: dict[str, list[Field]] = defaultdict(list)
    for layer, (source, node) in fleet.contents:
        if layer.match.selector.selects(cluster.labels):
            is_resource = child(node, "kuik") is None
            with blaming(source):
                field = field_of(node if is_resource else section_at(node, VALUES), layer, source, cluster)
            key = f"{dig(field.plain, 'kind')}/{dig(field.plain, 'metadata', 'name')}" if is_resource else VALUES
            gathered[key].append(field)
    data = _without_nulls({"clusterID": cluster.cluster_id, "clusterUID": cluster.cluster_uid})
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP, "namespace": namespace}}
    fields = {key: merge(fields) for key, fields in sorted(gathered.items())}
    return Rendered(cluster, declared, fields, config_map | {"data": data} if data else None)


def lint(rendered: Rendered) -> Iterator[Finding]:
    """The findings in one cluster's files. Each points at the layer's file that set the field."""
    shared_paths = SharedPaths()
    for key, field in rendered.fields.items():
        node = _node_of(rendered.values if key == VALUES else rendered.resources[key])
        places = [(line_at(node, *path), each) for path, each in field.walk()]
        for finding in lint_values(node) if key == VALUES else lint_resource(node, shared_paths):
            _, setter = max((place for place in places if place[0] <= finding.line), key=lambda place: place[0])
            yield from graded([finding._replace(line=setter.line)], setter.source, {})
