"""The reference tables of the docs, drawn from the types and the metrics themselves."""

import contextlib
import importlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect as types
from prometheus_client.metrics import MetricWrapperBase

from kuik.cli.lint.findings import RULES
from kuik.config.schema import Config, HostSettings
from kuik.documents.durations import format_duration
from kuik.resources.kinds import KINDS
from scripts.alerts import DEFAULT_ALERTS, OPTIONAL_ALERTS, alert_rules
from tests.support import profiles

RECOMMENDED_MIRROR = Path(__file__).parents[1] / "examples/recommended-mirror.yaml"
_MAX_LABELS = 10
_PROCESSES = ("webhook.command", "mirror.command", "syncer.command", "kuik.proxy.command", "kuik.store.command")


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in (names, ["---"] * len(names), *rows))


def _unwrap(shape: types.Type) -> tuple[types.Type, str]:
    description = ""
    while isinstance(shape, types.Metadata | types.UnionType):
        if isinstance(shape, types.Metadata):
            description, shape = description or (shape.extra_json_schema or {}).get("description", ""), shape.type
        else:
            shape = next(each for each in shape.types if not isinstance(each, types.NoneType))
    return shape, description


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, float):
        return f"`{format_duration(value).replace('m0s', 'm').replace('h0m', 'h')}`"
    return f"`{value}`" if value and isinstance(value, str | int) else ""


def _rows(struct: types.Type, prefix: str, stop: tuple[str, ...]) -> Iterator[tuple[str, str, str]]:
    for field in struct.fields if isinstance(struct, types.StructType) else ():
        shape, description = _unwrap(field.type)
        path, default = prefix + field.encode_name, field.default
        if path.startswith("registries.<host>."):
            name = "_".join([*path.split(".")[2:-1], field.name])
            default = getattr(HostSettings(), name, None)
            default = float(default) if type(default) is int and isinstance(shape, types.CustomType) else default
        if isinstance(shape, types.LiteralType):
            description += f" One of {', '.join(f'`{value}`' for value in shape.values)}."
        if description:
            yield f"`{path}`", "required" if field.required else _shown(default), description
        if isinstance(shape, types.VarTupleType):
            shape, path = shape.item_type, f"{path}[]"
        elif isinstance(shape, types.DictType):
            shape, path = shape.value_type, f"{path}.<host>"
        if field.encode_name not in stop:
            yield from _rows(shape, f"{path}.", stop)


def _fields(struct: type[msgspec.Struct]) -> str:
    rows = _rows(types.type_info(struct), "", ("podSelector", "namespaceSelector", "auth", "bundledRegistry"))
    return _table(("Field", "Default", "Meaning"), rows)


def _status(struct: type[msgspec.Struct]) -> str:
    """The table of a status, without the fields that it inherits."""
    shape = types.type_info(struct)
    assert isinstance(shape, types.StructType)
    own = (each for each in shape.fields if each.name in struct.__annotations__)
    return _table(("Field", "Meaning"), ((f"`{each.encode_name}`", _unwrap(each.type)[1]) for each in own))


def exported_metrics() -> dict[str, MetricWrapperBase]:
    """By the name under which each is scraped."""
    for module in _PROCESSES:
        importlib.import_module(module)
    packages = {module.partition(".")[0] for module in _PROCESSES} | {"kuik"}
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] in packages]
    own = [each for module in modules for each in vars(module).values() if isinstance(each, MetricWrapperBase)]
    return {
        family.name + ("_total" if family.type == "counter" else ""): each for each in own for family in each.describe()
    }


def label_names(metric: MetricWrapperBase) -> list[str]:
    """The library tells them only in a sample, so this adds a series for a moment."""
    for count in range(1, _MAX_LABELS):
        values = ["?"] * count
        with contextlib.suppress(ValueError):
            metric.labels(*values)
            samples = [sample for family in metric.collect() for sample in family.samples]
            metric.remove(*values)
            return [name for name, value in samples[-1].labels.items() if value == "?"]
    return []


def _metrics() -> str:
    rows = (
        (f"`{name}`", family.type, ", ".join(f"`{label}`" for label in label_names(each)), family.documentation)
        for name, each in sorted(exported_metrics().items())
        for family in each.describe()
    )
    return _table(("Series", "Type", "Labels", "Meaning"), rows)


def _alerts(*names: str) -> str:
    """The table of some alerts. Each row has the anchor that the alert's `runbook_url` leads to."""
    optional = alert_rules(OPTIONAL_ALERTS)
    rules = alert_rules(DEFAULT_ALERTS) | optional

    def row(name: str) -> tuple[str, str, str]:
        rule = rules[name]
        anchor = f'<a id="{name.lower()}"></a>`{name}`'
        if name in optional:
            return anchor, "optional", "{summary}.".format_map(rule["annotations"])
        when = f"{rule['labels']['severity']}, {rule['for']}"
        return anchor, when, "{summary}. {description}".format_map(rule["annotations"])

    table = _table(("Alert", "Severity, delay", "Means"), map(row, names))
    return re.sub(r"\{\{ \$labels\.(\w+) .*?\}\}", r"*\1*", table)


def _recommended_mirror_as_a_command() -> str:
    resource = RECOMMENDED_MIRROR.read_text().replace("harbor.corp.example", "$REGISTRY")
    return f"```sh\nkubectl apply -f - <<EOF\n{resource}EOF\n```\n"


def part_named(name: str) -> str:
    """Returns what belongs below a `generated:` marker."""
    if name.startswith("alerts "):
        return _alerts(*name.split()[1:])
    return _PARTS[name]()


_PARTS: dict[str, Callable[[], str]] = {
    "config": partial(_fields, Config),
    "lint rules": lambda: _table(("Rule", "Severity", "Finds"), ((f"`{name}`", *rule) for name, rule in RULES.items())),
    "metrics": _metrics,
    "recommended mirror as a command": _recommended_mirror_as_a_command,
    "registries": profiles.table,
    **{f"{kind.name} spec": partial(_fields, kind.spec) for kind in KINDS},
    **{f"{kind.name} status": partial(_status, kind.status) for kind in KINDS},
}
