"""Lays a status report out as a page of at most 100 columns: what fails, and what would or could fail."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kuik.cli.layout import WIDTH, command_lines, counted, paragraph, table_lines
from kuik.cli.output import some_of
from kuik.cli.reports import grouped
from kuik.cli.states import Word
from kuik.cli.status.moves.page import move_lines
from kuik.cli.status.remedies import RECREATE
from kuik.cli.status.report import (
    ApartImage,
    FailingImage,
    FallbackImage,
    NotableImage,
    RegistryReport,
    StatusReport,
    UnprotectedImage,
)
from kuik.documents.durations import format_duration
from kuik.documents.text import format_size, printable
from kuik.resources.sandboxes import SANDBOX_FAILED

IMAGES_IN_A_GROUP = 10
_WORKLOADS_OF_AN_IMAGE = 3
_COMMANDS_OF_A_GROUP = 5
_USUAL_COLUMNS = (Word.PROTECTED, Word.WAITING, Word.UNKNOWN, Word.NOT_PROTECTED)
_DIGEST = re.compile(r"(@sha\d+:[0-9a-f]{12})[0-9a-f]+")


class PageOptions(NamedTuple):
    """What the page shows besides the report."""

    shows_all: bool
    flags: dict[str, list[str]]
    """For `kuik` and `kubectl`, the flags that make a suggested command reach the same cluster."""


def page(report: StatusReport, options: PageOptions) -> Iterator[str]:
    if report.failing:
        failure = "start" if any(each.cause == SANDBOX_FAILED for each in report.failing) else "pull an image"
        yield f"FAILING NOW: {counted(_pod_count(report.failing), 'pod')} cannot {failure}"
        yield from _groups(report.failing, options)
        yield ""
    if report.fallbacks:
        yield f"ON A FALLBACK: {counted(_pod_count(report.fallbacks), 'pod')}"
        yield from _groups(report.fallbacks, options)
        yield ""
    if not report.failing and not report.fallbacks:
        yield from ("No pod is stuck on a pull, and none runs on a fallback.", "")
    if report.unprotectable:
        yield from (
            "KUIK CANNOT PROTECT these, so their registries must stay up:",
            *_groups(report.unprotectable, options),
            "",
        )
    yield from _protection(report, options)
    if report.left_out:
        count = counted(len({each.image for each in report.left_out}), "image")
        yield from ("", f"LEFT OUT ON PURPOSE: {count}", *_groups(report.left_out, options))
    if storage := report.storage:
        used = format_size(storage.used_bytes)
        yield from ("", f"The bundled registry has {used} used and {format_size(storage.free_bytes)} free.")
    for move in report.moves:
        yield from ("", *move_lines(move, None if options.shows_all else IMAGES_IN_A_GROUP))


def _pod_count(findings: Sequence[FailingImage | FallbackImage]) -> int:
    return len({pod for each in findings for pod in each.pods})


def _protection(report: StatusReport, options: PageOptions) -> Iterator[str]:
    hosts = ", ".join(report.without)
    total = sum(each.images for each in report.registries)
    has_apart = bool(report.left_out) or any(
        each.cause not in ("PauseImage", "OwnImage") for each in report.unprotectable
    )
    if not total:
        nothing = "Every image is listed apart." if has_apart else "No workload runs, apart from kuik."
        yield from paragraph(f"No image has a source on {hosts}." if hosts else nothing)
        return
    every = "every image that is not listed apart" if has_apart else "every image"
    if report.old_verdicts:
        yield from (*paragraph(f"THE VERDICTS ARE OLD: {report.old_verdicts}."), "")
    if report.unprotected:
        count = len({each.image for each in report.unprotected})
        lost = hosts or "their registry"
        yield from paragraph(f"NOT PROTECTED: {count} of {counted(total, 'image')} would or may fail without {lost}")
        yield from _groups(report.unprotected, options)
    elif report.old_verdicts:
        yield from paragraph(f"When they were last renewed, {every} had a source other than {hosts or 'its registry'}.")
    else:
        yield from paragraph(f"PROTECTED: {every} has a source other than {hosts or 'its registry'}.")
        yield "Run `kuik doctor` to check that pods are routed."
    yield ""
    yield from _table(report.registries)
    if forecasts := [line for each in report.registries for line in _forecast(each)]:
        yield from ("", *forecasts)


def _table(registries: Sequence[RegistryReport]) -> list[str]:
    """Counts each registry's images. A rare word gets its column only if an image has it."""
    words = [word for word in Word if word in _USUAL_COLUMNS or any(word in each.image_states for each in registries)]
    columns = ["IMAGES", *(word.upper() for word in words)]
    room = WIDTH - len("  ".join(("…", *columns)))
    rows = (
        (printable(each.registry, room), each.images, *(each.image_states.get(word, 0) for word in words))
        for each in registries
    )
    return table_lines(("REGISTRY", *columns), rows)


def _forecast(registry: RegistryReport) -> Iterator[str]:
    if registry.wait_cause:
        wait = format_duration(registry.wait_seconds)
        yield from paragraph(f"Copies from {registry.registry} need about {wait}, since {registry.wait_cause}.")
    if registry.advice:
        yield from paragraph(f"{registry.advice}.", indent=2)


def _groups(findings: Sequence[NotableImage], options: PageOptions) -> Iterator[str]:
    for summary, group in grouped(findings, _summary).items():
        yield ""
        yield from paragraph(summary, indent=2)
        yield from _images(group, options)
        commands = _next_commands(group)
        shown = commands[: None if options.shows_all else _COMMANDS_OF_A_GROUP]
        for command in shown:
            yield from command_lines([*command, *options.flags[command[0]]], lead="  Next: ")
        if hidden := len(commands) - len(shown):
            yield f"        and {counted(hidden, 'more command')}, which --all lists"


def _summary(finding: NotableImage) -> str:
    return f"{finding.image_state}: {finding.summary}" if isinstance(finding, UnprotectedImage) else finding.summary


def _images(group: Sequence[NotableImage], options: PageOptions) -> Iterator[str]:
    workloads: dict[str, list[str]] = defaultdict(list)
    for finding in group:
        workloads[_title(finding)] += _workloads(finding)
    shown = list(workloads)[: None if options.shows_all else IMAGES_IN_A_GROUP]
    for image in shown:
        names = list(dict.fromkeys(workloads[image]))
        if image:
            yield from paragraph(_short(image), indent=4)
        if names:
            yield from paragraph(some_of(names, len(names) if options.shows_all else _WORKLOADS_OF_AN_IMAGE), indent=6)
    if hidden := len(workloads) - len(shown):
        yield f"    and {counted(hidden, 'more image')}, which --all lists"


def _title(finding: NotableImage) -> str:
    if isinstance(finding, ApartImage) and not finding.image.startswith(finding.registry):
        return f"{finding.image} (from {finding.registry})"
    return finding.image


def _workloads(finding: NotableImage) -> list[str]:
    if finding.cause == "OwnImage":
        return []
    if isinstance(finding, FailingImage):
        return [f"{name} ({counted(len(finding.pods), 'pod')})" for name in finding.workloads]
    if isinstance(finding, FallbackImage):
        return [f"{name} (from {finding.runs_from.partition('/')[0]})" for name in finding.workloads]
    idle = finding.idle_workloads if isinstance(finding, UnprotectedImage) else ()
    return [f"{name} (no pod now)" if name in idle else name for name in finding.workloads]


def _next_commands(group: Sequence[NotableImage]) -> list[list[str]]:
    """Returns the commands to suggest for a group: one `kubectl delete` for each namespace, or else one command."""
    first = group[0].next
    if first[:2] == ["kuik", "recover"] and any(each.next != first for each in group):
        return [["kuik", "recover", "--all"]]
    if first[: len(RECREATE)] != RECREATE:
        return [first] if first else []
    head = len(RECREATE) + len(("-n", "NAMESPACE"))
    names: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for finding in group:
        names[tuple(finding.next[:head])] += finding.next[head:]
    return [[*command, *dict.fromkeys(pods)] for command, pods in names.items()]


def _short(text: str) -> str:
    return _DIGEST.sub(r"\1…", text)
