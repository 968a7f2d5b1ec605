"""What the webhook would make of one offer, with all that there is to say about it."""

from typing import NamedTuple

from kuik.availability.probe import Verdict
from kuik.availability.race import best
from kuik.routing.candidates import Candidate, Offer
from kuik.routing.demotion import Demotion
from kuik.routing.usage import PullSecrets
from kuik.runtime.tasks import run_together
from kuik.survey.survey import Survey


class Examined(NamedTuple):
    candidate: Candidate
    demotion: Demotion | None
    verdict: Verdict | None = None
    seconds: float | None = None


async def examine(
    survey: Survey, offer: Offer, secrets: PullSecrets, *, probe: bool
) -> tuple[list[Examined], Candidate | None]:
    """Every candidate in the webhook's order, and the winner."""
    probed = await run_together(survey.probe(each, secrets) for each in offer.candidates if probe)
    results = dict(zip(offer.candidates, probed, strict=False))
    answers = any(verdict.is_available for candidate, (verdict, _) in results.items() if not candidate.by)
    ranked = survey.router.ranked(offer, original_answers=answers)
    examined = [Examined(each, demotion, *results.get(each, (None, None))) for each, demotion in ranked.items()]
    winner = best([each.verdict for each in examined])
    return examined, None if winner is None else examined[winner].candidate
