"""The fields of a pod that kuik reads. Decoding skips all others, so they cost no memory."""

from collections import Counter
from typing import NamedTuple

import msgspec

STATIC_POD_ANNOTATION = "kubernetes.io/config.mirror"
UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Container(msgspec.Struct, rename="camel", gc=False):
    name: str | None = None
    image: str | None = None
    image_pull_policy: str | None = None


class ImageVolume(msgspec.Struct, rename="camel", gc=False):
    reference: str | None = None
    pull_policy: str | None = None


class Volume(msgspec.Struct, gc=False):
    name: str | None = None
    image: ImageVolume | None = None


class SecretName(msgspec.Struct, gc=False):
    name: str | None = None


class PodSpec(msgspec.Struct, rename="camel", gc=False):
    init_containers: list[Container] | None = None
    containers: list[Container] | None = None
    ephemeral_containers: list[Container] | None = None
    volumes: list[Volume] | None = None
    image_pull_secrets: list[SecretName] | None = None
    service_account_name: str | None = None

    @property
    def pull_secret_names(self) -> tuple[str, ...]:
        return tuple([secret.name or "" for secret in self.image_pull_secrets or ()])


class ObjectMeta(msgspec.Struct, rename="camel", gc=False):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    creation_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class PodStatus(msgspec.Struct, gc=False):
    phase: str | None = None


class Pod(msgspec.Struct, gc=False):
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
    """Init containers, containers and image volumes. One without a name of its own cannot be recorded."""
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
