"""The three kinds and the namespaces, as every process watches them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

import msgspec

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.resources.copies import RECORDS_PATH, read_record
from kuik.resources.kinds import KINDS
from kuik.resources.model import Resource, read_resource
from kuik.resources.namespaces import read_namespace
from kuik.resources.selectors import Selector
from kuik.routing.catalog import Catalog
from kuik.routing.hints import CopyHints, hints_of
from kuik.routing.reports import KnownFailures

T = TypeVar("T")
NAMESPACES = "/api/v1/namespaces"


class ResourceCache:
    """Watches kuik's resources and the namespaces, and builds the catalog from them."""

    def __init__(self, api: Api) -> None:
        self.namespaces = Informer(api, NAMESPACES, read_namespace, metadata_only=True)
        self.kinds = {kind: Informer(api, kind.api_path, partial(read_resource, kind)) for kind in KINDS}
        self.listeners: list[Callable[[str, Resource | None], None]] = []
        self._api = api
        self._catalog: Catalog | None = None
        self._fallback_selectors: Mapping[str, Selector] = {}
        for informer in self.kinds.values():
            informer.listeners.append(self._changed)

    @property
    def informers(self) -> list[Informer[Any]]:
        return [self.namespaces, *self.kinds.values()]

    @cached_property
    def known_failures(self) -> KnownFailures:
        """What the reconciler reports as failing, kept current from its first use."""
        failures = KnownFailures(self)
        self.listeners.append(failures.update)
        return failures

    def watch_records(self, read: Callable[[msgspec.Raw], T | None], hints_in: Callable[[T], CopyHints]) -> Informer[T]:
        """Makes an informer of the ImageCopy records that keeps `known_failures` current."""
        failures = self.known_failures
        informer = Informer(self._api, RECORDS_PATH, read)
        informer.listeners.append(
            lambda _, old, new: failures.update_copy(hints_in(old) if old else None, hints_in(new) if new else None)
        )
        return informer

    def watch_hints(self) -> Informer[CopyHints]:
        """Like `watch_records`, for a process that only routes, and so keeps little of each."""
        return self.watch_records(lambda body: hints_of(read_record(body)), lambda hints: hints)

    def __iter__(self) -> Iterator[Resource]:
        return (resource for informer in self.kinds.values() for resource in informer.items.values())

    def catalog(self, cluster_id: str) -> Catalog:
        """Returns the catalog of the valid resources. It is the same object until a spec changes."""
        if self._catalog is None:
            self._catalog = Catalog(
                [resource.policy for resource in self if resource.policy], cluster_id, self._fallback_selectors
            )
        return self._catalog

    def set_fallback_selectors(self, selectors: Mapping[str, Selector]) -> bool:
        """Has the catalog tell apart the namespaces that `fallbackAuth` does. Returns whether that changed it."""
        has_changed = selectors != self._fallback_selectors
        self._fallback_selectors = selectors
        if has_changed:
            self._drop_catalog()
        return has_changed

    def _drop_catalog(self) -> None:
        if self._catalog:
            self._catalog.clear_caches()
        self._catalog = None

    def _changed(self, _: str, old: Resource | None, new: Resource | None) -> None:
        if old is None or new is None or old.spec_version != new.spec_version:
            self._drop_catalog()
        if resource := new or old:
            for listener in tuple(self.listeners):
                listener(resource.key, new)
