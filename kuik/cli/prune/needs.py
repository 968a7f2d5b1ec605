"""Finds who needs each copy.

It reads the workloads itself, since the reconciler does not see those of a mirror with `trackWorkloads: false`.
Selectors make no difference, since a label can change. Only its globs say that a mirror is not for an image.
"""

import time
from collections import defaultdict
from collections.abc import Sequence

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import live_pods, templates_of_kind
from kuik.cluster.api import Api
from kuik.images.naming import copy_key, repository_key, repository_of_copy
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.live_pods import live_pod
from kuik.resources.copies import CopyRecord
from kuik.resources.model import Mirror
from kuik.resources.pods import Pod
from kuik.resources.reservations import read_reservations
from kuik.resources.templates import REVISION_GROUPS, WORKLOAD_GROUPS


class Needs:
    """Who names each tag and each digest of the mirrors, by its own name or by its origin's."""

    def __init__(self, mirrors: Sequence[Mirror], cluster_id: str) -> None:
        self._mirrors = mirrors
        self._cluster_id = cluster_id
        self._tags: dict[str, set[str]] = defaultdict(set)
        self._pins: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._running: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add_image(
        self, who: str, image: Reference, running_digest: str = "", *, even_if_excluded: bool = False
    ) -> None:
        mirrors = (each for each in self._mirrors if even_if_excluded or not each.exclusion_of(image))
        for name in (image, *(mirror.copy_name(image, self._cluster_id).stored for mirror in mirrors)):
            self._tags[copy_key(name)].add(who)
            if image.digest:
                self._pins[repository_key(name), image.digest].add(who)
            if running_digest:
                self._running[repository_key(name), running_digest].add(who)

    def add_pod(self, who: str, pod: Pod) -> None:
        if (live := live_pod(pod)) is None:
            return
        for use in live.workload.containers:
            for image in filter(None, {use.image, use.origin, *map(reference_or_none, use.claims)}):
                self.add_image(who, image, use.digest)
        for image in live.workload.ephemeral_images:
            self.add_image(who, image)

    def of(self, record: CopyRecord) -> list[str]:
        found = set(self._tags.get(record.copy, ()))
        repository = repository_of_copy(record.copy)
        content = record.content
        if content:
            for digest in content.digests:
                found.update(self._pins.get((repository, digest), ()))
                if record.anchor_of or not record.is_wanted_for_an_origin:
                    found.update(self._running.get((repository, digest), ()))
        return sorted(found)


async def read_needs(snapshot: ClusterSnapshot, api: Api) -> Needs:
    """Raises ApiError if any kind cannot be listed, since a copy may then be needed without anyone knowing."""
    needs = Needs(snapshot.catalog.mirrors, snapshot.identity.id)
    async for workload in live_pods(snapshot):
        needs.add_pod(workload.name, workload.pod)
    for kind in WORKLOAD_GROUPS | REVISION_GROUPS:
        async for template, _ in templates_of_kind(api, kind):
            needs.add_pod(template.name, template.pod)
    for resource in snapshot.resources:
        if isinstance(mirror := resource.policy, Mirror):
            for image in filter(None, mirror.listed_images.values()):
                needs.add_image(f"spec.images of {mirror.key}", image, even_if_excluded=True)
            for image in read_reservations(resource.metadata.annotations.preflight, time.time()):
                needs.add_image(f"a reservation on {mirror.key}", image)
    return needs
