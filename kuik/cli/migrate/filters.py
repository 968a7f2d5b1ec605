"""Turns v2's filters into selectors.

What selectors cannot say is left out, so the new resource selects more than the old one. Each such case is reported.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from kuik.cli.migrate.draft import Draft, Json
from kuik.cli.migrate.formats import FilteredSpec, OldResource, V2Config
from kuik.cli.migrate.labels import any_of, opposite, parse_selector
from kuik.cli.migrate.regexes import globs_of, matches_every_image
from kuik.documents.text import some_of
from kuik.resources.namespaces import NAMESPACE_NAME
from kuik.resources.selectors import Requirement, Selector, check_labels


class Selection(NamedTuple):
    """The selectors of a new resource, and the expressions about images that are still to be converted."""

    selectors: Json
    included_images: list[str]
    """Empty if every image is."""
    excluded_images: list[str]
    reaches_others: bool
    """Whether it selects namespaces or teams that the old one did not, which must not get its credential."""


def selection_of(old: OldResource, spec: FilteredSpec, draft: Draft) -> Selection:
    skipped = (draft.setup.config or V2Config()).skip_labels

    pods, reaches_others = _included_pods(old, spec, draft)
    for text in (*spec.expressions("exclude", "label"), *skipped):
        if len(requirements := parse_selector(text)) == 1:
            pods.append(opposite(requirements[0]))
        else:
            draft.ask(old.key, f"No selector can leave out the pods with all of {text!r}, so they are selected too.")
    if annotations := spec.expressions("exclude", "annotation"):
        draft.ask(old.key, no_annotations(annotations))

    namespaces = [Requirement(key=NAMESPACE_NAME, operator="In", values=(old.namespace,))] if old.namespace else []
    for side in ("include", "exclude"):
        found = _namespaces(old, spec.expressions(side, "namespace"), draft, is_included=side == "include")
        reaches_others |= found is None
        namespaces += found or []

    images = spec.expressions("include", "image")
    return Selection(
        selectors_of(pods, namespaces),
        [] if any(map(matches_every_image, images)) else images,
        spec.expressions("exclude", "image"),
        reaches_others,
    )


def selectors_of(pods: list[Requirement], namespaces: list[Requirement]) -> Json:
    return {
        field: selector_of(requirements)
        for field, requirements in (("namespaceSelector", namespaces), ("podSelector", pods))
        if requirements
    }


def selector_of(requirements: list[Requirement]) -> Json:
    return {"matchExpressions": [_written(each) for each in dict.fromkeys(requirements)]}


def requirements_of(selector: Selector) -> list[Requirement]:
    labels = [Requirement(key=key, operator="In", values=(value,)) for key, value in selector.match_labels.items()]
    return [*labels, *selector.match_expressions]


def no_annotations(texts: list[str]) -> str:
    return (
        f"kuik does not select by annotation, so the pods with {quoted(texts)} are no longer left out. "
        "Give them a label, and name it in podSelector."
    )


def kept_from_others(secret: str) -> str:
    return f"So that others do not get Secret {secret}, it is left out."


def quoted(texts: list[str]) -> str:
    return some_of([f"'{text}'" for text in texts], shown=16)


def _written(requirement: Requirement) -> Json:
    written = msgspec.to_builtins(requirement) | {"values": list(requirement.values)}
    return {key: value for key, value in written.items() if value}


def _included_pods(old: OldResource, spec: FilteredSpec, draft: Draft) -> tuple[list[Requirement], bool]:
    """Returns the requirements on a pod's labels, and whether other pods than the included ones meet them."""
    if annotations := spec.expressions("include", "annotation"):
        text = f"kuik does not select by annotation, so pods without {quoted(annotations)} are selected too."
        draft.ask(old.key, f"{text} Give the right ones a label, and name it in podSelector.")
    if not (labels := spec.expressions("include", "label")):
        return [], bool(annotations)
    if (requirements := any_of([parse_selector(text) for text in labels])) is None:
        text = f"One selector cannot take any of {quoted(labels)}, so pods with none of them are selected too."
        draft.ask(old.key, f"{text} Give them one label, or make a copy of the resource for each.")
    return requirements or [], bool(annotations) or requirements is None


def _namespaces(old: OldResource, regexes: list[str], draft: Draft, *, is_included: bool) -> list[Requirement] | None:
    """Returns the requirement for some expressions, or None if they had to be left out."""
    expanded = [globs_of(regex) for regex in regexes]
    globs = [glob for each in expanded for glob in each or ()]
    if not regexes or (is_included and not {"**", "?**"}.isdisjoint(globs)):
        return []
    patterns = [glob for glob in globs if not _is_name(glob)]
    names = {glob for glob in globs if _is_name(glob)}
    names.update(name for name in draft.setup.namespaces if any(fnmatchcase(name, glob) for glob in patterns))
    problem = f"A selector cannot match namespaces by {quoted(regexes)}"
    fix = "Give the namespaces a label, and name it in namespaceSelector."
    if None in expanded or (patterns and not draft.setup.namespaces) or (is_included and not names):
        draft.ask(old.key, f"{problem}, so {'all' if is_included else 'those'} are selected. {fix}")
        return None
    if patterns:
        effect = "is not protected" if is_included else "is selected, and may get its pull Secret"
        draft.ask(old.key, f"{problem}, so it names those that exist now. A later one {effect}. {fix}")
    if not names:
        return []
    return [Requirement(key=NAMESPACE_NAME, operator="In" if is_included else "NotIn", values=tuple(sorted(names)))]


def _is_name(glob: str) -> bool:
    try:
        check_labels((), [glob])
    except ValueError:
        return False
    return bool(glob)
