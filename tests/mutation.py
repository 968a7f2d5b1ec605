"""`python -m tests.mutation [MODULE...]` has cosmic-ray break the decision modules, and fails if a table misses it.

It works on a copy of the source, since cosmic-ray edits files in place.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLES = {
    "kuik/copies/deletion.py": "tests/kuik/copies/test_deletion.py",
    "kuik/copies/verdict.py": "tests/kuik/copies/test_verdict.py",
    "kuik/copies/privacy.py": "tests/kuik/copies/test_privacy.py",
    "kuik/copies/audience.py": "tests/kuik/copies/test_audience.py",
    "kuik/copies/bundled_access.py": "tests/kuik/copies/test_bundled_access.py",
    "kuik/store/access_list.py": "tests/store/test_access_list.py",
    "kuik/store/permissions.py": "tests/store/test_permissions.py",
    "mirror/imagemirror/actions.py": "tests/mirror/imagemirror/test_actions.py",
}
# Survivors that change no behaviour: by operator, a word of the changed line, and why.
EQUIVALENT = [
    ("Is_Eq", "CleanupMode.", "a member of an enum equals itself only"),
    ("IsNot_NotEq", "CleanupMode.", "a member of an enum equals itself only"),
    ("Is_Eq", "CopyState.", "a member of an enum equals itself only"),
    ("IsNot_NotEq", "Stage.", "a member of an enum equals itself only"),
    ("Is_Eq", "OriginAnswer.", "a member of an enum equals itself only"),
    ("NotEq_IsNot", "drift_policy", "msgspec decodes a Literal to the interned string"),
    ("Eq_Is", "drift_policy", "msgspec decodes a Literal to the interned string"),
    ("Eq_LtE", '== "FollowPods"', "every other policy sorts after FollowPods"),
    ("NotEq_Gt", '!= "FollowPods"', "every other policy sorts after FollowPods"),
    ("Eq_Is", "on_delete", "msgspec decodes a Literal to the interned string"),
    ("Eq_LtE", "on_delete", "the only other value, Keep, sorts after Delete"),
    ("Eq_Is", "private_images", "msgspec decodes a Literal to the interned string"),
    ("Eq_GtE", "private_images", "the only other value sorts before Share"),
    ("Eq_Is", "rewrite_policy", "msgspec decodes a Literal to the interned string"),
    ("NotEq_IsNot", "rewrite_policy", "msgspec decodes a Literal to the interned string"),
    ("Is_Eq", "needs_login is False", "None is not equal to False"),
    ("Is_Eq", "PulledFrom.", "a member of an enum equals itself only"),
    ("Is_GtE", "PulledFrom.ORIGIN", "it is the last member"),
    ("Eq_Is", "image.pod_digests[0].digest", "both strings come from the same list, which has each digest once"),
    ("Lt_NotEq", "< math.inf", "no number is larger"),
    ("Mul_Div", ", *, ", "it only lets a keyword argument be passed by position"),
    ("TrueWithFalse", "frozen=True", "nothing assigns to the fields, which mypy checks"),
]


def survivors(folder, module, tests):
    """Runs every mutant of a module. Returns their number, and the operator and the diff of those that survive."""

    def cosmic_ray(*arguments):
        command = [Path(sys.executable).with_name("cosmic-ray"), *arguments]
        # A mutant can have the size and the time of the one before, and would then get its bytecode.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    for cached in (folder / module).parent.glob(f"__pycache__/{Path(module).stem}.*"):
        cached.unlink()
    test_command = f"{sys.executable} -m pytest -xq --noconftest --tb=no -p no:cacheprovider {tests}"
    (folder / "mutation.toml").write_text(
        f'[cosmic-ray]\nmodule-path = "{module}"\ntimeout = 60.0\ntest-command = "{test_command}"\n'
        'distributor = {name = "local"}\n'
    )
    session = f"{Path(module).stem}.sqlite"
    cosmic_ray("baseline", "mutation.toml")
    cosmic_ray("init", "mutation.toml", session)
    cosmic_ray("exec", "mutation.toml", session)
    results = [json.loads(line) for line in cosmic_ray("dump", session).splitlines()]
    found = [
        (job["mutations"][0]["operator_name"], result["diff"])
        for job, result in results
        if result["test_outcome"] != "killed"
    ]
    return len(results), found


def is_equivalent(operator, diff):
    removed = "".join(line for line in diff.splitlines() if line.startswith("-"))
    return any(operator.endswith(name) and word in removed for name, word, _ in EQUIVALENT)


def main():
    modules = {Path(module).stem: module for module in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODULE", help=", ".join(modules))
    names = parser.parse_args().names
    if unknown := set(names) - modules.keys():
        parser.error(f"no module with a table is called {unknown.pop()}")
    unexplained = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for package in ("kuik", "mirror", "tests"):
            shutil.copytree(ROOT / package, folder / package)
        shutil.copy(ROOT / "pyproject.toml", folder)
        for module in map(modules.get, names or modules):
            count, found = survivors(folder, module, TABLES[module])
            real = [(operator, diff) for operator, diff in found if not is_equivalent(operator, diff)]
            for operator, diff in real:
                print(operator, diff, sep="\n")
            print(f"{module}: {count} mutants, {len(found) - len(real)} that change nothing, {len(real)} missed")
            unexplained += len(real)
    return bool(unexplained)


if __name__ == "__main__":
    sys.exit(main())
