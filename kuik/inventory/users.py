"""Which namespaces use each image of a mirror. Other facts leave the namespace out, so that pods can share them."""

from typing import NamedTuple

from kuik.images.reference import Reference
from kuik.inventory.facts import IMAGES
from kuik.inventory.index import Fact, Table
from kuik.inventory.live_pods import LivePod
from kuik.resources.kinds import MIRROR
from kuik.routing.catalog import Scope


class ImageUser(NamedTuple):
    """A namespace that uses an image."""

    namespace: str
    selectors_met: frozenset[str] = frozenset()
    """The selectors of `fallbackAuth` that select it."""
    digests_run: frozenset[str] = frozenset()
    """What a kubelet has run there from the origin."""


USERS = Table[Reference, ImageUser]("users")
"""The users of each image, by origin."""


def user_of(scope: Scope, pod: LivePod, origin: Reference) -> ImageUser:
    from_origin = (each for each in pod.workload.containers if each.image == origin and not each.is_digest_doubtful)
    return ImageUser(pod.namespace, scope.selectors_met, frozenset(each.digest for each in from_origin if each.digest))


def with_user_facts(facts: tuple[Fact, ...], scope: Scope, pod: LivePod) -> tuple[Fact, ...]:
    """Adds a pod's namespace to each image that the pod makes a mirror want."""
    users = [
        USERS.fact(owner, origin, user_of(scope, pod, origin))
        for owner, table, origin, _ in facts
        if table is IMAGES and owner.startswith(MIRROR.name) and isinstance(origin, Reference)
    ]
    return (*facts, *users) if users else facts
