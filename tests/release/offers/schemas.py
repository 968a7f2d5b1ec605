"""The fields of the resources, and the chart's values."""

import json
from functools import cache

import yaml

from scripts.generate import CHART
from tests.release.values import walk
from tests.support.commands import kuik


@cache
def definitions():
    """What `kuik crds` prints, by kind."""
    return {each["spec"]["names"]["kind"]: each["spec"] for each in yaml.load_all(kuik("crds").out, yaml.CSafeLoader)}


def default_values():
    return yaml.load((CHART / "values.yaml").read_text(), yaml.CSafeLoader)


def resource_fields():
    for kind, definition in definitions().items():
        yield f"{kind} has the scope {definition['scope']}"
        yield from (f"{kind} names{path} {name}" for path, name in _leaves(definition["names"]))
        for version in definition["versions"]:
            if version["served"]:
                yield from _version(f"{kind}/{version['name']}", definition["group"], version)


def _version(name, group, version):
    yield f"{name} is served in {group}"
    yield from (f"{name} has the subresource {each}" for each in version.get("subresources", ()))
    yield from (f"{name} has the column {each['name']}" for each in version["additionalPrinterColumns"])
    yield from _field(f"{name} ", version["schema"]["openAPIV3Schema"], {})


def chart_values():
    schema = json.loads((CHART / "values.schema.json").read_text())
    yield from _field("", schema, schema["definitions"])
    yield from (f"{path} defaults to {value}" for path, value in _leaves(default_values()))


def _leaves(value):
    return ((path, json.dumps(inner)) for path, inner in walk(value) if not isinstance(inner, dict | list))


def _field(path, schema, shared):
    if "$ref" in schema:
        schema = shared[schema["$ref"].rpartition("/")[2]]
    name, types = path.strip() or ".", schema.get("type", [])
    yield from (f"{name} takes {each}" for each in ([types] if isinstance(types, str) else types))
    yield from (f"{name} may be {json.dumps(each)}" for each in schema.get("enum", ()))
    if "const" in schema:
        yield f"{name} may be {json.dumps(schema['const'])}"
    if "default" in schema:
        yield f"{name} defaults to {json.dumps(schema['default'])}"
    for key, inner in schema.get("properties", {}).items():
        if key not in schema.get("required", ()):
            yield f"{path}.{key} is optional"
        yield from _field(f"{path}.{key}", inner, shared)
    for keyword, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield from _field(path + suffix, schema[keyword], shared)
    for keyword in ("allOf", "anyOf", "oneOf"):
        for inner in schema.get(keyword, ()):
            yield from _field(path, inner, shared)
