"""What the docs of a release told users to write or to type still works. Defaults and output may change."""

import shlex
from pathlib import Path

import click
import pytest
import yaml

from kuik.cli import main
from kuik.documents.transforms import read_transforms
from kuik.resources.kinds import API_VERSION
from scripts.generate import CHART
from tests.release.folders import RELEASES, read_docs, read_sample
from tests.support.chart import RELEASE, as_list, helm
from tests.support.commands import kuik
from tests.support.objects import config, read


def of_all_releases(part):
    return sorted({each for release in RELEASES for each in read_docs(release)[part]})


def snippets(shape):
    return [text for text in of_all_releases("yaml") if shape_of(text) == shape]


def shape_of(text):
    if text.startswith("# "):
        return text.split()[1]
    return "objects" if "apiVersion:" in text else "config.yaml"


def documented_resources():
    examples = [each for release in RELEASES for each in read_docs(release)["examples"].items()]
    # Those in a fleet's folders are only parts of resources.
    texts = {text for name, text in examples if Path(name).parent.name == "examples"} | {*snippets("objects")}
    return [item for text in sorted(texts) for item in yaml.safe_load_all(text) if item["apiVersion"] == API_VERSION]


def command_of(words):
    """The command that a line starts, its context, and the words that are left for it."""
    command, context, rest = main, click.Context(main, help_option_names=["-h", "--help"]), words[1:]
    while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
        command = command.get_command(context, rest[0])
        assert command, f"there is no command {rest[0]}"
        context, rest = click.Context(command, context), rest[1:]
    return command, context, rest


def test_both_releases_are_guarded_and_no_snippet_is_passed_over():
    assert {"fe57d7b", "4ec5dc9"} <= set(RELEASES)
    assert set(map(shape_of, of_all_releases("yaml"))) == {"objects", "config.yaml", "values.yaml", "rules.yaml"}


def test_kuik_reads_the_resources():
    assert {read(item).problem for item in documented_resources()} == {""}


def test_the_api_server_takes_the_resources(lab):
    items = documented_resources() + [each for name in RELEASES for each in read_sample(name, "written-resources")]
    specs = [{key: value for key, value in item.items() if key != "status"} for item in items]
    taken = lab.kubectl(
        "create", "--dry-run=server", "--validate=strict", "-o", "name", "-f", "-", stdin=as_list(specs)
    )
    assert len(taken.splitlines()) == len(specs)


def test_the_configs_load():
    for text in snippets("config.yaml"):
        assert config(text) != config(), text


def test_the_rules_load():
    for text in snippets("rules.yaml"):
        assert read_transforms(text.encode()), text


def test_the_example_fleet_renders(tmp_path):
    for name, text in read_docs("4ec5dc9")["examples"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    ran = kuik("fleet", "render", tmp_path / "examples/fleet", "--output", tmp_path / "rendered")
    assert ran.code == 0, ran.out + ran.err


def test_the_values_render():
    for text in snippets("values.yaml"):
        assert helm("template", RELEASE, CHART, values=yaml.safe_load(text)).stderr == "", text


def test_a_copy_of_the_whole_values_file_renders(release):
    assert helm("template", RELEASE, CHART, values=read_sample(release, "written-values")).stderr == ""


@pytest.mark.parametrize("flags", of_all_releases("helm"))
def test_the_set_flags_render(flags):
    assert helm("template", RELEASE, CHART, *shlex.split(flags)).stderr == ""


def test_the_command_lines_parse(monkeypatch):
    # The files that they name are the reader's.
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: self.coerce_path_result(value))
    refusals = {}
    for line in of_all_releases("typed"):
        command, context, rest = command_of(shlex.split(line))
        try:
            command.parse_args(context, rest)
        except click.UsageError as error:
            refusals[line] = error.format_message()
    assert refusals == {}


def test_the_commands_and_options_that_sentences_name_exist():
    unknown = []
    for line in of_all_releases("named"):
        command, context, rest = command_of(shlex.split(line))
        commands = [command, *getattr(command, "commands", {}).values()]
        known = {
            name for each in commands for one in each.get_params(context) for name in one.opts + one.secondary_opts
        }
        options = {word.partition("=")[0] for word in rest if word.startswith("-") and word != "-"}
        unknown += [line] if options - known else []
    assert unknown == []
