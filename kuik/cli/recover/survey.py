"""Reads from the cluster's pods and nodes where each image runs, and with which image kuik itself does."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from kuik.cli.context.known_images import KnownImages
from kuik.cli.context.pod_context import PodContext
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cli.context.workloads import WorkloadPod, process_container, workload_pods
from kuik.cli.recover.decisions import NodeFacts, StartedContainer, believed_digest
from kuik.cli.recover.helper_spec import HELPER_LABEL, HelperImage
from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.cluster.nodes import NODES
from kuik.images.platforms import platforms_in
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.live_pods import ContainerUse, live_pod, with_origins
from kuik.resources.model import Mirror
from kuik.resources.nodes import Node, read_node
from kuik.resources.pods import UNFINISHED, Pod, PullSecrets, image_slots
from kuik.resources.templates import collection_of
from kuik.routing.candidates import Candidate, offer_for, sources_of_copy

_OWN_FLAG = b"--cluster-resource-namespace"
"""Tells the pods of kuik from others in its namespace that have such a component."""
MAX_HELPER_IMAGES = 3


@dataclass
class WantedImage:
    """What the pods that one mirror selects say about one image."""

    started: set[StartedContainer] = field(default_factory=set)
    sources: set[tuple[Candidate, PullSecrets]] = field(default_factory=set)


class PodSurvey:
    """The images that mirrors want, and those of kuik's own pods."""

    def __init__(self, snapshot: ClusterSnapshot, only: Reference | None) -> None:
        self.wanted: dict[tuple[Reference, Mirror], WantedImage] = defaultdict(WantedImage)
        self.is_used = False
        """Whether a pod has the image that was asked for, selected by a mirror or not."""
        self.similar: set[str] = set()
        """The origins that it may stand for: those of its repository, and one that it is a copy of."""
        self.images = KnownImages(snapshot)
        self._snapshot = snapshot
        self._only = only
        self._own_images: dict[str, list[HelperImage]] = {}
        """By node: the image of a process of kuik's there, and then its other sources."""

    async def read(self) -> None:
        snapshot = self._snapshot
        async for workload in workload_pods(snapshot):
            if HELPER_LABEL not in workload.pod.labels:
                self._note_images(workload)
        async for body in list_all(snapshot.cluster, collection_of("Pod", snapshot.namespace), UNFINISHED):
            if _OWN_FLAG in bytes(body):
                await self._note_own(msgspec.json.decode(body, type=Pod))

    def helper_images(self, node: str) -> list[HelperImage]:
        """The images to try for a helper: kuik's own, which the node may have already, and then its copies."""
        images = self._own_images.get(node) or next(iter(self._own_images.values()), None)
        if images is None:
            raise InvalidRequest(
                f"no pod of kuik runs in {self._snapshot.namespace}, so its image is not known: "
                "give one that has Python 3 with --helper-image"
            )
        return images

    def _note_images(self, workload: WorkloadPod) -> None:
        pod = workload.pod
        context = workload.context
        live = live_pod(pod)
        if live is None or pod.spec is None:
            return
        live = with_origins(context.scope, live, context.template)
        self.images.note(workload, (each.origin for each in live.workload.containers))
        for slot, container in zip(image_slots(pod.spec), live.workload.containers, strict=True):
            origin = container.origin
            if origin is None:
                continue
            if self._only and self._only != origin:
                if self._only == container.image or self._only.repository == origin.repository:
                    self.similar.add(str(origin))
                continue
            self.is_used = True
            for mirror in context.scope.mirrors_of(origin):
                if mirror.deleting:
                    continue
                wanted = self.wanted[origin, mirror]
                sources = sources_of_copy(context.scope, mirror, origin)
                wanted.sources.update((each, context.secrets) for each in sources if not each.needs_proof)
                if pod.spec.node_name and pod.has_pulled(slot.key, slot.image):
                    digest = origin.digest or believed_digest(context.scope, mirror, container)
                    doubted = "" if digest else believed_digest(context.scope, mirror, _as_reported(container))
                    wanted.started.add(StartedContainer(pod.spec.node_name, workload.name, digest, doubted))

    async def _note_own(self, pod: Pod) -> None:
        container = process_container(pod)
        if not (pod.spec and container and container.name and container.image):
            return
        if not pod.has_pulled(container.name, container.image):
            return
        context = await self._snapshot.context_of(self._snapshot.namespace, pod)
        self._own_images[pod.spec.node_name or ""] = _with_fallbacks(
            HelperImage(container.image, pod.spec.pull_secret_names), context
        )


def _as_reported(container: ContainerUse) -> ContainerUse:
    """The container with the digest of its status taken as true, whichever tag or repository that names."""
    return msgspec.structs.replace(container, is_digest_doubtful=False)


def _with_fallbacks(own: HelperImage, context: PodContext) -> list[HelperImage]:
    """Adds the other sources of kuik's image, since the webhook routes no pod in kuik's namespace."""
    reference = reference_or_none(own.reference)
    offer = offer_for(context.scope, reference, True) if reference else None
    images = [own]
    if offer:
        for candidate in offer.candidates:
            login = candidate.auth.secret_ref if candidate.auth else None
            if candidate.by and not candidate.moves_to:
                images.append(HelperImage(candidate.text, (login.name,) if login else own.pull_secrets))
    return images[:MAX_HELPER_IMAGES]


async def read_nodes(api: Api) -> dict[str, NodeFacts]:
    nodes = [node_facts(read_node(body)) async for body in list_all(api, NODES)]
    return {node.name: node for node in nodes}


def node_facts(node: Node) -> NodeFacts:
    info = node.status.node_info
    system = info.operating_system
    runtime = info.container_runtime_version
    problem = ""
    if not node.is_ready:
        problem = "it is not ready: bring it back"
    elif not runtime.startswith("containerd") or system != "linux":
        problem = f"it runs {runtime} on {system}, and only containerd on Linux can be read"
    return NodeFacts(node.metadata.name, next(iter(platforms_in([f"{system}/{info.architecture}"])), None), problem)
