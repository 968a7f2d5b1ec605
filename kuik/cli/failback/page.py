"""Writes the report of `kuik failback` for people."""

from collections.abc import Iterator, Sequence

from kuik.cli.failback.report import LEFT_ALONE, StayReason, WorkloadReport
from kuik.cli.layout import command_lines, counted, paragraph
from kuik.cli.reports import grouped

_TITLES = {
    "stopped": "Stopped",
    "done": "Back on the origin",
    "ready": "Can go back to the origin",
    "restart": "Can go back if you restart it",
    "stays": "Staying on a fallback",
    "alone": "Left alone",
}


def page(reports: Sequence[WorkloadReport], *, is_filtered: bool) -> Iterator[str]:
    if not reports:
        yield "No selected pod runs on a fallback." if is_filtered else "No pod runs on a fallback."
        return
    sections = grouped(reports, _section_of)
    for section, title in _TITLES.items():
        if workloads := sections.get(section):
            yield f"{title}: {counted(len(workloads), 'workload')}"
            yield from _left_alone(workloads) if section == "alone" else _in_detail(workloads)
            yield ""
    yield from paragraph(_summary(reports))


def _section_of(workload: WorkloadReport) -> str:
    if workload.reason is StayReason.ONE_POD:
        return "restart"
    return "alone" if workload.reason in LEFT_ALONE else workload.state


def _in_detail(workloads: Sequence[WorkloadReport]) -> Iterator[str]:
    for workload in workloads:
        evicted = f", {len(workload.evicted)} evicted" if workload.evicted else ""
        yield from paragraph(f"{workload.workload} ({counted(len(workload.pods), 'pod')}{evicted})", 2)
        for image in workload.images:
            yield from paragraph(image.origin, 4)
            if workload.state != "done":
                yield from paragraph(f"runs from {image.running}", 6)
        if workload.message:
            yield from paragraph(f"{workload.message.removesuffix('.')}.", 4)
        if workload.command:
            yield from command_lines(workload.command, " " * 6)


def _left_alone(workloads: Sequence[WorkloadReport]) -> Iterator[str]:
    for message, group in grouped(workloads, lambda each: each.message).items():
        yield from paragraph(f"{message}.", 2)
        yield from paragraph(", ".join(each.workload for each in group), 4)


def _summary(workloads: Sequence[WorkloadReport]) -> str:
    if evicted := sum(len(each.evicted) for each in workloads):
        return f"Evicted {counted(evicted, 'pod')}."
    if ready := sum(len(each.pods) for each in workloads if each.state == "ready"):
        return f"Nothing was changed. Add --yes to evict {counted(ready, 'pod')}, one at a time for each workload."
    return "Nothing was changed."
