"""Each way in which an image can lack a second source, with the words for it and the command to run next."""

import json
from enum import IntEnum
from typing import NamedTuple

from kuik.cli.context.pod_context import STATIC_POD
from kuik.cli.context.pull_errors import summary_of
from kuik.cli.context.pulls import LeftOut
from kuik.copies.privacy import WAYS_OUT
from kuik.resources.copies import Cause, CopyVerdict, Unprotected
from kuik.routing.candidates import Candidate
from kuik.routing.probing.probe import Verdict

WATCH = ("kuik", "status", "--watch")
ONLY_ON_NODES = "OnlyOnNodes"
UNPROTECTABLE = ("StaticPod", Unprotected.NEEDED_TO_START)
LEFT_OUT = ("InMirrorRegistry", "Excluded")
"""These causes and the `UNPROTECTABLE` ones are no findings, except when the user asks what a host would take along."""


class CoverageState(IntEnum):
    """Whether an image has a source left if a registry dies, ordered from good to bad."""

    COVERED = 0
    UNKNOWN = 1
    WAITING = 2
    NONE = 3


class Assessment(NamedTuple):
    """The coverage of one pull, with its cause and the number of copies that it still waits for."""

    state: CoverageState
    reason: str = ""
    cause: str = ""
    summary: str = ""
    next: tuple[str, ...] = ()
    """Empty where `kuik explain` is the next step."""
    copies_to_make: int = 0


COVERED = Assessment(CoverageState.COVERED)


def _describe(candidate: Candidate) -> tuple[str, ...]:
    return ("kubectl", "describe", candidate.by.lower())


def _patch(candidate: Candidate, **spec: object) -> tuple[str, ...]:
    return ("kubectl", "patch", candidate.by.lower(), "--type=merge", "-p", json.dumps({"spec": spec}))


def not_routed(why: str) -> Assessment:
    return Assessment(CoverageState.NONE, why, "NotRouted", f"kuik does not route these: {why}.")


def static_pod() -> Assessment:
    summary = (
        "Static pods never pass the webhook. Put these in the nodes' disk image, name a registry that stays up in "
        "their files, or use kuik's node proxy."
    )
    return Assessment(CoverageState.NONE, STATIC_POD, "StaticPod", summary)


def left_out(why: LeftOut) -> Assessment:
    return Assessment(CoverageState.NONE, why.summary, why.cause, why.summary)


def source_down(waiting: Assessment, host: str) -> Assessment:
    summary = f"These cannot be copied until {host} answers again. Do not drain the nodes that have them."
    return waiting._replace(summary=summary, next=("kuik", "recover", "--all"), copies_to_make=0)


def source_lacks(waiting: Assessment, host: str) -> Assessment:
    summary = f"These cannot be copied while {host} does not have them. Check their names, or push them."
    return waiting._replace(summary=summary, next=(), copies_to_make=0)


def no_candidate() -> Assessment:
    summary = "No ImageMirror or ImageAlternative offers another source."
    return Assessment(CoverageState.NONE, "no resource offers a candidate", "NoCandidate", summary)


def same_host() -> Assessment:
    summary = "Every source is on a host that would be gone."
    return Assessment(CoverageState.NONE, "every candidate is on that host", "SameHost", summary)


def cannot_ask(candidate: Candidate, verdict: Verdict) -> Assessment:
    reason = f"{candidate.text} could not be asked from here: {verdict.message}"
    summary = f"{candidate.reference.host} could not be asked from here ({verdict.reason}), so these may be protected."
    return Assessment(CoverageState.UNKNOWN, reason, "CannotAsk", summary)


def cannot_check(candidate: Candidate, verdict: CopyVerdict) -> Assessment:
    summary = f"The copies of {candidate.by} could not be checked, so these may be protected."
    return Assessment(CoverageState.UNKNOWN, f"{candidate.text}: {verdict.message}", verdict.cause, summary)


def destination_down(candidate: Candidate, verdict: CopyVerdict) -> Assessment:
    summary = f"The copies of {candidate.by} are of no use now, since {verdict.message}."
    return Assessment(CoverageState.NONE, verdict.message, verdict.reason, summary, ("kuik", "doctor"))


def needed_to_start(candidate: Candidate, verdict: CopyVerdict) -> Assessment:
    summary = f"{candidate.by} cannot protect these: {verdict.message}. Give them a mirror in an outside registry."
    return Assessment(CoverageState.NONE, verdict.message, verdict.reason, summary)


def unverified(candidate: Candidate, verdict: CopyVerdict) -> Assessment:
    summary = f"{candidate.by} has not verified these yet."
    return Assessment(CoverageState.WAITING, verdict.message, verdict.reason, summary, WATCH)


def source_fails(candidate: Candidate, verdict: Verdict, *, is_broken: bool) -> Assessment:
    reason = verdict.message if is_broken else f"{candidate.text}: {verdict.reason}"
    summary = f"The other source fails: {summary_of(str(verdict.reason), candidate.reference.host)}."
    return Assessment(CoverageState.NONE, reason, "SourceFails", summary)


def copy_fails(candidate: Candidate, failure: str) -> Assessment:
    command = ("kuik", "doctor") if failure == "ReadOnly" else _describe(candidate)
    reason = f"{candidate.by} cannot copy it: {failure}"
    summary = f"{candidate.by} cannot copy these: {failure}."
    return Assessment(CoverageState.NONE, reason, "CopyFails", summary, command)


def private(candidate: Candidate, message: str) -> Assessment:
    summary = f"These are private, and a copy in {candidate.by} would let others read them. {WAYS_OUT}."
    return Assessment(CoverageState.NONE, f"{candidate.by} does not copy it: {message}", "Private", summary)


def not_a_reader(candidate: Candidate, namespace: str) -> Assessment:
    reason = f"{candidate.by} does not offer its copy to {namespace}, which is not known to be allowed to read it"
    summary = (
        f"These are private, and {candidate.by} offers them only to namespaces that may read them. Give the pods a "
        "pull Secret that reads the origin, or set privateImages: Share if all readers of the mirror are one team."
    )
    return Assessment(CoverageState.NONE, reason, "Private", summary)


def gone(candidate: Candidate, verdict: CopyVerdict, *, is_on_a_node: bool) -> Assessment:
    reason = f"{candidate.by} cannot copy it: {verdict.message}"
    if is_on_a_node:
        summary = "Only nodes have these, since no source has what the pods run. Those nodes must not be drained."
        return Assessment(CoverageState.NONE, reason, ONLY_ON_NODES, summary, ("kuik", "recover", "--all"))
    summary = f"No source and no node has these, so {candidate.by} cannot copy them. Check their names, or push them."
    return Assessment(CoverageState.NONE, reason, "CopyFails", summary)


def not_tracked(candidate: Candidate) -> Assessment:
    reason = f"{candidate.by} copies only what runs: it has trackWorkloads: false"
    summary = f"No pod runs these now, and {candidate.by} copies only what runs."
    return Assessment(CoverageState.NONE, reason, "NotTracked", summary, _patch(candidate, trackWorkloads=True))


def not_copied(candidate: Candidate) -> Assessment:
    summary = f"{candidate.by} has not copied these yet."
    return Assessment(CoverageState.WAITING, f"{candidate.by} has not copied it yet", "NotCopied", summary, WATCH)


def not_repaired(candidate: Candidate, verdict: CopyVerdict) -> Assessment:
    reason = f"{candidate.by} has not repaired it yet: {verdict.message}"
    summary = f"These copies have lost a part, and {candidate.by} has not repaired them yet."
    return Assessment(CoverageState.WAITING, reason, "NotRepaired", summary, WATCH)


def lacks_platform(candidate: Candidate, verdict: CopyVerdict, *, is_to_come: bool) -> Assessment:
    summary = f"The copies of {candidate.by} lack the platform of a node, and pods that may need it do not get them."
    state = CoverageState.WAITING if is_to_come else CoverageState.NONE
    return Assessment(state, verdict.message, verdict.cause, summary, _describe(candidate))


def other_platform(candidate: Candidate, message: str) -> Assessment:
    summary = f"What {candidate.by} offers lacks a platform that the pods may need."
    return Assessment(CoverageState.NONE, message, Cause.PLATFORM_MISSING, summary)


def old_pods(candidate: Candidate, verdict: CopyVerdict) -> Assessment:
    summary = f"The pods run an older digest than the origin's tag and {candidate.by} have. Have them pull it again."
    return Assessment(CoverageState.NONE, f"{candidate.text} differs: {verdict.message}", "Outdated", summary)


def outdated(candidate: Candidate, message: str, drift_policy: str | None) -> Assessment:
    """`drift_policy` is None for an alternative."""
    reason = f"{candidate.text} is outdated: {message}"
    summary = f"The tag has moved, and {candidate.by} lacks what the newest pods run."
    if drift_policy is None:
        return Assessment(CoverageState.NONE, reason, "Outdated", summary)
    if drift_policy in ("FollowPods", "Sync"):
        return Assessment(CoverageState.WAITING, reason, "Outdated", summary, WATCH)
    command = _patch(candidate, driftPolicy="FollowPods")
    return Assessment(CoverageState.NONE, f"{reason}. Set driftPolicy: FollowPods", "Outdated", summary, command)
