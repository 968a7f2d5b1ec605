"""What goes into an injected pull Secret, and which pods need one."""

import json
from collections.abc import Mapping

from kuik.mirroring.facts import Fact, Table
from kuik.registry.credential import Credential
from kuik.resources.auth import Auth
from kuik.resources.model import Mirror, Policy
from kuik.routing.catalog import Scope, cached_by_scope
from kuik.routing.usage import State, Workload


def injected_entries(policy: Policy | None) -> dict[str, Auth]:
    """By path. A mirror's `manage` credential is never among them."""
    named = [(policy.path, policy.pull_auth)] if isinstance(policy, Mirror) else policy.credentials if policy else []
    entries: dict[str, Auth] = {}
    for path, auth in named:
        if auth and auth.injects:
            entries.setdefault(path, auth)
    return entries


@cached_by_scope(8192)
def needs_of(scope: Scope, namespace: str, workload: Workload) -> tuple[Fact, ...]:
    """Records can be forged, so one counts only where its resource selects the pod and has an entry for the image."""
    needs = set()
    for container in workload.containers:
        if container.state is State.REWRITTEN and container.rewrite and container.image:
            policy = scope.catalog.policies.get(container.rewrite.by)
            covering = [
                path for path in injected_entries(policy) if f"{container.image.repository}/".startswith(f"{path}/")
            ]
            if policy and covering and scope.includes(policy):
                needs.add(Fact(policy.key, Table.NEEDS, namespace, max(covering, key=len)))
    return tuple(needs)


def docker_config(credentials: Mapping[str, Credential]) -> bytes:
    auths = {
        path: {"username": each.username, "password": each.password, "auth": each.basic.removeprefix("Basic ")}
        for path, each in sorted(credentials.items())
    }
    return json.dumps({"auths": auths}, separators=(",", ":")).encode()
