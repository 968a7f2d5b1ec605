"""Who may read a private image, and to whom its copy is offered."""

import pytest
from msgspec.structs import replace

from kuik.copies.image import Privacy
from kuik.copies.privacy import (
    is_private_and_on_offer,
    objection_to,
    privacy_fields,
    privacy_in,
    privacy_of_repository,
    sharing_under,
    users_without_access,
    with_privacy,
    with_readers,
    with_runs_of,
    with_users,
    without_readers,
)
from kuik.images.reference import parse_reference
from kuik.inventory.users import ImageUser
from kuik.resources.copies import CopyContent, CopyRecord, CopyVerdict, MirrorEntry, Sharing
from tests.kuik.copies.known import CONTENT, COPIED, NEWER, bundled, outside, private, stored
from tests.support.objects import config, selector

MIRROR, BUNDLED, SHARING = outside(), bundled(), outside(privateImages="Share")
ONLY_A = outside(namespaceSelector=selector(**{"kubernetes.io/metadata.name": "a"}))
RECORD = CopyRecord(copy="mirror.test/m/a.io/app:1_one", needs_login=True, content=CONTENT, readers=("a",))
FALLBACK = "fallbackAuth: [{repositoryGroup: a.io, secretRef: {name: s}%s}]"
SELECTIVE = config(FALLBACK % ", namespaceSelector: {matchLabels: {team: a}}")
MET = frozenset(SELECTIVE.fallback_selectors)
RESTRICTED = Sharing(only_for_readers=True)

ON_OFFER = {
    "a private copy": (RECORD, MIRROR, True),
    "a public one": (replace(RECORD, needs_login=False), MIRROR, False),
    "one of another path": (RECORD, outside(path="mirror.test/other"), False),
    "one that was never made": (replace(RECORD, content=None), MIRROR, False),
    "one that an earlier mirror may have": (
        replace(RECORD, content=None),
        outside(copyFrom=[{"path": "b.io/m"}]),
        True,
    ),
}


@pytest.mark.parametrize(("record", "mirror", "expected"), ON_OFFER.values(), ids=ON_OFFER)
def test_which_copies_the_webhook_must_guard(record, mirror, expected):
    assert is_private_and_on_offer(record, [mirror]) is expected


def ran(digest):
    return ImageUser("a", digests_run=frozenset([digest]))


READERS = {
    "naming an image proves nothing": (ImageUser("a"), config(), MIRROR, CONTENT, False),
    "fallbackAuth selects it": (ImageUser("a", MET), SELECTIVE, MIRROR, CONTENT, True),
    "fallbackAuth selects others": (ImageUser("a"), SELECTIVE, MIRROR, CONTENT, False),
    "fallbackAuth without a selector is kuik's": (ImageUser("a"), config(FALLBACK % ""), MIRROR, CONTENT, False),
    "it has run any content": (ran(NEWER), config(), MIRROR, CONTENT, True),
    "bundled: it has run this content": (ran(COPIED), config(), BUNDLED, CONTENT, True),
    "bundled: it has run other content": (ran(NEWER), config(), BUNDLED, CONTENT, False),
    "bundled: the content is not known": (ran(COPIED), config(), BUNDLED, None, False),
    "bundled: nodes have the login": (
        ran(NEWER),
        config("registries: {a.io: {nodeCredentials: true}}"),
        BUNDLED,
        CONTENT,
        True,
    ),
    "bundled: no pod reports an assembled index": (
        ran(NEWER),
        config(),
        BUNDLED,
        replace(CONTENT, may_lack_platforms=True),
        True,
    ),
}


@pytest.mark.parametrize(("user", "settings", "mirror", "content", "reads"), READERS.values(), ids=READERS)
def test_who_reads_without_a_question_to_the_source(user, settings, mirror, content, reads):
    image = with_users(stored(privacy=private()), (user,), settings, mirror, content)
    assert image.privacy.readers == ({"a"} if reads else set())


def test_a_refused_namespace_is_not_added_again():
    assert with_readers(private("a", refused="bd"), "abc") == private("a", "c", refused="bd")


def test_readers_are_added_up_to_2000():
    names = [f"n{number}" for number in range(3000)]
    assert len(with_readers(private(*names[:1500]), names).readers) == 2000


def test_a_refusal_ends_the_access_and_is_remembered():
    assert without_readers(private("a", "b", refused="cd"), "bce") == private("a", refused="bcde")


def test_a_check_keeps_the_readers_that_came_meanwhile_unless_the_image_is_public():
    assert with_privacy(stored(privacy=private("a")), private("b")).privacy == private("a", "b")
    assert with_privacy(stored(privacy=private("a")), Privacy(needs_login=False)).privacy == Privacy(needs_login=False)


def test_a_record_gives_back_what_was_known():
    privacy = private("a", refused="b", secrets=["a/own"], sharing=RESTRICTED)
    assert privacy_in(CopyRecord(copy="c", **privacy_fields(privacy)), RESTRICTED) == privacy


CLEARED = Sharing(audience=outside().audience)
OBJECTED = replace(CLEARED, objection="all could read it")
SHARINGS = {
    "a public image is for all": (RESTRICTED, False, MIRROR, None),
    "so is one that is not known to be private": (RESTRICTED, None, MIRROR, None),
    "and one that is shared": (RESTRICTED, True, SHARING, None),
    "an unchecked one is for its readers": (None, True, MIRROR, True),
    "a cleared one is for the mirror's namespaces": (CLEARED, True, MIRROR, False),
    "not once those have changed": (CLEARED, True, ONLY_A, True),
    "nor the other way round": (Sharing(audience=ONLY_A.audience), True, MIRROR, True),
    "nor after an objection": (OBJECTED, True, MIRROR, True),
    "in the bundled registry it is always for its readers": (Sharing(audience=BUNDLED.audience), True, BUNDLED, True),
}


@pytest.mark.parametrize(("before", "needs_login", "mirror", "only_for_readers"), SHARINGS.values(), ids=SHARINGS)
def test_to_whom_a_copy_is_offered(before, needs_login, mirror, only_for_readers):
    sharing = sharing_under(before, needs_login, mirror)
    assert (sharing and sharing.only_for_readers) is only_for_readers


OBJECTIONS = {
    "a public copy": (None, MIRROR, False, ""),
    "a cleared copy": (CLEARED, MIRROR, False, ""),
    "the bundled registry": (RESTRICTED, BUNDLED, False, ""),
    "a check has objected": (replace(OBJECTED, only_for_readers=True), MIRROR, True, "all could read it"),
    "a check is still to come": (RESTRICTED, MIRROR, True, ""),
    "no check will come": (RESTRICTED, MIRROR, False, "the mirror has other readers than when it was copied"),
    "its one namespace is a reader": (RESTRICTED, ONLY_A, False, ""),
}


@pytest.mark.parametrize(("sharing", "mirror", "can_be_checked", "objection"), OBJECTIONS.values(), ids=OBJECTIONS)
def test_when_a_copy_is_reported_as_exposed(sharing, mirror, can_be_checked, objection):
    entry = MirrorEntry(mirror="prod", verdict=CopyVerdict(), sharing=sharing)
    assert objection_to(RECORD, entry, mirror, can_be_checked=can_be_checked) == objection


OTHER = replace(
    RECORD,
    content=CopyContent(digest=NEWER),
    readers=("b",),
    mirrors=(MirrorEntry(mirror="prod", verdict=CopyVerdict(), sharing=CLEARED),),
)
GUESSES = {
    "no private copy says nothing": ([replace(RECORD, needs_login=False)], MIRROR, None),
    "the bundled registry knows by itself": ([RECORD], BUNDLED, None),
    "the copy with its digest decides": ([RECORD, OTHER], MIRROR, private("a")),
    "else all of them do": ([replace(RECORD, content=None), OTHER], MIRROR, private("a", "b", sharing=CLEARED)),
}


@pytest.mark.parametrize(("records", "mirror", "privacy"), GUESSES.values(), ids=GUESSES)
def test_what_its_repository_says_of_a_pinned_image(records, mirror, privacy):
    assert privacy_of_repository(stored(origin=parse_reference(f"a.io/app@{COPIED}")), records, mirror) == privacy


def test_only_a_restricted_copy_leaves_a_user_out():
    users = (ImageUser("a"), ImageUser("b"))
    assert users_without_access(stored(privacy=private("a", "c", sharing=RESTRICTED), users=users)) == ["b"]
    assert users_without_access(stored(privacy=private("a", sharing=CLEARED), users=users)) == []


@pytest.mark.parametrize(("has_node_login", "kept"), [(False, {COPIED}), (True, {COPIED, NEWER})])
def test_only_a_run_of_the_content_itself_counts_unless_nodes_have_a_login(has_node_login, kept):
    host = config(f"registries: {{a.io: {{nodeCredentials: {has_node_login}}}}}").host("a.io")
    (user,) = with_runs_of(CONTENT, (ImageUser("a", digests_run=frozenset({COPIED, NEWER})),), host)
    assert user.digests_run == kept
