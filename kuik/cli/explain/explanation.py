"""Puts together what the webhook would do with each image of a pod, and what it did."""

from collections.abc import Iterator

import msgspec

from kuik.cli.context.pod_context import PodContext
from kuik.cli.context.pulls import ImagePull, pulls_of
from kuik.cli.context.ranking import RankedCandidate, rank_and_probe
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cli.context.subjects import NamedObject, find_subject
from kuik.cli.explain.reasons import why
from kuik.cli.reports import JsonReport
from kuik.cli.states import ImageState, Word
from kuik.documents.timestamps import parse_time
from kuik.inventory.live_pods import ContainerUse, State
from kuik.resources.model import Mirror
from kuik.resources.pods import ImageSlot, Pod, PullSecrets
from kuik.resources.templates import pod_in
from kuik.routing.attaching import attached_secrets, images_of
from kuik.routing.records import Rewrite

_RECORDED = {
    State.REWRITTEN: "kuik rewrote it at admission",
    State.CONCEDED: "kuik rewrote it, and another webhook then replaced the image",
    State.STALE: "kuik rewrote it, and the image was changed after admission",
    State.NO_ALTERNATIVES: "no candidate was available at admission",
}


class ResourceReason(JsonReport):
    """Whether one resource applies to the image, and why."""

    name: str
    applies: bool
    reason: str


class CandidateReport(JsonReport):
    """One candidate of the image: who offers it, and what its probe found."""

    reference: str
    by: str | None
    """None for the image itself."""
    image_state: ImageState
    verdict: str = "NotProbed"
    """The probe's own answer: `Available`, or the reason why not."""
    demoted: str | None = None
    credential: str | None = None
    seconds: float | None = None
    message: str = ""


class RecordReport(JsonReport):
    """What happened to a container at admission, going by the pod's annotations."""

    state: str
    running: str
    rewrite: Rewrite | None
    older_than: list[str]
    """The resources that offer a candidate and were made after the pod."""
    message: str


class Explanation(JsonReport):
    """Everything that `kuik explain` reports about one image."""

    image: str
    container: str | None = None
    resources: list[ResourceReason] = []
    candidates: list[CandidateReport] = []
    picked: str | None = None
    """What the webhook would give a new pod."""
    winner: str | None = None
    """The same, if a cold node could pull it."""
    not_routed: str | None = None
    recorded: RecordReport | None = None
    lacks_access: bool = False
    """A candidate refused, and the cluster may have a credential for it that this user has not."""
    attached_secrets: list[str] = []
    """The pull Secrets that a new pod names for a rescue, whichever candidate wins."""
    missing_secrets: list[str] = []
    """Those of them that an existing pod does not name."""


async def find_pod(snapshot: ClusterSnapshot, namespace: str, subject: NamedObject) -> Pod:
    """Returns a pod, or the template of a workload."""
    try:
        pod = pod_in(await find_subject(snapshot, namespace, subject))
    except ValueError as error:
        raise InvalidRequest(f"{subject.kind}/{subject.name}: {error}") from error
    if pod is None:
        raise InvalidRequest(f"{subject.kind}/{subject.name} has no pod template: check its apiVersion and spec")
    return pod


async def explain(
    snapshot: ClusterSnapshot, namespace: str, pod: Pod, subject: NamedObject | None, *, probe: bool
) -> list[Explanation]:
    """`subject` is what the pod comes from. None for one that is made up for an image."""
    context = await snapshot.context_of(namespace, pod)
    explanations = []
    if snapshot.api and await snapshot.find("Namespace", "", namespace) is None:
        snapshot.notes.append(f"The namespace {namespace} does not exist, so it is taken to have no labels")
    for slot, use, pull in pulls_of(pod, context, snapshot.config):
        explanation = Explanation(image=slot.image, not_routed="its image is no valid reference")
        if pull:
            explanation = await _explain(snapshot, pull, context, pod, probe)
        if not context.why_unseen:
            explanation.attached_secrets = attached_secrets(
                context.scope, images_of(pod), rescue_is_on=snapshot.config.rescue.enabled
            )
        if subject:
            explanation.container = slot.key
        if subject and subject.kind == "Pod":
            named = pod.spec.pull_secret_names if pod.spec else ()
            explanation.missing_secrets = [name for name in explanation.attached_secrets if name not in named]
            explanation.recorded = _recorded(snapshot, pod, slot, use, pull)
        explanations.append(explanation)
    return explanations


async def _explain(
    snapshot: ClusterSnapshot, pull: ImagePull, context: PodContext, pod: Pod, probe: bool
) -> Explanation:
    ranking = await rank_and_probe(snapshot, pull.offer, pull.secrets, probe=probe)
    ranked = ranking.candidates
    reasons = [
        ResourceReason(each.key, *why(each, pull.origin, pull.scope, context.namespace_labels, pod.labels))
        for each in snapshot.resources
    ]
    return Explanation(
        image=str(pull.origin),
        resources=reasons,
        candidates=[*(_report(snapshot, each, pull.secrets) for each in ranked), *_not_offered(snapshot, pull)],
        picked=ranking.picked.candidate.text if ranking.picked else None,
        winner=ranking.winner.text if ranking.winner else None,
        not_routed=pull.why_unrouted or (None if pull.offer.offered_by else "no resource offers a candidate"),
        lacks_access=any(
            each.verdict and snapshot.lacks_access(each.candidate, pull.secrets, each.verdict) for each in ranked
        ),
    )


def _not_offered(snapshot: ClusterSnapshot, pull: ImagePull) -> Iterator[CandidateReport]:
    for candidate, state, cause in snapshot.withheld(pull.offer, pull.secrets.namespace):
        yield CandidateReport(reference=candidate.text, by=candidate.by, image_state=state, demoted=cause)


def _report(snapshot: ClusterSnapshot, ranked: RankedCandidate, secrets: PullSecrets) -> CandidateReport:
    candidate, demotion, verdict = ranked
    report = CandidateReport(candidate.text, candidate.by or None, ImageState(Word.UNKNOWN), demoted=demotion)
    policy = snapshot.catalog.policies.get(candidate.by)
    if (
        not demotion
        and candidate.stored_tag
        and isinstance(policy, Mirror)
        and policy.spec.rewrite_policy != candidate.policy
    ):
        report.demoted = "the pull policy is Always, or this mirror leaves out the pod's architecture"
    if candidate.moves_to:
        report.message = "an earlier mirror, offered until the image is copied"
    if verdict is None:
        return report
    last_resort = "a last resort: it refused the credential that the node would send" if verdict.last_resort else ""
    return msgspec.structs.replace(
        report,
        image_state=snapshot.state_of(candidate, secrets, verdict),
        verdict=verdict.reason or "Available",
        credential=verdict.credential or verdict.refused or None,
        seconds=round(snapshot.probe_seconds[candidate, secrets], 3),
        message=verdict.message or last_resort or report.message,
    )


def _recorded(
    snapshot: ClusterSnapshot, pod: Pod, slot: ImageSlot, use: ContainerUse, pull: ImagePull | None
) -> RecordReport:
    created = parse_time((pod.metadata and pod.metadata.creation_timestamp) or "")
    offered_by = pull.offer.offered_by if pull else ()
    older_than = [
        resource.key
        for resource in snapshot.resources
        if resource.key in offered_by and use.state is State.UNTOUCHED
        if created and created <= (parse_time(resource.metadata.creation_timestamp or "") or 0)
    ]
    if use.is_from_earlier_mirror:
        message = "Enix's v1 or v2 rewrote it to an earlier mirror"
    elif use.state in _RECORDED:
        message = _RECORDED[use.state] + (f" ({use.rewrite.by}, {use.rewrite.policy})" if use.rewrite else "")
    elif older_than:
        message = f"nothing: the pod is older than {', '.join(older_than)}, or of the same second. Recreate it"
    elif offered_by:
        message = "nothing: its own image won at admission, or the webhook was not reached"
    else:
        message = "nothing"
    return RecordReport(
        state=use.state, running=slot.image, rewrite=use.rewrite, older_than=older_than, message=message
    )
