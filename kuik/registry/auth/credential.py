"""One way to log in to a registry."""

import base64
import hashlib


class Credential:
    """A user name and password, or a token, for a registry. It prints as its name only."""

    __slots__ = ("fingerprint", "identity_token", "name", "password", "registry_token", "username")

    def __init__(
        self, name: str, username: str = "", password: str = "", identity_token: str = "", registry_token: str = ""
    ) -> None:
        self.name = name
        self.username = username
        self.password = password
        self.identity_token = identity_token
        self.registry_token = registry_token
        values = (username, password, identity_token, registry_token)
        self.fingerprint = hashlib.sha256(repr(values).encode()).hexdigest() if any(values) else ""
        """Equal only for credentials with the same content, so it is safe to share tokens and verdicts by it."""

    def __repr__(self) -> str:
        return self.name

    def for_namespace(self, namespace: str) -> "Credential":
        """The login that one namespace is given. Most registries have the same for all."""
        return self

    @property
    def secret_name(self) -> str:
        """The Secret that it is from, as `namespace/name`. Empty if it is from elsewhere."""
        return self.name.removeprefix("Secret ") if self.name.startswith("Secret ") else ""

    @property
    def is_anonymous(self) -> bool:
        return not self.fingerprint

    @property
    def basic(self) -> str:
        password = self.password or self.identity_token
        if not self.username and not password:
            return ""
        return "Basic " + base64.b64encode(f"{self.username}:{password}".encode()).decode()

    @property
    def secrets(self) -> list[str]:
        return [self.password, self.identity_token, self.registry_token, self.basic.removeprefix("Basic ")]


ANONYMOUS = Credential("anonymous")
