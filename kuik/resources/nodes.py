"""The fields of a node that say which images it has, and which pods it takes."""

from collections.abc import Mapping
from typing import Any

import msgspec

from kuik.resources.pods import StatusCondition
from kuik.resources.templates import dig


class Taint(msgspec.Struct):
    """What keeps pods off a node unless they tolerate it."""

    key: str
    effect: str
    value: str = ""


class _NodeMetadata(msgspec.Struct):
    """A node's name and labels."""

    name: str = ""
    labels: dict[str, str] = {}


class _NodeSpec(msgspec.Struct):
    """A node's taints."""

    taints: list[Taint] = []


class _NodeImage(msgspec.Struct):
    """The names of one image on a node."""

    names: list[str] | None = None


class NodeInfo(msgspec.Struct, frozen=True, rename="camel"):
    """What a kubelet reports of its machine."""

    operating_system: str = ""
    architecture: str = ""
    os_image: str = ""
    container_runtime_version: str = ""


class _NodeStatus(msgspec.Struct, rename="camel"):
    """What a kubelet reports. By default, it lists only the 50 largest images."""

    node_info: NodeInfo = NodeInfo()
    conditions: list[StatusCondition] = []
    images: list[_NodeImage] = []


class Node(msgspec.Struct):
    """A node, with only the fields that kuik reads."""

    metadata: _NodeMetadata
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)

    @property
    def image_names(self) -> list[str]:
        return [name for image in self.status.images for name in image.names or ()]

    @property
    def is_ready(self) -> bool:
        return StatusCondition("Ready", "True") in self.status.conditions

    def takes(self, spec: Mapping[str, Any]) -> bool:
        """Whether a pod's node name, selector, affinity and tolerations let it run here."""
        terms = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        barring = (each for each in self.spec.taints if each.effect != "PreferNoSchedule")
        return (
            spec.get("nodeName", self.metadata.name) == self.metadata.name
            and spec.get("nodeSelector", {}).items() <= self.metadata.labels.items()
            and (terms is None or any(map(self._meets, terms["nodeSelectorTerms"])))
            and all(any(_tolerates(each, taint) for each in spec.get("tolerations", ())) for taint in barring)
        )

    def _meets(self, term: Mapping[str, Any]) -> bool:
        fields = {"metadata.name": self.metadata.name}
        results = [
            *(_is_met(each, self.metadata.labels) for each in term.get("matchExpressions", ())),
            *(_is_met(each, fields) for each in term.get("matchFields", ())),
        ]
        return bool(results) and all(results)


read_node = msgspec.json.Decoder(Node).decode


def _is_met(requirement: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement["key"])
    operator: str = requirement["operator"]
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if operator in ("In", "NotIn"):
        return (value in requirement["values"]) == (operator == "In")
    try:
        difference = int(value or "") - int(requirement["values"][0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def _tolerates(toleration: Mapping[str, str], taint: Taint) -> bool:
    return (
        toleration.get("key", "") in ("", taint.key)
        and toleration.get("effect", "") in ("", taint.effect)
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
    )
