"""Whether an image is protected. Each case changes one or two things about an image that is."""

import re

import msgspec
import pytest
from msgspec.structs import replace

from kuik.copies.bundled_needs import StartupNeeds
from kuik.copies.image import CopyState, Outdated, PodDigest, Privacy
from kuik.copies.verdict import Surroundings, judge
from kuik.images.platforms import Platform
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.inventory.running import PulledFrom
from kuik.inventory.users import ImageUser
from kuik.registry.bundled_api import ImageAccess
from kuik.resources.affinity import AllowedPlatforms, PodPlacement
from kuik.resources.copies import CopyFailure, OriginAnswer, Sharing
from kuik.resources.status import Failure
from tests.kuik.copies.known import CONTENT, COPIED, NEWER, OLDER, bundled, outside, private, stored
from tests.support import objects

AMD64, ARM64 = (Platform("linux", each) for each in ("amd64", "arm64"))
ARM64_CHILD = f"linux/arm64@{OLDER}"
TRIMMED = replace(CONTENT, upstream_digest=NEWER, trimmed_to=("linux/amd64",))
ASSEMBLED = replace(CONTENT, may_lack_platforms=True)
UNSERVED = replace(CONTENT, upstream_digest=NEWER, unserved=(ARM64_CHILD,))
DAMAGED = replace(CONTENT, platforms=("linux/amd64", "linux/arm64"), damaged=(ARM64_CHILD,))
LOSS = Failure(ref="r", message="a layer is gone")
NO_SOURCE = msgspec.json.decode('{"reason": "SourceNotFound", "message": "no source has it"}', type=CopyFailure)
SYNC = outside(driftPolicy="Sync")
DELETED = objects.mirror()
DELETED["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
TAGGED = OriginAnswer(has_digest=True, tag_digest=NEWER, is_tagged=True)
BEHIND = OriginAnswer(has_digest=True, tag_digest=COPIED)
DROPPED = OriginAnswer(tag_digest=OLDER)
ONLY_FOR_A = private("a", sharing=Sharing(only_for_readers=True))


def run(digest, pulled_from=PulledFrom.ORIGIN, **more):
    return PodDigest(digest, pulled_from, (0, 0), **more)


def lacking(**more):
    return {"pod_digests": (run(NEWER, **more),), "outdated": Outdated(NEWER, None)}


def uncopied(**more):
    return {"state": CopyState.NOT_COPIED, "copy": None} | more


def pods_on(*architectures):
    placements = (PodPlacement(node_selector={"kubernetes.io/arch": each}) for each in architectures)
    return Usage(tuple(ImageUse((), platforms=each.platforms) for each in placements))


UNREAD_CLASS = Usage((ImageUse(()), ImageUse((), platforms=AllowedPlatforms(is_class_unread=True))))

# By name: the changes, the reason with its cause, and words of the message.
CASES = {
    "a whole copy": ({}, "", ""),
    "a whole copy, whatever the nodes are": ({"nodes": None}, "", ""),
    "a copy that lacks only its signatures": ({"state": CopyState.LACKS_REFERRERS}, "", ""),
    "a copy whose origin has deleted the tag": ({"is_tag_gone": True}, "", ""),
    "the destination has not been asked": (uncopied(state=CopyState.UNKNOWN), "Unknown", "has not been asked"),
    "no copy yet": (uncopied(), "Waiting", "its first copy"),
    "no copy, and the tag is gone": (uncopied(is_tag_gone=True), "Waiting NoSource", "has deleted it"),
    "no copy of what the origin has": (uncopied(**lacking(answer=TAGGED)), "Waiting", "its first copy"),
    "no copy of what the origin was not asked for": (uncopied(**lacking()), "Waiting", "its first copy"),
    "no copy of what the origin has dropped": (uncopied(**lacking(answer=DROPPED)), "Waiting NoSource", NEWER),
    "Ignore needs that content too": (
        uncopied(**lacking(answer=DROPPED), mirror=outside(driftPolicy="Ignore")),
        "Waiting NoSource",
        "has dropped",
    ),
    "Warn needs that content too": (
        uncopied(**lacking(answer=DROPPED), mirror=outside(driftPolicy="Warn")),
        "Waiting NoSource",
        "has dropped",
    ),
    "Sync copies the tag instead": (uncopied(**lacking(answer=DROPPED), mirror=SYNC), "Waiting", "its first copy"),
    "a doubtful digest is not missed": (
        uncopied(**lacking(answer=DROPPED, pulled_from=PulledFrom.DOUBTFUL)),
        "Waiting",
        "its first copy",
    ),
    "no source has it": (uncopied(failure=NO_SOURCE), "CopyFailed NoSource", "no source has it"),
    "the source is down": (uncopied(failure=CopyFailure(reason="Unreachable", message="down")), "CopyFailed", "down"),
    "the push fails": (uncopied(failure=CopyFailure(reason="DestinationFull", message="full")), "CopyFailed", "full"),
    "it may not be copied": (uncopied(failure=CopyFailure(reason="Private", message="who")), "Private", "who"),
    "a lost copy": ({"state": CopyState.LOST, "problem": LOSS}, "Broken", "a layer is gone"),
    "a lost copy that no source has": (
        {"state": CopyState.LOST, "problem": LOSS, "failure": NO_SOURCE},
        "Broken NoSource",
        "a layer is gone",
    ),
    "a stored copy with a problem": ({"problem": LOSS}, "Broken", "a layer is gone"),
    "a damaged child that no node needs": ({"copy": DAMAGED, "problem": LOSS}, "", ""),
    "a damaged child that a node needs": (
        {"copy": DAMAGED, "problem": LOSS, "nodes": (AMD64, ARM64)},
        "Broken PlatformMissing",
        "a layer is gone. Nodes of linux/arm64 cannot pull it$",
    ),
    "a damaged child, and no node is known": ({"copy": DAMAGED, "nodes": None}, "Broken PlatformMissing", "not known"),
    "a damaged child, and there is no node": ({"copy": DAMAGED, "nodes": ()}, "Broken PlatformMissing", "not known"),
    "an unserved child that a node needs": (
        {"copy": UNSERVED, "nodes": (ARM64,)},
        "Broken PlatformMissing",
        "was copied without linux/arm64.*cannot pull it$",
    ),
    "trimmed to the nodes": ({"copy": TRIMMED}, "", ""),
    "trimmed to fewer": ({"copy": TRIMMED, "nodes": (AMD64, ARM64)}, "Broken PlatformMissing", "has only linux/amd64"),
    "trimmed to where its pods run": ({"copy": TRIMMED, "nodes": (AMD64, ARM64), "usage": pods_on("amd64")}, "", ""),
    "a pod waits for another kind of node": (
        {"copy": TRIMMED, "usage": pods_on("arm64")},
        "Broken PlatformMissing",
        "although there is none now",
    ),
    "one missing platform has a node, and one has not": (
        {"copy": TRIMMED, "nodes": (ARM64,), "usage": pods_on("s390x", "arm64")},
        "Broken PlatformMissing",
        "linux/arm64, linux/s390x cannot pull it. A pod asks",
    ),
    "trimmed, and the nodes cannot be listed": ({"copy": TRIMMED, "nodes": None}, "Unknown NodesUnknown", "the nodes"),
    "assembled, and they cannot be listed": ({"copy": ASSEMBLED, "nodes": None}, "Unknown NodesUnknown", "the nodes"),
    "trimmed, and a RuntimeClass cannot be read": (
        {"copy": TRIMMED, "usage": UNREAD_CLASS},
        "Unknown NodesUnknown",
        "RuntimeClasses",
    ),
    "whole, and a RuntimeClass cannot be read": ({"usage": UNREAD_CLASS}, "", ""),
    "a pull has failed": ({"fails_pull": True}, "Broken", "could not pull it"),
    "the destination is down": ({"destination_problem": "503"}, "DestinationDown", "destination: 503"),
    "a pull has failed, since it is down": ({"fails_pull": True, "destination_problem": "503"}, "DestinationDown", ""),
    "a new node needs it first": ({"needs": StartupNeeds(frozenset(["a.io"]))}, "NeededToStart", "a new node"),
    "pods run newer content": (lacking(answer=TAGGED), "Outdated", f"run {NEWER}$"),
    "they pulled it from the origin": (lacking(), "Outdated", f"run {NEWER}$"),
    "Warn believes that too": (lacking() | {"mirror": outside(driftPolicy="Warn")}, "Outdated", f"run {NEWER}$"),
    "Sync asks the origin first": (lacking() | {"mirror": SYNC}, "Unknown", "yet to confirm"),
    "they pulled it elsewhere": (lacking(pulled_from=PulledFrom.TRUSTED), "Unknown", "yet to confirm"),
    "the origin has dropped it": (lacking(answer=DROPPED), "Outdated NoSource", "has dropped"),
    "it is older than the origin's tag": (lacking(answer=BEHIND), "Outdated OldPods", "older than the origin's tag"),
    "only an earlier mirror has the newest": (
        {"pod_digests": (run(NEWER, is_left_behind=True), run(OLDER, is_left_behind=True))},
        "Outdated OldPods",
        f"{NEWER}, which only an earlier mirror has",
    ),
    "only an earlier mirror has an older one": (
        {"pod_digests": (run(COPIED), run(OLDER, is_left_behind=True))},
        "",
        "",
    ),
    "the order of digests as text means nothing": (
        {"pod_digests": (run(OLDER), run(NEWER, is_left_behind=True))},
        "",
        "",
    ),
    "the mirror is being deleted": ({"mirror": objects.read(DELETED).policy}, "Unknown", "being deleted"),
    "bundled and public": ({"mirror": bundled(), "privacy": Privacy(needs_login=False)}, "", ""),
    "bundled, and not known to be either": ({"mirror": bundled()}, "Unknown", "yet to learn"),
    "bundled, and a reader is not let in yet": (
        {"mirror": bundled(), "privacy": private("a"), "granted": ImageAccess()},
        "Unknown",
        "yet to learn",
    ),
    "private, and used by its readers": ({"privacy": ONLY_FOR_A, "users": (ImageUser("a"),)}, "", ""),
    "private, and used by another": (
        {"privacy": ONLY_FOR_A, "users": (ImageUser("a"), ImageUser("b"))},
        "Private OnlyForReaders",
        "not offered to b,",
    ),
}


def verdict_with(**changes):
    given = {name: changes.pop(name) for name in Surroundings._fields if name in changes}
    options = {"is_tag_gone": changes.pop("is_tag_gone")} if "is_tag_gone" in changes else {}
    return judge(stored(**changes), Surroundings(outside(), (AMD64,))._replace(**given), **options)


@pytest.mark.parametrize(("changes", "reason", "words"), CASES.values(), ids=CASES)
def test_verdict(changes, reason, words):
    verdict = verdict_with(**changes)
    assert f"{verdict.reason} {verdict.cause}".strip() == reason
    assert re.search(words, verdict.message)


def test_a_protected_image_still_names_the_nodes_that_could_not_pull_it():
    verdict = verdict_with(copy=TRIMMED, nodes=(AMD64, ARM64), usage=pods_on("amd64"))
    assert verdict.missing_platforms == ("linux/arm64",)
