"""Pull Secrets, read and matched as the kubelet does."""

import base64
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import msgspec

from kuik.cluster.secrets import Secret
from kuik.credentials.bundled_logins import SECRET_TYPE, BundledLogins, login_key_in
from kuik.images.hosts import DOCKER_HUB, DOCKER_HUB_INDEX, split_port
from kuik.registry.auth.credential import Credential

DOCKER_CONFIG_JSON = "kubernetes.io/dockerconfigjson"
_DATA_KEYS = {DOCKER_CONFIG_JSON: ".dockerconfigjson", "kubernetes.io/dockercfg": ".dockercfg"}
_MAX_KEY_LENGTH = 600


MAX_LOGINS = 16
MAX_WILDCARD_HOSTS = 50
MAX_WILDCARD_LENGTH = 80
_WILDCARD = re.compile(r".*\*", re.DOTALL)
# The kubelet reads a key as a URL, so it drops a user, a query and a fragment.
_KEY = re.compile(r"(?:https?://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)")


class KeyringEntry:
    """One login of a pull Secret. Its credentials are built on first use, since a Secret may have thousands."""

    def __init__(self, key: str, name: str, login: tuple[str, ...]) -> None:
        self.key = key
        self._name = name
        self._login = login

    def with_lower_case_host(self) -> "KeyringEntry":
        host, slash, path = self.key.partition("/")
        return KeyringEntry(host.lower() + slash + path, self._name, self._login)

    @cached_property
    def credential(self) -> Credential:
        return Credential(self._name, *self._login)

    @cached_property
    def for_kubelet(self) -> Credential:
        """The same login without identity or registry tokens, which the kubelet does not know."""
        return Credential(self._name, *self._login[:2])


_ByPath = dict[str, list[KeyringEntry]]


class Keyring:
    """All logins of one pull Secret or Docker config, indexed so that a look-up does not grow with their number."""

    def __init__(self, type: str, entries: Sequence[KeyringEntry], bundled: BundledLogins | None = None) -> None:
        self.type = type
        self.bundled = bundled
        """Set for the Secret of the bundled registry, which has no entries."""
        self.entries = entries
        self._by_host: dict[tuple[str, str], _ByPath] = {}
        self._wildcards: dict[str, list[tuple[str, str]]] = {}
        """The hosts that have a wildcard, by what follows the last one."""
        for entry in entries:
            written_host, slash, path = entry.key.partition("/")
            host = _name_and_port(written_host)
            is_new_and_short = host not in self._by_host and len(host[0]) <= MAX_WILDCARD_LENGTH
            if is_new_and_short and "[" not in host[0] and (wildcard := _WILDCARD.match(host[0])):
                self._wildcards.setdefault(host[0][wildcard.end() :], []).append(host)
            self._by_host.setdefault(host, {}).setdefault(slash + path, []).append(entry)

    @cached_property
    def in_any_case(self) -> "Keyring":
        """The same logins under lower-case hosts. kuik's own Secrets match in any case, as no kubelet reads them."""
        if all(entry.key == entry.key.lower() for entry in self.entries):
            return self
        return Keyring(self.type, [entry.with_lower_case_host() for entry in self.entries])

    def covers_host(self, host: str) -> bool:
        is_named = bool(self.paths_on(host)) or any(itertools.islice(self.wildcards_for(host), MAX_WILDCARD_HOSTS))
        return is_named or (host == DOCKER_HUB and bool(self.docker_hub_index))

    @property
    def docker_hub_index(self) -> list[KeyringEntry]:
        return self.paths_on(DOCKER_HUB_INDEX).get("", [])

    def paths_on(self, host: str) -> _ByPath:
        return self._by_host.get(_name_and_port(host), {})

    def wildcards_for(self, host: str) -> Iterator[_ByPath]:
        """Yields once for each wildcard that ends as the host does: its entries if it matches, and otherwise none."""
        name, port = _name_and_port(host)
        labels = name.split(".")
        for start in range(len(name) + 1 if self._wildcards else 0):
            for pattern, pattern_port in self._wildcards.get(name[start:], ()):
                patterns = pattern.split(".")
                is_match = port == pattern_port and len(labels) == len(patterns)
                yield self._by_host[pattern, port] if is_match and all(map(fnmatchcase, labels, patterns)) else {}


def _name_and_port(host: str) -> tuple[str, str]:
    name, port = split_port(host)
    return name.strip("[]"), port


def parse_pull_secret(name: str, secret: Secret) -> Keyring:
    """Reads the logins of a pull Secret. Raises ValueError, with no part of the Secret in it."""
    if secret.type == SECRET_TYPE:
        return Keyring(secret.type, (), BundledLogins(login_key_in(secret)))
    data_key = _DATA_KEYS.get(secret.type)
    if data_key is None:
        raise ValueError(f"is not of type {DOCKER_CONFIG_JSON}: create it with `kubectl create secret docker-registry`")
    try:
        document = msgspec.json.decode((secret.data or {}).get(data_key, b""), type=dict[str, Any])
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise ValueError(f"has no JSON object under {data_key}") from None
    auths = _lower_keys(document).get("auths") if secret.type == DOCKER_CONFIG_JSON else document
    return Keyring(secret.type, parse_auths(f"Secret {name}", auths or {}))


def parse_auths(name: str, auths: object) -> tuple[KeyringEntry, ...]:
    try:
        logins = msgspec.convert(auths, dict[str, dict[str, Any] | None])
        return tuple(_entry(name, key, login or {}) for key, login in logins.items() if len(key) <= _MAX_KEY_LENGTH)
    except (msgspec.ValidationError, ValueError):
        raise ValueError("has an entry that is not a login: `auth` must be the base64 of user:password") from None


def _lower_keys(document: Mapping[str, Any]) -> dict[str, Any]:
    """Lower-cases the keys, since Go reads JSON field names without regard to case."""
    return {key.lower(): value for key, value in document.items()}


def _entry(name: str, written_key: str, login: Mapping[str, Any]) -> KeyringEntry:
    fields = _lower_keys(login)
    username, password, auth, identity_token, registry_token = (
        msgspec.convert(fields[field], str) if fields.get(field) else ""
        for field in ("username", "password", "auth", "identitytoken", "registrytoken")
    )
    if auth:
        padded = "".join(auth.split()).rstrip("=")
        username, password = base64.b64decode(padded + "=" * (-len(padded) % 4), validate=True).decode().split(":", 1)
    return KeyringEntry(_host_and_path(written_key), name, (username, password, identity_token, registry_token))


def _host_and_path(written_key: str) -> str:
    host, path = _KEY.findall(written_key)[0]
    path = unquote(path)
    if path.startswith(("/v1/", "/v2/")):
        path = path[3:]
    return str(host if path == "/" else host + path)


def matching(keyrings: Sequence[Keyring], host: str, path: str, *, of_pod: bool = False) -> list[KeyringEntry]:
    """Returns the first entries that the kubelet would try, in its order. A path matches as a plain prefix.

    The kubelet also offers a pod's Docker Hub login to a host with no dot and no port, such as `localhost`.
    """
    wildcards = (by_path for keyring in keyrings for by_path in keyring.wildcards_for(host))
    on_host = [*(keyring.paths_on(host) for keyring in keyrings), *itertools.islice(wildcards, MAX_WILDCARD_HOSTS)]
    found = [
        entry
        for by_path in filter(None, on_host)
        for entry in itertools.islice(_longest_first(by_path, f"/{path}"), MAX_LOGINS)
    ]
    counts_as_docker_hub = host == DOCKER_HUB or (of_pod and "." not in host and ":" not in host)
    if not found and counts_as_docker_hub:
        found = [entry for keyring in keyrings for entry in keyring.docker_hub_index[:MAX_LOGINS]]
    return sorted(found, key=lambda entry: entry.key, reverse=True)


def _longest_first(by_path: _ByPath, path: str) -> Iterator[KeyringEntry]:
    if len(by_path) < len(path):
        prefixes = sorted(filter(path.startswith, by_path), reverse=True)
    else:
        prefixes = [path[:length] for length in range(len(path), -1, -1)]
    return (entry for prefix in prefixes for entry in by_path.get(prefix, ()))
