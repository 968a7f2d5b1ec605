"""Writes the report of `kuik drill` for people."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kuik.cli.drill.report import HAD_LAYERS, DrillReport, DrillStep
from kuik.cli.layout import counted, paragraph
from kuik.cli.output import some_of
from kuik.cli.reports import grouped
from kuik.cli.states import Word

_TITLES = {Word.NOT_PROTECTED: "NOT PROTECTED", Word.UNKNOWN: "UNKNOWN", "skipped": "SKIPPED", Word.PROTECTED: "NOTE"}
_IMAGES_IN_A_GROUP = 10
_MAX_MESSAGE = 600


def page(report: DrillReport) -> Iterator[str]:
    for result, title in _TITLES.items():
        noted = (each for each in (*report.admissions, *report.pulls) if each.result == result and each.cause)
        for summary, steps in grouped(noted, lambda each: each.summary).items():
            yield from (*paragraph(f"{title}: {summary}"), *_details(steps), "")
    yield from paragraph(_conclusion(report))
    tried = [each for each in report.pulls if each.node]
    nodes = len({each.node for each in tried})
    images = len({each.source for each in tried})
    if tried and (nodes < report.nodes or images < report.images):
        sample = f"{nodes} of {counted(report.nodes, 'node')} and {images} of {counted(report.images, 'image')}"
        yield from paragraph(f"This was a sample of {sample}. Each drill draws anew, and --sample takes more.")


def _details(steps: Sequence[DrillStep]) -> Iterator[str]:
    if nodes := sorted({each.node for each in steps} - {""}):
        yield from paragraph(f"On {some_of(nodes, 10)}", 2)
    workloads: dict[str, set[str]] = defaultdict(set)
    for step in steps:
        workloads[step.image].update(step.workloads)
    for image in list(workloads)[:_IMAGES_IN_A_GROUP]:
        names = some_of(sorted(workloads[image]))
        yield from paragraph(f"{image} ({names})" if image else names, 2)
    if len(workloads) > _IMAGES_IN_A_GROUP:
        yield f"  and {counted(len(workloads) - _IMAGES_IN_A_GROUP, 'more image')}, which -o json lists"
    if message := steps[0].message:
        yield from paragraph(message if len(message) <= _MAX_MESSAGE else f"…{message[-_MAX_MESSAGE:]}", 4)


def _conclusion(report: DrillReport) -> str:
    steps = (*report.admissions, *report.pulls)
    workloads = {name for each in steps for name in each.workloads}
    for result, outcome in ((Word.NOT_PROTECTED, "FAILED: {} would not"), (Word.UNKNOWN, "COULD NOT TELL: {} may not")):
        if names := {name for each in steps if each.result == result for name in each.workloads}:
            share = f"{len(names)} of {counted(len(workloads), 'workload')}"
            return f"THE DRILL {outcome.format(share)} survive an outage."
    if not report.pulls:
        return "Nothing was pulled, since every image is skipped."
    drilled = {name for each in report.admissions if each.result == Word.PROTECTED for name in each.workloads}
    hosts = sorted({each.source.partition("/")[0] for each in report.pulls})
    cached = len({each.node for each in report.pulls if each.cause == HAD_LAYERS})
    caveat = f" {cached} of them downloaded no layer." if cached else ""
    return (
        f"THE DRILL PASSED: without their origins, admission took the pods of {counted(len(drilled), 'workload')}, and "
        f"{counted(len({each.node for each in report.pulls}), 'node')} pulled from {some_of(hosts)}.{caveat}"
    )
