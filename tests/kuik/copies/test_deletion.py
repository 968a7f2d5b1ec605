"""The deletion rule. Each case changes one thing about a tag that is due."""

import math
from dataclasses import FrozenInstanceError, replace

import pytest

from kuik.copies.deletion import (
    CleanupMode,
    CleanupSettings,
    Deletion,
    Observation,
    RepositorySnapshot,
    combined_answer,
    deletion_of,
    is_due_for_deletion,
    is_kept_as_last_copy,
    needing_a_source,
    settings_of,
    sources_to_ask,
)
from kuik.credentials.route import Route
from kuik.images.reference import parse_reference
from kuik.resources.copies import CopyRecord, SourceAnswer
from kuik.routing.catalog import Catalog
from tests.support.objects import mirror, read

TAG = "1_one"
IMAGE = "sha256:" + "a" * 64
CHILD = "sha256:" + "b" * 64
OTHER = "sha256:" + "c" * 64
ANCHOR = f"sha256-{'a' * 64}_one"
OBSERVATION = Observation(caches_are_current=True, has_lease=True, owns_cluster_id=True, observed_for=10**6)
CI = CleanupSettings(CleanupMode.SWEEP, 100)
PROD = CleanupSettings(CleanupMode.SWEEP, 10_000)
OFF = CleanupSettings(CleanupMode.OFF, 100)
LEAVING = CleanupSettings(CleanupMode.LEAVE, 10_000)
PURGING = CleanupSettings(CleanupMode.PURGE, 100)
UNKNOWN = CleanupSettings(CleanupMode.UNKNOWN)
DUE = RepositorySnapshot(
    cluster_id="one",
    observation=OBSERVATION,
    sweeper="ci",
    mirrors={"ci": CI},
    listed=frozenset({TAG}),
    contents={},
    wanted=frozenset(),
    running=frozenset(),
    pinned=frozenset(),
    unused_for={TAG: 100},
    owners={TAG: "ci"},
)
ORPHAN = {"owners": {}}
PURGE = {"purge": True, "mirrors": {"ci": PURGING}, "unused_for": {}}
BY_DIGEST = {"mirrors": {"ci": CI._replace(by_digest=True)}, "contents": {TAG: (IMAGE, CHILD)}}


def observation(**change):
    return {"observation": OBSERVATION._replace(**change)}


def beside(prod, ci=CI):
    return {"mirrors": {"ci": ci, "prod": prod}}


def unused(seconds):
    return {"unused_for": {TAG: seconds}}


def pinned(digest, **contents):
    return {"pinned": {digest}, "contents": {TAG: (IMAGE, CHILD)} | contents}


def sibling(tag, *contents):
    return BY_DIGEST | {"listed": {TAG, tag}, "contents": {TAG: (IMAGE, CHILD)} | ({tag: contents} if contents else {})}


def cases(table):
    return pytest.mark.parametrize("change", table.values(), ids=table)


GOES = {
    "it has waited exactly its retention": {},
    "it has waited longer": unused(100.5),
    "an orphan has waited the retention": ORPHAN,
    "an orphan has waited the longest retention": ORPHAN | beside(PROD) | unused(10_000),
    "a mirror's own tag waits for its retention alone": beside(PROD),
    "a mirror's own tag goes beside a mirror without cleanup": beside(OFF),
    "it was seen unused for the retention": observation(observed_for=100),
    "it was seen unused for an hour": observation(observed_for=3600) | {"mirrors": {"ci": PROD}} | unused(10_000),
    "other tags are wanted and running": {"wanted": {"2_one"}, "running": {"3_one"}},
    "a pinned digest is not part of it": pinned(OTHER),
    "its pinned digest has an anchor": pinned(IMAGE, **{ANCHOR: (IMAGE, CHILD)}),
    "an anchor makes its contents irrelevant": {"pinned": {IMAGE}, "contents": {ANCHOR: (IMAGE,)}},
    "a purge takes it at any age": PURGE,
    "a purge takes it although nobody watched": PURGE | observation(observed_for=0),
    "a purge takes an orphan when no other mirror is there": PURGE | ORPHAN,
    "a purge takes its own tag beside another mirror": PURGE | beside(PROD, PURGING),
    "a purge takes an orphan when the other mirror is purged too": PURGE | ORPHAN | beside(PURGING, PURGING),
    "a purge takes the tag of another that is purged": PURGE | beside(PURGING, PURGING) | {"owners": {TAG: "prod"}},
}
STAYS = {
    "the caches are not current": observation(caches_are_current=False),
    "the Lease is in doubt": observation(has_lease=False),
    "the cluster ID is another cluster's": observation(owns_cluster_id=False),
    "a record is lost or unwritten": observation(has_all_records=False),
    "the listing does not have it": {"listed": set()},
    "it ends in another cluster's ID": {"cluster_id": "two"},
    "it only ends like this cluster's ID": {"cluster_id": "ne"},
    "a mirror wants it": {"wanted": {TAG}},
    "a pod runs it": {"running": {TAG}},
    "it alone keeps a pinned digest alive": pinned(IMAGE),
    "it alone keeps a pinned child alive": pinned(CHILD),
    "the pinned digest's anchor is on the placeholder": pinned(IMAGE, **{ANCHOR: (OTHER,)}),
    "a digest is pinned, and its contents are unknown": {"pinned": {OTHER}},
    "it has not waited its retention": unused(99.9),
    "its retention has no end": {"mirrors": {"ci": CI._replace(retention=float("inf"))}},
    "it is not pending": {"unused_for": {}},
    "an orphan has not waited the longest retention": ORPHAN | beside(PROD) | unused(9_999),
    "an orphan waits for a mirror that is being deleted": ORPHAN | beside(LEAVING),
    "an orphan is beside a mirror without cleanup": ORPHAN | beside(OFF) | unused(10**9),
    "it is another mirror's to delete": beside(CI) | {"owners": {TAG: "prod"}},
    "a mirror with unknown wants records the repository": beside(UNKNOWN),
    "it was not seen unused for the retention": observation(observed_for=99.9),
    "it was not seen unused for an hour": observation(observed_for=3599.9) | {"mirrors": {"ci": PROD}} | unused(10**6),
    "an orphan was only seen unused for the shortest retention": ORPHAN
    | beside(PROD)
    | unused(10**6)
    | observation(observed_for=100),
    "cleanup is off": {"mirrors": {"ci": OFF}},
    "the mirror is being deleted with Keep": {"mirrors": {"ci": LEAVING}} | unused(10**6),
    "the mirror's purge has not begun": {"mirrors": {"ci": PURGING}},
    "a purge was called off": PURGE | {"mirrors": {"ci": LEAVING}},
    "a purge meets a tag that a pod runs": PURGE | {"running": {TAG}},
    "a purge meets a tag that another mirror wants": PURGE | {"wanted": {TAG}},
    "a purge meets another cluster's tag": PURGE | {"cluster_id": "two"},
    "a purge meets an orphan that may be another mirror's": PURGE | ORPHAN | beside(PROD, PURGING),
    "a purge meets another mirror's tag": PURGE | beside(PROD, PURGING) | {"owners": {TAG: "prod"}},
    "a purge has no Lease": PURGE | observation(has_lease=False),
}
MANIFEST_GOES = {
    "nothing else needs it": BY_DIGEST,
    "another cluster's tag is on it": sibling("1_two", IMAGE),
    "a tag that is due is on it": sibling("2_one", IMAGE) | {"unused_for": {TAG: 100, "2_one": 100}},
    "a tag that stays is on another manifest": sibling("2_one", OTHER),
}
ONLY_THE_TAG_GOES = {
    "the mirror does not delete by digest": {"contents": {TAG: (IMAGE,)}},
    "its digest is unknown": BY_DIGEST | {"contents": {}},
    "it was gone when it was read": BY_DIGEST | {"contents": {TAG: ()}},
    "the digest is pinned": BY_DIGEST | pinned(IMAGE, **{ANCHOR: (IMAGE,)}),
    "a tag that stays is on it": sibling("2_one", IMAGE),
    "a tag that stays has it as a child": sibling("2_one", OTHER, IMAGE),
    "a tag that stays has unknown contents": sibling("2_one"),
    "a pod runs another cluster's tag on it": sibling("1_two", IMAGE) | {"running": {"1_two"}},
}


@cases(GOES | ONLY_THE_TAG_GOES)
def test_the_tag_goes_when(change):
    assert deletion_of(replace(DUE, **change), TAG) == Deletion(TAG, "")


@cases(STAYS)
def test_the_tag_stays_when(change):
    assert deletion_of(replace(DUE, **change), TAG) is None


@cases(MANIFEST_GOES)
def test_the_manifest_goes_when(change):
    assert deletion_of(replace(DUE, **change), TAG) == Deletion(TAG, IMAGE)


@pytest.mark.parametrize("contents", [(IMAGE,), (OTHER,)], ids=["on its digest", "on the placeholder"])
def test_the_anchor_of_a_pinned_digest_stays(contents):
    anchor = replace(DUE, listed={ANCHOR}, unused_for={ANCHOR: 100}, contents={ANCHOR: contents})
    assert deletion_of(anchor, ANCHOR) == Deletion(ANCHOR)
    assert deletion_of(replace(anchor, pinned={IMAGE}), ANCHOR) is None


@pytest.mark.parametrize(("change", "is_needed"), [({}, False), (BY_DIGEST, True), ({"pinned": {IMAGE}}, True)])
def test_contents_are_needed_for_pins_and_for_deleting_by_digest(change, is_needed):
    assert replace(DUE, **change).needs_contents is is_needed


@pytest.mark.parametrize(
    ("cleanup", "is_deleted", "mode"),
    [
        ({}, False, CleanupMode.SWEEP),
        ({"onDelete": "Delete"}, False, CleanupMode.SWEEP),
        ({"enabled": False}, False, CleanupMode.OFF),
        ({"enabled": False, "onDelete": "Delete"}, True, CleanupMode.OFF),
        ({}, True, CleanupMode.LEAVE),
        ({"onDelete": "Delete"}, True, CleanupMode.PURGE),
    ],
)
def test_the_settings_follow_the_spec(cleanup, is_deleted, mode):
    item = mirror(cleanup=cleanup | {"retention": "1m", "deleteByDigest": True})
    if is_deleted:
        item["metadata"]["deletionTimestamp"] = "2000-01-01T00:00:00Z"
    assert settings_of(read(item).policy) == CleanupSettings(
        mode, 60, by_digest=True, is_deleted=is_deleted, path="mirror.test/m", keeps_last_copy=True
    )


def test_a_mirror_with_unknown_wants_keeps_everything_and_is_not_leaving():
    assert CleanupSettings(CleanupMode.UNKNOWN, math.inf, by_digest=False, is_deleted=False) == UNKNOWN


def test_a_snapshot_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        replace(DUE).wanted = {TAG}


KEEPER = CI._replace(keeps_last_copy=True)


@pytest.mark.parametrize(
    "change",
    [
        {"mirrors": {"ci": KEEPER}},
        ORPHAN | beside(KEEPER),
        PURGE | {"mirrors": {"ci": PURGING._replace(keeps_last_copy=True)}},
    ],
)
def test_a_last_copy_goes_only_once_a_source_serves_it(change):
    snapshot = replace(DUE, **change)
    assert (deletion_of(snapshot, TAG), needing_a_source(snapshot)) == (None, [TAG])
    served = replace(snapshot, served=frozenset({TAG}))
    assert (deletion_of(served, TAG), needing_a_source(served)) == (Deletion(TAG), [TAG])


@pytest.mark.parametrize("change", [{}, beside(KEEPER), {"mirrors": {"ci": KEEPER}} | unused(99)])
def test_no_source_is_asked_when_its_answer_would_change_nothing(change):
    assert needing_a_source(replace(DUE, **change)) == []


@pytest.mark.parametrize(("cleanup", "are_kept"), [({}, True), ({"keepLastCopy": False}, False)])
def test_last_copies_are_kept_unless_the_mirror_says_otherwise(cleanup, are_kept):
    assert settings_of(read(mirror(cleanup=cleanup)).policy).keeps_last_copy is are_kept


# A last copy inside its retention, just after a restart. Only the request lets it go.
REQUESTED = replace(
    DUE,
    mirrors={"ci": KEEPER},
    contents={TAG: (IMAGE, CHILD)},
    requested={TAG: IMAGE},
    **unused(0),
    **observation(observed_for=0),
)
WAITS = (
    "it has not waited its retention",
    "an orphan has not waited the longest retention",
    "an orphan waits for a mirror that is being deleted",
    "it was not seen unused for the retention",
    "it was not seen unused for an hour",
    "an orphan was only seen unused for the shortest retention",
)
NOT_AS_REQUESTED = {
    "nobody has asked": {"requested": {}},
    "the request is for another tag": {"requested": {"2_one": IMAGE}},
    "the tag has moved": {"contents": {TAG: (OTHER,)}},
    "the tag has moved to an index of that digest": {"contents": {TAG: (OTHER, IMAGE)}},
    "the tag cannot be read": {"contents": {}},
    "it may be an earlier mirror's": {"earlier": {TAG}},
}
GUARDS = {name: change for name, change in STAYS.items() if name not in WAITS} | {
    "a digest is pinned, and its contents are unknown": {"pinned": {OTHER}, "contents": {}}
}


def beside_tag(tag, *contents):
    return {"listed": {TAG, tag}, "contents": {TAG: (IMAGE, CHILD), tag: contents}}


@cases(
    {"it is a last copy": {}, "another tag has other content": beside_tag("1_two", OTHER)}
    | {name: STAYS[name] for name in WAITS}
)
def test_a_request_takes_the_tag_and_its_manifest_when(change):
    assert deletion_of(replace(REQUESTED, **change), TAG) == Deletion(TAG, leftover=IMAGE)


@cases(GUARDS | NOT_AS_REQUESTED)
def test_a_request_takes_nothing_when(change):
    assert deletion_of(replace(REQUESTED, **change), TAG) is None


@cases(
    {
        "another cluster's tag is on it": beside_tag("1_two", IMAGE),
        "a tag that sorts before it is on it": beside_tag("0_one", IMAGE),
        "it is a child of another tag": beside_tag("2_one", OTHER, IMAGE),
        "another tag cannot be read": beside_tag("1_two"),
        "it is pinned": pinned(IMAGE, **{ANCHOR: (IMAGE,)}),
        "an earlier mirror is there": beside_tag("old", OTHER) | {"earlier": {"old"}},
    }
)
def test_a_request_leaves_the_manifest_when(change):
    assert deletion_of(replace(REQUESTED, **change), TAG) == Deletion(TAG)


def test_a_requested_tag_is_found_in_the_listing_by_its_text():
    assert deletion_of(REQUESTED, TAG.encode().decode()) == Deletion(TAG, leftover=IMAGE)


def test_no_source_is_asked_about_a_requested_tag():
    assert needing_a_source(replace(REQUESTED, **unused(100), **observation())) == []


def test_what_a_tag_has_left_is_no_last_copy():
    snapshot = replace(DUE, mirrors={"ci": KEEPER}, superseded=frozenset({TAG}))
    assert (deletion_of(snapshot, TAG), needing_a_source(snapshot)) == (Deletion(TAG), [])


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("a.io/app:1", True),
        ("z.io/z/app:1_one", True),
        ("mirror.test/m/b.io/app:1", True),
        ("mirror.test/m/a.io/app:1", False),
        ("another-name.test/m/a.io/app:1_one", False),
        ("mirror.test/m/b.io/app:1_one", False),
    ],
)
def test_no_destination_vouches_for_a_copy(source, counts):
    route = Route(parse_reference(source), False, None, ())
    resources = Catalog([read(mirror()).policy], "one")
    assert sources_to_ask([route], parse_reference("mirror.test/m/a.io/app:1_one"), resources) == [route] * counts


@pytest.mark.parametrize(
    ("answers", "together"),
    [
        (["Unavailable", "Unknown", "Available"], "Available"),
        (["Unavailable", "Unknown"], "Unknown"),
        (["Unavailable", "Unavailable"], "Unavailable"),
    ],
)
def test_sources_lack_an_image_only_if_each_says_so(answers, together):
    assert combined_answer([SourceAnswer(each) for each in answers]) == together


@pytest.mark.parametrize("answer", ["", *SourceAnswer])
@pytest.mark.parametrize("delete_after", ["", "2027-01-01T00:00:00Z"])
def test_a_record_is_due_unless_its_sources_have_failed(delete_after, answer):
    record = CopyRecord(copy="", delete_after=delete_after, source_answer=answer)
    assert is_due_for_deletion(record) == (delete_after != "" and answer not in ("Unavailable", "Unknown"))


@pytest.mark.parametrize("answer", ["", *SourceAnswer])
@pytest.mark.parametrize("unused_since", ["", "2027-01-01T00:00:00Z"])
def test_a_last_copy_is_unused_and_its_sources_have_failed(unused_since, answer):
    record = CopyRecord(copy="", unused_since=unused_since, source_answer=answer)
    assert is_kept_as_last_copy(record) == (unused_since != "" and answer in ("Unavailable", "Unknown"))
