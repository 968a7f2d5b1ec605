"""Decides which origin to believe for a container that an earlier mirror's own webhook has rewritten."""

from collections.abc import Iterable
from typing import NamedTuple

from kuik.images.node_proxies import is_name_at_node_proxy
from kuik.images.reference import Reference, reference_or_none
from kuik.resources.earlier_mirror import EarlierMirror, Ownership
from kuik.routing.catalog import Scope


class OldRewrite(NamedTuple):
    """A rewrite by such a webhook that kuik believes."""

    origin: Reference
    earlier_mirror: EarlierMirror
    is_through_proxy: bool
    """The pod names a proxy on its node, and not the earlier mirror itself."""


def may_be_rewritten(scope: Scope, images: Iterable[Reference | None]) -> bool:
    """Whether one of a pod's images is in such a mirror, so that only its template may have the origin."""
    foreign = [each for mirror in scope.mirrors for each in mirror.earlier_mirrors if each.has_own_webhook]
    if not foreign:
        return False
    cluster_id = scope.catalog.cluster_id
    return any(each.owns(image, cluster_id) is not Ownership.NO for image in images if image for each in foreign)


def believed_rewrite(scope: Scope, image: Reference, claims: tuple[str, ...]) -> OldRewrite | None:
    """Returns the claimed origin that `image` is the name of, in an earlier mirror of a mirror that selects the pod."""
    for written in claims:
        if (origin := reference_or_none(written)) is None:
            continue
        for earlier in (each for mirror in scope.mirrors for each in mirror.earlier_mirrors):
            is_through_proxy = earlier.has_node_proxy and is_name_at_node_proxy(image, written)
            if is_through_proxy or image == earlier.name_of(origin, scope.catalog.cluster_id):
                return OldRewrite(origin, earlier, is_through_proxy)
    return None
