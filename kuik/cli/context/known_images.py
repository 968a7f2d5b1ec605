"""Puts together the facts of an image as the reconciler does, from its record and the pods that a command has read."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import WorkloadPod
from kuik.copies.image import KnownImage
from kuik.copies.pod_digests import with_pod_digests
from kuik.copies.records import recorded_uses, with_record
from kuik.images.naming import CopyName
from kuik.images.reference import Reference
from kuik.inventory.facts import ImageUse, use_without_pod, uses_of
from kuik.inventory.live_pods import LivePod, live_pod, with_origins
from kuik.inventory.retention import Usage
from kuik.inventory.running import PulledFrom, RunningDigest, StartTimes, running_digest
from kuik.inventory.users import user_of
from kuik.resources.model import Mirror
from kuik.resources.pods import PullSecrets
from kuik.routing.candidates import sources_for
from kuik.routing.catalog import Scope
from kuik.runtime.clock import Clock


class _NotedPod:
    """A pod, which is looked at closely only if one of its images is asked for. Most never are."""

    def __init__(self, workload: WorkloadPod) -> None:
        self.scope = workload.context.scope
        self._template = workload.context.template
        self._pod = workload.pod

    @cached_property
    def live(self) -> LivePod | None:
        live = live_pod(self._pod)
        return live and with_origins(self.scope, live, self._template)


class KnownImages:
    """Keeps the pods of each origin, and works out an image's facts only when they are asked for."""

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        self._clock = Clock()
        self._pods: dict[Reference, list[_NotedPod]] = defaultdict(list)

    def note(self, workload: WorkloadPod, origins: Iterable[Reference | None]) -> None:
        noted = _NotedPod(workload)
        for origin in set(filter(None, origins)):
            self._pods[origin].append(noted)

    def of_mirror(self, mirror: Mirror, origin: Reference) -> KnownImage:
        name = mirror.copy_name(origin, self._snapshot.identity.id)
        record = self._snapshot.records.get(name.stored)
        pods = self._live_pods(origin)
        workloads = dict.fromkeys((scope, pod.workload) for scope, pod in pods)
        uses = tuple(dict.fromkeys(use for each in workloads for use in uses_of(*each, mirror, origin)))
        if not uses:
            use = use_without_pod(self._snapshot.catalog, mirror, origin)
            uses = recorded_uses(use, record) if record else (use,)
        users = tuple({user_of(scope, pod, origin) for scope, pod in pods if scope.includes(mirror)})
        anchors = self._snapshot.records.anchors_of(name.stored)
        image = KnownImage(origin, name, Usage(uses), anchors=anchors, users=users)
        if record:
            image = with_record(image, record, mirror, self._clock.now())
        return with_pod_digests(image, _start_times(pods), mirror)

    def of_alternative(self, scope: Scope, origin: Reference, secrets: PullSecrets) -> KnownImage:
        """An image for judging a source that kuik does not fill."""
        pods = self._live_pods(origin)
        digests = {
            RunningDigest(digest, PulledFrom.ORIGIN if container.image == origin else PulledFrom.TRUSTED)
            for pod_scope, pod in pods
            for container in pod.workload.containers
            if container.origin == origin and not container.is_digest_doubtful
            if (digest := running_digest(pod_scope, container))
        }
        use = ImageUse(sources_for(scope, origin), secrets, selectors_met=scope.selectors_met)
        image = KnownImage(origin, CopyName(origin, origin), Usage((replace(use, digests=tuple(digests)),)))
        return with_pod_digests(image, _start_times(pods), None)

    def _live_pods(self, origin: Reference) -> list[tuple[Scope, LivePod]]:
        return [(each.scope, each.live) for each in self._pods.get(origin, ()) if each.live]


def _start_times(pods: Iterable[tuple[Scope, LivePod]]) -> StartTimes:
    start_times = StartTimes()
    for scope, pod in pods:
        start_times.note(scope, pod)
    return start_times
