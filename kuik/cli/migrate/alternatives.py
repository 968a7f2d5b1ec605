"""Turns v2's replicated sets into ImageAlternatives.

An upstream's path may be a repository or a prefix, and only its filter can tell which. An ImageAlternative lists either
repositories or groups, so a set gives one for each repository or group that its filters name.
"""

from typing import NamedTuple

from kuik.cli.migrate.draft import Draft, Json, auth_of
from kuik.cli.migrate.filters import Selection, kept_from_others, quoted, selection_of
from kuik.cli.migrate.formats import OldResource, OldUpstream, ReplicatedSpec
from kuik.cli.migrate.regexes import reference_globs
from kuik.images.hosts import DOCKER_HUB
from kuik.images.reference import is_path
from kuik.resources.kinds import ALTERNATIVE


class Part(NamedTuple):
    """A repository or a group, by what follows an upstream's path."""

    suffix: str
    is_group: bool


_WHOLE_PATH = frozenset({Part("", is_group=False), Part("", is_group=True)})


def convert_replicated(old: OldResource, spec: ReplicatedSpec, draft: Draft) -> None:
    if not spec.upstreams:
        draft.note(old.key, "It lists no upstream, so nothing is made of it.")
        return
    selection = selection_of(old, spec, draft)
    if images := selection.included_images + selection.excluded_images:
        draft.ask(old.key, f"An ImageAlternative cannot filter images, so {quoted(images)} is left out.")
    upstreams = sorted(spec.upstreams, key=lambda upstream: upstream.priority)
    is_always = spec.priority < 0
    if is_always:
        draft.note(old.key, "With Always, the entry of a pod's own image is tried after all the others.")
    settings = [_settings(old, each, selection, draft, is_always=is_always) for each in upstreams]

    parts = [part for part in _parts(old, upstreams, draft) if all(_exists(each, part) for each in upstreams)]
    if not parts:
        draft.ask(old.key, "Its filters name a repository that one of its paths cannot be, so nothing is made of it.")
    for part in parts:
        field = "repositoryGroup" if part.is_group else "repository"
        entries = [{field: each.location + part.suffix} | own for each, own in zip(upstreams, settings, strict=True)]
        new = {"rewritePolicy": "Always" if is_always else "OnFailure"} | selection.selectors
        draft.add(old, ALTERNATIVE, new | {"alternatives": entries}, _name_suffix(part) if len(parts) > 1 else "")


def _name_suffix(part: Part) -> str:
    words = "".join(each if each.isalnum() else " " for each in part.suffix).split()
    return "-".join([*words, "group"] if part.is_group else words)


def _settings(old: OldResource, upstream: OldUpstream, selection: Selection, draft: Draft, *, is_always: bool) -> Json:
    settings = draft.transport(upstream.location)
    if upstream.discard_alternative:
        return settings | {"unavailable": True}
    if not (secret := draft.secret_name(old.key, upstream.credential_secret, old.namespace)):
        return settings
    if selection.reaches_others:
        draft.ask(old.key, f"{kept_from_others(secret)} Add it as the auth of {upstream.location}.")
        return settings
    if is_always and not old.namespace:
        text = f"With Always, every selected namespace gets Secret {secret}, and not only those that pull with it."
        draft.ask(old.key, f"{text} Narrow namespaceSelector, or use OnFailure.")
    return settings | auth_of(secret)


def _parts(old: OldResource, upstreams: list[OldUpstream], draft: Draft) -> list[Part]:
    by_upstream = [_parts_of(old, each, draft) for each in upstreams if each.image_filter.include]
    if len(set(by_upstream)) > 1:
        draft.ask(old.key, "Its upstreams filter differently. Each now stands in for all that any of them matched.")
    if excluded := [regex for each in upstreams for regex in each.image_filter.exclude]:
        draft.ask(old.key, f"An ImageAlternative cannot leave out {quoted(excluded)}, so those are routed too.")
    return sorted(frozenset[Part]().union(*by_upstream) or _WHOLE_PATH)


def _parts_of(old: OldResource, upstream: OldUpstream, draft: Draft) -> frozenset[Part]:
    host = upstream.location.partition("/")[0]
    path = upstream.location.removeprefix(host)
    parts: set[Part] = set()
    for regex in upstream.image_filter.include:
        # Some releases of v2 match the whole reference, and others what follows the host.
        globs = [glob.removeprefix(host) for glob in reference_globs(regex) or ()]
        found = [_covering(glob, path) for glob in globs] or [(_WHOLE_PATH, False)]
        covering = {part for each, _ in found for part in each}
        parts |= covering
        if not all(is_exact for _, is_exact in found):
            names = " and ".join(sorted({upstream.location + each.suffix for each in covering}))
            text = f"An entry is a whole repository or group, so '{regex}' becomes all of {names}."
            draft.ask(old.key, f"{text} Check that every upstream has the same images there.")
    return frozenset(parts)


def _covering(glob: str, path: str) -> tuple[frozenset[Part], bool]:
    """The parts that cover what a glob matches below a path, and whether they cover nothing else."""
    if glob in ("**", "/**", "**:**", "/**:**"):
        return _WHOLE_PATH, True
    repository, colon, tag = glob.partition(":")
    if not repository.startswith(path):
        return _WHOLE_PATH, False
    literal, star, wild = repository.removeprefix(path).partition("*")
    takes_any_tag = tag in ("*", "**") if colon else repository.endswith("*")
    suffix = literal.rpartition("/")[0] if star else literal
    if suffix and not (suffix.startswith("/") and is_path(suffix[1:])):
        return _WHOLE_PATH, False
    if not star:
        return frozenset({Part(suffix, is_group=False)}), takes_any_tag
    if not literal.startswith("/"):
        return _WHOLE_PATH, False
    return frozenset({Part(suffix, is_group=True)}), takes_any_tag and literal.endswith("/") and wild == "*"


def _exists(upstream: OldUpstream, part: Part) -> bool:
    """A host alone is no repository, and neither is an account on Docker Hub."""
    host, _, path = (upstream.location + part.suffix).partition("/")
    return part.is_group or ("/" in path if host == DOCKER_HUB else bool(path))
