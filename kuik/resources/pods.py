"""The fields of a pod that kuik reads. Decoding skips all others, so they cost no memory."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from kuik.images.reference import Reference, capitalised_host, reference_or_none
from kuik.resources.affinity import PodPlacement
from kuik.resources.enix_annotations import OldRecord, has_old_record

STATIC_POD_ANNOTATION = "kubernetes.io/config.mirror"
OWN_POD_LABEL = "kuik.enix.io/own-pod"
"""The chart puts it on kuik's pods."""
DRILL_LABEL = "kuik.enix.io/drill"
"""The webhook routes a pod with it as if its origins were down, and the reconciler ignores that pod."""
COPIES_FIRST = "-copies-first"
"""With this at the end of that label's value, the alternatives are taken to be down too, if there is a copy."""
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
_FAILURES_AFTER_PULL = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff")
_BAD_SIGNATURE = "SignatureValidationFailed"
_NAMED_IMAGE = re.compile(r'image "([^"]+)"')
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
# The words of containerd, CRI-O and Docker, and of a layer that does not even unpack.
_WRONG_BYTES = re.compile(
    "unexpected (?:commit )?digest|digest did not match|digest mismatch|verification failed|failed to extract layer",
    re.IGNORECASE,
)
UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Container(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A container's name, image and pull policy."""

    name: str | None = None
    image: str | None = None
    image_pull_policy: str | None = None


class ImageVolume(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """The source of a volume that mounts an OCI image."""

    reference: str | None = None
    pull_policy: str | None = None


class Volume(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A pod's volume, decoded only for the image or the node's folder that it may mount."""

    name: str | None = None
    image: ImageVolume | None = None
    host_path: Any = None


class SecretName(msgspec.Struct, frozen=True, gc=False):
    """An entry of a pod's `imagePullSecrets`."""

    name: str | None = None


class PodSpec(PodPlacement, rename="camel", gc=False):
    """The parts of a pod's spec that say which images it pulls, how it runs, and what it is to its node."""

    init_containers: list[Container] | None = None
    containers: list[Container] | None = None
    ephemeral_containers: list[Container] | None = None
    volumes: list[Volume] | None = None
    image_pull_secrets: list[SecretName] | None = None
    service_account_name: str | None = None
    restart_policy: str | None = None
    host_network: Any = None
    priority_class_name: Any = None

    @property
    def pull_secret_names(self) -> tuple[str, ...]:
        return tuple([secret.name or "" for secret in self.image_pull_secrets or ()])


class _Present(msgspec.Struct, gc=False):
    """An object whose content does not matter."""


class _OwnedAnnotations(msgspec.Struct, gc=False):
    """The annotations that one client has set, decoded only for kuik's record."""

    rewrites: _Present | None = msgspec.field(default=None, name="f:kuik.enix.io/rewrites")


class _OwnedMetadataFields(msgspec.Struct, gc=False):
    """The metadata that one client has set."""

    annotations: _OwnedAnnotations | None = msgspec.field(default=None, name="f:annotations")
    owners: _Present | None = msgspec.field(default=None, name="f:ownerReferences")


class _OwnedFields(msgspec.Struct, gc=False):
    """The fields that one client has set."""

    metadata: _OwnedMetadataFields | None = msgspec.field(default=None, name="f:metadata")


class ManagedFields(msgspec.Struct, gc=False):
    """The API server's note of what one client has set. It is made before any webhook is called."""

    fields: _OwnedFields | None = msgspec.field(default=None, name="fieldsV1")

    @property
    def is_controller_with_record(self) -> bool:
        """Whether the client is a controller that sent kuik's record, which it then has from its pod template."""
        metadata = self.fields.metadata if self.fields else None
        return bool(metadata and metadata.owners and metadata.annotations and metadata.annotations.rewrites)


class OwnerReference(msgspec.Struct, gc=False):
    """An object that owns a pod."""

    kind: str | None = None
    name: str | None = None
    controller: bool | None = None
    uid: str | None = None


class ObjectMeta(msgspec.Struct, rename="camel", gc=False):
    """The metadata of a pod or a pod template."""

    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    generation: int | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    managed_fields: list[ManagedFields] | None = None
    owner_references: list[OwnerReference] | None = None


class ContainerStateWaiting(msgspec.Struct, frozen=True, gc=False):
    """Why a container is not running yet, as the kubelet reports it."""

    reason: str | None = None
    message: str | None = None


class ContainerStateStarted(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """When a container that runs, or has run, was started."""

    started_at: str | None = None


class ContainerState(msgspec.Struct, frozen=True, gc=False):
    """A container's state. One of the three fields is set."""

    waiting: ContainerStateWaiting | None = None
    running: ContainerStateStarted | None = None
    terminated: ContainerStateStarted | None = None


class ContainerStatus(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """The image and the state that the kubelet reports for one container."""

    name: str | None = None
    image: str | None = None
    image_id: str | None = msgspec.field(default=None, name="imageID")
    state: ContainerState | None = None
    last_state: ContainerState | None = None

    @property
    def waiting_reason(self) -> str | None:
        """Why it waits, or None if it does not."""
        return (self.state.waiting.reason or "") if self.state and self.state.waiting else None

    @property
    def has_failed_pull(self) -> bool:
        return self.waiting_reason in _PULL_FAILURES

    @property
    def was_pulled(self) -> bool:
        """Whether its node has had its image at some time."""
        return bool(self.image_id or self.started_at) or self.waiting_reason in _FAILURES_AFTER_PULL

    @property
    def reported_image(self) -> Reference | None:
        """Its `imageID`. A node that has the image under several names reports any of them."""
        return reference_or_none((self.image_id or "").removeprefix("docker-pullable://"))

    @property
    def reported_digest(self) -> str:
        return image.digest if (image := self.reported_image) else ""

    @property
    def pull_error(self) -> str:
        return (self.has_failed_pull and self.state and self.state.waiting and self.state.waiting.message) or ""

    @property
    def mismatched_digests(self) -> tuple[str, ...]:
        """The digests in the error of a pull that got other bytes than it asked for. One is that of the blob."""
        message = self.pull_error
        return tuple(dict.fromkeys(_DIGEST.findall(message)))[:8] if _WRONG_BYTES.search(message) else ()

    @property
    def has_bad_signature(self) -> bool:
        """Whether the runtime has refused the image's signature. Newer kubelets repeat that in a back-off's message."""
        waiting = self.state.waiting if self.state else None
        return waiting is not None and _BAD_SIGNATURE in f"{waiting.reason} {waiting.message}"

    @property
    def started_at(self) -> str:
        for state in (self.state, self.last_state):
            if state and (started := state.running or state.terminated):
                return started.started_at or ""
        return ""


class StatusCondition(msgspec.Struct, gc=False):
    """One of the conditions of a pod or a node."""

    type: str | None = None
    status: str | None = None


class PodStatus(msgspec.Struct, rename="camel", gc=False):
    """A pod's phase, its conditions, and the statuses of its containers."""

    phase: str | None = None
    conditions: list[StatusCondition] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    container_statuses: list[ContainerStatus] | None = None


class FailedPull(NamedTuple):
    """An image that the kubelet could not pull, with its error message."""

    image: str
    message: str


def images_named_in(message: str) -> list[Reference]:
    """The images that an error of the kubelet is about."""
    return [image for text in _NAMED_IMAGE.findall(message) if (image := reference_or_none(text))]


class Pod(msgspec.Struct, gc=False):
    """A pod or a pod template, with only the fields that kuik reads."""

    metadata: ObjectMeta | None = None
    spec: PodSpec | None = None
    status: PodStatus | None = None

    @property
    def labels(self) -> dict[str, str]:
        return (self.metadata and self.metadata.labels) or {}

    @property
    def annotations(self) -> dict[str, str]:
        return (self.metadata and self.metadata.annotations) or {}

    @property
    def owner(self) -> OwnerReference | None:
        """The object that controls it."""
        for each in (self.metadata and self.metadata.owner_references) or ():
            if each.controller:
                return each
        return None

    @property
    def controller(self) -> str:
        """Its workload as `Kind/name`, with a Deployment in place of its ReplicaSet. Empty for a bare pod."""
        owner = self.owner
        if owner is None or owner.name is None:
            return ""
        suffix = f"-{self.labels.get('pod-template-hash')}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return f"Deployment/{owner.name.removesuffix(suffix)}"
        return f"{owner.kind}/{owner.name}"

    @property
    def container_statuses(self) -> dict[str, ContainerStatus]:
        """By the container's name, init containers included."""
        if self.status is None:
            return {}
        statuses = (*(self.status.init_container_statuses or ()), *(self.status.container_statuses or ()))
        return {each.name: each for each in statuses if each.name}

    @property
    def failed_pulls(self) -> dict[str, FailedPull]:
        """The pulls that are failing now, by the container's name."""
        return {
            name: FailedPull(each.image or "", each.state.waiting.message or "")
            for name, each in self.container_statuses.items()
            if each.has_failed_pull and each.state and each.state.waiting
        }

    @property
    def is_terminating(self) -> bool:
        return self.metadata is not None and bool(self.metadata.deletion_timestamp)

    def condition(self, name: str) -> str | None:
        """The status of one of its conditions, if it has that."""
        for each in (self.status and self.status.conditions) or ():
            if each.type == name:
                return each.status
        return None

    @property
    def has_started_a_container(self) -> bool:
        if self.status and self.status.phase not in (None, "Pending"):
            return True
        has_debugger = bool(self.spec and self.spec.ephemeral_containers)
        return has_debugger or any(each.started_at or each.image_id for each in self.container_statuses.values())

    @property
    def awaits_sandbox(self) -> bool:
        """Whether its node has yet to make the sandbox that its containers run in."""
        is_ready = self.condition("PodReadyToStartContainers")
        if is_ready == "True" or (is_ready != "False" and self.has_started_a_container):
            return False
        return not self.failed_pulls

    def has_pulled(self, key: str, image: str) -> bool:
        """Whether its node has pulled the image of a slot."""
        if status := self.container_statuses.get(key):
            # After the spec changes, the status keeps the old container's image until the new one is pulled.
            is_stale = status.has_failed_pull and reference_or_none(status.image or "") != reference_or_none(image)
            return bool(status.image_id) and not is_stale
        # An image volume has no status of its own.
        return self.status is not None and self.status.phase == "Running"

    @property
    def has_record_from_template(self) -> bool:
        """Whether a controller created it with kuik's record, as opposed to the webhook adding that."""
        entries = (self.metadata and self.metadata.managed_fields) or ()
        return any(entry.is_controller_with_record for entry in entries)

    def claimed_origins(self) -> dict[str, tuple[str, ...]]:
        """By container, the images that another webhook's annotations say it had before. They may be forged."""
        if self.spec is None or not has_old_record(self.annotations):
            return {}
        record = OldRecord(self.annotations)
        return {
            each.name: record.origins_of(each.name, each.image or "", is_init=is_init)
            for containers, is_init in ((self.spec.init_containers, True), (self.spec.containers, False))
            for each in containers or ()
            if each.name
        }

    @property
    def is_live(self) -> bool:
        return ((self.status and self.status.phase) or "Pending") in ("Pending", "Running")


class ImageSlot(NamedTuple):
    """A place in a pod that holds an image."""

    key: str
    """Its name in kuik's records."""
    image: str
    pull_policy: str | None
    pointer: str


def image_slots(spec: PodSpec) -> list[ImageSlot]:
    """Lists a pod's init containers, containers and image volumes.

    One without a name of its own is left out, as it cannot be recorded.
    """
    slots = [
        ImageSlot(container.name, container.image or "", container.image_pull_policy, f"/spec/{field}/{index}/image")
        for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers))
        for index, container in enumerate(containers or ())
        if container.name
    ]
    for index, volume in enumerate(spec.volumes or ()):
        if volume.image and volume.name:
            pointer = f"/spec/volumes/{index}/image/reference"
            slots.append(
                ImageSlot(f"volume/{volume.name}", volume.image.reference or "", volume.image.pull_policy, pointer)
            )
    if len({slot.key for slot in slots}) == len(slots):
        return slots
    uses = Counter(slot.key for slot in slots)
    return [slot for slot in slots if uses[slot.key] == 1]


class PullSecrets(NamedTuple):
    """The names of a pod's pull Secrets, with the namespace that they are in."""

    namespace: str
    names: tuple[str, ...]
    spellings: tuple[tuple[str, str], ...] = ()
    """Each repository whose host the pod writes with capitals, and that host. The kubelet matches logins by it."""

    def host_as_written(self, image: Reference) -> str:
        return dict(self.spellings).get(image.repository, image.host) if self.spellings else image.host


NO_PULL_SECRETS = PullSecrets("", ())


def pull_secrets_of(pod: Pod, namespace: str, origins: Iterable[str] = ()) -> PullSecrets:
    """Returns a pod's pull Secrets. `origins` are the images that it named before they were rewritten."""
    names = pod.spec.pull_secret_names if pod.spec else ()
    return PullSecrets(namespace, names, spellings_of(pod, origins) if names else ())


def spellings_of(pod: Pod, origins: Iterable[str] = ()) -> tuple[tuple[str, str], ...]:
    images = [slot.image for slot in image_slots(pod.spec)] if pod.spec else []
    hosts = {
        reference.repository: host
        for text in (*origins, *images)
        if (host := capitalised_host(text)) and (reference := reference_or_none(text))
    }
    return tuple(hosts.items())
