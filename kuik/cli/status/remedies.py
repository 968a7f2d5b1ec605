"""What would help pods that are stuck or on a fallback, in words and as a command. No I/O happens here."""

from collections.abc import Sequence
from typing import NamedTuple

from kuik.cli.context.replacement import REWRITE_AGAIN, WHY_NO_FAILBACK, Irreplaceable
from kuik.cli.status.usage import PodName

RECREATE = ["kubectl", "delete", "pod"]


class Remedy(NamedTuple):
    """What would help some pods, as a sentence and a command."""

    sentence: str
    command: list[str]


class NextPodFacts(NamedTuple):
    """What a new pod would find in place of one that cannot pull an image, as seen from here."""

    winner: str = ""
    """The source that a new pod would get."""
    is_unchanged: bool = False
    """The winner is the image that fails."""
    unasked_host: str = ""
    """The host of another source, which did not answer or wants a login that the user cannot read."""
    is_recoverable: bool = False
    lacks_other_image: bool = False
    """Another image of the pod has no winner, so a new pod would wait for that one."""
    obstacle: str = ""
    """Why a new pod may not get the winner, or not start from it: a part of kuik is not ready."""
    fix_on_node: str = ""
    """What to do if only the node fails to pull."""


def describe(pod: PodName, sentence: str = "") -> Remedy:
    return Remedy(sentence, ["kubectl", "describe", "pod", "-n", pod.namespace, pod.name])


def _explain(pod: PodName, sentence: str) -> Remedy:
    return Remedy(sentence, ["kuik", "explain", f"pod/{pod.name}", "-n", pod.namespace])


def for_stuck(
    pods: Sequence[PodName], origin: str, facts: NextPodFacts, irreplaceable: Irreplaceable | None, *, rescues: bool
) -> Remedy:
    """Returns what would help the stuck pods of one workload. `rescues` says whether rescue is on."""
    pod = pods[0]
    if not facts.winner:
        if facts.unasked_host:
            return _explain(pod, f"Another source, {facts.unasked_host}, could not be asked from here.")
        if facts.is_recoverable:
            return Remedy("No source has it, and a node has pulled it.", ["kuik", "recover", origin])
        return _explain(pod, "No other source has it.")
    if facts.obstacle:
        return Remedy(f"A new pod may not start either, since {facts.obstacle}.", ["kuik", "doctor"])
    if facts.is_unchanged:
        return describe(pod, f"It can be pulled from here, and the node will retry. {facts.fix_on_node}")
    if irreplaceable is Irreplaceable.IN_TEMPLATE:
        return _explain(pod, f"Another source has it, but the pod template names this one: {REWRITE_AGAIN}.")
    if facts.lacks_other_image:
        return _explain(pod, "Another source has it, but a new pod would find none for another of its images.")
    if irreplaceable:
        other_way = "" if rescues else ", or set rescue.enabled"
        is_job = pod.workload.split("/")[1] == "Job"
        what = "the Job, which may fail if you delete only its pod" if is_job else "the pod"
        return _explain(pod, f"Another source has it: recreate {what}{other_way}.")
    command = [*RECREATE, "-n", pod.namespace, *(each.name for each in pods)]
    return Remedy("A new pod would start from another source.", command)


def for_returned_origin(pod: PodName, irreplaceable: Irreplaceable | None) -> Remedy:
    """Returns what would bring back the pods on a fallback whose origin answers again."""
    return _explain(pod, f"{WHY_NO_FAILBACK[irreplaceable]}.") if irreplaceable else Remedy("", ["kuik", "failback"])
