"""Reads what a request is about from its path. Only what is read here is ever passed on to distribution."""

import re
from enum import Enum
from typing import NamedTuple

from kuik.images.reference import is_digest, is_path, is_tag
from kuik.registry.bundled_api import ACCESS_PATH, REPOSITORIES_PATH, STATE_PATH

MAX_PATH_LENGTH = 1024


class PathKind(Enum):
    """What a path can name, with the pattern of what follows its repository."""

    ACCESS = rf"{ACCESS_PATH}/(?P<tag>[^/]+)/(?P<digest>[^/]+)"
    STATE = STATE_PATH
    REPOSITORIES = REPOSITORIES_PATH
    UPLOAD = r"blobs/uploads/(?P<upload>[0-9a-f-]{36})?"
    BLOB = r"blobs/(?P<digest>[^/]+)"
    MANIFEST = r"manifests/(?:(?P<tag>[^/:]+)|(?P<digest>[^/]+))"
    TAGS = "tags/list"


_PATTERNS = {kind: re.compile(rf"/v2/(?P<repository>.+)/{kind.value}") for kind in PathKind}


class RequestPath(NamedTuple):
    """A path of the registry's API, in its parts."""

    kind: PathKind
    repository: str
    tag: str = ""
    digest: str = ""
    upload: str = ""

    @property
    def identifier(self) -> str:
        return self.tag or self.digest


def route_of(path: str) -> RequestPath | None:
    """Returns None for a path that names nothing. `path` has been percent-decoded."""
    if len(path) > MAX_PATH_LENGTH:
        return None
    for kind, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(path):
            route = RequestPath(kind, **match.groupdict(""))
            has_valid_names = (not route.tag or is_tag(route.tag)) and (not route.digest or is_digest(route.digest))
            return route if has_valid_names and is_path(route.repository) else None
    return None
