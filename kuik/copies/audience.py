"""Works out who gets the logins that may open a mirror's destination."""

from collections.abc import Iterator
from typing import NamedTuple

from kuik.config.schema import Config
from kuik.credentials.injection import injected_entries
from kuik.images.paths import is_below, without_default_port
from kuik.resources.auth import Auth
from kuik.resources.model import Alternative, Mirror, Policy
from kuik.routing.catalog import Catalog


class Grant(NamedTuple):
    """A login for a destination's registry that others than kuik have."""

    by: str
    """The resource that it is from."""
    path: str
    auth: Auth | None
    """None for one that only the nodes know."""
    namespace: str = ""
    """Set if only this namespace gets it."""
    is_for_nodes: bool = False

    @property
    def holders(self) -> str:
        if self.is_for_nodes:
            return "every pod on a node that has the login"
        return f"the namespace {self.namespace}" if self.namespace else f"every namespace that {self.by} selects"

    def is_meant_for(self, mirror: Mirror) -> bool:
        """Whether it is for the mirror's path, or one around or inside it. A login for another may still open it."""
        path = without_default_port(self.path)
        return path == mirror.path_key or is_below(mirror.path_key, path) or is_below(path, mirror.path_key)


def grants_for(mirror: Mirror, catalog: Catalog, config: Config) -> tuple[Grant, ...]:
    """Every login for the registry of a mirror that namespaces or nodes get, the mirror's own first."""
    policies = [mirror, *(each for each in catalog.policies.values() if each.key != mirror.key)]
    host = without_default_port(mirror.host)
    grants = (grant for policy in policies for grant in _grants_of(policy, config))
    return tuple(each for each in grants if without_default_port(each.path.partition("/")[0]) == host)


def _grants_of(policy: Policy, config: Config) -> Iterator[Grant]:
    if isinstance(policy, Mirror):
        yield from _of_nodes(policy, config)
        if policy.spec.rewrite_policy == "None" and not policy.attaches_to_all_pods:
            return
    if isinstance(policy, Mirror | Alternative):
        sources = config.proxy.private_sources
        is_for_proxy = policy.key in sources or policy.name in sources
        for path, auth in injected_entries(policy).items():
            yield Grant(policy.key, path, auth, "" if is_for_proxy else policy.only_namespace, is_for_proxy)


def _of_nodes(mirror: Mirror, config: Config) -> Iterator[Grant]:
    auth = mirror.pull_auth
    # Pods are sent to such a copy without a Secret, which works only if their node has the login.
    is_left_to_nodes = auth is not None and not auth.injects and mirror.spec.rewrite_policy != "None"
    if is_left_to_nodes or config.host(mirror.host).node_credentials:
        yield Grant(mirror.key, mirror.path, auth, is_for_nodes=True)
