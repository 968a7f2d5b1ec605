"""Takes from the docs of a commit what a reader would paste: YAML, Helm's flags and kuik's command lines."""

import re
import shlex
import subprocess
import textwrap

from scripts.generate import ROOT

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_SECTION = re.compile(r"^## (kuik [\w-]+)\n(.*?)(?=^## |\Z)", re.DOTALL | re.MULTILINE)
_OF_OTHER_PROGRAMS = {"--flag", "--post-renderer", "--sidecar-image"}


def documented(commit):
    files = {name: _git("show", f"{commit}:{name}") for name in _files_of(commit)}
    pages = [text for name, text in files.items() if name.endswith(".md")]
    blocks = [(language, textwrap.dedent(text)) for page in pages for language, text in _BLOCK.findall(page)]
    typed = [words for language, text in blocks for line in _typed_in(language, text) for words in _commands_in(line)]
    named = [words for page in pages for words in _named_in(_BLOCK.sub("", page))]
    return {
        "examples": {name: text for name, text in files.items() if name.startswith("examples/")},
        "yaml": sorted({text for language, text in blocks if language == "yaml"}),
        "helm": sorted({shlex.join(flags) for words in typed + named if (flags := _set_flags(words))}),
        "typed": sorted({shlex.join(words) for words in typed if words[0] == "kuik"}),
        "named": sorted({shlex.join(words) for words in named if words[0] == "kuik" and words[1:]}),
    }


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)


def _files_of(commit):
    return _git("ls-tree", "-r", "--name-only", commit, "README.md", "docs", "examples").splitlines()


def _typed_in(language, text):
    lines = text.replace("\\\n", " ").splitlines()
    if language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return lines if language == "sh" else []


def _commands_in(line):
    """The words of each command of a shell line that is about kuik or Helm, without redirections."""
    if not re.search(r"\b(kuik|helm) |--set", line):
        return []
    parts = re.split(r" (?:\\?\||&&) ", line.partition(" # ")[0])
    return [
        shlex.split(re.split(" [<>]", part)[0].strip().removeprefix("exec "), comments=True) or [""] for part in parts
    ]


def _named_in(prose):
    """The commands inside sentences, and each option that the section of a command names."""
    for code in re.findall("`([^`]+)`", prose):
        yield from _commands_in(code)
    for command, text in _SECTION.findall(prose):
        options = set(re.findall(r"`(--?[a-z][\w-]*)", text)) - _OF_OTHER_PROGRAMS
        yield from ([*command.split(), option] for option in options)


def _set_flags(words):
    pairs = (words[at : at + 2] for at, word in enumerate(words[:-1]) if word.startswith("--set"))
    # The reader's shell variables hold names.
    return [re.sub(r"\$\w+", "name", word) for pair in pairs for word in pair]
