"""Says which pods `kuik failback` never evicts. No I/O happens here."""

from kuik.cli.context.replacement import Irreplaceable, why_irreplaceable
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.failback.report import HoldReason, Obstacle

IN_TEMPLATE = Obstacle(
    HoldReason.IN_TEMPLATE, "The pod template itself names the fallback: run `kuik rewrite` again, and apply the result"
)
_LEFT_ALONE = {
    Irreplaceable.STATIC_POD: Obstacle(HoldReason.STATIC_POD, "A static pod comes from a file on its node"),
    Irreplaceable.BARE_POD: Obstacle(HoldReason.BARE_POD, "Nothing would replace a bare pod: create it again yourself"),
    Irreplaceable.JOB: Obstacle(
        HoldReason.JOB, "A pod that runs to its end would lose its work, and the next one is routed afresh"
    ),
    Irreplaceable.IN_TEMPLATE: IN_TEMPLATE,
}


def why_left_alone(pod: WholePod) -> Obstacle | None:
    """Why a rewritten pod is never evicted, whatever the registries say."""
    if not pod.fallbacks:
        return Obstacle(HoldReason.ALWAYS, "rewritePolicy: Always chose the image, and no outage")
    irreplaceable = why_irreplaceable(pod.pod, {key: use.running for key, use in pod.fallbacks.items()})
    return _LEFT_ALONE[irreplaceable] if irreplaceable else None
