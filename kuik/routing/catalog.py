"""A snapshot of the valid resources, indexed so that a pod's cost does not grow with their number."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from kuik.images.naming import may_name_copy
from kuik.images.paths import PathIndex
from kuik.images.reference import Reference
from kuik.resources.model import Alternative, Mirror, Monitor, Policy
from kuik.resources.selectors import Selector
from kuik.resources.specs import AlternativeEntry

Labels = frozenset[tuple[str, str]]
_NO_LABELS: Labels = frozenset()
_NO_SELECTORS: frozenset[str] = frozenset()


F = TypeVar("F", bound=Callable[..., Any])


def cached_per_catalog(size: int) -> Callable[[F], F]:
    """Caches a function whose first argument is a catalog or one of its scopes. The catalog owns the cache."""

    def decorate(function: F) -> F:
        @wraps(function)
        def look_up(owner: "Catalog | Scope", *arguments: Hashable) -> Any:
            if (cached := owner.caches.get(function)) is None:
                cached = owner.caches[function] = lru_cache(maxsize=size)(function)
            return cached(owner, *arguments)

        return cast(F, look_up)

    return decorate


class Catalog:
    """The valid resources at one moment, indexed by the paths that they cover and the labels that they read."""

    def __init__(
        self, policies: Iterable[Policy], cluster_id: str, fallback_selectors: Mapping[str, Selector] | None = None
    ) -> None:
        self.fallback_selectors = fallback_selectors or {}
        self.caches: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.cluster_id = cluster_id
        self.policies = {policy.key: policy for policy in sorted(policies, key=lambda policy: policy.name)}
        self.mirrors = [policy for policy in self.policies.values() if isinstance(policy, Mirror)]
        self.monitors = [policy for policy in self.policies.values() if isinstance(policy, Monitor)]
        self.destinations: PathIndex[Mirror] = PathIndex()
        self.entries: PathIndex[tuple[Alternative, str, AlternativeEntry]] = PathIndex()
        self._pod_keys: set[str] = set()
        self._namespace_keys = {key for selector in self.fallback_selectors.values() for key in selector.keys}
        for policy in self.policies.values():
            self._pod_keys |= policy.pod_selector.keys
            self._namespace_keys |= policy.namespace_selector.keys
            if isinstance(policy, Mirror):
                self.destinations.add(policy.path, policy, group=True)
            elif isinstance(policy, Alternative):
                for path, entry in policy.entries:
                    self.entries.add(path, (policy, path, entry), group=entry.repository is None)
        self._scopes = lru_cache(maxsize=4096)(lambda namespace, pod: Scope(self, dict(namespace), dict(pod)))
        self.has_deleted_alternative = any(
            isinstance(each, Alternative) and each.deleting for each in self.policies.values()
        )
        self.unlabelled = Scope(self, None, {})

    def clear_caches(self) -> None:
        """Frees most of a replaced catalog at once. The rest is a reference cycle, which waits for the collector."""
        self.caches.clear()

    @property
    def reads_namespace_labels(self) -> bool:
        return bool(self._namespace_keys)

    @property
    def reads_pod_labels(self) -> bool:
        return bool(self._pod_keys)

    def scope(self, namespace_labels: Mapping[str, str], pod_labels: Mapping[str, str]) -> "Scope":
        """Returns the resources that apply to a pod.

        Pods that differ only in labels that no selector reads share one scope.
        """
        return self._scopes(_only(namespace_labels, self._namespace_keys), _only(pod_labels, self._pod_keys))

    def uid_of(self, key: str) -> str:
        """A resource's UID, or nothing once it is gone."""
        return self.policies[key].uid if key in self.policies else ""

    def is_copy(self, image: Reference) -> bool:
        return may_name_copy(image, self.cluster_id) and any(self.destinations.covering(image.repository))


def _only(labels: Mapping[str, str], keys: set[str]) -> Labels:
    return frozenset([label for label in labels.items() if label[0] in keys]) if keys else _NO_LABELS


class Scope:
    """The resources that apply to a pod. Without namespace labels, those that apply to every pod."""

    def __init__(
        self, catalog: Catalog, namespace_labels: Mapping[str, str] | None, pod_labels: Mapping[str, str]
    ) -> None:
        self.catalog = catalog
        self.caches = catalog.caches
        self._namespace_labels = namespace_labels
        self._pod_labels = pod_labels
        self.mirrors = [mirror for mirror in catalog.mirrors if self.includes(mirror)]
        self.monitors = [monitor for monitor in catalog.monitors if self.includes(monitor)]
        self.selectors_met = (
            frozenset(
                name
                for name, selector in catalog.fallback_selectors.items()
                if namespace_labels is not None and selector.selects(namespace_labels)
            )
            or _NO_SELECTORS
        )
        """The selectors of `fallbackAuth` that select its namespace."""

    def includes(self, policy: Policy) -> bool:
        if self._namespace_labels is None:
            return not policy.namespace_selector.keys and not policy.pod_selector.keys
        return policy.selects(self._namespace_labels, self._pod_labels)

    def mirrors_of(self, image: Reference) -> list[Mirror]:
        """Returns the mirrors that copy an image. A copy is never taken for a source, whichever mirror made it."""
        return [] if self.catalog.is_copy(image) else [mirror for mirror in self.mirrors if mirror.covers(image)]

    def entries_of(self, image: Reference) -> list[tuple[Alternative, str, AlternativeEntry]]:
        """The most specific covering entry of each ImageAlternative, by the resource's name."""
        found: dict[str, tuple[Alternative, str, AlternativeEntry]] = {}
        for match in self.catalog.entries.covering(image.repository):
            found.setdefault(match[0].name, match)
        return [match for _, match in sorted(found.items()) if self.includes(match[0])]
