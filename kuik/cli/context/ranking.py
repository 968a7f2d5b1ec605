"""Probes an image's candidates in the webhook's order, for a command to show or apply."""

from typing import NamedTuple

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.resources.pods import PullSecrets
from kuik.routing.candidates import Candidate, Offer
from kuik.routing.order import Demotion, is_offered
from kuik.routing.probing.probe import Verdict
from kuik.routing.probing.race import best, wins_outright
from kuik.runtime.tasks import run_together


class RankedCandidate(NamedTuple):
    """A candidate, with why it is tried last, and the verdict of a pull."""

    candidate: Candidate
    demotion: Demotion | None
    verdict: Verdict | None = None


class Ranking(NamedTuple):
    """What the webhook would do with an offer."""

    candidates: list[RankedCandidate]
    picked: RankedCandidate | None = None
    """The webhook goes by a probe alone, so a pull of this one may still fail."""

    @property
    def winner(self) -> Candidate | None:
        """The candidate that a new pod would get and start from."""
        picked = self.picked
        return picked.candidate if picked and picked.verdict and picked.verdict.is_available else None


async def rank_and_probe(snapshot: ClusterSnapshot, offer: Offer, secrets: PullSecrets, *, probe: bool) -> Ranking:
    """Returns every candidate that a pod may get, in the webhook's order, and the one that it would pick."""
    asked = [
        each for each in offer.candidates if probe and is_offered(each, offer, snapshot.failures, secrets.namespace)
    ]
    probes = dict(zip(asked, await run_together(snapshot.probe(each, secrets) for each in asked), strict=True))
    answers = any(verdict.is_available for candidate, verdict in probes.items() if not candidate.by)
    lacking = await snapshot.router.lacking_secret(offer, secrets)
    order = snapshot.router.ranked(offer, secrets, original_answers=answers, lacking_secret=lacking)
    if not probe:
        return Ranking([RankedCandidate(*each) for each in order.items()])

    async def examine(candidate: Candidate) -> RankedCandidate:
        probed = probes[candidate]
        is_last_resort = probed.last_resort or probed.lacks_platform
        verdict = probed if is_last_resort else await snapshot.pull_verdict(candidate, secrets)
        return RankedCandidate(candidate, order[candidate], verdict)

    ranked = await run_together(map(examine, order))
    picked = best([probes[each] for each in order])
    return Ranking(ranked, None if picked is None else ranked[picked])


async def first_available(
    snapshot: ClusterSnapshot, offer: Offer, secrets: PullSecrets, *, probe: bool
) -> tuple[list[Candidate], Candidate | None]:
    """Returns the candidates in order, and the winner.

    It probes none after the winner and has no deadline, so timing decides nothing.
    """
    order = list(snapshot.router.ranked(offer, secrets, original_answers=probe))
    if not probe:
        return order, order[0]
    verdicts = []
    for candidate in order:
        verdicts.append(await snapshot.probe(candidate, secrets))
        if wins_outright(verdicts[-1]):
            break
    winner = best(verdicts)
    return order, None if winner is None else order[winner]
