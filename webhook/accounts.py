"""The ServiceAccounts whose pods the API server denies when they name a pull Secret that the account does not list."""

import msgspec

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.resources.accounts import enforces_secrets
from kuik.resources.pods import Pod


class _Annotated(msgspec.Struct):
    """The annotations of a ServiceAccount."""

    annotations: dict[str, str] = {}


class _AnnotatedAccount(msgspec.Struct):
    """A ServiceAccount, decoded only for its annotations."""

    metadata: _Annotated


def _read_if_enforcing(body: msgspec.Raw) -> bool | None:
    return enforces_secrets(msgspec.json.decode(body, type=_AnnotatedAccount).metadata.annotations) or None


def watch_enforcing_accounts(api: Api) -> Informer[bool]:
    return Informer(api, "/api/v1/serviceaccounts", _read_if_enforcing, metadata_only=True)


def may_name_any_secret(enforcing: Informer[bool], pod: Pod, namespace: str) -> bool:
    """Whether a pod is known to be admitted with one more pull Secret."""
    account = (pod.spec and pod.spec.service_account_name) or "default"
    return enforcing.synced.is_set() and f"{namespace}/{account}" not in enforcing.items
