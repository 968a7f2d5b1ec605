"""Tells the pods of kuik's chart from others in its namespace."""

from kuik.resources.pods import Container, Pod

_PROCESSES = ("webhook", "reconciler", "secret-syncer", "proxy", "registry", "forwarder")


def process_container(pod: Pod) -> Container | None:
    """The container that runs a process of kuik. The chart names it, and the pod's component, after that process."""
    process = pod.labels.get("app.kubernetes.io/component")
    if process not in _PROCESSES or pod.spec is None:
        return None
    return next((each for each in pod.spec.containers or () if each.name == process), None)
