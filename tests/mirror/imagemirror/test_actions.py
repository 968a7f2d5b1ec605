"""What an image needs. Each case changes one thing about an image that is copied and needs nothing."""

import dataclasses
import math

import pytest
from msgspec.structs import replace

from kuik.copies.choice import WantedContent, digests_known_as_origins, wanted_content
from kuik.copies.image import CopyState, Outdated, PodDigest, Privacy
from kuik.images.naming import copy_name
from kuik.images.reference import parse_reference
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.inventory.routes import copy_routes
from kuik.inventory.running import PulledFrom
from kuik.registry.bundled_api import ImageAccess
from kuik.registry.errors import Account, RegistryError
from kuik.resources.copies import CopyContent, CopyFailure, OriginAnswer, Sharing
from kuik.resources.pods import PullSecrets
from kuik.resources.status import Drift
from kuik.routing.candidates import sources_for
from kuik.runtime.timestamp import Timestamp
from mirror.imagemirror.actions import (
    Action,
    EffectiveSpec,
    after_wait,
    earliest_copy,
    lane_of,
    next_action,
    next_route,
    untried_routes,
)
from mirror.imagemirror.image import Attempts, Lookups, MirroredImage, QuotaWait, SourceError, Stage
from mirror.pacing.schedule import Lane
from tests.kuik.copies.known import bundled
from tests.support.objects import alternative, catalog, mirror, read

NOW = 1000.0
COPIED = "sha256:" + "a" * 64
UPSTREAM = "sha256:" + "b" * 64
ORIGIN = parse_reference("a.io/app:1")
USES = (
    ImageUse(
        sources_for(catalog(alternative("a.io", "b.io", "c.io")).unlabelled, ORIGIN), running=frozenset([str(ORIGIN)])
    ),
)
STORED = MirroredImage(
    ORIGIN,
    copy_name(ORIGIN, "mirror.test/m", "one"),
    Usage(USES),
    CopyState.STORED,
    CopyContent(digest=COPIED),
    lookups=Lookups(due_at=math.inf),
)
UNKNOWN = {"state": CopyState.UNKNOWN, "copy": None}
NOT_COPIED = {"state": CopyState.NOT_COPIED, "copy": None}
LOST = {"state": CopyState.LOST}
UNSIGNED = {"state": CopyState.LACKS_REFERRERS}
COMPLETABLE = {"state": CopyState.CAN_BE_COMPLETED}
DUE = {"lookups": Lookups(due_at=NOW)}
DRIFTED = {"drift": Drift(ref=str(ORIGIN), upstream_digest=UPSTREAM, copied_digest=COPIED)}
TRIMMED = {"copy": CopyContent(digest=COPIED, upstream_digest=UPSTREAM, trimmed_to=("linux/amd64",))}
PINNED = {"origin": replace(ORIGIN, digest=COPIED)}
FAILED = {"failure": CopyFailure(host="a.io")}
EXPOSED = {"privacy": Privacy(needs_login=True, sharing=Sharing(only_for_readers=True))}
BACKING_OFF = Lookups(due_at=NOW + 1, failures=1)
SYNC = {"driftPolicy": "Sync"}
SIGNED = {"copyReferrers": True}
FOLLOW = {"driftPolicy": "FollowPods"}
WARN = {"driftPolicy": "Warn"}
RUNNING = "sha256:" + "c" * 64


SERVED = OriginAnswer(has_digest=True, tag_digest=RUNNING, is_tagged=True)
DROPPED = OriginAnswer(tag_digest=UPSTREAM)
BEHIND = OriginAnswer(has_digest=True, tag_digest=COPIED)
DAMAGED = {"copy": CopyContent(digest=COPIED, damaged=(f"linux/arm64@{UPSTREAM}",))}


def lacking(answer=None, source=PulledFrom.ORIGIN, **more):
    """The newest pods run a digest that the copy has lacked since NOW."""
    running = PodDigest(RUNNING, source, (0, 0), answer=answer, **more)
    return {"outdated": Outdated(RUNNING, Timestamp(0, NOW)), "pod_digests": (running,)}


def unused_for(seconds):
    return {"usage": Usage(USES, Timestamp(0, NOW - seconds))}


def only(*platforms):
    return {"platforms": {"mode": "List", "list": list(platforms)}}


def policy(deleted=False, enabled=True, **spec):
    item = mirror(cleanup={"retention": "100s", "enabled": enabled}, **spec)
    if deleted:
        item["metadata"]["deletionTimestamp"] = "2000-01-01T00:00:00Z"
    return read(item).policy


def effective(owns_cluster_id=True, **spec):
    return EffectiveSpec(policy(**spec), owns_cluster_id)


def cases(table):
    return pytest.mark.parametrize(("image", "spec", "expected"), table.values(), ids=table)


@cases(
    {
        "a whole copy needs nothing": ({}, SYNC | SIGNED, Action.NOTHING),
        "a new image is looked up": (UNKNOWN | DUE, {}, Action.VERIFY),
        "a copy is looked up when that is due": (DUE, {}, Action.VERIFY),
        "or overdue": ({"lookups": Lookups(due_at=NOW - 1)}, {}, Action.VERIFY),
        "a look-up goes before a copy": (NOT_COPIED | DUE, {}, Action.VERIFY),
        "a look-up waits out its backoff": (UNKNOWN | {"lookups": Lookups(due_at=NOW + 0.1)}, {}, Action.NOTHING),
        "nothing is copied on a guess": (UNKNOWN | DRIFTED, SYNC, Action.NOTHING),
        "an absent image is copied": (NOT_COPIED, {}, Action.COPY),
        "a lost copy is copied": (LOST, {}, Action.COPY),
        "a copy that failed is still needed": (NOT_COPIED | FAILED, {}, Action.COPY),
        "one job at a time": (NOT_COPIED | DUE | {"stage": Stage.COPYING}, {}, Action.NOTHING),
        "a retained image is copied": (NOT_COPIED | unused_for(99.9), {}, Action.COPY),
        "an expired image is left": (NOT_COPIED | DUE | unused_for(100), {}, Action.NOTHING),
        "a deleted mirror copies nothing": (NOT_COPIED, {"deleted": True}, Action.NOTHING),
        "a copied cluster ID copies nothing": (NOT_COPIED, {"owns_cluster_id": False}, Action.NOTHING),
        "a read-only mirror still looks up": (UNKNOWN | DUE, {"owns_cluster_id": False}, Action.VERIFY),
        "Sync follows drift": (DRIFTED, SYNC, Action.COPY),
        "Warn does not": (DRIFTED, {"driftPolicy": "Warn"}, Action.NOTHING),
        "Ignore does not": (DRIFTED, {}, Action.NOTHING),
        "a trimmed copy has its platforms": (TRIMMED, only("linux/amd64"), Action.NOTHING),
        "a platform is added": (TRIMMED, only("linux/amd64", "linux/arm64"), Action.COPY),
        "all platforms are wanted now": (TRIMMED, {}, Action.COPY),
        "a partial copy is completed once it can be": (COMPLETABLE, {}, Action.COPY),
        "a whole copy has any platform": ({}, only("linux/arm64"), Action.NOTHING),
        "FollowPods follows the pods": (lacking(), FOLLOW, Action.COPY),
        "also to a digest that the origin serves": (lacking(SERVED), FOLLOW, Action.COPY),
        "but not to one that it has dropped": (lacking(DROPPED), FOLLOW, Action.NOTHING),
        "nor away from the origin's tag": (lacking(BEHIND), FOLLOW, Action.NOTHING),
        "nor to an unfit one": (lacking(SERVED, is_unfit=True), FOLLOW, Action.NOTHING),
        "nor to what an untrusted source gave": (lacking(None, PulledFrom.DOUBTFUL), FOLLOW, Action.NOTHING),
        "until the origin's tag confirms that": (lacking(SERVED, PulledFrom.DOUBTFUL), FOLLOW, Action.COPY),
        "a damaged copy is repaired": (DAMAGED, {}, Action.COPY),
        "nor if the copy has what they run": ({}, FOLLOW, Action.NOTHING),
        "Ignore does not follow the pods": (lacking(), {"driftPolicy": "Ignore"}, Action.NOTHING),
        "signatures follow a copy": (UNSIGNED, SIGNED, Action.COPY_REFERRERS),
        "but not a copy that is against the rule for private images": (UNSIGNED | EXPOSED, SIGNED, Action.NOTHING),
        "signatures are opt-in": (UNSIGNED, {}, Action.NOTHING),
        "a moved tag goes before its old signatures": (UNSIGNED | DRIFTED, SYNC | SIGNED, Action.COPY),
    }
)
def test_next_action(image, spec, expected):
    assert next_action(replace(STORED, **image), effective(**spec), NOW) is expected


@cases(
    {
        "a registry that knows the readers is left alone": ({}, True, Action.NOTHING),
        "one whose list is not known is asked": ({"granted": None}, True, Action.VERIFY),
        "one with another list is told": ({"granted": ImageAccess(is_public=True)}, True, Action.VERIFY),
        "but not under a copied cluster ID": ({"granted": None}, False, Action.NOTHING),
        "nor before a failed look-up's time": ({"granted": None, "lookups": BACKING_OFF}, True, Action.NOTHING),
        "nor before there is a copy": ({"granted": None} | NOT_COPIED, True, Action.COPY),
        "signatures are as private as their image there": (UNSIGNED | EXPOSED, True, Action.COPY_REFERRERS),
    }
)
def test_next_action_in_the_bundled_registry(image, spec, expected):
    settled = replace(STORED, granted=ImageAccess())
    assert next_action(replace(settled, **image), EffectiveSpec(bundled(**SIGNED), spec), NOW) is expected


@cases(
    {
        "a first copy takes the tag": (NOT_COPIED, {}, ""),
        "a repair takes what was copied": (LOST, {}, COPIED),
        "a trimmed copy is repaired from its source's index": (LOST | TRIMMED, {}, UPSTREAM),
        "so it does under Warn": (LOST, {"driftPolicy": "Warn"}, COPIED),
        "Sync takes the tag": (LOST, SYNC, ""),
        "but not to complete a copy": (COMPLETABLE, SYNC, COPIED),
        "unless the tag has moved": (DRIFTED | COMPLETABLE, SYNC, ""),
        "a pin says it all": (LOST | PINNED, {}, ""),
    }
)
def test_the_digest_that_a_repair_keeps(image, spec, expected):
    assert wanted_content(replace(STORED, **image), policy(**spec)).kept == expected


def tried(*hosts):
    routes = [route for route in copy_routes(USES) if route.reference.host in hosts]
    # The pods of a route may have changed since it was tried.
    errors = [SourceError(route._replace(pods=(PullSecrets("a", ("s",)),)), RegistryError("")) for route in routes]
    return {"attempts": Attempts(errors=tuple(errors))}


ROUTES = {
    "the origin goes first": (NOT_COPIED, (), "a.io", 3),
    "then the first alternative": (NOT_COPIED | tried("a.io"), (), "b.io", 2),
    "a paused source is passed over": (NOT_COPIED, ("a.io",), "b.io", 3),
    "unless all are paused": (NOT_COPIED, ("a.io", "b.io", "c.io"), "a.io", 3),
    "and then the one asked longest ago": (NOT_COPIED, ("b.io", "c.io", "a.io"), "b.io", 3),
    "after the last comes the origin": (NOT_COPIED | tried("a.io", "b.io", "c.io"), ("a.io",), "a.io", 0),
    "drift is followed where it was seen": (DRIFTED, ("a.io",), "a.io", 1),
    "a lost copy that had drifted may come from anywhere": (LOST | DRIFTED, ("a.io",), "b.io", 3),
    "pods are followed at the origin": (lacking(), ("a.io",), "a.io", 1),
    "so may signatures": (UNSIGNED, ("a.io",), "b.io", 3),
}


@pytest.mark.parametrize(("change", "paused", "host", "untried"), ROUTES.values(), ids=ROUTES)
def test_next_route(change, paused, host, untried):
    image = replace(STORED, **change)
    routes = {route.reference.host: route for route in copy_routes(USES)}
    waits = tuple(QuotaWait(routes[name], Account(name, ""), is_begun=False) for name in paused)
    image = replace(image, attempts=image.attempts._replace(waits=waits))
    assert next_route(image)[0].reference.host == host
    assert len(untried_routes(image)) == untried


LANES = {
    "a new image": (NOT_COPIED, Lane.FIRST),
    "a new image without a pod": (NOT_COPIED | {"usage": Usage(USES, Timestamp(0, 0))}, Lane.WITHOUT_POD),
    "a lost copy": (LOST, Lane.MISSING),
    "a lost copy that failed before a restart": (LOST | FAILED, Lane.MISSING),
    "a lost copy that failed again": (LOST | {"attempts": Attempts(failed_rounds=1)}, Lane.RETRY),
    "an image that failed before a restart": (NOT_COPIED | FAILED, Lane.RETRY),
}


@pytest.mark.parametrize(("change", "lane"), LANES.values(), ids=LANES)
def test_lane_of(change, lane):
    assert lane_of(replace(STORED, **change)) is lane


@pytest.mark.parametrize(
    ("spec", "sweeps"),
    [({}, True), ({"deleted": True}, False), ({"owns_cluster_id": False}, False), ({"enabled": False}, False)],
)
def test_a_mirror_sweeps_while_it_may_write_and_has_cleanup(spec, sweeps):
    assert effective(**spec).sweeps is sweeps


def test_nothing_is_copied_until_the_nodes_are_known():
    assert (
        next_action(replace(STORED, **NOT_COPIED), dataclasses.replace(effective(), awaits_nodes=True), NOW)
        is Action.NOTHING
    )


@cases(
    {
        "a first copy takes what runs": (NOT_COPIED | lacking(), {}, WantedContent("", (RUNNING,))),
        "also if the origin has dropped that": (NOT_COPIED | lacking(DROPPED), {}, WantedContent("", (RUNNING,))),
        "unless it came from elsewhere": (NOT_COPIED | lacking(DROPPED, PulledFrom.TRUSTED), {}, WantedContent()),
        "not what an untrusted source gave": (NOT_COPIED | lacking(None, PulledFrom.DOUBTFUL), {}, WantedContent()),
        "a move takes that or nothing": (lacking(), FOLLOW, WantedContent("", (RUNNING,), is_exact=True)),
        "a repair goes before a move": (LOST | lacking(), FOLLOW, WantedContent(COPIED, (RUNNING,))),
        "Warn keeps the copy": (LOST, WARN, WantedContent(COPIED)),
        "what a node can pull stays": (
            DAMAGED | lacking(),
            {"driftPolicy": "Ignore"},
            WantedContent(COPIED, is_exact=True),
        ),
    }
)
def test_wanted_content(image, spec, expected):
    assert wanted_content(replace(STORED, **image), policy(**spec)) == expected


def returning(returns, not_before=0.0):
    anchors = (CopyContent(digest=RUNNING),)
    return lacking() | {"anchors": anchors, "returns": returns, "attempts": Attempts(not_before=not_before)}


@cases(
    {
        "a new digest is followed at once": (lacking(), FOLLOW, 0),
        "a former one waits": (returning(0), FOLLOW, NOW + 30),
        "longer each time": (returning(3), FOLLOW, NOW + 240),
        "a day at most": (returning(20), FOLLOW, NOW + 86_400),
        "a backoff holds too": (returning(0, NOW + 99), FOLLOW, NOW + 99),
        "a repair does not wait": (returning(0) | LOST, FOLLOW, 0),
    }
)
def test_earliest_copy(image, spec, expected):
    assert earliest_copy(replace(STORED, **image), policy(**spec)) == expected


def test_the_other_sources_are_tried_again_when_one_is_postponed_a_second_time():
    origin, other, _ = (QuotaWait(route, Account("", ""), is_begun=False) for route in copy_routes(USES))
    attempts = tried("c.io")["attempts"]
    first = after_wait(after_wait(attempts, origin), other)
    assert first == attempts._replace(waits=(origin, other))
    assert after_wait(first, origin) == Attempts(waits=(other, origin))


@cases(
    {
        "a pin": (PINNED, {}, WantedContent(COPIED)),
        "what the copy had": (LOST, {}, WantedContent(COPIED)),
        "what a pod pulled from the origin": (NOT_COPIED | lacking(), {}, WantedContent("", (RUNNING,))),
        "not what one pulled elsewhere": (NOT_COPIED | lacking(None, PulledFrom.TRUSTED), {}, WantedContent()),
    }
)
def test_digests_known_as_origins(image, spec, expected):
    assert digests_known_as_origins(replace(STORED, **image), policy(**spec)) == expected


@pytest.mark.parametrize(("change", "untried"), [(UNSIGNED, 1), (NOT_COPIED, 3), (LOST, 3), ({}, 3)])
def test_an_alternative_that_needs_proof_is_not_asked_for_signatures(change, untried):
    sources = tuple(replace(source, needs_proof=bool(source.by)) for source in USES[0].sources)
    image = replace(STORED, usage=Usage((replace(USES[0], sources=sources),)), **change)
    assert len(untried_routes(image)) == untried


def test_the_verdict_is_given_the_nodes_and_the_state_of_the_destination():
    surroundings = EffectiveSpec(policy(), True, nodes=None, destination_problem="DestinationUnreachable").surroundings
    assert (surroundings.nodes, surroundings.destination_problem) == (None, "DestinationUnreachable")
