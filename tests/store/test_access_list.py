"""What each change does to the readers of a repository's images. An image is written TAG@DIGEST."""

import pytest

from kuik.registry.bundled_api import ImageAccess, KnownAccess
from kuik.store.access_list import AccessList, digest_named_by

PUBLIC = ImageAccess(is_public=True)
HEX = "a" * 64


def private(*readers, refused=(), secrets=()):
    return ImageAccess(False, frozenset(readers), frozenset(refused), frozenset(secrets))


def after(*changes):
    access_list = AccessList()
    for image, change in changes:
        access_list = access_list.changed(*image.split("@"), change)
    return access_list


A, B = private("a"), private("b")
NOT_A = private(refused="a")

# By name: the changes in order, and the access that some images then have.
CASES = {
    "a writer that knows fewer readers takes none away": (
        [("v1@d1", private("a", "b")), ("v1@d1", B)],
        {"v1@d1": private("a", "b")},
    ),
    "a namespace's Secrets replace its own, and no other's": (
        [("v1@d1", private("a", "b", secrets=["a/old", "b/own"])), ("v1@d1", private("a", secrets=["a/new"]))],
        {"v1@d1": private("a", "b", secrets=["a/new", "b/own"])},
    ),
    "they stay when another image changes": (
        [("v1@d1", private("a", secrets=["a/own"])), ("v2@d2", B)],
        {"v1@d1": private("a", secrets=["a/own"])},
    ),
    "a grant is for one image": ([("v1@d1", A), ("v2@d2", B)], {"v1@d1": A, "v2@d2": B}),
    "a grant is for one tag": ([("v1@d1", A), ("v2@d1", B), ("v0@d1", PUBLIC)], {"v1@d1": A, "v2@d1": B}),
    "a tag that turns public does not open its old content": ([("v1@d1", A), ("v1@d2", PUBLIC)], {"v1@d1": A}),
    "a tag that turns private closes its old content": ([("v1@d1", PUBLIC), ("v1@d2", A)], {"v1@d1": A}),
    "and no other tag": (
        [("v0@d0", PUBLIC), ("v2@d2", PUBLIC), ("v1@d1", PUBLIC), ("v1@d1", A)],
        {"v0@d0": PUBLIC, "v2@d2": PUBLIC},
    ),
    "content that turns private is closed under every tag": (
        [("v1@d1", PUBLIC), ("v2@d1", PUBLIC), ("v1@d1", A)],
        {"v2@d1": A},
    ),
    "a new tag that is not known to be public closes nothing": ([("v1@d1", PUBLIC), ("v2@d1", A)], {"v1@d1": PUBLIC}),
    "nor does its next reader": ([("v1@d1", PUBLIC), ("v2@d1", A), ("v2@d1", B)], {"v1@d1": PUBLIC}),
    "a refusal holds for the whole repository": (
        [("v1@d1", private("a", "b", refused="c")), ("v2@d2", private(refused="ad"))],
        {"v1@d1": private("b", refused="ac")},
    ),
    "also for a reader that was listed as refused too": (
        [("v1@d1", private("a", refused="a")), ("v2@d2", NOT_A)],
        {"v1@d1": NOT_A},
    ),
    "an old refusal does not undo a later grant": ([("v1@d1", NOT_A), ("v2@d2", A), ("v1@d1", B)], {"v2@d2": A}),
    "nor when its tag moves": ([("v1@d1", NOT_A), ("v2@d2", A), ("v1@d3", NOT_A)], {"v2@d2": A}),
    "nor when the tag's new content does not mention it": (
        [("v1@d1", NOT_A), ("v2@d2", A), ("v1@d3", B)],
        {"v2@d2": A},
    ),
    "an old refusal of other tags does not hide a new one": (
        [("v0@d0", NOT_A), ("v3@d3", NOT_A), ("v2@d2", A), ("v4@d4", private()), ("v1@d1", NOT_A)],
        {"v2@d2": NOT_A},
    ),
    "nor does one of a tag that sorts first": ([("v0@d0", NOT_A), ("v2@d2", A), ("v1@d1", NOT_A)], {"v2@d2": NOT_A}),
    "nor one of the tag's other content": (
        [("v1@d0", private()), ("v2@d2", A), ("v1@d1", NOT_A), ("v2@d2", A), ("v1@d0", NOT_A)],
        {"v2@d2": NOT_A},
    ),
    "Share ends for the whole repository": (
        [("v1@d1", private("*", "a")), ("v2@d2", private("*")), ("v2@d2", B)],
        {"v1@d1": A, "v2@d2": B},
    ),
    "it stays while it is on": (
        [("v1@d1", private("*", "b")), ("v2@d2", private("*")), ("v2@d2", private("*", "b"))],
        {"v1@d1": private("*", "b")},
    ),
    "and when one image turns public": (
        [("v1@d1", private("*")), ("v2@d2", private("*")), ("v2@d2", PUBLIC)],
        {"v1@d1": private("*")},
    ),
    "its end makes no reader": ([("v1@d1", A), ("v2@d2", private("*")), ("v2@d2", B)], {"v1@d1": A}),
}


@pytest.mark.parametrize(("changes", "expected"), CASES.values(), ids=CASES)
def test_changes(changes, expected):
    access_list = after(*changes)
    assert {image: access_list.access_to(*image.split("@")) for image in expected} == expected
    assert len(access_list.entries) == len(dict(changes))


def test_a_change_that_says_nothing_new_is_not_written():
    access_list = after(("v1@d1", A), ("v2@d2", B))
    assert access_list.changed("v1", "d1", private("a")) == access_list


def test_a_caller_gets_the_public_entries_and_its_own():
    access_list = after(("v1@d1", A), ("v2@d2", PUBLIC), ("v3@d3", private("*")))
    assert [each.tag for each in access_list.open_to("a")] == ["v3", "v2", "v1"]
    assert [each.tag for each in access_list.open_to("b")] == ["v3", "v2"]
    assert [each.tag for each in access_list.open_to("")] == ["v2"]


def test_a_new_tag_is_told_the_readers_of_the_images_that_have_its_content():
    access_list = after(("v1@d1", A), ("v2@d2", B), ("v3@d3", PUBLIC))
    assert access_list.known_access("v1", "d1", ["d2"]) == KnownAccess(A, is_of_tag=True)
    assert access_list.known_access("new", "part", ["d1", "d2"]) == KnownAccess(private("a", "b"))
    assert access_list.known_access("new", "part", ["d3"]) == KnownAccess(PUBLIC)


def test_collected_images_lose_their_entries():
    assert after(("v1@d1", A), ("v2@d2", B)).without(["d1"]) == after(("v2@d2", B))


@pytest.mark.parametrize(
    ("tag", "digest"),
    [
        (f"sha256-{HEX}", f"sha256:{HEX}"),
        (f"sha256-{HEX}.sig", f"sha256:{HEX}"),
        (f"sha256-{HEX}_id", f"sha256:{HEX}"),
        (f"sha256-{HEX}0", ""),
        ("1_id", ""),
    ],
)
def test_anchors_and_signatures_name_their_image(tag, digest):
    assert digest_named_by(tag) == digest
