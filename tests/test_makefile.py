"""`make image` picks a builder. `make e2e` builds the image for real."""

import shutil
import subprocess
from pathlib import Path

import pytest


def make_image(folder, target="image", **programs):
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    command = [shutil.which("make"), "--dry-run", target, "IMAGE=r.io/kuik:1"]
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, env={"PATH": str(folder)}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("programs", "builder"),
    [
        ({"docker": "", "podman": "", "buildah": ""}, "docker"),
        ({"docker": "exit 1", "podman": "", "buildah": ""}, "podman"),
        ({"buildah": ""}, "buildah"),
    ],
)
def test_uses_the_first_builder_that_works(tmp_path, programs, builder):
    words = make_image(tmp_path, **programs).stdout.split()
    assert Path(words[0]).name == builder
    assert words[-3:] == ["-t", "r.io/kuik:1", "."]


def test_push_builds_first(tmp_path):
    build, push = make_image(tmp_path, "push", docker="").stdout.splitlines()
    assert (build.split()[:2], push) == (["docker", "build"], "docker push r.io/kuik:1")


def test_says_what_to_install_when_there_is_no_builder(tmp_path):
    assert "install one, or name it in BUILDER" in make_image(tmp_path).stderr
