"""What a ServiceAccount lets its pods name."""

from collections.abc import Mapping

_ENFORCE = "kubernetes.io/enforce-mountable-secrets"


def enforces_secrets(annotations: Mapping[str, str]) -> bool:
    """Whether the API server denies a pod of the account that names a pull Secret which the account does not list."""
    return annotations.get(_ENFORCE, "").lower() in ("1", "t", "true")
