"""Findings in the chart's values: its schema, and what its templates refuse."""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
import yaml

from kuik.cli.lint.config import lint_config
from kuik.cli.lint.findings import Finding
from kuik.config.schema import BundledRegistry
from kuik.documents.loader import unknown_key
from kuik.documents.nodes import line_at, section_at
from kuik.documents.text import some_of
from kuik.documents.values import unquoted, value_of
from kuik.resources.bundled_mirror import bundled_mirror
from kuik.resources.templates import dig

_ValuePath = tuple[str | int, ...]

OLD_CHART_KEYS = ("manager", "configuration", "controllers", "registry", "cachedImagesExpiryDelay", "architectures")
OLD_CHART_ADVICE = "it is a value of the Enix v1 or v2 chart, which cannot be upgraded in place. See docs/migrating.md"
_PORTS = ("port", "metricsPort", "healthPort")
_ENIX_IMAGE = re.compile(r"((quay|docker|ghcr)\.io/)?enix/kube-image-keeper")


class Chart(msgspec.Struct):
    """The chart's values schema and default values, as packaged with kuik."""

    schema: dict[str, Any]
    defaults: dict[str, Any]


@cache
def chart() -> Chart:
    return msgspec.json.decode(files("kuik.cli.lint").joinpath("chart.json").read_bytes(), type=Chart)


def lint_values(node: yaml.Node) -> list[Finding]:
    values = _over(chart().defaults, value_of(node))
    findings = lint_config(section_at(node, "config"), "config")
    if any(each.rule == "invalid-config" for each in findings):
        del values["config"]  # The schema would say the same, less well.
    refusals = dict(_against_schema(values)) or dict(_against_templates(values))
    if not refusals:
        findings += [Finding(line_at(node, *path), "list-drops-entries", text) for path, text in _dropped(values)]
    return findings + [
        Finding(line_at(node, *path), "invalid-values", f"{'.'.join(map(str, path))}: {message}")
        for path, message in refusals.items()
    ]


def _over(defaults: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """As Helm merges them: a null takes out a key that has a default."""
    merged = dict(defaults)
    for key, value in values.items():
        if value is None and key in defaults:
            del merged[key]
        elif isinstance(value, dict) and isinstance(defaults.get(key), dict):
            merged[key] = _over(defaults[key], value)
        else:
            merged[key] = value
    return merged


def _against_schema(values: Any) -> Iterator[tuple[_ValuePath, str]]:
    import jsonschema  # Slow to import, and only values need it.

    for error in jsonschema.Draft7Validator(chart().schema).iter_errors(values):
        path = tuple(error.absolute_path)
        expected = error.validator_value
        if "propertyNames" in error.absolute_schema_path and isinstance(expected, list):
            key = str(error.instance)
            yield (*path, key), _misplaced(path, key) or unknown_key(key, expected)
        elif path and path[0] in OLD_CHART_KEYS:
            yield path, OLD_CHART_ADVICE
        elif error.validator in ("type", "maxLength"):
            expected = error.schema["type"] if isinstance(error.schema, dict) else expected
            # The value is not repeated: it may be a proxy's URL, with its password.
            kind = expected if isinstance(expected, str) else expected[0] if isinstance(expected, list) else ""
            yield path, f"this must be of the type {kind}: {_how_to_write(kind, error.instance)}"
        elif error.validator != "additionalProperties":
            yield path, error.message


def _how_to_write(kind: str, value: object) -> str:
    if kind == "string":
        return "put it in quotes"
    meant = type(unquoted(value)) if isinstance(value, str) else None
    is_only_quoted = meant in {"boolean": (bool,), "integer": (int,), "number": (int, float)}.get(kind, ())
    return "remove the quotes" if is_only_quoted else "write one"


def _misplaced(path: _ValuePath, key: str) -> str:
    """Says where a key belongs, if the config has it at the same path or at its top."""
    config = chart().schema["properties"]["config"]
    for parents in ([str(each) for each in path], []):
        if dig(config, *(step for each in (*parents, key) for step in ("properties", each))) is not None:
            return f"this is a key of the config: move it under `{'.'.join(['config', *parents])}`"
    return ""


def _deployed(values: dict[str, Any]) -> list[str]:
    """The processes that the chart would run, by their keys in the values."""
    webhook = values.get("webhook") or {}
    optional = {name: dig(values, name, "enabled") for name in ("proxy", "bundledRegistry")}
    optional = {"webhook": webhook and webhook.get("enabled", True)} | optional
    return [*(name for name, is_on in optional.items() if is_on), "reconciler", "secretSyncer"]


def _dropped(values: dict[str, Any]) -> Iterator[tuple[_ValuePath, str]]:
    """The lists of a process that look like additions to the root's, or like no setting, and yet replace it."""
    for process in _deployed(values):
        for key, own in (values.get(process) or {}).items():
            shared = values.get(key)
            if not (isinstance(own, list) and isinstance(shared, list) and shared):
                continue
            if key == "env":
                names = {dig(each, "name") for each in own}
                if lost := [name for each in shared if (name := dig(each, "name")) and name not in names]:
                    yield (process, key), f"{process}.env replaces the root's, and drops {some_of(lost)}: repeat them"
            elif not own:
                yield (process, key), f"{process}.{key} is empty, and drops the root's entries: remove it to keep them"


def _against_templates(values: dict[str, Any]) -> Iterator[tuple[_ValuePath, str]]:
    deployed = _deployed(values)
    for process in deployed:
        place = (process, "image") if dig(values, process, "image", "repository") else ("image",)
        if _ENIX_IMAGE.fullmatch(dig(values, *place, "repository") or ""):
            yield (*place, "repository"), "this chart cannot run Enix's image: build kuik's, and see docs/migrating.md"
    for process in {"webhook", "proxy"}.intersection(deployed):
        if len({values[process].get(name) for name in _PORTS}) < len(_PORTS):
            yield (process,), "port, metricsPort and healthPort must differ: change one"
    shared = dig(values, "serviceAccount", "name")
    own = [dig(values, process, "serviceAccount", "name") for process in deployed]
    if len(set(named := [name for each in own if (name := each or shared)])) < len(named):
        yield ("serviceAccount",), "each process needs a ServiceAccount of its own: set the name under each process"
    if "bundledRegistry" in deployed:
        yield from _of_bundled_registry(values["bundledRegistry"])
    certificate = dig(values, "webhook", "certificate") or {}
    lacks_issuer = certificate.get("createIssuer") is False and not certificate.get("issuerRef")
    if "webhook" in deployed and certificate.get("provider") == "cert-manager" and lacks_issuer:
        yield ("webhook", "certificate"), "cert-manager needs an issuer: set issuerRef, or createIssuer: true"


def _of_bundled_registry(registry: dict[str, Any]) -> Iterator[tuple[_ValuePath, str]]:
    s3 = registry.get("s3")
    if (registry.get("replicas") or 1) > 1 and not s3:
        yield ("bundledRegistry", "replicas"), "more than one need s3: only one registry can use a volume"
    if sum(map(bool, (s3, dig(registry, "storage", "ephemeral"), dig(registry, "storage", "existingClaim")))) > 1:
        yield ("bundledRegistry", "storage"), "s3, ephemeral and existingClaim exclude each other: keep one"
    if s3 and not s3.get("bucket"):
        yield ("bundledRegistry", "s3"), "this needs a bucket"
    try:
        bundled_mirror(BundledRegistry().host, json.dumps(registry.get("mirror") or {}))
    except ValueError as error:
        yield ("bundledRegistry", "mirror"), str(error)
