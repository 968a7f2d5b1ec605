"""Finds the values in a stored spec that are only the defaults of an earlier CRD, so that today's defaults apply.

The API server writes a CRD's defaults into each object, and those of earlier releases and of Enix's v3 were unsafe.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kuik.resources.kinds import ALTERNATIVE, MIRROR, MONITOR, Kind
from kuik.resources.templates import dig

CLEARED = "kuik.enix.io/old-defaults-cleared"
"""The annotation of a resource that has been migrated. Its values are the user's from then on."""
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

OLD_DEFAULTS: dict[Kind, dict[str, str | bool]] = {
    ALTERNATIVE: {"rewritePolicy": "OnFailure"},
    MIRROR: {
        "rewritePolicy": "OnFailure",
        "trackWorkloads": False,
        "driftPolicy": "Ignore",
        "copyReferrers": False,
        "cleanup.enabled": True,
        "cleanup.retention": "168h",
        "cleanup.deleteByDigest": False,
        "cleanup.keepLastCopy": False,
        "cleanup.onDelete": "Keep",
        "destination.pull.attachToAllPods": False,
        "platforms.mode": "All",
    },
    MONITOR: {"trackWorkloads": False, "unusedImageRetention": "168h", "monitorAlternatives": False},
}
_ALWAYS_STORED = {
    MIRROR: (
        "rewritePolicy",
        "trackWorkloads",
        "driftPolicy",
        "copyReferrers",
        "destination.insecure",
        "cleanup.enabled",
        "cleanup.retention",
        "cleanup.deleteByDigest",
        "cleanup.onDelete",
    ),
    MONITOR: tuple(OLD_DEFAULTS[MONITOR]),
}
_ALWAYS_STORED_BY_ENIX = ("rewritePolicy", "driftPolicy")


class _Manager(msgspec.Struct):
    """An entry of `managedFields`."""

    manager: str = ""
    operation: str = ""
    fields: dict[str, Any] = msgspec.field(default_factory=dict, name="fieldsV1")

    def owns(self, *keys: str) -> bool:
        return dig(self.fields, *(key if key == "." else f"f:{key}" for key in keys)) is not None

    @property
    def writes_last_applied(self) -> bool:
        return self.owns("metadata", "annotations", _LAST_APPLIED)

    def chose(self, keys: list[str]) -> bool:
        """Whether it has written a field itself.

        Except with server-side apply, whoever sends a whole object also owns the defaults that were filled in.
        """
        if self.operation == "Apply":
            return self.owns(*keys)
        sends_whole_objects = self.manager == "kubectl-replace" or self.writes_last_applied
        return self.owns(*keys) and not sends_whole_objects and not self.owns(*keys[:-1], ".")


class _Authorship(msgspec.Struct, rename="camel"):
    """The metadata that tells who wrote a field."""

    annotations: dict[str, str] = {}
    managed_fields: list[_Manager] = []


class _Object(msgspec.Struct):
    """A resource, decoded only for its metadata."""

    metadata: _Authorship


def old_defaults_in(kind: Kind, spec: Any, body: bytes | msgspec.Raw) -> tuple[str, ...]:
    """Returns the paths of the fields that hold an old default, unless the user is known to have written it."""
    suspects = [path for path, default in OLD_DEFAULTS[kind].items() if dig(spec, *path.split(".")) == default]
    if not suspects:
        return ()
    metadata = msgspec.json.decode(body, type=_Object).metadata
    if CLEARED in metadata.annotations:
        return ()
    managers = metadata.managed_fields
    applied = _last_applied(metadata.annotations)

    def is_default(path: str) -> bool:
        keys = ["spec", *path.split(".")]
        if dig(applied, *keys) is not None or any(each.chose(keys) for each in managers):
            return False
        is_unwritten = bool(managers) and all(each.writes_last_applied for each in managers if each.owns(*keys))
        return is_unwritten or _is_from_old_crd(kind, spec, managers)

    return tuple(filter(is_default, suspects))


def _last_applied(annotations: Mapping[str, str]) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(annotations.get(_LAST_APPLIED, ""), type=dict[str, Any])
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _is_from_old_crd(kind: Kind, spec: Any, managers: list[_Manager]) -> bool:
    """Whether a spec has every field that an old CRD filled in. In any other, all values are the user's."""

    def has_all(paths: Iterable[str]) -> bool:
        return all(dig(spec, *path.split(".")) is not None for path in paths)

    if kind in _ALWAYS_STORED and has_all(_ALWAYS_STORED[kind]):
        return True
    # Today's CRD fills in the layout, which then belongs to whoever made the mirror. Enix's has no such field.
    is_made_with_layout = any(each.owns("spec", "destination", "layout") for each in managers)
    # Server-side apply owns no default, so there `managedFields` has told already.
    is_applied = any(each.operation == "Apply" and each.owns("spec", "destination", "path") for each in managers)
    return kind is MIRROR and has_all(_ALWAYS_STORED_BY_ENIX) and not is_made_with_layout and not is_applied


def clear(spec: Any, paths: Iterable[str]) -> None:
    for path in paths:
        *parents, name = path.split(".")
        del dig(spec, *parents)[name]
