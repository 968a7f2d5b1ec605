"""Which platforms a pod's node may have, going by every field in which the pod can say so."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from kuik.images.platforms import Platform
from kuik.resources.known_nodes import KnownNodes

_PLATFORM_LABELS = {
    f"{prefix}kubernetes.io/{label}": field
    for prefix in ("", "beta.")
    for label, field in (("os", "os"), ("arch", "architecture"))
}
_USUAL_ARCHITECTURES = ("amd64", "arm64")
_USUAL_SYSTEMS = ("linux", "windows")
_MAX_NAMED = 16
_MOST_USUAL = Platform("linux", "amd64")


class _NodeRequirement(msgspec.Struct, frozen=True, gc=False):
    """One expression about a node's labels or its name."""

    key: str | None = None
    operator: str | None = None
    values: tuple[str, ...] | None = None

    @property
    def field(self) -> str:
        """The field of a platform that it restricts, if any."""
        return _PLATFORM_LABELS.get(self.key or "", "") if self.operator in ("In", "NotIn") else ""

    def admits(self, platform: Platform) -> bool:
        is_named = getattr(platform, self.field) in (self.values or ())
        return is_named == (self.operator == "In")


_Requirements = tuple[_NodeRequirement, ...]


class _Term(msgspec.Struct, rename="camel", gc=False):
    """Expressions that a node must all meet."""

    match_expressions: list[_NodeRequirement] | None = None
    match_fields: list[_NodeRequirement] | None = None


class _NodeSelector(msgspec.Struct, rename="camel", gc=False):
    """Terms of which a node must meet one."""

    node_selector_terms: list[_Term] | None = None


class _NodeAffinity(msgspec.Struct, gc=False):
    """A pod's node affinity, without its preferences."""

    required: _NodeSelector | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(msgspec.Struct, rename="camel", gc=False):
    """A pod's affinity, decoded only for its nodes."""

    node_affinity: _NodeAffinity | None = None


class _PodOs(msgspec.Struct, gc=False):
    """The operating system that a pod is made for. A kubelet of another one refuses it."""

    name: str | None = None


class AllowedPlatforms(NamedTuple):
    """The platforms that a pod may be scheduled to: those that meet every requirement of some term."""

    terms: tuple[_Requirements, ...] = ((),)
    needed: tuple[Platform, ...] = ()
    """What a source must have for this pod, in this cluster. Empty where any source will do."""
    runtime_class: str = ""
    class_requirements: _Requirements = ()
    """What that RuntimeClass adds to every term. Admission puts it into a pod, but not into a template."""
    is_class_unread: bool = False

    def with_class_selector(self, selector: Mapping[str, str | None] | None) -> "AllowedPlatforms":
        """Adds the `nodeSelector` of its RuntimeClass, which is None while that cannot be read."""
        requirements = _about_platforms(_selected_by(selector or {}))
        return self._replace(class_requirements=requirements, is_class_unread=selector is None)

    @property
    def _whole_terms(self) -> Iterator[_Requirements]:
        return (term + self.class_requirements for term in self.terms)

    def admits(self, platform: Platform) -> bool:
        return any(_meets(platform, term) for term in self._whole_terms)

    @property
    def is_named(self) -> bool:
        """Whether the pod says more than that it is for Linux, as most do."""
        requirements = (each for term in self._whole_terms for each in term)
        return any(each.field == "architecture" or not each.admits(Platform("linux")) for each in requirements)

    def among(self, nodes: Iterable[Platform]) -> tuple[Platform, ...]:
        """The platforms of the nodes that could get the pod. If none could, those that an autoscaler would add."""
        admitted = tuple(filter(self.admits, nodes))
        if admitted or not self.is_named:
            return admitted
        return tuple(dict.fromkeys(each for term in self._whole_terms for each in self._named_by(term)))[:_MAX_NAMED]

    def _named_by(self, term: _Requirements) -> Iterator[Platform]:
        """Yields the platforms that a term lists. What it leaves open is taken to be the most usual."""
        usual = (Platform(system, each) for system in _USUAL_SYSTEMS for each in _USUAL_ARCHITECTURES)
        likeliest = next((each for each in usual if _meets(each, term)), _MOST_USUAL)
        for system in _listed(term, "os") or (likeliest.os or "",):
            for architecture in _listed(term, "architecture") or (likeliest.architecture or "",):
                if _meets(platform := Platform(system, architecture), term):
                    yield platform


ANY_PLATFORM = AllowedPlatforms()


class PodPlacement(msgspec.Struct, rename="camel", gc=False, kw_only=True):
    """The fields of a pod's spec that say where it runs. Admission has added those of its RuntimeClass."""

    node_selector: dict[str, str | None] | None = None
    affinity: Affinity | None = None
    os: _PodOs | None = None
    runtime_class_name: str | None = None
    node_name: str | None = None

    @property
    def platforms(self) -> AllowedPlatforms:
        """The platforms that it allows, whichever nodes there are."""
        if not (self.node_selector or self.affinity or self.os or self.runtime_class_name):
            return ANY_PLATFORM
        terms = tuple(dict.fromkeys(map(_about_platforms, self._terms())))
        return AllowedPlatforms(terms, runtime_class=self.runtime_class_name or "")

    def platforms_on(self, nodes: KnownNodes) -> AllowedPlatforms:
        """The platforms that it allows and needs in a cluster. A pod that names its node has named its platform."""
        if platform := nodes.by_name.get(self.node_name or ""):
            allowed = AllowedPlatforms((_only(platform),))
        else:
            terms = (each for term in self._terms() for each in _with_named_nodes(term, nodes))
            allowed = AllowedPlatforms(tuple(dict.fromkeys(terms)))
        needed = allowed.among(nodes.platforms)
        # Hardly any source lacks this platform, so finding out is not worth a request.
        return allowed if needed == (_MOST_USUAL,) and not allowed.is_named else allowed._replace(needed=needed)

    def _terms(self) -> list[_Requirements]:
        selected = list(_selected_by(self.node_selector or {}))
        if self.os and self.os.name:
            selected.append(_NodeRequirement("kubernetes.io/os", "In", (self.os.name,)))
        required = self.affinity and self.affinity.node_affinity and self.affinity.node_affinity.required
        if not required or not required.node_selector_terms:
            return [tuple(selected)]
        terms = [(*(each.match_expressions or ()), *(each.match_fields or ())) for each in required.node_selector_terms]
        # An empty term matches no node.
        return [(*selected, *term) for term in terms if term] or [tuple(selected)]


def _selected_by(selector: Mapping[str, str | None]) -> _Requirements:
    return tuple([_NodeRequirement(key, "In", (value or "",)) for key, value in selector.items()])


def _meets(platform: Platform, term: _Requirements) -> bool:
    return all(each.admits(platform) for each in term)


def _listed(term: Iterable[_NodeRequirement], field: str) -> tuple[str, ...]:
    lists = (each.values or () for each in term if each.field == field and each.operator == "In")
    return tuple(dict.fromkeys(value for values in lists for value in values))[:_MAX_NAMED]


def _about_platforms(term: _Requirements) -> _Requirements:
    return tuple([each for each in term if each.field])


def _only(platform: Platform) -> _Requirements:
    return (
        _NodeRequirement("kubernetes.io/os", "In", (platform.os or "",)),
        _NodeRequirement("kubernetes.io/arch", "In", (platform.architecture or "",)),
    )


def _with_named_nodes(term: _Requirements, nodes: KnownNodes) -> list[_Requirements]:
    """Turns a term that names known nodes, as that of a DaemonSet's pod does, into one for each of their platforms."""
    for each in term:
        known = {"metadata.name": nodes.by_name, "kubernetes.io/hostname": nodes.by_host_name}.get(each.key or "")
        if known and each.operator == "In" and each.values and known.keys() >= set(each.values):
            return [(*_about_platforms(term), *_only(known[name])) for name in each.values]
    return [_about_platforms(term)]
