"""What goes into an injected pull Secret."""

import json
from collections.abc import Mapping

from kuik.registry.auth.credential import Credential
from kuik.resources.auth import Auth
from kuik.resources.model import Alternative, Mirror, Policy, injects_ahead


def injected_entries(policy: Policy | None) -> dict[str, Auth]:
    """Returns the credentials that a resource injects, by path. A mirror's `manage` one is never among them."""
    if isinstance(policy, Mirror):
        return policy.injected
    entries: dict[str, Auth] = {}
    if policy:
        for path, auth in policy.credentials:
            if auth.injects:
                entries.setdefault(path, auth)
    return entries


def pull_path(mirror: Mirror) -> str:
    """The path of a mirror's `pull` login in its Secret, or an empty string if that login is not injected."""
    return mirror.path if mirror.pull_auth and mirror.pull_auth.injects else ""


def paths_ahead(policy: Policy) -> list[str]:
    """The entries that every selected namespace gets before any pod needs them. No `copyFrom` login is among them."""
    if not injects_ahead(policy):
        return []
    if isinstance(policy, Mirror):
        return [policy.path] if pull_path(policy) else []
    return list(injected_entries(policy))


def is_named_for_rescue(policy: Policy | None) -> bool:
    """Whether, while rescue is on, pods name a resource's Secret before it holds a login.

    A pod cannot be given a pull Secret later, but the Secret can be given a login.
    """
    if not isinstance(policy, Mirror) or policy.deleting or policy.spec.rewrite_policy == "None":
        return False
    pull = policy.spec.destination.pull
    return pull is not None and pull.attach_to_all_pods is None and bool(pull_path(policy))


def is_one_repository(policy: Policy | None, path: str) -> bool:
    """Whether an entry is for the repository at a path, and not for those below it."""
    return isinstance(policy, Alternative) and any(
        entry.repository is not None for written, entry in policy.entries if written == path
    )


def kubelet_key(policy: Policy | None, path: str) -> str:
    """Returns the narrowest key under which the kubelet finds an entry.

    The kubelet takes a key for a plain prefix of the repository, so only a final slash keeps `mirror` from matching
    `mirror-tools`. Nothing can follow the name of one repository, since the tag is cut off before the match.
    """
    host, _, below = path.partition("/")
    if not below:
        return host
    if not is_one_repository(policy, path):
        below += "/"
    # The kubelet drops one leading `v1/` or `v2/`, which it takes for the version of the API.
    return f"{host}/v2/{below}" if below.startswith(("v1/", "v2/")) else f"{host}/{below}"


def docker_config(credentials: Mapping[str, Credential]) -> bytes:
    auths = {
        path: {"username": each.username, "password": each.password, "auth": each.basic.removeprefix("Basic ")}
        for path, each in sorted(credentials.items())
    }
    return json.dumps({"auths": auths}, separators=(",", ":")).encode()
