import subprocess
import sys

import pytest

from scripts.generate import ROOT
from tests.chaos import rules, sabotage
from tests.chaos.campaign import DESTINATIONS
from tests.chaos.virtual.campaign import history
from tests.support.programs import program


@pytest.mark.parametrize(
    ("times", "too_fast"),
    [([0, 5, 10, 15], False), ([4.9, 5, 10, 15], False), ([0, 1, 2], True), ([0, 4, 8, 12, 16, 20, 24], True)],
)
def test_the_pace_check_allows_a_late_start_and_no_burst(times, too_fast):
    assert rules.is_too_fast(times, 5) is too_fast


@pytest.mark.parametrize(
    ("times", "too_fast"),
    [([4.9, 4.9, 5, 5, 10, 10], False), ([0, 0, 0, 0, 0], True), ([0, 0, 0, 5, 5, 5, 10, 10, 10], True)],
)
def test_a_check_and_a_copy_may_start_together(times, too_fast):
    assert rules.is_too_fast(times, 5, at_once=2) is too_fast


def test_reads_of_two_images_that_overlap_count_once_each():
    reads = []
    for moment, repository in enumerate(("a", "b", "a", "b")):
        rules.note_read(reads, moment, repository, 3)
    assert reads == [rules.Read(0, "a", 2), rules.Read(1, "b", 2)]


def test_the_checks_of_unused_images_share_a_window_and_no_other_reads_do():
    def starts(**kind):
        return rules.paced_starts([rules.Read(moment, f"app{moment}", **kind) for moment in (0, 1, 2, 5)])

    assert starts(is_unused=True) == [0, 5]
    assert starts(is_unused=True, is_copy=True) == [0, 1, 2, 5]
    assert starts() == [0, 1, 2, 5]


def test_retries_of_one_image_count_once_and_a_storm_of_them_does_not():
    def is_too_fast(moments):
        reads = []
        for moment in moments:
            rules.note_read(reads, moment, "app", 3)
        return rules.is_too_fast([each.start for each in reads], 5)

    assert not is_too_fast([0, 1, 4, 5, 6, 9, 10])
    assert is_too_fast([number / 100 for number in range(20)])


@pytest.mark.parametrize(
    ("tag", "running", "kept", "complaint"),
    [
        ("a:1_east", {}, (), None),
        ("a:1_east", {"a:1_east": 99}, (), None),
        ("a:1_east", {"a:1_east": 50}, (), "a pod needed it"),
        ("a:1_west", {}, (), "not its own"),
        ("a:1_east", {}, ("a:1_east",), "before its retention"),
    ],
)
def test_the_loss_check_names_each_wrong_deletion(tag, running, kept, complaint):
    found = rules.wrong_with_loss(tag, "east", running, kept, 100)
    assert complaint in found if complaint else found is None


def test_a_rewrite_needs_a_recent_probe_of_the_right_image():
    probes = [[(99, "d")], [(90, "d")], [(99, "placeholder")]]
    assert [rules.was_pullable(each, {"d"}, 100, 101, 1) for each in probes] == [True, False, False]


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_a_slice_of_the_faults():
    for name in ("docker-registry", "faketime"):
        program(name)
    command = [sys.executable, "-m", "tests.chaos", "--destination=outside", "--seed=1", "--faults=4", "--short"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, " 0 violations" in result.stdout) == (0, True), result.stdout + result.stderr


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_a_slice_of_the_faults_of_the_bundled_registry():
    for name in ("docker-registry", "faketime"):
        program(name)
    played = (
        "watches expire",
        "origin moves a tag",
        "a namespace without it names the image",
        "kill -9 of the door in a manifest write",
        "kill -9 of garbage-collect",
        "disk fills up and grows",
    )
    flags = ("--destination=bundled", "--seed=1", f"--faults={len(played)}", *(f"--only={each}" for each in played))
    result = subprocess.run([sys.executable, "-m", "tests.chaos", *flags], cwd=ROOT, capture_output=True, text=True)
    missed = [each for each in played if each not in result.stdout]
    assert (result.returncode, missed) == (0, []), result.stdout + result.stderr


@pytest.mark.looptime
@pytest.mark.parametrize("destination", DESTINATIONS)
async def test_a_slice_of_the_faults_on_the_virtual_clock(destination):
    outcome = await history(seed=1, count=4, destinations=[destination])
    assert outcome.violations == []
    assert len(outcome.struck) >= 4


def test_each_sabotage_still_changes_the_source():
    breaks = {broken for _, broken, *_ in sabotage.ROWS}
    assert [each for each in breaks if (ROOT / each.file).read_text().count(each.old) != 1] == []
