"""Reads whole objects from the API server, as dictionaries."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.resources.auth import NAME_PATTERN
from kuik.resources.runtime_classes import RUNTIME_CLASSES
from kuik.resources.templates import collection_of


async def list_objects(api: Api, path: str, query: Mapping[str, str] = {}) -> list[dict[str, Any]]:
    return [msgspec.json.decode(body) async for body in list_all(api, path, query)]


async def object_at(api: Api, path: str) -> dict[str, Any] | None:
    body = await api.find(path)
    return None if body is None else msgspec.json.decode(body)


async def find_object(api: Api | None, kind: str, namespace: str, name: str) -> dict[str, Any] | None:
    """Reads a RuntimeClass, a workload or an object of the core group. A name that is not safe in a URL finds none."""
    if api is None or not re.fullmatch(f"(?:{NAME_PATTERN})?/{NAME_PATTERN}", f"{namespace}/{name}"):
        return None
    collection = RUNTIME_CLASSES if kind == "RuntimeClass" else collection_of(kind, namespace)
    return await object_at(api, f"{collection}/{name}")
