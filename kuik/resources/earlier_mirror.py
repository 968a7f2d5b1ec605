"""An entry of `spec.copyFrom` as kuik uses it: a mirror from before this one, which is only ever read.

Its layout is read here alone. Routing, the records and the reconciler ask what it does, and not whose format it has.
"""

from enum import Enum, auto

import msgspec

from kuik.images.earlier_names import V1_PROXY, Layout, earlier_name, origin_of_earlier_name
from kuik.images.hosts import is_qualified, is_service_name
from kuik.images.naming import is_anchor_tag, is_cluster_tag, may_name_copy, origin_of_copy, repository_key
from kuik.images.node_proxies import may_be_node_proxy
from kuik.images.paths import is_below, without_default_port
from kuik.images.reference import MAX_PATH_LENGTH, Reference
from kuik.resources.auth import Auth


class Ownership(Enum):
    """Whether a name is that of an earlier mirror's image."""

    YES = auto()
    POSSIBLY = auto()
    """It looks like something else, such as a signature or a copy of kuik's. But Enix's names have no mark."""
    NO = auto()


class EarlierMirror(msgspec.Struct, frozen=True, kw_only=True):
    """Where an earlier mirror is, how it names its copies, and how the reconciler and the nodes reach it."""

    path: str
    layout: Layout
    cluster_id: str | None
    """None stands for this cluster's."""
    insecure: bool
    auth: Auth | None
    """What the reconciler reads it with."""
    pull_auth: Auth | None
    """What a node has for it."""
    pull_path: str
    """The path under which the mirror's pull Secret has that credential."""
    destination_path: str
    """The destination of the mirror that copies from it."""
    has_destinations_names: bool
    """Its path and layout are those of the mirror's destination, so only an ID can tell the two apart."""

    @property
    def host(self) -> str:
        return self.path.partition("/")[0]

    @property
    def has_own_webhook(self) -> bool:
        """Whether pods were sent to it without kuik's record of their origins."""
        return self._is_enix

    @property
    def drops_platforms(self) -> bool:
        """Whether a copy there may lack platforms without saying so."""
        return self._is_enix

    @property
    def has_node_proxy(self) -> bool:
        return self.layout == "EnixV1"

    @property
    def _is_enix(self) -> bool:
        return self.layout in ("EnixV1", "EnixV2")

    @property
    def drops_host(self) -> bool:
        """Whether two origins can have one name there."""
        return self.layout == "EnixV2"

    @property
    def serves_nodes(self) -> bool:
        """Whether nodes can reach it. They reached v1's own registry only through v1's proxy."""
        return not (self.has_node_proxy and is_service_name(self.host))

    def is_destination(self, own_id: str) -> bool:
        """Whether the entry only names the mirror itself, as one that a fleet shares does in one of its clusters."""
        return self.has_destinations_names and self.cluster_id in (None, own_id)

    def name_of(self, origin: Reference, own_id: str) -> Reference | None:
        """Returns the name by which it would serve an image, or None if there can be none."""
        if self.is_destination(own_id):
            return None
        name = earlier_name(origin, self.path, self.layout, self.cluster_id or own_id)
        return name if name and len(name.repository) <= MAX_PATH_LENGTH else None

    def origin_of(self, name: Reference, own_id: str) -> Reference | None:
        """Returns the origin of one of its tags, if the name alone says that."""
        return origin_of_earlier_name(name, self.path, self.layout, self.cluster_id or own_id)

    def is_same_as(self, other: "EarlierMirror") -> bool:
        """Whether another mirror's entry names the same copies."""
        is_same_path = without_default_port(self.path) == without_default_port(other.path)
        return is_same_path and self.layout == other.layout

    def has_in_path(self, name: Reference) -> bool:
        """Whether a repository goes when the earlier mirror does, whoever has written to it."""
        return is_below(repository_key(name), without_default_port(self.path))

    def owns(self, name: Reference, own_id: str) -> Ownership:
        """Says whether a stored tag, or the image of a pod, is one of its images."""
        is_through_proxy = self.has_node_proxy and may_be_node_proxy(name.host)
        if self.is_destination(own_id) or not (is_through_proxy or self.has_in_path(name)):
            return Ownership.NO
        if not self._is_enix:
            return Ownership.YES if may_name_copy(name, self.cluster_id or own_id) else Ownership.NO
        if is_anchor_tag(name.tag) or self._looks_like_kuiks(name, own_id):
            return Ownership.POSSIBLY
        if self.has_in_path(name) or name.host == V1_PROXY:
            return Ownership.YES
        # Another port may be a registry on the node, whose paths seldom start with a host.
        first, slash, _ = name.path.partition("/")
        return Ownership.YES if slash and is_qualified(first) else Ownership.POSSIBLY

    def _looks_like_kuiks(self, name: Reference, own_id: str) -> bool:
        """Whether a tag is this cluster's, or another cluster's in a destination that shares v2's path.

        v1's names start with a host as kuik's do, so there `17.0.9_9-jre` could not be told from another cluster's.
        """
        if is_cluster_tag(name.tag, own_id):
            return True
        cluster_id = name.tag.rpartition("_")[2]
        return self.drops_host and origin_of_copy(name, self.destination_path, cluster_id) is not None
