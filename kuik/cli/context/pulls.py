"""The pulls that a pod would cause if it were created now, and which of them need no second source."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kuik.cli.context.pod_context import PodContext
from kuik.cli.lint.patterns import can_match_an_image
from kuik.config.schema import Config
from kuik.images.reference import Reference
from kuik.inventory.live_pods import ContainerUse, State, use_of, with_origin
from kuik.resources.pods import ImageSlot, Pod, PullSecrets, image_slots
from kuik.routing.candidates import Offer, in_an_outage, sole_offer
from kuik.routing.catalog import Scope
from kuik.routing.plan import offer_to
from kuik.routing.records import read_records


class ImagePull(NamedTuple):
    """One image that a pod would pull, with its candidates and the pod's pull Secrets."""

    origin: Reference
    offer: Offer
    scope: Scope
    secrets: PullSecrets
    why_unrouted: str
    """Why the webhook leaves it alone whatever the resources offer."""


def container_uses(pod: Pod, context: PodContext) -> Iterator[tuple[ImageSlot, ContainerUse]]:
    """Yields each image of a pod, with its origin."""
    records = read_records(pod.annotations)
    claims = pod.claimed_origins()
    if pod.spec is None:
        return
    for slot in image_slots(pod.spec):
        yield (
            slot,
            with_origin(context.scope, use_of(slot, records, claims.get(slot.key, ())), context.template.get(slot.key)),
        )


def pulls_of(
    pod: Pod, context: PodContext, config: Config
) -> Iterator[tuple[ImageSlot, ContainerUse, ImagePull | None]]:
    """Yields each image of a pod with its pull. The pull is None for an image that does not parse."""
    scope = context.scope
    for slot, use in container_uses(pod, context):
        if use.origin is None:
            yield slot, use, None
            continue
        why = context.why_unseen
        if slot.pull_policy == "Never":
            why = "its pull policy is Never"
        elif use.state is State.CONCEDED:
            why = "another webhook replaces kuik's image"
        demote_mirror = config.webhook.demote_mirror_with_pull_policy_always
        offer = None if why else offer_to(slot, use.origin, scope, demote_mirror, context.platforms)
        yield slot, use, ImagePull(use.origin, offer or sole_offer(scope, use.origin), scope, context.secrets, why)


class LeftOut(NamedTuple):
    """Why an image needs no second source, as one stable word and for people."""

    cause: str
    summary: str


def why_left_out(pull: ImagePull) -> LeftOut | None:
    if in_an_outage(pull.offer, pull.origin):
        return None
    routing = (each for each in pull.scope.mirrors if each.spec.rewrite_policy != "None" and not each.deleting)
    if any(each.is_on_host_of(pull.origin) for each in routing):
        return LeftOut("InMirrorRegistry", f"These are in {pull.origin.host}, the registry that a mirror relies on.")
    excluding = next((each for each in pull.scope.mirrors if each.exclusion_of(pull.origin)), None)
    if excluding and _takes_any_image(excluding.spec.include_images) and not pull.scope.mirrors_of(pull.origin):
        return LeftOut("Excluded", f"{excluding.key} leaves these out: its {excluding.exclusion_of(pull.origin)}.")
    return None


@lru_cache(maxsize=64)
def _takes_any_image(included: tuple[str, ...]) -> bool:
    """Globs that can match no image at all are a mistake, so what they leave out is not left out on purpose."""
    return not included or any(map(can_match_an_image, included))
