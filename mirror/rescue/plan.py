"""Lists what a container that cannot pull its image may try, and builds the patch. No I/O happens here."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kuik.images.reference import capitalised_host, reference_or_none
from kuik.inventory.live_pods import State, use_of, with_origin
from kuik.resources.known_nodes import KnownNodes
from kuik.resources.pods import FailedPull, ImageSlot, Pod, image_slots, images_named_in
from kuik.routing.candidates import Candidate, Offer
from kuik.routing.catalog import Scope
from kuik.routing.patch import PatchOperation, annotation_operations
from kuik.routing.plan import is_routable, offer_to
from kuik.routing.records import Rewrite, read_records

PROBE_DEADLINE = 8.0


class StuckContainer(NamedTuple):
    """A container that cannot pull its image, with the candidates that are left to try."""

    slot: ImageSlot
    failed: tuple[str, ...]
    """Every image that it could not pull, the present one last."""
    offer: Offer
    """The untried candidates, with the credentials that this pod has."""
    with_new_secret: Offer
    """The candidates whose pull Secret a new pod would get, and this one cannot."""
    own_image: Offer
    """Its original image, to return to after a rescue that did not help, as the kubelet would have kept trying it."""


class ContainerSources(NamedTuple):
    """The available source of a container that waits for its image."""

    stuck: StuckContainer
    in_place: Candidate | None
    for_new_pod: Candidate | None = None
    """Set if the pod has no untried source: one whose pull Secret only a new pod can get."""


def stuck_containers(
    pod: Pod, scope: Scope, template: Mapping[str, str], demote_mirror: bool, nodes: KnownNodes
) -> Iterator[StuckContainer]:
    """Yields the containers that cannot pull their image, and those that may find the pod lacking a Secret later.

    The latter wait behind an init container, and have no `failed` image. Once that starts, the pod is never evicted.
    """
    if pod.spec is None or not is_routable(pod) or pod.is_terminating:
        return
    records = read_records(pod.annotations)
    claims = pod.claimed_origins()
    failures = pod.failed_pulls
    secrets = pod.spec.pull_secret_names
    statuses = {} if pod.has_started_a_container else pod.container_statuses
    waiting_for_init = {name for name, each in statuses.items() if each.waiting_reason == "PodInitializing"}
    for slot in image_slots(pod.spec):
        use = with_origin(scope, use_of(slot, records, claims.get(slot.key, ())), template.get(slot.key))
        earlier = records.failed_pulls.get(slot.key, ())
        is_next = slot.key in waiting_for_init and slot.pull_policy != "Never"
        has_failed = slot.key in failures and _is_about(failures[slot.key], slot.image, is_first=not earlier)
        if not (has_failed or is_next) or use.state is State.CONCEDED or use.origin is None:
            continue
        # A digest that was appended to a rewrite applies to every other source too.
        origin = replace(use.origin, digest=use.image.digest) if use.image else use.origin
        if (offer := offer_to(slot, origin, scope, demote_mirror, pod.spec.platforms_on(nodes))) is None:
            continue
        failed = tuple(dict.fromkeys((*earlier, str(use.image)))) if has_failed else ()
        own = tuple(
            each for each in offer.candidates if not each.by and each.text in earlier and each.reference != use.image
        )
        untried = [each for each in offer.candidates if each.text not in failed]
        lacking = tuple(each for each in untried if each.pull_secret and each.pull_secret not in secrets)
        if not has_failed and not lacking:
            continue
        usable = (
            replace(each, auth=None, pull_secret="", injected_path="") if each in lacking else each for each in untried
        )
        yield StuckContainer(
            slot,
            failed,
            offer._replace(candidates=tuple(usable)),
            offer._replace(candidates=lacking),
            offer._replace(candidates=own),
        )


def _is_about(failure: FailedPull, image: str, *, is_first: bool) -> bool:
    """Whether a failure is about the container's present image.

    After a change, the kubelet shows the new image with the old one's error until it has tried again.
    """
    if named := images_named_in(failure.message):
        return reference_or_none(image) in named
    return is_first or (not failure.message and failure.image == image)


def rescue_patch(pod: Pod, moves: Sequence[tuple[StuckContainer, Candidate]]) -> list[PatchOperation]:
    """Builds the patch that gives stuck containers their new images.

    The API server refuses it if the pod has changed in any way since it was read.
    """
    assert pod.metadata is not None
    before = read_records(pod.annotations)
    after = read_records(pod.annotations)
    patch: list[PatchOperation] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": pod.metadata.resource_version}
    ]
    for (slot, failed, offer, *_), winner in moves:
        rewrite = before.rewrites.get(slot.key)
        host = capitalised_host(rewrite.origin_as_written if rewrite and rewrite.stands_for(slot.image) else slot.image)
        image = f"{host}/{winner.text.partition('/')[2]}" if host and not winner.by else winner.text
        patch.append({"op": "replace", "path": slot.pointer, "value": image})
        after.failed_pulls[slot.key] = failed
        after.no_alternatives.pop(slot.key, None)
        after.rewrites.pop(slot.key, None)
        after.conceded.pop(slot.key, None)
        if winner.by:
            policy = "OnFailure" if offer.origin in failed else winner.policy
            after.rewrites[slot.key] = Rewrite(winner.by, offer.origin, winner.text, policy, host)
    return patch + annotation_operations(pod, before, after)
