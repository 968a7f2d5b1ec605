"""The names that earlier mirrors gave to copies: kuik's own, and those of Enix's v1 and v2."""

import re
from typing import Literal

from kuik.images.naming import copy_name, origin_of_copy
from kuik.images.reference import Reference, reference_or_none

Layout = Literal["Nested", "Flat", "EnixV2", "EnixV1"]
V1_PROXY = "localhost:7439"
"""Where v1's proxy is, unless its port was changed."""


def earlier_name(origin: Reference, path: str, layout: Layout, cluster_id: str = "") -> Reference | None:
    """Returns the name by which an earlier mirror serves an image, or None if that would be no valid reference."""
    if layout == "EnixV2":
        name = Reference(path, origin.path, origin.tag, origin.digest)
    elif layout == "EnixV1":
        name = Reference(path, f"{origin.host.replace(':', '-')}/{origin.path}", origin.tag, origin.digest)
    else:
        name = copy_name(origin, path, cluster_id, is_flat=layout == "Flat").in_pod
    return reference_or_none(str(name))


def origin_of_earlier_name(name: Reference, path: str, layout: Layout, cluster_id: str) -> Reference | None:
    """Reads the origin from a tag of an earlier mirror. None where the layout does not keep all of it."""
    if layout == "Nested":
        return origin_of_copy(name, path, cluster_id)
    if layout != "EnixV1":
        return None
    host, _, rest = str(name).removeprefix(f"{path}/").partition("/")
    host = re.sub("-([0-9]+)$", r":\1", host)
    origin = reference_or_none(f"{host}/{rest}")
    return origin if origin and earlier_name(origin, path, layout) == name else None
