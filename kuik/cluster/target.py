"""Which cluster is meant."""

from typing import NamedTuple


class Target(NamedTuple):
    namespace: str = "kuik-system"
    kubeconfig: str | None = None
    context: str | None = None
    uid: str | None = None
    """Of `kube-system`, when no other cluster may be touched."""
