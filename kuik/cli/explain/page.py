"""Writes the report of `kuik explain` for people."""

from collections.abc import Iterator, Sequence

from kuik.cli.explain.explanation import CandidateReport, Explanation
from kuik.cli.layout import table_lines


def page(explanations: Sequence[Explanation], *, is_probed: bool) -> Iterator[str]:
    for number, explanation in enumerate(explanations):
        if number:
            yield ""
        yield from _lines_of(explanation, is_probed)


def _lines_of(explanation: Explanation, is_probed: bool) -> Iterator[str]:
    yield f"Image: {explanation.image}" + (f" (container {explanation.container})" if explanation.container else "")
    if recorded := explanation.recorded:
        yield f"Runs: {recorded.running}"
        yield f"Recorded: {recorded.message}"
    if resources := sorted(explanation.resources, key=lambda each: not each.applies):
        rows = ((each.name, "yes" if each.applies else "no", each.reason) for each in resources)
        yield from ("", *table_lines(("RESOURCE", "APPLIES", "WHY"), rows))
    columns = ("CANDIDATE", "BY", "STATE", "CREDENTIAL", "TIME", "NOTE")
    yield from ("", *table_lines(columns, map(_row_of, explanation.candidates)), "")
    for name in explanation.attached_secrets:
        yield f"Attached to new pods: the pull Secret {name}"
        if name in explanation.missing_secrets:
            yield "  This pod does not name it, so rescue cannot move it to that mirror"
    if explanation.not_routed:
        yield f"Not routed: {explanation.not_routed}"
    if not is_probed:
        yield "Winner: the first of these that is available"
    elif explanation.picked and not explanation.winner:
        yield f"Winner: none. The webhook would pick {explanation.picked}, which a new node could not pull"
    else:
        yield f"Winner: {explanation.winner or 'none, so a new pod keeps its image'}"


def _row_of(each: CandidateReport) -> tuple[object, ...]:
    duration = "-" if each.seconds is None else f"{each.seconds * 1000:.0f}ms"
    note = "; ".join(filter(None, (each.demoted and f"demoted: {each.demoted}", each.message)))
    return each.reference, each.by or "the pod", each.image_state, each.credential or "-", duration, note
