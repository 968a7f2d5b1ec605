"""The judge: whether a cold node could pull from a mirror what an image's newest pods run.

The reconciler stores its verdicts in the records. A command that checks for itself calls it with the same facts.
"""

from typing import NamedTuple

from msgspec.structs import replace

from kuik.copies.bundled_access import is_access_outdated
from kuik.copies.bundled_needs import StartupNeeds
from kuik.copies.content import lacks_a_runnable_child, missing_platforms, trim_in
from kuik.copies.image import CopyState, KnownImage, PodDigest
from kuik.copies.left_behind import left_behind
from kuik.copies.pod_digests import is_behind, is_believed, outdated_by
from kuik.copies.privacy import users_without_access
from kuik.documents.text import some_of
from kuik.images.platforms import Platform
from kuik.inventory.running import PulledFrom
from kuik.registry.trimming import describe_unserved
from kuik.resources.affinity import ANY_PLATFORM
from kuik.resources.copies import Cause, CopyContent, CopyVerdict, Unprotected
from kuik.resources.model import Mirror

PROTECTED = CopyVerdict()
WAITING = CopyVerdict(reason=Unprotected.WAITING, message="it waits for its first copy")
NOT_CHECKED = CopyVerdict(reason=Unprotected.UNKNOWN, message="the destination has not been asked for it yet")


class Surroundings(NamedTuple):
    """The facts that are the same for all images of a mirror."""

    mirror: Mirror
    nodes: tuple[Platform, ...] | None
    """The platforms of the nodes. None if they cannot be listed."""
    destination_problem: str = ""
    """The reason for which nodes cannot pull from the destination, if there is one."""
    needs: StartupNeeds = StartupNeeds()


def judge(image: KnownImage, surroundings: Surroundings, *, is_tag_gone: bool = False) -> CopyVerdict:
    """Returns an image's verdict. `is_tag_gone` is for one without a copy, whose origin has been asked meanwhile."""
    copy = image.stored_copy
    if copy is None:
        return _without_copy(image, surroundings.mirror, is_tag_gone)
    verdict = _with_copy(image, copy, surroundings)
    # Even where the image's pods keep off those nodes, the next pod may not.
    missing = tuple(map(str, missing_platforms(copy, surroundings.nodes or ())))
    return replace(verdict, missing_platforms=missing) if missing else verdict


def _with_copy(image: KnownImage, copy: CopyContent, surroundings: Surroundings) -> CopyVerdict:
    if image.problem and not copy.damaged:
        return CopyVerdict(reason=Unprotected.BROKEN, message=image.problem.message)
    if verdict := _by_platforms(image, copy, surroundings.nodes):
        return verdict
    if image.fails_pull and not surroundings.destination_problem:
        return CopyVerdict(reason=Unprotected.BROKEN, message="a pod could not pull it, and neither could kuik")
    if why_needed := surroundings.needs.why_needed(image.origin):
        return CopyVerdict(reason=Unprotected.NEEDED_TO_START, message=why_needed)
    if newest := outdated_by(image):
        return _outdated(copy, newest, surroundings.mirror)
    mirror = surroundings.mirror
    if (digests := left_behind(image)) and digests[0] == image.pod_digests[0].digest:
        message = f"the newest pods run {digests[0]}, which only an earlier mirror has"
        return CopyVerdict(reason=Unprotected.OUTDATED, cause=Cause.OLD_PODS, message=message)
    if mirror.deleting:
        return CopyVerdict(reason=Unprotected.UNKNOWN, message="its mirror is being deleted, and gets no new pod")
    if surroundings.destination_problem:
        return destination_down(surroundings.destination_problem)
    if mirror.is_bundled and (image.privacy.needs_login is None or is_access_outdated(image, mirror)):
        return CopyVerdict(reason=Unprotected.UNKNOWN, message="the registry has yet to learn who may read it")
    if namespaces := users_without_access(image):
        message = f"it is private, and is not offered to {some_of(namespaces)}, which may not be allowed to read it"
        return CopyVerdict(reason=Unprotected.PRIVATE, cause=Cause.ONLY_FOR_READERS, message=message)
    return PROTECTED


def destination_down(problem: str) -> CopyVerdict:
    return CopyVerdict(
        reason=Unprotected.DESTINATION_DOWN, message=f"nodes cannot pull from the destination: {problem}"
    )


def _without_copy(image: KnownImage, mirror: Mirror, is_tag_gone: bool) -> CopyVerdict:
    failure = image.failure
    cause = Cause.NO_SOURCE if failure and failure.reason == "SourceNotFound" else ""
    if image.problem:
        return CopyVerdict(reason=Unprotected.BROKEN, cause=cause, message=image.problem.message)
    if failure:
        reason = Unprotected.PRIVATE if failure.reason == Unprotected.PRIVATE else Unprotected.COPY_FAILED
        return CopyVerdict(reason=reason, cause=cause, message=failure.message)
    if image.state is CopyState.UNKNOWN:
        return NOT_CHECKED
    if is_tag_gone:
        return CopyVerdict(reason=Unprotected.WAITING, cause=Cause.NO_SOURCE, message="the origin has deleted it")
    newest = next(filter(is_believed, image.pod_digests), None)
    if newest and newest.answer and not newest.answer.has_digest and mirror.drift_policy != "Sync":
        return CopyVerdict(reason=Unprotected.WAITING, cause=Cause.NO_SOURCE, message=_dropped(newest))
    return WAITING


def _by_platforms(image: KnownImage, copy: CopyContent, nodes: tuple[Platform, ...] | None) -> CopyVerdict | None:
    if missing := missing_platforms(copy, () if nodes is None else _platforms_of_pods(image, nodes)):
        who = f"Nodes of {', '.join(map(str, missing))} cannot pull it"
        if not set(missing) <= set(nodes or ()):
            who += ". A pod asks for such a node, although there is none now"
    elif not nodes and lacks_a_runnable_child(copy):
        who = "The platforms of the nodes are not known"
    elif (copy.trimmed_to or copy.may_lack_platforms) and (unlisted := _unlisted(image, nodes)):
        message = f"it has only some platforms, and the {unlisted} cannot be listed"
        return CopyVerdict(reason=Unprotected.UNKNOWN, cause=Cause.NODES_UNKNOWN, message=message)
    else:
        return None
    trim = trim_in(copy)
    if image.problem:
        what = image.problem.message
    elif trim and trim.unserved:
        what = f"{image.name.stored} was {describe_unserved(trim.unserved)}"
    else:
        what = f"{image.name.stored} has only {', '.join(copy.platforms)}"
    return CopyVerdict(reason=Unprotected.BROKEN, cause=Cause.PLATFORM_MISSING, message=f"{what}. {who}")


def _unlisted(image: KnownImage, nodes: tuple[Platform, ...] | None) -> str:
    """Names what would tell the platforms of the image's pods, if it is not known."""
    if nodes is None:
        return "nodes"
    return "RuntimeClasses" if any(use.platforms.is_class_unread for use in image.usage.uses) else ""


def _platforms_of_pods(image: KnownImage, nodes: tuple[Platform, ...]) -> list[Platform]:
    """The platforms on which the image's pods could start."""
    allowed = {use.platforms for use in image.usage.uses} or {ANY_PLATFORM}
    return sorted({platform for each in allowed for platform in each.among(nodes)}, key=str)


def _outdated(copy: CopyContent, newest: PodDigest, mirror: Mirror) -> CopyVerdict:
    message = f"the newest pods run {newest.digest}"
    if newest.answer is None:
        is_certain = newest.pulled_from is PulledFrom.ORIGIN and mirror.drift_policy != "Sync"
        if not is_certain:
            return CopyVerdict(reason=Unprotected.UNKNOWN, message=f"{message}, which the origin has yet to confirm")
    elif not newest.answer.has_digest:
        return CopyVerdict(reason=Unprotected.OUTDATED, cause=Cause.NO_SOURCE, message=_dropped(newest))
    elif is_behind(copy, newest):
        message += ", which is older than the origin's tag"
        return CopyVerdict(reason=Unprotected.OUTDATED, cause=Cause.OLD_PODS, message=message)
    return CopyVerdict(reason=Unprotected.OUTDATED, message=message)


def _dropped(newest: PodDigest) -> str:
    return f"the newest pods run {newest.digest}, which the origin has dropped"
