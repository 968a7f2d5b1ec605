"""Which platforms a pod's node may have, going by its `nodeSelector` and its required node affinity."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from kuik.images.platforms import Platform

_PLATFORM_LABELS = {
    f"{prefix}kubernetes.io/{label}": field
    for prefix in ("", "beta.")
    for label, field in (("os", "os"), ("arch", "architecture"))
}


class _NodeRequirement(msgspec.Struct, frozen=True, gc=False):
    """One expression about a node's labels."""

    key: str | None = None
    operator: str | None = None
    values: tuple[str, ...] | None = None

    def admits(self, platform: Platform) -> bool:
        is_named = getattr(platform, _PLATFORM_LABELS[self.key or ""]) in (self.values or ())
        return is_named == (self.operator == "In")


class _Term(msgspec.Struct, rename="camel", gc=False):
    """Expressions that a node must all meet."""

    match_expressions: list[_NodeRequirement] | None = None


class _NodeSelector(msgspec.Struct, rename="camel", gc=False):
    """Terms of which a node must meet one."""

    node_selector_terms: list[_Term] | None = None


class _NodeAffinity(msgspec.Struct, gc=False):
    """A pod's node affinity, without its preferences."""

    required: _NodeSelector | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(msgspec.Struct, rename="camel", gc=False):
    """A pod's affinity, decoded only for its nodes."""

    node_affinity: _NodeAffinity | None = None


class AllowedPlatforms(NamedTuple):
    """The platforms that a pod may be scheduled to: those that meet every requirement of some term."""

    terms: tuple[tuple[_NodeRequirement, ...], ...] = ((),)

    def admits(self, platform: Platform) -> bool:
        return any(all(each.admits(platform) for each in term) for term in self.terms)


ANY_PLATFORM = AllowedPlatforms()


def allowed_platforms(node_selector: Mapping[str, str | None] | None, affinity: Affinity | None) -> AllowedPlatforms:
    if not node_selector and not affinity:
        return ANY_PLATFORM
    selected = [_NodeRequirement(key, "In", (value or "",)) for key, value in (node_selector or {}).items()]
    required = affinity and affinity.node_affinity and affinity.node_affinity.required
    terms = (required and required.node_selector_terms) or [_Term()]
    return AllowedPlatforms(
        tuple(tuple(filter(_is_about_platform, (*selected, *(term.match_expressions or ())))) for term in terms)
    )


def _is_about_platform(requirement: _NodeRequirement) -> bool:
    return requirement.key in _PLATFORM_LABELS and requirement.operator in ("In", "NotIn")
