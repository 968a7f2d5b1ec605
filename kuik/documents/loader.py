"""Builds typed values from a node tree, strictly, so that every error has a line and a key's path.

The type decides how a scalar is read: `1.10` stays that text where text is wanted. A class with a `parse`
method reads its own scalars, and a struct may refuse itself with a ValueError in `__post_init__`.
"""

import difflib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import msgspec.inspect as types
import yaml

from kuik.documents.nodes import DocumentError, compose, entries, is_null, line_of

T = TypeVar("T")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_document(data: bytes, shape: type[T]) -> T:
    """The one document of a file. An empty file gives the shape's defaults."""
    documents = compose(data)
    if len(documents) > 1:
        raise DocumentError("a second document starts here: keep one", line_of(documents[1]))
    return cast(T, _build(documents[0], types.type_info(shape), "")) if documents else shape()


def _build(node: yaml.Node, shape: types.Type, path: str) -> Any:
    match shape:
        case types.Metadata():
            return _build(node, shape.type, path)
        case types.UnionType():
            return _build(node, next(each for each in shape.types if not isinstance(each, types.NoneType)), path)
        case types.StructType():
            return _struct(node, shape, path)
        case types.DictType():
            return _dictionary(node, shape, path)
        case types.VarTupleType():
            if not isinstance(node, yaml.SequenceNode):
                raise DocumentError("expected a list: start each entry with '- '", line_of(node), path)
            return tuple(_build(item, shape.item_type, f"{path}[{index}]") for index, item in enumerate(node.value))
    if not isinstance(node, yaml.ScalarNode):
        raise DocumentError("expected a single value, not a list or a mapping", line_of(node), path)
    return _at(node, path, lambda: _scalar(node.value, shape))


def _scalar(text: str, shape: types.Type) -> Any:
    match shape:
        case types.CustomType():
            return shape.cls.parse(text)  # type: ignore[attr-defined]
        case types.BoolType():
            if text.lower() not in _BOOLEANS:
                raise ValueError(f"{text!r} is not a boolean: write true or false")
            return _BOOLEANS[text.lower()]
        case types.LiteralType():
            if text not in shape.values:
                raise ValueError(f"{text!r} is not allowed: write one of {', '.join(map(str, shape.values))}")
            return text
        case types.StrType():
            return text
    raise TypeError(f"no reader for {shape}")


def _mapping(node: yaml.Node, path: str) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    if is_null(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise DocumentError("expected a mapping: write `key: value` lines", line_of(node), path)
    return entries(node, path)


def _struct(node: yaml.Node, shape: types.StructType, path: str) -> Any:
    fields = {field.encode_name: field for field in shape.fields}
    values = {}
    for name, (key, value) in _mapping(node, path).items():
        place = f"{path}.{name}" if path else name
        if name not in fields:
            raise DocumentError(_unknown_key(name, shape.cls, list(fields)), line_of(key), place)
        if not is_null(value):
            values[fields[name].name] = _build(value, fields[name].type, place)
    for name, field in fields.items():
        if field.required and field.name not in values:
            raise DocumentError(f"{name} is missing: add it", line_of(node), path)
    return _at(node, path, lambda: shape.cls(**values))


def _unknown_key(name: str, struct: type, known: list[str]) -> str:
    refused: Mapping[str, str] = getattr(struct, "REFUSED_KEYS", {})
    if name in refused:
        return refused[name]
    by_lower_case = {key.lower(): key for key in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"unknown key: did you mean {by_lower_case[nearest[0]]!r}?"
    return f"unknown key: the keys here are {', '.join(known)}"


def _dictionary(node: yaml.Node, shape: types.DictType, path: str) -> dict[Any, Any]:
    built: dict[Any, Any] = {}
    lines: dict[Any, int] = {}
    for name, (key_node, value) in _mapping(node, path).items():
        place = f"{path}.{name}"
        key = _build(key_node, shape.key_type, place)
        if key in built:
            raise DocumentError(
                f"{key!r} is written twice, first on line {lines[key]}: keep one", line_of(key_node), place
            )
        built[key], lines[key] = _build(value, shape.value_type, place), line_of(key_node)
    return built


def _at(node: yaml.Node, path: str, make: Callable[[], T]) -> T:
    try:
        return make()
    except ValueError as error:
        raise DocumentError(str(error), line_of(node), path) from error
