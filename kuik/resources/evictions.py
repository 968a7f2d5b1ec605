"""The request that evicts a pod."""

from typing import Any


def eviction_of(namespace: str, name: str, **preconditions: str) -> dict[str, Any]:
    """Builds an Eviction. `preconditions` are the `uid`, and perhaps the `resourceVersion`, that the pod must have."""
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": preconditions},
    }
