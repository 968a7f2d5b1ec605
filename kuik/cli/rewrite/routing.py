"""Routes one object's images, with the webhook's own plan and patch."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import jsonpatch

from kuik.cli.context.concurrency import PROBES_AT_ONCE
from kuik.cli.context.inputs import bare_pod, locating_errors, name_of
from kuik.cli.context.mentions import (
    image_fields,
    images_in_settings,
    is_left_to_istio,
    left_out_note,
    unclear_note,
)
from kuik.cli.context.pod_context import PodContext
from kuik.cli.context.ranking import first_available
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.reports import JsonReport
from kuik.credentials.attempts import each_of
from kuik.documents.files import Document
from kuik.documents.transforms import DROPPED, Transform, transform
from kuik.images.reference import Reference, is_template, is_unbuilt, reference_or_none
from kuik.registry.errors import RegistryError
from kuik.resources.model import Mirror
from kuik.resources.pods import ImageSlot, Pod, image_slots
from kuik.resources.templates import dig, has_containers, pod_in, template_path
from kuik.routing.candidates import Candidate, Offer, offer_for, sole_offer
from kuik.routing.patch import PatchOperation, patch_for, undo_patch
from kuik.routing.plan import Choice, Plan, offer_to
from kuik.runtime.progress import ShowProgress, counting
from kuik.runtime.tasks import for_each


class RewriteOptions(NamedTuple):
    """The flags of `kuik rewrite` that decide how images are routed."""

    namespace: str
    rules: Sequence[Transform]
    probe: bool
    pin: bool
    inject: bool


class RoutedImage(JsonReport):
    """What one image of an object was routed to, for the report."""

    object: str
    image: str
    result: str | None
    """None when nothing is available, and the image stays."""
    message: str = ""


class ObjectRouter:
    """Routes the images of one Kubernetes object, and collects what was chosen for each."""

    def __init__(self, snapshot: ClusterSnapshot, options: RewriteOptions, item: dict[str, Any]) -> None:
        self.outcomes: list[RoutedImage] = []
        self._snapshot = snapshot
        self._notes = snapshot.notes
        self._options = options
        self._item = item
        self._routed_texts: set[str] = set()
        self.name, self._namespace = name_of(item, options.namespace)
        self._demote_mirror = snapshot.config.webhook.demote_mirror_with_pull_policy_always

    async def run(self) -> Any:
        """The new object, or DROPPED. Raises ValueError for one that is not valid."""
        item = await transform(self._item, self._options.rules, self._route_text)
        if item is not DROPPED and not isinstance(item, dict):
            raise ValueError("a rule replaces it with something that is no object: give that rule a path")
        if item is not DROPPED and (pod := pod_in(item)) and pod.spec:
            item = copy.deepcopy(item)
            _, namespace = name_of(item, self._options.namespace)
            await self._route_template(dig(item, *template_path(item) or ()), pod, namespace)
        elif not self._routed_texts and has_containers(item):
            self._notes.append(f"{self.name} has containers, and is of no built-in kind: see --rules")
        elif item is not DROPPED and (unrouted := self._unrouted_fields()):
            self._notes.append(
                f"{self.name} is of no built-in kind, and was left with {', '.join(unrouted)}: see --rules"
            )
        left_out = [image for image in images_in_settings(self._item) if image not in self._routed_texts]
        if left_out and item is not DROPPED:
            self._notes.append(left_out_note(self.name, left_out))
        return item

    def _report(self, image: str, result: str | None, message: str) -> None:
        self.outcomes.append(RoutedImage(object=self.name, image=image, result=result, message=message))

    def _unrouted_fields(self) -> list[str]:
        fields = image_fields(self._item)
        images = filter(reference_or_none, fields.plain + fields.unclear)
        return [each for each in images if each not in self._routed_texts]

    async def _route_template(self, template: dict[str, Any], pod: Pod, namespace: str) -> None:
        context = await self._snapshot.context_of(namespace, pod)
        if context.why_unseen:
            return
        jsonpatch.apply_patch(template, undo_patch(pod), in_place=True)
        pod = pod_in({"apiVersion": "v1", "kind": "PodTemplate", "template": template}) or pod
        assert pod.spec is not None
        plan = Plan(pod, context.scope, context.platforms, demote_mirror_with_pull_always=self._demote_mirror)
        winners: dict[str, Candidate | None] = {}
        for slot, offer in plan.open:
            if is_left_to_istio(slot):
                continue
            choice = await self._choose(offer, context, may_inject=bool(pod.spec.pull_secret_names))
            plan.settle(slot, offer, choice)
            winners[slot.key] = choice.winner
        plan.after.in_template = {key: rewrite.rewritten_to for key, rewrite in plan.after.rewrites.items()}
        self._keep_service_accounts_secrets(plan)
        jsonpatch.apply_patch(template, patch_for(plan), in_place=True)
        for _, made in plan.rewritten:
            if isinstance(by := self._snapshot.catalog.policies[made.by], Mirror) and not by.tracks_workloads:
                self._notes.append(
                    f"{by.key} keeps a copy only for its retention after the last pod: see trackWorkloads"
                )
        for slot in image_slots(pod.spec):
            text = plan.new_images.get(slot.pointer, slot.image)
            if is_left_to_istio(slot) or (text and reference_or_none(text) is None):
                self._notes.append(unclear_note(self.name, [text]))
                continue
            rewrite = plan.after.rewrites.get(slot.key)
            if self._options.pin and slot.pull_policy != "Never" and winners.get(slot.key, True):
                text = await self._pinned(text, rewrite.origin if rewrite else text, context)
            if text != slot.image:
                patch = [{"op": "replace", "path": slot.pointer, "value": text}, *_keeping_pull_policy(slot, text)]
                jsonpatch.apply_patch(template, patch, in_place=True)

    def _keep_service_accounts_secrets(self, plan: Plan) -> None:
        """Attaches no Secret to a template that would name none, since its pods would lose their ServiceAccount's."""
        attached = plan.attached_secrets
        plan.attached_secrets = ()
        if plan.pull_secrets() or (plan.pod.spec and plan.pod.spec.pull_secret_names):
            plan.attached_secrets = attached
        elif attached:
            self._notes.append(
                f"{', '.join(attached)} is left for the webhook to attach where a template names no pull Secret: "
                "naming it would take away those of the ServiceAccount"
            )

    async def _route_text(self, text: str) -> str:
        """Routes an image that a rule found outside a pod template.

        There is no pod here to carry a record, or the name of a Secret.
        """
        if is_template(text) or is_unbuilt(text):
            self._notes.append(unclear_note(self.name, [text]))
            return text
        if (image := reference_or_none(text)) is None:
            raise ValueError("an `image: route` rule leads to text that is no image: check its path")
        context = await self._snapshot.context_of(self._namespace, bare_pod(self._item, text))
        routed = text
        self._routed_texts.add(text)
        if offer := offer_to(ImageSlot("", text, None, ""), image, context.scope, self._demote_mirror):
            if (winner := (await self._choose(offer, context, may_inject=False)).winner) is None:
                return text
            routed = winner.text if winner.by else text
        if self._options.pin:
            routed = await self._pinned(routed, text, context)
        if _loses_always(text, routed):
            self._notes.append(
                f"{self.name}: a rule routes {text}, whose new name is not pulled `Always` by default: set the policy"
            )
        return routed

    async def _choose(self, offer: Offer, context: PodContext, *, may_inject: bool) -> Choice:
        # A manifest outlives a move, so it never names an earlier mirror.
        offer = offer._replace(candidates=tuple(each for each in offer.candidates if not each.moves_to))
        usable = tuple(each for each in offer.candidates if may_inject or self._options.inject or not each.pull_secret)
        order, winner = await first_available(
            self._snapshot, offer._replace(candidates=usable), context.secrets, probe=self._options.probe
        )
        ahead = offer.candidates[: offer.candidates.index(winner)] if winner else offer.candidates
        skipped = [each.text for each in ahead if each not in usable]
        notes = [] if winner else ["no candidate is available"]
        if skipped:
            notes.append(f"{skipped[0]} needs a pull Secret, and so --inject")
        if winner and winner.pull_secret and not may_inject and context.secrets.names:
            notes.append(
                f"the pod no longer gets its ServiceAccount's {', '.join(context.secrets.names)}: name them too"
            )
        self._report(offer.origin, winner.text if winner else None, "; ".join(notes))
        # A template outlives an outage, so it does not record that nothing was available.
        return Choice(order, winner, complete=winner is not None)

    async def _pinned(self, text: str, origin: str, context: PodContext) -> str:
        """Appends an image's digest to it. A signature verifier does the same, so the record stays valid."""
        image = reference_or_none(text)
        if image is None or image.digest:
            return text
        candidate = self._candidate_for(image, origin, context)
        verdict = await self._snapshot.probe(candidate, context.secrets)
        digest = verdict.digest
        problem = verdict.message
        if verdict.is_available and not digest:
            credentials = each_of(await self._snapshot.order.for_node(candidate, context.secrets))
            try:
                source = await self._snapshot.user_access.open_image(image, candidate.insecure, credentials)
                digest = source.manifest.digest
            except RegistryError as error:
                problem = error.message
        result = f"{text}@{digest}" if digest else None
        self._report(text, result, problem and f"not pinned: {problem}")
        return result or text

    def _candidate_for(self, image: Reference, origin: str, context: PodContext) -> Candidate:
        """Finds the candidate for an image, so that it has the credential of the resource that offers it."""
        offer = offer_for(context.scope, reference_or_none(origin) or image, False)
        offered = (each for each in offer.candidates if each.reference == image) if offer else iter(())
        return next(offered, sole_offer(context.scope, image).candidates[0])


def _loses_always(old_image: str, new_image: str) -> bool:
    """Whether only the old image is pulled `Always` by default. `app@sha256:…` is not, and `app:latest@sha256:…` is."""
    old = reference_or_none(old_image)
    new = reference_or_none(new_image)
    return old is not None and new is not None and old.tag == "latest" and new.tag != "latest"


def _keeping_pull_policy(slot: ImageSlot, new_image: str) -> list[PatchOperation]:
    """Writes out the `Always` that `:latest` has by default, when the new image would not get it."""
    if slot.pull_policy or not _loses_always(slot.image, new_image):
        return []
    parent, _, field = slot.pointer.rpartition("/")
    policy_field = "imagePullPolicy" if field == "image" else "pullPolicy"
    return [{"op": "add", "path": f"{parent}/{policy_field}", "value": "Always"}]


async def route_all(
    snapshot: ClusterSnapshot,
    options: RewriteOptions,
    documents: Sequence[Document],
    items: Sequence[Any],
    report: ShowProgress,
) -> tuple[list[Any], list[RoutedImage]]:
    """The new objects and what was chosen, both in the order of the input."""
    routers = [ObjectRouter(snapshot, options, item) for item in items]
    results = list(items)
    step = counting(report, len(items))

    async def route(index: int) -> None:
        with locating_errors(documents[index], routers[index].name):
            results[index] = await routers[index].run()
        step()

    await for_each(range(len(items)), route, at_once=PROBES_AT_ONCE)
    return results, [outcome for router in routers for outcome in router.outcomes]
