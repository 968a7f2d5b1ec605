"""Finds which origin each copy stands for, and which pods use it."""

import time
from collections import Counter
from dataclasses import dataclass

from kuik.cli.context.known_images import KnownImages
from kuik.cli.context.pulls import container_uses
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import WorkloadPod, workload_pods
from kuik.images.naming import anchor_tag, origin_of_copy, repository_key
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.model import Mirror, Resource
from kuik.resources.pods import PullSecrets
from kuik.resources.reservations import read_reservations


@dataclass
class WantedCopy:
    """The origin of a copy, and the pull Secrets of a workload that uses it."""

    origin: Reference
    secrets: PullSecrets | None = None
    is_run: bool = False


class CopyUsers:
    """What the cluster knows of the mirrors' copies, by their tags."""

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self.images = KnownImages(snapshot)
        self.wanted: dict[str, dict[Reference, WantedCopy]] = {each.key: {} for each in snapshot.catalog.mirrors}
        """By mirror, and then by the reference of the tag."""
        self._snapshot = snapshot
        self._pods: Counter[tuple[str, str]] = Counter()
        self._pods_on_copy: Counter[tuple[str, str]] = Counter()

    @classmethod
    async def read(cls, snapshot: ClusterSnapshot) -> "CopyUsers":
        users = cls(snapshot)
        tracks_workloads = any(mirror.tracks_workloads for mirror in snapshot.catalog.mirrors)
        async for workload in workload_pods(snapshot, with_idle=tracks_workloads):
            users._add(workload)
        for resource in snapshot.resources:
            users._add_named_by(resource)
        await snapshot.records_are_read
        return users

    def want_of(self, mirror: Mirror, stored: Reference) -> WantedCopy | None:
        """What wants a tag, or else the origin that its record or its name gives."""
        if wanted := self.wanted[mirror.key].get(stored):
            return wanted
        record = self._snapshot.records.get(stored)
        if record and (recorded := reference_or_none(record.origin)):
            return WantedCopy(recorded)
        is_nested = mirror.spec.destination.layout != "Flat"
        origin = origin_of_copy(stored, mirror.path, self._snapshot.identity.id) if is_nested else None
        return WantedCopy(origin) if origin else None

    def pods(self, stored: Reference) -> int:
        return self._pods[self._key(stored)]

    def pods_on_copy(self, stored: Reference) -> int:
        return self._pods_on_copy[self._key(stored)]

    def _key(self, image: Reference) -> tuple[str, str]:
        tag = anchor_tag(image.digest, self._snapshot.identity.id) if image.digest else image.tag
        return repository_key(image), tag

    def _want(self, mirror: Mirror, origin: Reference) -> tuple[Reference, WantedCopy]:
        stored = self._snapshot.stored_name(mirror, origin)
        return stored, self.wanted[mirror.key].setdefault(stored, WantedCopy(origin))

    def _add(self, workload: WorkloadPod) -> None:
        context = workload.context
        uses = [use for _, use in container_uses(workload.pod, context)]
        self.images.note(workload, (use.origin for use in uses))
        used = set()
        named = set()
        for use in uses:
            if use.origin is None:
                continue
            if image := reference_or_none(use.running):
                named.add(self._key(image))
            for mirror in context.scope.mirrors_of(use.origin):
                stored, wanted = self._want(mirror, use.origin)
                wanted.secrets = wanted.secrets or context.secrets
                wanted.is_run |= not workload.is_idle
                used.add(self._key(stored))
        if not workload.is_idle:
            self._pods.update(used | named)
            self._pods_on_copy.update(named)

    def _add_named_by(self, resource: Resource) -> None:
        mirror = resource.policy
        if not isinstance(mirror, Mirror):
            return
        reserved = read_reservations(resource.metadata.annotations.preflight, time.time())
        for origin in filter(None, (*mirror.listed_images.values(), *reserved)):
            self._want(mirror, origin)
