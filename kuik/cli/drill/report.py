"""What `kuik drill` reports. Programs read it as JSON."""

from typing import Literal, NamedTuple

from kuik.cli.reports import JsonReport
from kuik.cli.states import Word

DrillResult = Word | Literal["skipped"]
HAD_LAYERS = "HadLayers"


class StepVerdict(NamedTuple):
    """How one step of a drill ended."""

    result: DrillResult
    cause: str = ""
    summary: str = ""
    message: str = ""


class DrillStep(JsonReport, kw_only=True):
    """The admission of one image of a workload, or its pull by one node."""

    workloads: list[str]
    """`namespace/Kind/name`."""
    image: str
    """The origin. Empty if the whole pod is refused."""
    source: str = ""
    """What a pod gets in an outage."""
    node: str = ""
    result: DrillResult
    cause: str
    """One stable word. Empty for a plain pass."""
    summary: str
    """The cause and the fix, for people. It names no image or node, so equal causes can be grouped."""
    message: str
    """The words of the API server or the kubelet."""


class DrillReport(JsonReport, kw_only=True):
    """Everything that `kuik drill` reports."""

    namespace: str
    admissions: list[DrillStep]
    pulls: list[DrillStep]
    nodes: int
    """How many ready nodes could run one of the workloads. A sample has fewer in `pulls`."""
    images: int
    """How many images are rerouted, and have such a node. A sample has fewer in `pulls`."""

    @property
    def results(self) -> set[DrillResult]:
        return {each.result for each in (*self.admissions, *self.pulls)}
