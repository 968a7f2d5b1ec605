"""Rules that keep the source readable."""

import ast
from collections import defaultdict
from functools import cache

from scripts.generate import ROOT

PACKAGES = ("kuik", "webhook", "mirror", "syncer")


@cache
def classes():
    """Returns each class of the packages, with the path of its file."""
    return [
        (str(path.relative_to(ROOT)), node)
        for package in PACKAGES
        for path in sorted((ROOT / package).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]


def test_every_class_has_a_docstring():
    undocumented = [f"{path}: {node.name}" for path, node in classes() if not ast.get_docstring(node)]
    assert undocumented == []


def test_no_two_classes_share_a_name():
    paths_by_name = defaultdict(list)
    for path, node in classes():
        paths_by_name[node.name.lstrip("_")].append(path)
    shared = {name: paths for name, paths in paths_by_name.items() if len(paths) > 1}
    assert shared == {}


def test_no_constructor_takes_more_than_twelve_arguments():
    """A record with many fields is no such constructor, so only classes with an `__init__` and loops are counted."""
    too_long = []
    for path, node in classes():
        is_loop = "dataclass(eq=False)" in map(ast.unparse, node.decorator_list)
        counts = [sum(isinstance(each, ast.AnnAssign) for each in node.body)] if is_loop else []
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                counts.append(len(method.args.args) - 1 + len(method.args.kwonlyargs))
        too_long += [f"{path}: {node.name}" for count in counts if count > 12]
    assert too_long == []
