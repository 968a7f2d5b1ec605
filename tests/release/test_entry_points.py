"""The ways to start kuik, and to add a command to it."""

import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint

import pytest
from click.testing import CliRunner

from kuik.cli.group import SUMMARIES, registered_commands
from scripts.generate import ROOT
from tests.support.commands import kuik

SCRIPT, GROUP = "kuik.cli:main", "kuik.commands"
PLUGIN = """
import click

@click.command()
def command():
    click.echo("hello")
"""


@pytest.fixture
def project():
    """An installed copy keeps the entry points that it was installed with, so the declared ones are read."""
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_script_keeps_its_address(project):
    main = EntryPoint("kuik", SCRIPT, "console_scripts").load()
    assert project["scripts"]["kuik"] == SCRIPT
    assert CliRunner().invoke(main, ["--version"]).stdout.startswith("kuik ")


def test_the_package_runs_as_a_module():
    assert subprocess.check_output([sys.executable, "-m", "kuik", "--version"], cwd=ROOT).startswith(b"kuik ")


def test_the_group_declares_every_command(project):
    assert project["entry-points"][GROUP].keys() == SUMMARIES.keys()


def test_another_package_can_add_a_command(tmp_path, monkeypatch):
    metadata = tmp_path / "greeting-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: greeting\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{GROUP}]\ngreet = greeting:command\n")
    (tmp_path / "greeting.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("kuik.cli.group.registered_commands", registered_commands.__wrapped__)
    assert "From other packages:\n  greet" in kuik("--help").out
    assert "greeting" not in sys.modules
    assert kuik("greet").out == "hello\n"
