"""Which images the pods, the workloads and their old revisions name, as far as a move depends on that."""

from collections import defaultdict
from typing import NamedTuple

from kuik.cli.context.pulls import pulls_of
from kuik.cli.context.rights import unless_forbidden
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.workloads import WorkloadPod, pod_in_context, templates_of_kind
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.live_pods import State
from kuik.resources.earlier_mirror import EarlierMirror, Ownership
from kuik.resources.templates import REPLICATION_CONTROLLER, REVISION_GROUPS, WORKLOAD_GROUPS, may_start_pods
from kuik.routing.catalog import Scope


class ImageNeed(NamedTuple):
    """One image of a pod or a template."""

    image: Reference
    """The name that it has there."""
    origin: Reference
    scope: Scope
    is_routed: bool
    is_in_template: bool
    """A new pod would have the same name."""
    is_rewritten_by_enix: bool

    def names(self, earlier: EarlierMirror, cluster_id: str) -> bool:
        """Whether the pod or the template gets it from an earlier mirror."""
        ownership = earlier.owns(self.image, cluster_id)
        return ownership is Ownership.YES or (ownership is Ownership.POSSIBLY and self.is_rewritten_by_enix)


class ImageNeeds:
    """Collects the needs of a cluster, unless no mirror is moving."""

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self.workloads: dict[ImageNeed, set[str]] = defaultdict(set)
        """Those that have each need, as `namespace/Kind/name`."""
        self.pods: dict[ImageNeed, dict[str, str]] = defaultdict(dict)
        """The live pods that have it, each with its workload."""
        self.running: dict[tuple[Reference, str], set[str]] = defaultdict(set)
        """The workloads whose pods run each digest of an origin."""
        self.unlisted_kinds: list[str] = []
        self._snapshot = snapshot
        self._is_moving = any(mirror.earlier_mirrors for mirror in snapshot.catalog.mirrors)

    def note(self, workload: WorkloadPod) -> None:
        if not self._is_moving:
            return
        pod = workload.pod
        pod_name = pod.metadata.name if pod.metadata and (pod.metadata.uid or pod.status) else None
        for slot, use, pull in pulls_of(pod, workload.context, self._snapshot.config):
            if pull is None or (image := reference_or_none(use.running)) is None:
                continue
            is_in_template = pod_name is None or workload.context.template.get(slot.key) == slot.image
            is_rewritten_by_enix = use.image != use.origin and use.state is not State.REWRITTEN
            need = ImageNeed(
                image, pull.origin, pull.scope, not pull.why_unrouted, is_in_template, is_rewritten_by_enix
            )
            self.workloads[need].add(workload.name)
            if pod_name:
                self.pods[need][f"{workload.namespace}/{pod_name}"] = workload.name
            if status := pod.container_statuses.get(slot.key):
                self.running[pull.origin, status.reported_digest].add(workload.name)

    async def add_templates(self) -> None:
        """Adds the template of each workload that may start a pod, and of each revision that a rollback could take."""
        if not self._is_moving or (api := self._snapshot.api) is None:
            return
        for kind in (*WORKLOAD_GROUPS, *REVISION_GROUPS, REPLICATION_CONTROLLER):
            with unless_forbidden(self.unlisted_kinds, kind):
                async for template, item in templates_of_kind(api, kind):
                    if may_start_pods(item):
                        self.note(await pod_in_context(self._snapshot, template))
