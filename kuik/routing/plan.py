"""One pod's admission: what must be resolved, and what the answers change. No I/O happens here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kuik.images.node_proxies import is_name_at_node_proxy
from kuik.images.paths import is_below
from kuik.images.reference import Reference, capitalised_host, parse_reference, reference_or_none
from kuik.resources.affinity import ANY_PLATFORM, AllowedPlatforms
from kuik.resources.model import PULL_SECRET_PREFIX
from kuik.resources.pods import COPIES_FIRST, DRILL_LABEL, STATIC_POD_ANNOTATION, ImageSlot, Pod, image_slots
from kuik.routing.attaching import attached_secrets
from kuik.routing.candidates import Candidate, Offer, in_an_outage, offer_for, with_first
from kuik.routing.catalog import Scope, cached_per_catalog
from kuik.routing.earlier_rewrites import believed_rewrite
from kuik.routing.records import Records, Rewrite, read_records

MAX_IMAGES = 500


class Choice(NamedTuple):
    """What probing found for one container."""

    tried: Sequence[Candidate]
    winner: Candidate | None
    complete: bool = True
    """False when time ran out, so that having no winner says nothing."""


class Plan:
    """The routing of one pod: the images that need a choice, and the changes that the choices lead to."""

    def __init__(
        self,
        pod: Pod,
        scope: Scope,
        platforms: AllowedPlatforms,
        *,
        demote_mirror_with_pull_always: bool,
        for_rescue: bool = False,
        in_steps: bool = False,
    ) -> None:
        """With `in_steps`, the plan is complete once the caller has gone through `steps`.

        With `for_rescue`, the pod also names the pull Secrets that a rescue would need.
        """
        self.pod = pod
        self.before = read_records(pod.annotations)
        self.after = Records()
        self.open: list[tuple[ImageSlot, Offer]] = []
        self.standing: list[tuple[ImageSlot, Offer, Candidate]] = []
        """The rewrites to check against the pod's platform, which another webhook may have named since."""
        self.choices: list[Choice] = []
        self.new_images: dict[str, str] = {}
        self.rewritten: list[tuple[str, Rewrite]] = []
        self.exhausted: list[tuple[str, Offer]] = []
        self.ran_out_of_time = False
        self.attached_secrets: Sequence[str] = ()
        self._for_rescue = for_rescue
        self._scope = scope
        self._platforms = platforms
        self.injecting: list[Candidate] = []
        """The sources that the pod reads with an injected pull Secret."""
        self._claims = pod.claimed_origins() if any(each.earlier_mirrors for each in scope.mirrors) else {}
        self._on_earlier_mirrors: set[str] = set()
        refuse_too_many_images(pod)
        self._slots = image_slots(pod.spec) if pod.spec else []
        self._demotes_mirror = demote_mirror_with_pull_always
        if not in_steps:
            for _ in self.steps():
                pass

    def steps(self) -> Iterator[None]:
        for slot in self._slots:
            self._start_from_records(slot, self._demotes_mirror)
            yield
        origins = [
            *(slot.image for slot in self._slots),
            *(rewrite.origin for rewrite in self.after.rewrites.values()),
            *(offer.origin for _, offer in self.open),
        ]
        self.attached_secrets = attached_secrets(self._scope, origins, rescue_is_on=self._for_rescue)

    def _start_from_records(self, slot: ImageSlot, demote_mirror: bool) -> None:
        rewrite = self.before.rewrites.get(slot.key)
        conceded = self.before.conceded.get(slot.key)
        if conceded and not conceded.is_undone_by(slot.image):
            self._concede(slot, conceded)
        elif rewrite and rewrite.stands_for(slot.image):
            self.after.rewrites[slot.key] = rewrite
            self.injecting += _injecting_source_of(rewrite, self._scope)
            if slot.key in self.before.in_template:
                self.after.in_template[slot.key] = self.before.in_template[slot.key]
            if self._platforms.is_named and slot.image == rewrite.rewritten_to:
                self._note_standing(slot, rewrite)
        elif rewrite and self._has_a_rival(slot, rewrite):
            self._concede(slot, rewrite)
        elif slot.pull_policy != "Never":
            image = reference_or_none(slot.image)
            offer = self._offer(slot, image, demote_mirror) if image else None
            if offer and (drill := self.pod.labels.get(DRILL_LABEL)) is not None:
                offer = in_an_outage(offer, parse_reference(offer.origin), copies_first=drill.endswith(COPIES_FIRST))
            if offer:
                self.open.append((slot, offer))

    def _note_standing(self, slot: ImageSlot, rewrite: Rewrite) -> None:
        origin = reference_or_none(rewrite.origin)
        if origin and (offer := offer_to(slot, origin, self._scope, self._demotes_mirror, self._platforms)):
            self.standing += [(slot, offer, each) for each in offer.candidates if rewrite.is_to(each.by, each.text)][:1]

    def reopen(self, slot: ImageSlot, offer: Offer, source: Candidate) -> None:
        """Takes back one of `standing`, so that its container is routed again from its origin."""
        origin = self.after.rewrites.pop(slot.key).origin_as_written
        self.after.in_template.pop(slot.key, None)
        self.injecting = [each for each in self.injecting if each.text != source.text]
        self.new_images[slot.pointer] = origin
        self.open.append((slot._replace(image=origin), offer))

    def _has_a_rival(self, slot: ImageSlot, rewrite: Rewrite) -> bool:
        """Whether another webhook has chosen a third image. An injector that puts its origin back has chosen none."""
        is_from_template = slot.key in self.before.in_template or self.pod.has_record_from_template
        return not is_from_template and not rewrite.is_undone_by(slot.image)

    def _concede(self, slot: ImageSlot, rewrite: Rewrite) -> None:
        self.after.conceded[slot.key] = rewrite
        image = reference_or_none(slot.image)
        if image and is_name_at_node_proxy(image, rewrite.rewritten_to):
            # That proxy fetches kuik's image with the pod's pull Secrets.
            self.injecting += _injecting_source_of(rewrite, self._scope)

    def _offer(self, slot: ImageSlot, image: Reference, demote_mirror: bool) -> Offer | None:
        """Lists a container's candidates. One that another webhook has rewritten gets those of its origin."""
        old = believed_rewrite(self._scope, image, self._claims.get(slot.key, ()))
        if old is None:
            return offer_to(slot, image, self._scope, demote_mirror, self._platforms)
        if old.is_through_proxy:
            return None  # Only the pod's node can tell whether that proxy answers.
        self._on_earlier_mirrors.add(slot.key)
        offer = offer_to(slot, old.origin, self._scope, demote_mirror, self._platforms)
        return offer and with_first(offer, image, insecure=old.earlier_mirror.insecure)

    def settle(self, slot: ImageSlot, offer: Offer, choice: Choice) -> None:
        winner = choice.winner
        self.choices.append(choice)
        self.ran_out_of_time |= not choice.complete
        if winner is None:
            recorded = self.before.no_alternatives.get(slot.key)
            if choice.complete:
                self.after.no_alternatives[slot.key] = offer.offered_by
                if recorded is None:
                    self.exhausted.append((slot.key, offer))
            elif recorded is not None:
                self.after.no_alternatives[slot.key] = recorded
        elif winner.by:
            tried = choice.tried
            behind_original = winner is not tried[0] and any(not each.by for each in tried[: tried.index(winner)])
            policy = "OnFailure" if behind_original else winner.policy
            rewrite = Rewrite(winner.by, offer.origin, winner.text, policy, capitalised_host(slot.image))
            self.after.rewrites[slot.key] = rewrite
            self.new_images[slot.pointer] = winner.text
            if rewrite != self.before.rewrites.get(slot.key):
                self.rewritten.append((slot.key, rewrite))
            if winner.pull_secret:
                self.injecting.append(winner)
        elif slot.key in self._on_earlier_mirrors and winner.text == offer.origin:
            self.new_images[slot.pointer] = winner.text

    def pull_secrets(self) -> list[str]:
        """The injected Secret names that the pod should end up with."""
        needed = [source.pull_secret for source in self.injecting]
        present = self.pod.spec.pull_secret_names if self.pod.spec else ()
        if injected := [name for name in present if name.startswith(PULL_SECRET_PREFIX)]:
            # A pod cloned without its annotations still runs kuik's image, and would break without the name.
            images = (reference_or_none(self.new_images.get(slot.pointer, slot.image)) for slot in self._slots)
            in_use = {name for image in images if image for name in _secrets_that_read(self._scope, image)}
            needed += [name for name in injected if name in in_use]
        return list(dict.fromkeys([*needed, *self.attached_secrets]))


def refuse_too_many_images(pod: Pod) -> None:
    if spec := pod.spec:
        count = len(spec.init_containers or ()) + len(spec.containers or ())
        if count + len([volume for volume in spec.volumes or () if volume.image]) > MAX_IMAGES:
            raise ValueError(f"the pod has more than the limit of {MAX_IMAGES} containers and image volumes")


def is_routable(pod: Pod) -> bool:
    return pod.spec is not None and STATIC_POD_ANNOTATION not in pod.annotations


def _injecting_source_of(rewrite: Rewrite, scope: Scope) -> list[Candidate]:
    """Returns the source of a recorded rewrite, if it needs a pull Secret.

    It is only ever one that the recorded origin would get in this scope, so a forged record gains nothing.
    """
    origin = reference_or_none(rewrite.origin)
    offer = offer_for(scope, origin, False) if origin else None
    candidates = offer.candidates if offer else ()
    return [each for each in candidates if each.pull_secret and rewrite.is_to(each.by, each.text)]


@cached_per_catalog(4096)
def _secrets_that_read(scope: Scope, image: Reference) -> frozenset[str]:
    catalog = scope.catalog
    readers = [
        *((mirror, mirror.pull_auth) for mirror in catalog.destinations.covering(image.repository)),
        *(
            (mirror, earlier.pull_auth)
            for mirror in scope.mirrors
            for earlier in mirror.earlier_mirrors
            if is_below(image.repository, earlier.path) and earlier.pull_path in mirror.injected
        ),
        *((resource, entry.auth) for resource, _, entry in catalog.entries.covering(image.repository)),
    ]
    return frozenset(policy.pull_secret for policy, auth in readers if auth and auth.injects and scope.includes(policy))


def offer_to(
    slot: ImageSlot, image: Reference, scope: Scope, demote_mirror: bool, platforms: AllowedPlatforms = ANY_PLATFORM
) -> Offer | None:
    """Lists the candidates for one container. With the pull policy `Always`, mirrors count as `OnFailure`."""
    pulls_always = slot.pull_policy == "Always" if slot.pull_policy else image.identifier == "latest"
    mirrors_last = demote_mirror and pulls_always
    offer = offer_for(scope, image, mirrors_last, platforms.needed)
    return offer._replace(platforms=platforms) if offer and platforms != ANY_PLATFORM else offer
