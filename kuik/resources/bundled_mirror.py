"""The ImageMirror that kuik makes for the bundled registry."""

from typing import Any

import msgspec

from kuik.resources.auth import BUNDLED_SECRET
from kuik.resources.kinds import API_VERSION, MIRROR
from kuik.resources.model import Metadata, policy_of
from kuik.resources.old_defaults import CLEARED

NAME = "bundled"
PATH = f"{MIRROR.api_path}/{NAME}"


def bundled_mirror(host: str, overrides: str) -> dict[str, Any]:
    """Builds the resource, with some JSON merged into its spec. Raises ValueError if that gives no valid mirror."""
    login = {"auth": {"secretRef": {"name": BUNDLED_SECRET}}}
    given = msgspec.json.decode(overrides, type=dict[str, Any])
    fixed = {"destination": {"path": host, "insecure": False, "manage": login, "pull": login}}
    spec = _merged(_merged({"platforms": {"mode": "Auto"}}, given), fixed)
    policy_of(MIRROR, Metadata(NAME), msgspec.convert(spec, MIRROR.spec))
    # Without the annotation, a value that was once a default would be taken for one.
    metadata = {"name": NAME, "annotations": {CLEARED: ""}}
    return {"apiVersion": API_VERSION, "kind": MIRROR.name, "metadata": metadata, "spec": spec}


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
        elif value is not None:
            merged[key] = value
    return merged
