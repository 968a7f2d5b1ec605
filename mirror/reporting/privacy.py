"""Decides which images a metric may name. Metrics need no login, so they name none that needs one.

A registry grants access by repository, so what is known of one tag counts for all the others.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache

from kuik.cluster.informer import Informer
from kuik.config.live import LiveConfig
from kuik.images.naming import copy_key
from kuik.images.paths import is_below
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.facts import IMAGES
from kuik.inventory.inventory import Inventory
from kuik.inventory.live_pods import LivePod, Workload
from kuik.registry.errors import CheckReason
from kuik.resources.copies import CopyRecord, Unprotected
from kuik.resources.status import MonitorStatus, UnavailableAlternative, UnavailableImage
from kuik.routing.attaching import has_own_secret
from kuik.routing.resource_cache import ResourceCache
from kuik.runtime.tasks import listening, notify
from mirror.records.store import RecordStore
from mirror.records.writer import StoredRecord

PRIVATE = "private"
"""The label value that stands for every image that may not be named."""
MAX_REPOSITORIES = 100_000


class AccessFacts(NamedTuple):
    """What is known about who can read an image."""

    was_refused: bool
    answered_without_login: bool
    may_use_login: bool


def may_be_named(facts: AccessFacts) -> bool:
    return not facts.was_refused and (facts.answered_without_login or not facts.may_use_login)


@dataclass(eq=False)
class ImageLabels:
    """Gathers what records, checks and pods say about each repository, and gives the label value of an image."""

    _config: LiveConfig
    _resources: ResourceCache
    _inventory: Inventory
    _pods: Informer[LivePod]
    _stored: Informer[StoredRecord]
    _records: RecordStore

    def __post_init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []
        """Called when a label that was given out may have changed."""
        self._needs_login: Counter[tuple[str, bool]] = Counter()
        """How many records and stuck pods say that a repository needs a login, and how many that it does not."""
        self._users: Counter[tuple[str, bool]] = Counter()
        """How many pods use a repository with a pull Secret of their own, and how many without."""
        self._checked: LRUCache[str, bool] = LRUCache(MAX_REPOSITORIES)
        """Whether a repository needed a login at the last check that could tell."""
        self._refused: dict[str, set[str]] = {}
        """By stuck pod, the repositories that refused it. The kubelet soon shows a plain back-off."""
        self._labelled: LRUCache[str, bool] = LRUCache(MAX_REPOSITORIES)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Takes in what is stored, so that no label waits for a controller to start, and then follows each change."""
        for workload, pods in Counter(pod.workload for pod in self._pods.items.values()).items():
            self._users.update(dict.fromkeys(_uses_of(workload), pods))
        for key, pod in self._pods.items.items():
            if pod.failed_pulls:
                self._note_refusals(key, pod)
        for key, stored in self._stored.items.items():
            self._stored_changed(key, None, stored)
        for record in self._records:
            self._record_changed(None, record)
        self._checked.update(_stored_checks(each.status for each in self._resources))
        with listening(
            (self._pods.listeners, self._pod_changed),
            (self._stored.listeners, self._stored_changed),
            (self._records.listeners, self._record_changed),
            (self._config.listeners, self._announce),
        ):
            yield

    def of(self, text: str, *, is_doubtful: bool = False) -> str:
        """The label value of an image. With `is_doubtful`, it is named only if it is known to be public."""
        image = reference_or_none(text)
        origin = self._origin_of(image) if image else None
        return text if origin and may_be_named(self._facts_of(origin, origin, is_doubtful)) else PRIVATE

    def of_stand_in(self, text: str, origin: str, *, is_doubtful: bool = False) -> str:
        """The label value of a copy or an alternative, whose name would give its origin away."""
        image = reference_or_none(text)
        used_as = reference_or_none(origin)
        if image is None or used_as is None or self.of(origin, is_doubtful=is_doubtful) == PRIVATE:
            return PRIVATE
        is_named = self._is_at_a_mirror(image) or may_be_named(self._facts_of(image, used_as, is_doubtful))
        return text if is_named else PRIVATE

    def checked_as(self, image: Reference) -> bool | None:
        """Whether checks have shown that an image needs a login, or None if they could not tell."""
        return self._checked.get(image.repository)

    def note_check(self, image: Reference, needs_login: bool | None) -> None:
        if needs_login is self.checked_as(image):
            return
        if needs_login is None:
            del self._checked[image.repository]
        else:
            self._checked[image.repository] = needs_login
        self._changed(image.repository)

    def _is_at_a_mirror(self, image: Reference) -> bool:
        paths = (
            path
            for mirror in self._inventory.catalog.mirrors
            for path in (mirror.path, *(earlier.path for earlier in mirror.earlier_mirrors))
        )
        return any(is_below(image.repository, path) for path in paths)

    def _origin_of(self, image: Reference) -> Reference | None:
        """The image itself, or for a copy its origin. None for a copy of which no record tells."""
        if not self._is_at_a_mirror(image):
            return image
        record = self._records.get(copy_key(image))
        return reference_or_none(record.origin) if record else None

    def _facts_of(self, image: Reference, used_as: Reference, is_doubtful: bool) -> AccessFacts:
        """`used_as` is the origin, whose pods would try their Secrets on the image."""
        repository = image.repository
        self._labelled[repository] = True
        checked = self._checked.get(repository)
        return AccessFacts(
            was_refused=checked is True or (repository, True) in self._needs_login,
            answered_without_login=checked is False or (repository, False) in self._needs_login,
            may_use_login=is_doubtful or self._has_declared_login(image) or self._users_may_have_login(used_as),
        )

    def _has_declared_login(self, image: Reference) -> bool:
        config = self._config.current
        return (
            config.host(image.host).node_credentials
            or config.fallback_for(image.repository, config.fallback_selectors) is not None
            or any(entry.auth for _, _, entry in self._inventory.catalog.entries.covering(image.repository))
        )

    def _users_may_have_login(self, image: Reference) -> bool:
        """Whether a pod or a template has a pull Secret for it, or nothing uses it any more that could tell."""
        owners = self._inventory.catalog.policies
        uses = (use for owner in owners for use in self._inventory.usage.details(owner, IMAGES, image))
        have_secret = {has_own_secret(use.pull_secrets) for use in uses}
        have_secret.update(each for each in (True, False) if (image.repository, each) in self._users)
        return have_secret != {False}

    def _pod_changed(self, key: str, old: LivePod | None, new: LivePod | None) -> None:
        if old and new and old.workload is new.workload:
            return
        self._exchange(self._users, _uses_of(old.workload) if old else set(), _uses_of(new.workload) if new else set())
        self._note_refusals(key, new)

    def _note_refusals(self, key: str, new: LivePod | None) -> None:
        before = self._refused.pop(key, set())
        after = before | _refusals_of(new) if new and new.failed_pulls else set()
        if after:
            self._refused[key] = after
        self._exchange(self._needs_login, {(each, True) for each in before}, {(each, True) for each in after})

    def _stored_changed(self, _: str, old: StoredRecord | None, new: StoredRecord | None) -> None:
        self._record_changed(old.record if old else None, new.record if new else None)

    def _record_changed(self, old: CopyRecord | None, new: CopyRecord | None) -> None:
        self._exchange(self._needs_login, _answers_in(old), _answers_in(new))

    def _exchange(
        self, counts: Counter[tuple[str, bool]], before: set[tuple[str, bool]], after: set[tuple[str, bool]]
    ) -> None:
        for key in before ^ after:
            was_known = key in counts
            counts[key] += 1 if key in after else -1
            if counts[key] <= 0:
                del counts[key]
            if was_known != (key in counts):
                self._changed(key[0])

    def _changed(self, repository: str) -> None:
        if self._labelled.pop(repository, False):
            self._announce()

    def _announce(self, *_: object) -> None:
        notify(self.listeners)


def _uses_of(workload: Workload) -> set[tuple[str, bool]]:
    has_secret = has_own_secret(workload.pull_secrets)
    images = [image for each in workload.containers for image in (each.image, each.origin)]
    images += [reference_or_none(each.rewrite.origin) for each in workload.containers if each.rewrite]
    return {(image.repository, has_secret) for image in images if image}


def _refusals_of(pod: LivePod) -> set[str]:
    return {each.image.repository for each in pod.workload.containers if each.image and each.is_pull_refused}


def _answers_in(record: CopyRecord | None) -> set[tuple[str, bool]]:
    """What a record says about whether its origins need a login."""
    if record is None:
        return set()
    answers = set()
    for entry in record.mirrors:
        failure = entry.failure
        is_refused = failure is not None and (
            failure.reason == Unprotected.PRIVATE
            or (failure.reason == CheckReason.UNAUTHORIZED and not failure.at_destination)
        )
        needs_login = True if is_refused else record.needs_login
        if needs_login is not None and (origin := reference_or_none(entry.origin or record.origin)):
            answers.add((origin.repository, needs_login))
    return answers


def _stored_checks(statuses: Iterable[object]) -> dict[str, bool]:
    """Whether each repository needs a login, as far as the monitors' statuses say."""
    checks: dict[str, bool] = {}
    for status in statuses:
        if not isinstance(status, MonitorStatus):
            continue
        failures: list[UnavailableImage | UnavailableAlternative] = [
            *status.unavailable_images,
            *status.unavailable_alternatives,
        ]
        for failure in failures:
            needs_login = True if failure.reason == CheckReason.UNAUTHORIZED else failure.needs_login
            if needs_login is not None and (image := reference_or_none(failure.ref)):
                checks[image.repository] = needs_login or checks.get(image.repository, False)
    return checks
