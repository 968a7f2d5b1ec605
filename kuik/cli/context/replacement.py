"""Decides whether deleting a pod gets its workload a new one that is routed afresh. No I/O happens here."""

from collections.abc import Mapping
from enum import StrEnum

from kuik.resources.pods import STATIC_POD_ANNOTATION, Pod
from kuik.routing.records import read_records


class Irreplaceable(StrEnum):
    """Why no command deletes a pod, or suggests that, to change its images."""

    STATIC_POD = "StaticPod"
    BARE_POD = "BarePod"
    JOB = "Job"
    IN_TEMPLATE = "InTemplate"


REWRITE_AGAIN = "run `kuik rewrite` again, and apply the result"
WHY_NO_FAILBACK = {
    Irreplaceable.STATIC_POD: "A static pod comes from a file on its node: change the image there",
    Irreplaceable.BARE_POD: "Nothing would replace a bare pod: create it again yourself",
    Irreplaceable.JOB: "A pod that runs to its end would lose its work, and the next one is routed afresh",
    Irreplaceable.IN_TEMPLATE: f"The pod template itself names the fallback: {REWRITE_AGAIN}",
}


def why_irreplaceable(pod: Pod, images: Mapping[str, str]) -> Irreplaceable | None:
    """Returns why deleting a pod would not help, or None if it would.

    `images` are those that should change, by their key in kuik's records.
    """
    kind = pod.controller.partition("/")[0]
    if STATIC_POD_ANNOTATION in pod.annotations or kind == "Node":
        return Irreplaceable.STATIC_POD
    if not kind:
        return Irreplaceable.BARE_POD
    if kind == "Job" or (pod.spec and pod.spec.restart_policy) in ("Never", "OnFailure"):
        return Irreplaceable.JOB
    in_template = read_records(pod.annotations).in_template
    if any(in_template.get(key) == image for key, image in images.items()):
        return Irreplaceable.IN_TEMPLATE
    return None
