"""Generates the CustomResourceDefinitions from the spec and status types."""

from typing import Any

import msgspec.inspect as types
import yaml

from kuik.resources.copies import RECORD_KIND, RECORD_PLURAL, CopyRecord
from kuik.resources.kinds import ALTERNATIVE, GROUP, KINDS, MIRROR, MONITOR, VERSION, Kind

Schema = dict[str, Any]
# Deleting a CRD deletes every resource of its kind.
_NEVER_PRUNED = {"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}
# The API server writes a default into each object, where a later release can no longer change it. That is right only
# for what names stored copies.
_STORED_DEFAULTS = ("layout",)


def _column(name: str, path: str, value_type: str = "string") -> Schema:
    return {"name": name, "type": value_type, "jsonPath": path}


def _condition(name: str, condition: str) -> Schema:
    return _column(name, f'.status.conditions[?(@.type=="{condition}")].status')


def _columns(kind: Kind) -> list[Schema]:
    policy = _column("Policy", ".status.rewritePolicy")
    ready = _condition("Ready", "Ready")
    columns = {
        ALTERNATIVE: [
            policy,
            ready,
            _condition("Fallback", "FallbackActive"),
            _column("Rewritten", ".status.pods.rewritten", "integer"),
        ],
        MIRROR: [
            _column("Destination", ".spec.destination.path"),
            policy,
            ready,
            _condition("OutOfSync", "DestinationOutOfSync"),
            _column("Tracked", ".status.images.copy.tracked", "integer"),
            _column("InUse", ".status.images.copy.inUse", "integer"),
            _column("Copied", ".status.images.copy.available", "integer"),
            _condition("Fallback", "FallbackActive"),
        ],
        MONITOR: [
            _column("Tracked", ".status.images.origin.tracked", "integer"),
            _column("InUse", ".status.images.origin.inUse", "integer"),
            _column("Unavailable", ".status.images.origin.unavailable", "integer"),
            ready,
        ],
    }
    return [*columns[kind], _column("Age", ".metadata.creationTimestamp", "date")]


_RECORD_COLUMNS = [
    _column("Origin", ".origin"),
    _column("Protected", ".protected", "boolean"),
    _column("Reason", ".reason"),
    _column("Size", ".size"),
    _column("Age", ".metadata.creationTimestamp", "date"),
    _column("Copy", ".copy") | {"priority": 1},
]


def _present(**values: Any) -> Schema:
    return {key: value for key, value in values.items() if value not in (None, [])}


def schema_of(shape: types.Type, *, in_spec: bool) -> Schema:
    """Builds the structural schema of a type. Everything is inlined, as CRDs allow no `$ref`."""
    match shape:
        case types.Metadata():
            return (shape.extra_json_schema or {}) | schema_of(shape.type, in_spec=in_spec)
        case types.UnionType():
            (only,) = (each for each in shape.types if not isinstance(each, types.NoneType))
            return schema_of(only, in_spec=in_spec)
        case types.StructType():
            return _present(
                type="object",
                properties={field.encode_name: _field(field, in_spec) for field in shape.fields},
                required=[field.encode_name for field in shape.fields if field.required],
                **{
                    "x-kubernetes-validations": [
                        {"rule": rule.cel, "message": rule.message} for rule in getattr(shape.cls, "RULES", ())
                    ]
                },
            )
        case types.DictType():
            return {"type": "object", "additionalProperties": schema_of(shape.value_type, in_spec=in_spec)}
        case types.VarTupleType():
            items = schema_of(shape.item_type, in_spec=in_spec)
            return _present(type="array", items=items, minItems=shape.min_length, maxItems=shape.max_length)
        case types.StrType():
            return _present(
                type="string", minLength=shape.min_length, maxLength=shape.max_length, pattern=shape.pattern
            )
        case types.LiteralType():
            return {"type": "string", "enum": list(shape.values)}
        case types.BoolType():
            return {"type": "boolean"}
        case types.IntType():
            return {"type": "integer"}
    raise TypeError(f"no schema for {shape}")


def _field(field: types.Field, in_spec: bool) -> Schema:
    schema = schema_of(field.type, in_spec=in_spec)
    default = field.default
    if field.encode_name in _STORED_DEFAULTS:
        schema["default"] = default
    elif in_spec and isinstance(default, str | bool):
        schema["description"] += f" By default {str(default).lower() if isinstance(default, bool) else default}."
    return schema


def definition(kind: Kind) -> Schema:
    spec = {"description": "What kuik should do."} | schema_of(types.type_info(kind.spec), in_spec=True)
    status = {"description": "What the reconciler sees."} | schema_of(types.type_info(kind.status), in_spec=False)
    spec_is_required = "required" in spec
    root = _present(
        description=kind.description,
        type="object",
        properties={"spec": spec if spec_is_required else spec | {"default": {}}, "status": status},
        required=["spec"] if spec_is_required else None,
    )
    names = _names(kind.name, kind.plural) | {"categories": ["kuik"]}
    return _definition(names, root, _columns(kind), subresources={"status": {}})


def _record_definition() -> Schema:
    """The CRD of ImageCopy. It is in no category, or `kubectl get kuik` would list thousands."""
    description = {"description": "kuik's record of one copy. Only kuik writes it."}
    root = description | schema_of(types.type_info(CopyRecord), in_spec=False)
    return _definition(_names(RECORD_KIND, RECORD_PLURAL), root, _RECORD_COLUMNS)


def definitions() -> list[Schema]:
    return [*map(definition, KINDS), _record_definition()]


def _names(kind: str, plural: str) -> Schema:
    return {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()}


def _definition(names: Schema, root: Schema, columns: list[Schema], **more: Schema) -> Schema:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        **more,
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": root},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{GROUP}", "annotations": _NEVER_PRUNED},
        "spec": {"group": GROUP, "scope": "Cluster", "names": names, "versions": [version]},
    }


class _Dumper(yaml.SafeDumper):
    """Writes YAML without anchors, repeating a value that is used twice."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def render_definitions() -> str:
    return yaml.dump_all(definitions(), Dumper=_Dumper, sort_keys=False, explicit_start=True, width=120)
