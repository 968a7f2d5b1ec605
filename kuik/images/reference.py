"""Image references, parsed as container runtimes parse them."""

import re
from functools import lru_cache

import msgspec

from kuik.images.hosts import DOCKER_HUB, QUALIFIED_HOST_PATTERN, is_qualified, normalise_host, without_login

SEGMENT_PATTERN = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
MAX_PATH_LENGTH = 255
MAX_REFERENCE_LENGTH = 800
RESOLVE_FIRST = "run `ko resolve` first, and give kuik its output"

_PATH = re.compile(rf"{SEGMENT_PATTERN}(?:/{SEGMENT_PATTERN})*", re.ASCII)
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
# For the CRDs. It lets through a few that `parse_reference` refuses, such as a path that is too long.
REFERENCE_PATTERN = (
    rf"(?:{QUALIFIED_HOST_PATTERN}/)?{_PATH.pattern}"
    rf"(?::[a-zA-Z0-9_][a-zA-Z0-9_.-]{{0,127}})?(?:@(?:{_DIGEST.pattern}))?"
)
_IMAGE_ID = re.compile(r"[0-9a-f]{64}")


class InvalidReference(ValueError):
    """Text is not a valid image reference. The message says how to write one."""


class Reference(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """A normalised reference. It has a tag, a digest or both."""

    host: str
    path: str
    tag: str = ""
    digest: str = ""

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def identifier(self) -> str:
        """What a registry is asked for: the digest wins over the tag."""
        return self.digest or self.tag

    def __str__(self) -> str:
        return self.repository + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def is_digest(text: str) -> bool:
    return _DIGEST.fullmatch(text) is not None


def is_tag(text: str) -> bool:
    return _TAG.fullmatch(text) is not None


def is_path(text: str) -> bool:
    return len(text) <= MAX_PATH_LENGTH and _PATH.fullmatch(text) is not None


def is_template(text: str) -> bool:
    """Whether a text has a variable, as Tekton, Argo, Helm and envsubst write them."""
    return any(opening in text for opening in ("$(", "${", "{{"))


def is_unbuilt(text: str) -> bool:
    """Whether a text names source code, which ko replaces with an image when it builds it."""
    return text.startswith("ko://")


def full_path(host: str, path: str) -> str:
    return f"library/{path}" if host == DOCKER_HUB and "/" not in path else path


def parse_reference(text: str) -> Reference:
    if len(text) > MAX_REFERENCE_LENGTH:
        raise InvalidReference(f"an image reference has at most {MAX_REFERENCE_LENGTH} characters")
    shown = without_login(text) if "@" in text else text
    if is_unbuilt(text):
        raise InvalidReference(f"{shown!r} names source code, not an image: {RESOLVE_FIRST}")
    if is_template(text):
        raise InvalidReference(f"{shown!r} has a variable: put its value in first")
    if "://" in text:
        raise InvalidReference(f"{shown!r} has a scheme: write the image without it, as quay.io/team/app:1.0")
    if shown != text:
        raise InvalidReference(f"{shown!r} has a login or a bad digest: put a login in a Secret, or write @sha256:…")
    if _IMAGE_ID.fullmatch(text):
        raise InvalidReference(f"{text!r} is an image ID: write repository@sha256:<digest>")
    name, at, digest = text.partition("@")
    if at and not is_digest(digest):
        raise InvalidReference(f"{text!r} has a bad digest: write sha256: and 64 lower-case hex digits")
    tag = ""
    if name.rfind(":") > name.rfind("/"):
        name, _, tag = name.rpartition(":")
        if not is_tag(tag):
            raise InvalidReference(f"{text!r} has a bad tag: write up to 128 letters, digits, '_', '.' and '-'")
    host, path = _split_host(name)
    path = full_path(host, path)
    if not is_path(path):
        raise InvalidReference(
            f"{text!r} has a bad repository: write up to {MAX_PATH_LENGTH} lower-case letters, digits and separators"
        )
    return Reference(host, path, tag or ("" if digest else "latest"), digest)


def _split_host(name: str) -> tuple[str, str]:
    first, slash, rest = name.partition("/")
    if not slash or (not is_qualified(first) and first == first.lower()):
        return DOCKER_HUB, name
    try:
        host = normalise_host(first)
    except ValueError as error:
        raise InvalidReference(str(error)) from error
    # Only its capitals make `Registry/app` a host. Lower-cased, it would name somebody's Docker Hub image.
    return (host if is_qualified(host) else first), rest


def reference_or_none(text: str) -> Reference | None:
    """Parses a reference, or returns None for a bad one. It is for pods and statuses, where those are skipped."""
    return _parse_cached(text) if len(text) <= MAX_REFERENCE_LENGTH else None


@lru_cache(maxsize=16_384)
def _parse_cached(text: str) -> Reference | None:
    try:
        return parse_reference(text)
    except InvalidReference:
        return None


def capitalised_host(text: str) -> str:
    """Returns an image's host as it is written if that has a capital letter, and otherwise an empty string."""
    first, slash, _ = text.partition("/")
    return first if slash and first != first.lower() else ""


def short_digest(digest: str) -> str:
    """The start of a digest, which is enough to tell apart what one registry has, at a fifth of the size."""
    return digest.partition(":")[2][:12]
