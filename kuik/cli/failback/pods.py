"""A pod as `kuik failback` reads it. No I/O happens here."""

from typing import Any

import msgspec

from kuik.cli.context.replacement import Irreplaceable, why_irreplaceable
from kuik.cli.failback.report import HoldReason, Obstacle
from kuik.inventory.live_pods import ContainerUse, State, use_of
from kuik.resources.pods import Pod, image_slots
from kuik.resources.templates import dig, has_ready_condition
from kuik.routing.records import read_records

IN_TEMPLATE = Obstacle(
    HoldReason.IN_TEMPLATE, "The pod template itself names the fallback: run `kuik rewrite` again, and apply the result"
)
_LEFT_ALONE = {
    Irreplaceable.STATIC_POD: Obstacle(HoldReason.STATIC_POD, "A static pod comes from a file on its node"),
    Irreplaceable.BARE_POD: Obstacle(HoldReason.BARE_POD, "Nothing would replace a bare pod: create it again yourself"),
    Irreplaceable.JOB: Obstacle(
        HoldReason.JOB, "A pod that runs to its end would lose its work, and the next one is routed afresh"
    ),
    Irreplaceable.IN_TEMPLATE: IN_TEMPLATE,
}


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


def why_left_alone(pod: WholePod) -> Obstacle | None:
    """Why a rewritten pod is never evicted, whatever the registries say."""
    if not pod.fallbacks:
        return Obstacle(HoldReason.ALWAYS, "rewritePolicy: Always chose the image, and no outage")
    irreplaceable = why_irreplaceable(pod.pod, {key: use.running for key, use in pod.fallbacks.items()})
    return _LEFT_ALONE[irreplaceable] if irreplaceable else None
