"""A pod with all its fields, for the commands that make new pods like it. No I/O happens here."""

import copy
from typing import Any

import msgspec

from kuik.inventory.live_pods import ContainerUse, State, use_of
from kuik.resources.pods import Pod, image_slots
from kuik.resources.templates import dig, has_ready_condition
from kuik.routing.records import Records, read_records

# Admission or the scheduler sets these, and a new pod may not have them or may get others.
_SET_LATER = ("nodeName", "ephemeralContainers", "priority", "preemptionPolicy", "overhead")


def controller_of(item: dict[str, Any]) -> dict[str, Any] | None:
    """The entry of an object's `ownerReferences` that names its controller."""
    return next((each for each in dig(item, "metadata", "ownerReferences") or () if each.get("controller")), None)


class WholePod:
    """A pod with all its fields, and what kuik did with each of its images."""

    def __init__(self, body: bytes | msgspec.Raw) -> None:
        self.item: dict[str, Any] = msgspec.json.decode(body)
        self.pod = msgspec.json.decode(body, type=Pod)
        self.name: str = self.item["metadata"]["name"]
        self.namespace: str = self.item["metadata"]["namespace"]
        self.uid: str = self.item["metadata"]["uid"]
        self.controller = controller_of(self.item)
        self.records = read_records(self.pod.annotations)
        self.slots = image_slots(self.pod.spec) if self.pod.spec else []
        self.uses = {slot.key: use_of(slot, self.records) for slot in self.slots}

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def rewrites(self) -> dict[str, ContainerUse]:
        """The containers and image volumes that have an image of kuik's choice."""
        return {key: use for key, use in self.uses.items() if use.state is State.REWRITTEN}

    @property
    def fallbacks(self) -> dict[str, ContainerUse]:
        """Those of `rewrites` that were made because the origin failed."""
        return {key: use for key, use in self.uses.items() if use.is_on_fallback}

    @property
    def is_terminating(self) -> bool:
        return "deletionTimestamp" in self.item["metadata"]

    @property
    def is_ready(self) -> bool:
        return has_ready_condition(self.item)

    @property
    def why_waiting(self) -> str:
        """The kubelet's reason, or else the pod's phase."""
        reasons = (status.waiting_reason for status in self.pod.container_statuses.values())
        return next(filter(None, reasons), None) or dig(self.item, "status", "phase") or "Pending"

    def running_digest(self, key: str) -> str:
        """The digest that a container runs, or nothing if neither its image nor the kubelet says."""
        if (image := self.uses[key].image) and image.digest:
            return image.digest
        status = self.pod.container_statuses.get(key)
        return status.reported_digest if status else ""


def without_rewrites(pod: WholePod) -> dict[str, Any]:
    """Returns a pod as a template, with its origins and without kuik's records."""
    spec = {key: copy.deepcopy(value) for key, value in pod.item["spec"].items() if key not in _SET_LATER}
    for slot in pod.slots:
        if slot.key in pod.rewrites:
            field, index, *inside, last = slot.pointer.removeprefix("/spec/").split("/")
            dig(spec[field][int(index)], *inside)[last] = pod.records.rewrites[slot.key].origin_as_written
    records = Records().by_annotation()
    annotations = {key: value for key, value in pod.pod.annotations.items() if key not in records}
    return {"metadata": {"labels": pod.pod.labels, "annotations": annotations}, "spec": spec}
