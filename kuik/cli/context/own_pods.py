"""Tells the pods of kuik's chart from others in its namespace."""

from kuik.resources.bundled_pods import COMPONENT, FORWARDER, REGISTRY
from kuik.resources.pods import Container, Pod

_PROCESSES = ("webhook", "reconciler", "secret-syncer", "proxy", REGISTRY, FORWARDER)


def process_container(pod: Pod) -> Container | None:
    """The container that runs a process of kuik. The chart names it, and the pod's component, after that process."""
    process = pod.labels.get(COMPONENT)
    if process not in _PROCESSES or pod.spec is None:
        return None
    return next((each for each in pod.spec.containers or () if each.name == process), None)
