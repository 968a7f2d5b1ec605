"""The request that evicts a pod, and what rescue notes of its evictions."""

from typing import Any

EVICTIONS = "kuik.enix.io/evictions"
"""On a replacement that is stuck too: how many evictions have not helped, so that the next leader goes on counting."""


def eviction_of(namespace: str, name: str, **preconditions: str) -> dict[str, Any]:
    """Builds an Eviction. `preconditions` are the `uid`, and perhaps the `resourceVersion`, that the pod must have."""
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": preconditions},
    }
