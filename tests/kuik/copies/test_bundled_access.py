"""Whom the bundled registry is told to let read a copy."""

import pytest

from kuik.copies.bundled_access import (
    access_change,
    describe_access,
    is_access_outdated,
    past_and_present_readers,
    with_granted,
    with_reader_secrets,
    with_tag_moved,
)
from kuik.copies.image import Privacy
from kuik.copies.privacy import MAX_READERS
from kuik.registry.bundled_api import ImageAccess, KnownAccess
from tests.kuik.copies.known import bundled, outside, private, stored

BUNDLED, SHARING = bundled(), bundled(privateImages="Share")
PUBLIC, UNKNOWN = Privacy(needs_login=False), Privacy()
OPEN = ImageAccess(is_public=True)


def only(*readers, refused=()):
    return ImageAccess(readers=frozenset(readers), former_readers=frozenset(refused))


CHANGES = {
    "a public image is open": (PUBLIC, BUNDLED, OPEN, "every namespace"),
    "an unknown one is closed": (UNKNOWN, BUNDLED, only(), "no namespace, and by those"),
    "a private one has its readers": (private("a", refused="b"), BUNDLED, only("a", refused="b"), "the namespaces a,"),
    "Share opens it to every login": (private("a"), SHARING, only("a", "*"), "every namespace"),
    "Share stays on": (private("*"), SHARING, only("*"), "every namespace"),
}


@pytest.mark.parametrize(("privacy", "mirror", "access", "words"), CHANGES.values(), ids=CHANGES)
def test_what_the_registry_is_told(privacy, mirror, access, words):
    assert access_change(stored(privacy=privacy), mirror) == access
    assert describe_access(stored(privacy=privacy), mirror).startswith(words)


OUTDATED = {
    "it has not been asked": (private("a"), None, False),
    "it has the same readers": (private("a"), only("a"), False),
    "it knows of more readers": (private("a"), only("a", "b"), False),
    "it lacks a reader": (private("a", "b"), only("a"), True),
    "it lets a refused one in": (private(refused="a"), only("a"), True),
    "it takes a private image for public": (private("a"), OPEN, True),
    "it takes a public image for private": (PUBLIC, only("a"), True),
}


@pytest.mark.parametrize(("privacy", "granted", "is_outdated"), OUTDATED.values(), ids=OUTDATED)
def test_when_it_must_be_told_again(privacy, granted, is_outdated):
    assert is_access_outdated(stored(privacy=privacy, granted=granted), BUNDLED) is is_outdated


LEARNED = {
    "an unknown image is public if it says so": (UNKNOWN, None, OPEN, PUBLIC),
    "an unknown image gets its readers": (UNKNOWN, None, only("a", refused="b"), private("a", refused="b")),
    "it does not make a private image public": (private("a"), None, OPEN, private("a")),
    "nor a public one private": (PUBLIC, None, only("a", refused="b"), PUBLIC),
    "Share is no reader": (private(), None, only("a", "*"), private("a")),
    "nor is it one when it is off": (private(), None, only("a"), private("a")),
    "its first answer takes a reader away": (private("a"), None, only(refused="a"), private(refused="a")),
    "a later one does not undo the origin's yes": (private("a"), only(), only(refused="a"), private("a")),
    "it does not undo the origin's no": (private(refused="a"), only(), only("a"), private(refused="a")),
}


@pytest.mark.parametrize(("privacy", "granted", "answer", "learned"), LEARNED.values(), ids=LEARNED)
def test_what_is_learned_from_the_registry(privacy, granted, answer, learned):
    assert with_granted(stored(privacy=privacy, granted=granted), KnownAccess(answer)).privacy == learned


def test_the_readers_of_another_tag_are_not_yet_granted_for_this_one():
    assert with_granted(stored(), KnownAccess(only("a"), is_of_tag=False)).granted == only()
    assert with_granted(stored(), KnownAccess(only("a"), is_of_tag=True)).granted == only("a")


def test_new_content_starts_without_readers_and_keeps_the_refusals():
    image = stored(privacy=private("a", refused="b"), granted=only("a"))
    assert with_tag_moved(image, BUNDLED) == stored(privacy=Privacy(former_readers=frozenset("b")))
    assert with_tag_moved(image, outside()) == image


def test_a_namespace_is_known_by_its_access_its_refusal_or_its_secret():
    assert past_and_present_readers(private("a", refused="b", secrets=["c/own"])) == set("abc")
    assert past_and_present_readers(private("a", refused="a")) == {"a"}
    assert past_and_present_readers(private("a", refused="b", secrets=["a/own", "b/own"])) == set("ab")


SECRETS = {
    "a reader's is noted": (private("a"), ["a/new"], {"a/new"}),
    "a stranger's is not": (private("a"), ["b/new"], set()),
    "it replaces the earlier one": (private("a", secrets=["a/old"]), ["a/new"], {"a/new"}),
    "one that has left keeps its own": (private("a", "b", secrets=["b/old"]), ["a/new"], {"a/new", "b/old"}),
}


@pytest.mark.parametrize(("privacy", "in_use", "noted"), SECRETS.values(), ids=SECRETS)
def test_the_secrets_by_which_readers_are_checked(privacy, in_use, noted):
    assert with_reader_secrets(privacy, in_use).secrets == noted


def test_a_record_holds_two_secrets_for_each_reader_that_it_can_have():
    in_use = [f"a/{number}" for number in range(3 * MAX_READERS)]
    assert len(with_reader_secrets(private("a"), in_use).secrets) == 2 * MAX_READERS
