"""Says whether a second source protects an image, and else why not and what to run next. No I/O happens here."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from kuik.cli.context.pod_context import STATIC_POD
from kuik.cli.context.pull_errors import summary_of
from kuik.cli.context.pulls import ImagePull, why_left_out
from kuik.cli.context.verdicts import JudgedCopy
from kuik.cli.states import ImageState, Word, state_of_copy, state_of_source
from kuik.copies.privacy import WAYS_OUT
from kuik.resources.copies import Cause, CopyFailure, Unprotected
from kuik.resources.model import Mirror
from kuik.routing.candidates import Candidate
from kuik.routing.probing.probe import Verdict

WATCH = ("kuik", "status", "--watch")
DOCTOR = ("kuik", "doctor")
RECOVER = ("kuik", "recover", "--all")
ONLY_ON_NODES = "OnlyOnNodes"
READ_ONLY = "ReadOnly"
UNPROTECTABLE = ("StaticPod", Unprotected.NEEDED_TO_START)
LEFT_OUT = ("InMirrorRegistry", "Excluded")
"""These causes and the `UNPROTECTABLE` ones are no findings, except when the user asks what a host would take along."""
_BEST_FIRST = (Word.PROTECTED, Word.UNKNOWN, Word.WAITING, Word.NOT_PROTECTED)
_STATIC_PODS = (
    "Static pods never pass the webhook. Put these in the nodes' disk image, name a registry that stays up in "
    "their files, or use kuik's node proxy."
)


class Protection(NamedTuple):
    """Whether one pull would work without its registry."""

    cause: str = ""
    """One stable word."""
    message: str = ""
    """The cause for this image."""
    summary: str = ""
    """The cause for all images that share it."""
    next: tuple[str, ...] = ()
    """Empty where `kuik explain` is the next step."""
    word: Word = Word.NOT_PROTECTED
    reason: str = ""
    """That of the copy's verdict, which other commands show too. Without one, the cause stands in."""
    will_mend: bool = False
    """The reconciler is due to make, repair, update or verify the copy."""
    copies_to_make: int = 0

    @property
    def state(self) -> ImageState:
        return ImageState(self.word, (self.reason or self.cause) if self.word is Word.NOT_PROTECTED else "")

    @property
    def outlook(self) -> Word:
        """What the user can expect. An outdated or broken copy either waits for the reconciler, or stays so."""
        if self.will_mend:
            return Word.WAITING
        return self.word if self.word in _BEST_FIRST else Word.NOT_PROTECTED

    @property
    def severity(self) -> int:
        return _BEST_FIRST.index(self.outlook)


PROTECTED = Protection(word=Word.PROTECTED)


class CopyFacts(NamedTuple):
    """What is known of a copy that does not protect its image."""

    name: str
    mirror: Mirror
    judged: JudgedCopy
    failure: CopyFailure | None
    is_on_a_node: bool
    is_wanted: bool
    """A live pod, a tracked template or the mirror's spec names the image."""


def without_source(pull: ImagePull) -> Protection:
    """Says why a pull has no candidate on a host that stays."""
    why = pull.why_unrouted
    if why == STATIC_POD:
        return Protection("StaticPod", why, _STATIC_PODS)
    if left_out := why_left_out(pull):
        return Protection(left_out.cause, left_out.summary, left_out.summary)
    if why:
        return Protection("NotRouted", why, f"kuik does not route these: {why}.")
    if pull.offer.offered_by:
        return Protection(
            "SameHost", "every candidate is on that host", "Every source is on a host that would be gone."
        )
    summary = "No ImageMirror or ImageAlternative offers another source."
    return Protection("NoCandidate", "no resource offers a candidate", summary)


def best_of(sources: Sequence[Protection]) -> Protection:
    """Sums up the sources of a pull, none of which protects it."""
    urgent = [each for each in sources if each.cause == ONLY_ON_NODES]
    waiting = [each for each in sources if each.will_mend]
    best = (urgent or waiting or sorted(sources, key=lambda each: (each.severity, each.message)))[0]
    return best._replace(copies_to_make=len(waiting))


def by_copy(copy: CopyFacts) -> Protection:
    """Explains the verdict on a copy. It keeps the verdict's word, unless that would promise what will not happen."""
    found = _problem_of_copy(copy) or _problem_of_copying(copy) or _work_due(copy)
    state = state_of_copy(copy.judged.verdict)
    if state.word in (Word.WAITING, Word.UNKNOWN) and not found.will_mend:
        return found
    return found._replace(word=state.word, reason=state.reason)


def _problem_of_copy(copy: CopyFacts) -> Protection | None:
    """The problems that the verdict itself names."""
    verdict, content, _ = copy.judged
    by = copy.mirror.key
    if verdict.cause == Cause.NO_SOURCE:
        message = f"{by} cannot copy it: {verdict.message}"
        if copy.is_on_a_node:
            summary = "Only nodes have these, since no source has what the pods run. Those nodes must not be drained."
            return Protection(ONLY_ON_NODES, message, summary, RECOVER)
        summary = f"No source and no node has these, so {by} cannot copy them. Check their names, or push them."
        return Protection("CopyFails", message, summary)
    if verdict.cause in (Cause.CANNOT_ASK, Cause.NODES_UNKNOWN):
        summary = f"The copies of {by} could not be checked, so these may be protected."
        return Protection(verdict.cause, f"{copy.name}: {verdict.message}", summary, word=Word.UNKNOWN)
    if verdict.reason == Unprotected.DESTINATION_DOWN:
        summary = f"The copies of {by} are of no use now, since {verdict.message}."
        return Protection(verdict.reason, verdict.message, summary, DOCTOR)
    if verdict.reason == Unprotected.NEEDED_TO_START:
        summary = f"{by} cannot protect these: {verdict.message}. Give them a mirror in an outside registry."
        return Protection(verdict.reason, verdict.message, summary)
    if verdict.cause == Cause.PLATFORM_MISSING and not (content and content.damaged):
        summary = f"The copies of {by} lack the platform of a node, and pods that may need it do not get them."
        is_to_come = copy.mirror.follows_nodes and bool(content and content.trimmed_to)
        return Protection(verdict.cause, verdict.message, summary, _describe(by), will_mend=is_to_come)
    if verdict.cause == Cause.OLD_PODS:
        summary = f"The pods run an older digest than the origin's tag and {by} have. Have them pull it again."
        return Protection("Outdated", f"{copy.name} differs: {verdict.message}", summary)
    return None


def _problem_of_copying(copy: CopyFacts) -> Protection | None:
    """Why the reconciler cannot mend a copy."""
    failure = copy.failure
    by = copy.mirror.key
    if failure is None:
        return None
    if failure.reason == Unprotected.PRIVATE:
        summary = f"These are private, and a copy in {by} would let others read them. {WAYS_OUT}."
        return Protection("Private", f"{by} does not copy it: {failure.message}", summary)
    command = DOCTOR if failure.reason == READ_ONLY else _describe(by)
    summary = f"{by} cannot copy these: {failure.reason}."
    return Protection("CopyFails", f"{by} cannot copy it: {failure.reason}", summary, command)


def _work_due(copy: CopyFacts) -> Protection:
    """What the reconciler has yet to do for a copy, or the setting that keeps it from that."""
    verdict = copy.judged.verdict
    by = copy.mirror.key
    if verdict.reason == Unprotected.OUTDATED:
        found = outdated(copy.name, by, verdict.message)
        if copy.mirror.drift_policy in ("FollowPods", "Sync"):
            return found._replace(next=WATCH, will_mend=True)
        message = f"{found.message}. Set driftPolicy: FollowPods"
        return found._replace(message=message, next=_patch(by, driftPolicy="FollowPods"))
    if not copy.is_wanted:
        message = f"{by} copies only what runs: it has trackWorkloads: false"
        summary = f"No pod runs these now, and {by} copies only what runs."
        return Protection("NotTracked", message, summary, _patch(by, trackWorkloads=True))
    if verdict.reason == Unprotected.UNKNOWN:
        return Protection(verdict.reason, verdict.message, f"{by} has not verified these yet.", WATCH, will_mend=True)
    if verdict.reason == Unprotected.BROKEN:
        message = f"{by} has not repaired it yet: {verdict.message}"
        summary = f"These copies have lost a part, and {by} has not repaired them yet."
        return Protection("NotRepaired", message, summary, WATCH, will_mend=True)
    summary = f"{by} has not copied these yet."
    return Protection("NotCopied", f"{by} has not copied it yet", summary, WATCH, will_mend=True)


def by_failing_source(candidate: Candidate, verdict: Verdict, *, could_not_ask: bool) -> Protection:
    """Explains the answer of a source that kuik does not fill. `could_not_ask` is for a failure of this machine's."""
    host = candidate.reference.host
    if could_not_ask:
        message = f"{candidate.text} could not be asked from here: {verdict.message}"
        summary = f"{host} could not be asked from here ({verdict.reason}), so these may be protected."
        return Protection("CannotAsk", message, summary, word=Word.UNKNOWN)
    summary = f"The other source fails: {summary_of(str(verdict.reason), host)}."
    if state_of_source(verdict).word is Word.BROKEN:
        return Protection("SourceFails", verdict.message, summary, word=Word.BROKEN)
    return Protection("SourceFails", f"{candidate.text}: {verdict.reason}", summary)


def without_origin(waiting: Protection, host: str, *, is_down: bool, is_on_a_node: bool) -> Protection:
    """Takes back the promise of a copy whose origin is unreachable, or lacks the image."""
    if is_down and is_on_a_node:
        summary = f"These cannot be copied until {host} answers again. Do not drain the nodes that have them."
        return waiting._replace(summary=summary, next=RECOVER, copies_to_make=0)
    if is_down:
        summary = f"These cannot be copied until {host} answers again, and no node runs them."
    else:
        summary = f"These cannot be copied while {host} does not have them. Check their names, or push them."
    return waiting._replace(summary=summary, next=(), copies_to_make=0)


def not_a_reader(by: str, namespace: str) -> Protection:
    message = f"{by} does not offer its copy to {namespace}, which is not known to be allowed to read it"
    summary = (
        f"These are private, and {by} offers them only to namespaces that may read them. Give the pods a "
        "pull Secret that reads the origin, or set privateImages: Share if all readers of the mirror are one team."
    )
    return Protection("Private", message, summary)


def other_platform(by: str, message: str) -> Protection:
    return Protection(Cause.PLATFORM_MISSING, message, f"What {by} offers lacks a platform that the pods may need.")


def outdated(name: str, by: str, message: str) -> Protection:
    summary = f"The tag has moved, and {by} lacks what the newest pods run."
    return Protection("Outdated", f"{name} is outdated: {message}", summary, word=Word.OUTDATED)


def _describe(resource: str) -> tuple[str, ...]:
    return ("kubectl", "describe", resource.lower())


def _patch(resource: str, **spec: object) -> tuple[str, ...]:
    return ("kubectl", "patch", resource.lower(), "--type=merge", "-p", json.dumps({"spec": spec}))
