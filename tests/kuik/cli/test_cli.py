import json
import re
import subprocess
import sys

import yaml
from click.testing import CliRunner

from kuik import __version__
from kuik.cli import main
from kuik.cli.group import SUMMARIES
from scripts.generate import ROOT
from tests.support.objects import pod


def test_version():
    assert CliRunner().invoke(main, ["--version"]).stdout == f"kuik {__version__}\n"


def test_what_needs_no_network_loads_neither_the_http_client_nor_a_process(tmp_path):
    files = ["-f", str(ROOT / "examples/vendor-moved.yaml"), "--cluster-id", "a"]
    (tmp_path / "pod.json").write_text(json.dumps(pod("nginx")))
    commands = [
        ["--help"],
        ["crds"],
        ["explain", "nginx", "--no-probe", *files],
        ["rewrite", str(tmp_path / "pod.json"), "--no-probe", *files],
        ["node-config", "--output", str(tmp_path / "certs.d"), *files],
        ["fleet", "check", str(ROOT / "examples/fleet")],
        *([name, "--help"] for name in ("copy", "doctor", "migrate", "preflight", "prune", "status")),
    ]
    script = (
        "import json, sys; from click.testing import CliRunner; from kuik.cli import main;"
        "codes = {CliRunner().invoke(main, each).exit_code for each in json.load(sys.stdin)};"
        "print(codes, {'aiohttp', 'webhook', 'mirror', 'syncer'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=json.dumps(commands), text=True)
    assert printed == "{0} set()\n"


def test_the_help_sums_up_every_command():
    assert sorted(SUMMARIES) == main.list_commands(None)
    printed = CliRunner().invoke(main, ["--help"]).stdout
    assert [each for each in SUMMARIES.values() if each not in printed] == []


def test_the_help_starts_with_the_everyday_commands_and_ends_with_the_processes():
    _, _, _, *sections = CliRunner().invoke(main, ["--help"]).stdout.split("\n\n")
    commands = [re.findall(r"^  (\S+)", section, re.MULTILINE) for section in sections]
    assert commands[0] == ["status", "drill", "explain", "doctor"]
    assert commands[-1] == ["webhook", "reconciler", "secret-syncer", "registry", "forwarder", "proxy"]
    assert all(commands)


def test_crds_prints_the_four_kinds():
    printed = yaml.load_all(CliRunner().invoke(main, ["crds"]).stdout, yaml.CSafeLoader)
    assert [each["spec"]["names"]["kind"] for each in printed] == [
        "ImageAlternative",
        "ImageMirror",
        "ImageMonitor",
        "ImageCopy",
    ]


def test_a_bad_flag_names_the_fix():
    result = CliRunner().invoke(main, ["reconciler", "--metrics-bind-address", "8080"])
    assert (result.exit_code, "write :8080" in result.stderr) == (2, True)
