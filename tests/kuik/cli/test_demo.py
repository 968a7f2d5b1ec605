import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import program

ROOT = Path(__file__).parents[3]
pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def start(kuik, folder, *flags):
    program("kube-apiserver")
    (folder / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(folder / "tmp"), "HTTP_PROXY": "http://127.0.0.1:1", "PYTHONPATH": ""}
    return subprocess.Popen([kuik, "demo", *flags], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def read_until(demo, text):
    lines = []
    for line in demo.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    pytest.fail(f"the demo ended without {text!r}:\n{''.join(lines)}")


def children_of(demo):
    return [Path(f"/proc/{pid}") for pid in Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()]


def test_runs_from_a_wheel_outside_the_checkout_and_keep_leaves_it_up_until_ctrl_c(tmp_path):
    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    uv = Path(sys.executable).with_name("uv")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(uv, "venv", "-q", "--python", sys.executable, tmp_path / "env")
    (wheel,) = tmp_path.glob("*.whl")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "env/bin/python",
        "install",
        "-q",
        "--no-compile",
        "-c",
        ROOT / "requirements.lock",
        f"{wheel}[demo]",
    )
    with start(tmp_path / "env/bin/kuik", tmp_path, "--keep") as demo:
        try:
            story, hints = read_until(demo, "The pod survived its registry"), read_until(demo, "get kuik")
            assert "crane validate: PASS" in story
            assert "imagemirror.kuik.enix.io/demo" in run("sh", "-c", hints[hints.index("export") :])
            children = children_of(demo)
        finally:
            demo.send_signal(signal.SIGINT)
        demo.communicate()
    assert (demo.returncode, len(children)) == (0, 6)
    assert ([child for child in children if child.exists()], list((tmp_path / "tmp").iterdir())) == ([], [])


@pytest.mark.parametrize("accident", ["Ctrl-C", "a step fails"])
def test_an_early_end_is_a_failure_and_leaves_nothing(tmp_path, accident):
    with start(Path(sys.executable).with_name("kuik"), tmp_path) as demo:
        read_until(demo, "Start kuik's reconciler")
        children = children_of(demo)
        if accident == "Ctrl-C":
            demo.send_signal(signal.SIGINT)
        else:
            os.kill(int(children[0].name), signal.SIGKILL)
        demo.communicate()
    assert (demo.returncode, [child for child in children if child.exists()], list((tmp_path / "tmp").iterdir())) == (
        1,
        [],
        [],
    )


def test_a_ctrl_c_that_lands_in_a_finalizer_still_ends_it():
    script = """
import signal
from kuik.cli.demo import command

class Scenario:
    def __init__(self, *_): pass
    def run(self): pass
    def __del__(self): signal.raise_signal(signal.SIGINT)

command.Scenario = Scenario
command.command([])
"""
    program("kube-apiserver")
    demo = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "Aborted" in demo.stderr
    assert demo.returncode == 1
    assert "survived" not in demo.stdout
