"""Which checks a copy needs, and when. Each case changes one thing about a public image that is copied."""

import pytest
from msgspec.structs import replace

from kuik.copies.image import Privacy
from kuik.inventory.retention import Usage
from kuik.resources.copies import CopyContent, SourceAnswer
from kuik.resources.pods import PullSecrets
from mirror.checks.schedule import CheckKind, next_check
from mirror.cleanup.inquiry import DueCopy, Inquiry
from mirror.imagemirror.image import Stage
from tests.mirror.imagemirror.test_actions import (
    COPIED,
    DROPPED,
    NOT_COPIED,
    NOW,
    ORIGIN,
    PINNED,
    SIGNED,
    STORED,
    SYNC,
    UPSTREAM,
    USES,
    WARN,
    cases,
    effective,
    lacking,
)

IGNORE = {"driftPolicy": "Ignore"}
PARTIAL = {"copy": CopyContent(digest=COPIED, unserved=(f"linux/arm64@{UPSTREAM}",))}
PRIVATE = {"privacy": Privacy(needs_login=True)}
WITH_LOGIN = {"usage": Usage((replace(USES[0], pull_secrets=PullSecrets("one", ("own",))),))}
PUBLIC = {"privacy": Privacy(needs_login=False)}
DUE_COPY = DueCopy(ORIGIN, COPIED)


def check_of(kind, image, spec, last=None, now=NOW):
    return next_check(kind, replace(STORED, **image), effective(**spec), last, now)


@cases(
    {
        "a whole public copy needs none": ({}, {}, []),
        "Warn asks whether the tag has moved": ({}, WARN, ["DRIFT"]),
        "and so does Sync": ({}, SYNC, ["DRIFT"]),
        "a digest cannot move": (PINNED, SYNC, []),
        "signatures may come later": ({}, SIGNED, ["REFERRERS"]),
        "nothing is asked before there is a copy": (NOT_COPIED | WITH_LOGIN, SYNC | SIGNED, []),
        "the origin must confirm what pods run": (lacking(), IGNORE, ["DIGEST"]),
        "a copy that follows the pods asks for itself": (lacking(), {}, []),
        "a missing child may turn up": (PARTIAL, {}, ["COMPLETION"]),
        "a private image's readers may change": (PRIVATE, {}, ["PRIVACY"]),
        "an image that is read with a login may be private": (WITH_LOGIN, {}, ["PRIVACY"]),
        "which does not matter to a mirror that shares all": (PRIVATE, {"privateImages": "Share"}, []),
    }
)
def test_which_checks_an_image_needs(image, spec, expected):
    assert [kind.name for kind in CheckKind if check_of(kind, image, spec)] == expected


@pytest.mark.parametrize(
    ("kind", "image", "spec", "waits"),
    [
        (CheckKind.REFERRERS, {}, SIGNED, [0, 0, 0]),
        (CheckKind.DIGEST, lacking(), IGNORE, [60, 60, 60]),
        (CheckKind.DIGEST, lacking(DROPPED), IGNORE, [60, 120, 240, 480, 900, 900]),
        (CheckKind.COMPLETION, PARTIAL, {}, [60, 120, 240, 480, 960, 1920, 3840, 7680, 15_360, 21_600]),
        (CheckKind.PRIVACY, PRIVATE, {}, [30, 60, 120, 240, 480, 900, 900]),
    ],
)
def test_the_waits_between_tries(kind, image, spec, waits):
    check = check_of(kind, image, spec)
    for wait in waits:
        check = check_of(kind, image, spec, check.started(NOW), NOW + 1)
        assert check.due_at == NOW + wait


@pytest.mark.parametrize(
    ("kind", "image", "spec", "due_at"),
    [
        (CheckKind.DIGEST, lacking(), IGNORE, 0),
        (CheckKind.DIGEST, lacking(DROPPED), IGNORE, NOW + 60),
        (CheckKind.PRIVACY, PRIVATE, {}, 0),
        (CheckKind.PRIVACY, PRIVATE | {"stage": Stage.COPYING}, {}, NOW + 3600),
        (CheckKind.PRIVACY, WITH_LOGIN | PUBLIC, {}, NOW + 86_400),
    ],
)
def test_a_new_check_is_due_at_once_unless_it_has_a_fresh_answer(kind, image, spec, due_at):
    assert check_of(kind, image, spec).due_at == due_at


def test_an_answer_lasts_until_its_facts_change():
    answered = check_of(CheckKind.PRIVACY, PRIVATE, {}).started(NOW).answered(NOW + 5)
    revoked = {"privacy": Privacy(needs_login=True, former_readers=frozenset(["one"]))}
    assert check_of(CheckKind.PRIVACY, PRIVATE, {}, answered, NOW + 10).due_at == NOW + 5 + 3600
    assert check_of(CheckKind.PRIVACY, revoked, {}, answered, NOW + 10).due_at == 0


def test_only_a_digest_without_an_answer_is_urgent():
    assert check_of(CheckKind.DIGEST, lacking(), IGNORE).is_urgent
    assert not check_of(CheckKind.DIGEST, lacking(DROPPED), IGNORE).is_urgent


@pytest.mark.parametrize(
    ("facts", "due_at"),
    [
        ({}, 0),
        ({"failed_rounds": 1, "last_answer": SourceAnswer.UNAVAILABLE}, NOW + 5),
        ({"failed_rounds": 30, "last_answer": SourceAnswer.UNAVAILABLE}, NOW + 86_400),
        ({"failed_rounds": 30, "last_answer": SourceAnswer.UNKNOWN}, NOW + 900),
        ({"failed_rounds": 30, "answers": (SourceAnswer.UNAVAILABLE,)}, 0),
    ],
)
def test_a_last_copys_sources_are_asked_in_rounds(facts, due_at):
    check = next_check(CheckKind.LAST_COPY, Inquiry(DUE_COPY, "b.io", **facts), effective(), None, NOW)
    assert check.host == "b.io"
    assert check.due_at == due_at


def test_a_last_copy_without_a_source_to_ask_needs_no_check():
    assert next_check(CheckKind.LAST_COPY, Inquiry(DUE_COPY), effective(), None, NOW) is None
