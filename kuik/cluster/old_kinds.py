"""Finds which kinds of Enix's v1 and v2 a cluster serves."""

import msgspec

from kuik.cluster.api import Api
from kuik.resources.kinds import GROUP
from kuik.resources.old_kinds import OLD_KINDS


async def served_old_kinds(api: Api) -> dict[str, str]:
    """Returns the path that lists each one's objects, in all namespaces."""
    group = await api.find(f"/apis/{GROUP}")
    paths: dict[str, str] = {}
    versions = msgspec.json.decode(group)["versions"] if group else []
    for version in versions:
        base = f"/apis/{version['groupVersion']}"
        body = await api.find(base)
        served = {each["name"] for each in msgspec.json.decode(body)["resources"]} if body else set()
        for name, kind in OLD_KINDS.items():
            if kind.plural in served:
                paths.setdefault(name, f"{base}/{kind.plural}")
    return paths
