"""Reads the cluster's pods and workloads once, into what `kuik status` asks about."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kuik.cli.context.known_images import KnownImages
from kuik.cli.context.pull_errors import failed_slot, pull_error_in
from kuik.cli.context.pulls import ImagePull, pulls_of
from kuik.cli.context.replacement import Irreplaceable, why_irreplaceable
from kuik.cli.context.sandboxes import sandbox_failures
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.subjects import refuse_unknown_namespace
from kuik.cli.context.workloads import WorkloadPod, live_pods, process_container, workload_pods
from kuik.cli.status.moves.named_images import ImageNeeds
from kuik.cluster.api import ApiError
from kuik.images.reference import Reference
from kuik.inventory.duties import Duty, duty_of
from kuik.inventory.live_pods import ContainerUse
from kuik.resources.evictions import EVICTIONS
from kuik.resources.pods import ContainerStateWaiting, ImageSlot, Pod
from kuik.resources.sandboxes import SandboxFailure
from kuik.routing.records import read_records


class PodName(NamedTuple):
    """A pod, with the workload that it belongs to."""

    workload: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class StuckGroup(NamedTuple):
    """What the pods of one workload that cannot pull one image have in common."""

    workload: str
    image: str
    pull: ImagePull | None
    other_pulls: frozenset[ImagePull]
    """The other images that a new pod would need."""
    irreplaceable: Irreplaceable | None


class FallbackGroup(NamedTuple):
    """What the pods that run one image in its origin's place have in common."""

    pull: ImagePull
    runs_from: str
    irreplaceable: Irreplaceable | None


_PodImages = Mapping[ImageSlot, tuple[ContainerUse, ImagePull | None]]


@dataclass
class PullUsers:
    """The workloads that make one pull."""

    explain: list[str]
    """The `kuik explain` command for one of them."""
    workloads: set[str] = field(default_factory=set)
    idle: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    """The hosts that they run it from. That of a mirror which is being deleted is among no candidates."""


class ClusterUsage:
    """The pulls that the cluster's workloads would make, and the pods that are stuck or on a fallback."""

    def __init__(self, snapshot: ClusterSnapshot, namespace: str | None) -> None:
        self.namespace = namespace
        self.pulls: dict[ImagePull, PullUsers] = {}
        self.stuck: dict[StuckGroup, dict[PodName, ContainerStateWaiting]] = defaultdict(dict)
        self.fallbacks: dict[FallbackGroup, set[PodName]] = defaultdict(set)
        self.on_nodes: set[Reference] = set()
        """The origins that a node has pulled for a live pod."""
        self.own_images: dict[str, set[str]] = defaultdict(set)
        """The images of kuik's own pods, each with its workloads."""
        self.network_images: dict[Reference, set[str]] = defaultdict(set)
        """What kuik's own pods need for their network, as its template names it, with the workloads."""
        self.evictions_failed = False
        """A pod that replaces an evicted one has missed the webhook too, and is stuck."""
        self.failed_sandboxes: dict[PodName, SandboxFailure] = {}
        self._without_sandbox: dict[str, PodName] = {}
        self.named_by_pods: set[tuple[str, Reference]] = set()
        """Each mirror, with each origin that a live pod makes it want."""
        self.images = KnownImages(snapshot)
        self.needs = ImageNeeds(snapshot)
        self._snapshot = snapshot

    @classmethod
    async def read(cls, snapshot: ClusterSnapshot, namespace: str | None = None) -> "ClusterUsage":
        """Reads one namespace, or all."""
        usage = cls(snapshot, namespace)
        with_pods = set()
        async for workload in workload_pods(snapshot, namespace, with_idle=True):
            usage._add(workload)
            if not workload.is_idle:
                with_pods.add(workload.name)
        active = _cron_jobs_of(with_pods)
        for users in usage.pulls.values():
            users.idle -= active
        if namespace and snapshot.api and not with_pods:
            await refuse_unknown_namespace(snapshot.api, namespace)
        if namespace:
            await usage._add_own_pods()
        if usage._without_sandbox:
            await usage._add_sandbox_failures()
        await snapshot.records_are_read
        return usage

    async def _add_own_pods(self) -> None:
        """Every namespace depends on kuik's image, so that is shown for one too, if the user may see it."""
        with contextlib.suppress(ApiError):
            async for workload in live_pods(self._snapshot, self._snapshot.namespace):
                if container := process_container(workload.pod):
                    self.own_images[container.image or ""].add(workload.name)

    async def _add_sandbox_failures(self) -> None:
        failures = await sandbox_failures(self._snapshot, self.namespace)
        self.failed_sandboxes = {pod: failures[uid] for uid, pod in self._without_sandbox.items() if uid in failures}
        left = {group: pods - self.failed_sandboxes.keys() for group, pods in self.fallbacks.items()}
        self.fallbacks = {group: pods for group, pods in left.items() if pods}

    def _add(self, workload: WorkloadPod) -> None:
        is_own = workload.namespace == self._snapshot.namespace and process_container(workload.pod) is not None
        images = {
            slot: (use, pull) for slot, use, pull in pulls_of(workload.pod, workload.context, self._snapshot.config)
        }
        self.images.note(workload, (use.origin for use, _ in images.values()))
        self._note_incidents(workload, images)
        self.needs.note(workload)
        is_for_network = duty_of(workload.pod, workload.namespace) is Duty.NETWORK
        for slot, (use, pull) in images.items():
            if pull and workload.pod.has_pulled(slot.key, slot.image):
                self.on_nodes.add(pull.origin)
            if is_own:
                self.own_images[slot.image].add(workload.name)
            elif pull and slot.pull_policy != "Never":
                self._note_pull(workload, use, pull)
                if is_for_network and slot.key not in read_records(workload.pod.annotations).in_template:
                    self.network_images[pull.origin].add(workload.name)

    def _note_incidents(self, workload: WorkloadPod, images: _PodImages) -> None:
        pod = workload.pod
        if pod.metadata is None or not pod.metadata.name or pod.is_terminating:
            return
        name = PodName(workload.name, workload.namespace, pod.metadata.name)
        if pod.metadata.uid and pod.awaits_sandbox:
            self._without_sandbox[pod.metadata.uid] = name
        failures = _failures_of(pod, images)
        self.evictions_failed |= bool(failures) and EVICTIONS in pod.annotations
        for slot, (use, pull) in images.items():
            if slot in failures:
                irreplaceable = why_irreplaceable(pod, {slot.key: use.running})
                group = StuckGroup(workload.name, slot.image, pull, _pulls_of(images) - {pull}, irreplaceable)
                self.stuck[group][name] = failures[slot]
            elif pull and use.is_on_fallback:
                irreplaceable = why_irreplaceable(pod, {slot.key: use.running})
                self.fallbacks[FallbackGroup(pull, use.running, irreplaceable)].add(name)

    def _note_pull(self, workload: WorkloadPod, use: ContainerUse, pull: ImagePull) -> None:
        if pull not in self.pulls:
            self.pulls[pull] = PullUsers(_explain_command(workload, pull))
        self.pulls[pull].workloads.add(workload.name)
        self.pulls[pull].hosts.add((use.image or pull.origin).host)
        if workload.is_idle:
            self.pulls[pull].idle.add(workload.name)
        else:
            self.named_by_pods.update((mirror.key, pull.origin) for mirror in pull.scope.mirrors_of(pull.origin))


def _cron_jobs_of(workloads: Iterable[str]) -> set[str]:
    """The CronJobs that have started some of these workloads. Each names its Jobs after itself and the minute."""
    matches = (re.fullmatch(r"([^/]+)/Job/(.+)-\d{8,}", name) for name in workloads)
    return {f"{match[1]}/CronJob/{match[2]}" for match in matches if match}


def _failures_of(pod: Pod, images: _PodImages) -> dict[ImageSlot, ContainerStateWaiting]:
    statuses = pod.container_statuses
    return {
        failed_slot(slot, error, images): error for slot in images if (error := pull_error_in(statuses.get(slot.key)))
    }


def _pulls_of(images: _PodImages) -> frozenset[ImagePull]:
    return frozenset(pull for slot, (_, pull) in images.items() if pull and slot.pull_policy != "Never")


def _explain_command(workload: WorkloadPod, pull: ImagePull) -> list[str]:
    metadata = workload.pod.metadata
    if metadata and metadata.uid:
        return ["kuik", "explain", f"pod/{metadata.name}", "-n", workload.namespace]
    labels = (word for key, value in workload.pod.labels.items() for word in ("-l", f"{key}={value}"))
    return ["kuik", "explain", pull.offer.origin, "-n", workload.namespace, *labels]
