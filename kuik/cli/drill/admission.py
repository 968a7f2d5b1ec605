"""Shows with dry runs what admission would make of a workload's pod in an outage."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from kuik.cli.context.pulls import ImagePull, pulls_of, why_left_out
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.temporary_pods import admitted_or_refused
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.drill.pods import DrillSetting, trial_pod, with_small_resources
from kuik.cli.drill.report import StepVerdict
from kuik.cli.drill.templates import DrilledWorkload
from kuik.cli.states import Word
from kuik.cluster.api import Api, ApiError
from kuik.inventory.live_pods import ContainerUse, State
from kuik.resources.pods import ImageSlot
from kuik.routing.candidates import in_an_outage

PASSED = StepVerdict(Word.PROTECTED)
OVER_QUOTA = "OverQuota"
_NO_ROOM = "These were not tried, since the namespace's quota has no room for a pod. Raise it for the drill."
_DENIED = "A policy would deny these pods in an outage. Let it allow the mirror's images and kuik's pull Secret."
_ALWAYS_DENIED = "You could not create these pods without an outage either, so their admission is not tried."
_NO_SOURCE = "The webhook finds no other source: there is no copy yet, or it cannot reach it. See `kuik status`."
_NOT_CALLED = "The webhook did not reroute these. See `kuik doctor`, and that the chart is as new as this command."


class AdmittedImage(NamedTuple):
    """What became of one image of a workload's pod."""

    workload: DrilledWorkload
    origin: str
    """As the pod writes it. Empty if the whole pod is refused."""
    verdict: StepVerdict
    source: str = ""
    container: Mapping[str, Any] | None = None
    """None for an image volume."""
    spec: Mapping[str, Any] = MappingProxyType({})
    """That of the admitted pod. Admission may add tolerations and a node selector."""
    copies_first: bool = False
    is_ahead_of_copy: bool = False
    """The source is an alternative, and a mirror offers the image too."""


async def admit(
    snapshot: ClusterSnapshot, api: Api, workload: DrilledWorkload, setting: DrillSetting
) -> list[AdmittedImage]:
    """Returns what each image gets when its origin is down, and then the copies that alternatives stand before."""
    images = await _admit_once(snapshot, api, workload, setting)
    if any(each.is_ahead_of_copy for each in images):
        seen = {(each.origin, each.source) for each in images}
        with_copies = await _admit_once(snapshot, api, workload, setting._replace(copies_first=True))
        images += [each for each in with_copies if (each.origin, each.source) not in seen]
    return images


async def _admit_once(
    snapshot: ClusterSnapshot, api: Api, workload: DrilledWorkload, setting: DrillSetting
) -> list[AdmittedImage]:
    """Returns each image of the admitted pod, those that other webhooks add included."""
    admitted = await _try(api, trial_pod(workload.template, setting), setting)
    if isinstance(admitted, ApiError):
        if is_over_quota(admitted):
            return [AdmittedImage(workload, "", no_room(admitted))]
        control = await _try(api, trial_pod(workload.template, setting, in_outage=False), setting)
        if isinstance(control, ApiError):
            return [
                AdmittedImage(workload, "", StepVerdict(Word.UNKNOWN, "NotTried", _ALWAYS_DENIED, words_of(control)))
            ]
        return [AdmittedImage(workload, "", denial(admitted))]
    spec = admitted.item["spec"]
    containers = {each["name"]: each for each in (*spec.get("initContainers", ()), *spec["containers"])}
    context = await snapshot.context_of(setting.namespace, admitted.pod)
    images = []
    for slot, use, pull in pulls_of(admitted.pod, context, snapshot.config):
        is_rerouted = use.state is State.REWRITTEN and use.rewrite is not None
        origin = use.rewrite.origin_as_written if use.rewrite else slot.image
        source = use.running if is_rerouted else ""
        copies = [each.text for each in pull.offer.candidates if each.stored_tag] if pull else []
        verdict = verdict_on(slot, use, pull)
        if pull and use.state is State.NO_ALTERNATIVES and (why := snapshot.why_not_ready(pull.offer.offered_by)):
            verdict = verdict._replace(summary=f"The webhook finds no other source, and {why}. See `kuik doctor`.")
        images.append(
            AdmittedImage(
                workload,
                origin,
                verdict,
                source,
                containers.get(slot.key),
                spec,
                setting.copies_first,
                is_ahead_of_copy=bool(source and copies and source not in copies),
            )
        )
    return images


def verdict_on(slot: ImageSlot, use: ContainerUse, pull: ImagePull | None) -> StepVerdict:
    """Says whether an admitted container would get its image without its origin."""
    if use.state is State.REWRITTEN:
        return PASSED
    if pull is None:
        return StepVerdict(Word.NOT_PROTECTED, "InvalidImageName", "These are no valid references.")
    if slot.pull_policy == "Never":
        return StepVerdict("skipped", "NeverPulled", "The pull policy of these is Never.")
    if use.state is not State.CONCEDED and (left_out := why_left_out(pull)):
        return StepVerdict("skipped", *left_out)
    if pull.why_unrouted:
        return StepVerdict(Word.NOT_PROTECTED, "NotRouted", f"kuik does not route these: {pull.why_unrouted}.")
    if in_an_outage(pull.offer, pull.origin) is None:
        return StepVerdict(
            Word.NOT_PROTECTED, "NoCandidate", "No ImageMirror or ImageAlternative offers another source."
        )
    return not_rerouted(use)


def not_rerouted(use: ContainerUse) -> StepVerdict:
    if use.state is State.NO_ALTERNATIVES:
        return StepVerdict(Word.NOT_PROTECTED, "NoSource", _NO_SOURCE)
    return StepVerdict(Word.NOT_PROTECTED, "WebhookMissed", _NOT_CALLED)


def denial(error: ApiError) -> StepVerdict:
    return StepVerdict(Word.NOT_PROTECTED, "Denied", _DENIED, words_of(error))


def no_room(error: ApiError) -> StepVerdict:
    return StepVerdict(Word.UNKNOWN, OVER_QUOTA, _NO_ROOM, words_of(error))


def words_of(error: ApiError) -> str:
    """An error without the request that it answers."""
    return str(error).partition(f": {error.status} ")[2] or str(error)


def is_over_quota(error: ApiError) -> bool:
    return "exceeded quota" in str(error)


async def _try(api: Api, pod: dict[str, Any], setting: DrillSetting) -> WholePod | ApiError:
    answer = await admitted_or_refused(api, pod, setting.namespace)
    if isinstance(answer, ApiError) and is_over_quota(answer):
        smaller = await admitted_or_refused(api, with_small_resources(pod), setting.namespace)
        return smaller if isinstance(smaller, WholePod) else answer
    return answer
