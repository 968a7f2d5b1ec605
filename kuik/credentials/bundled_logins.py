"""The logins of the bundled registry. Each password is derived from one key, so there is no list of users."""

import hmac

from kuik.cluster.secrets import Secret
from kuik.registry.auth.credential import Credential
from kuik.resources.auth import BUNDLED_SECRET

# Not a pull Secret's type, so that nothing which hands out logins can take the key for one.
SECRET_TYPE = "kuik.enix.io/registry-keys"
LOGIN_KEY = "login.key"
KEY_BYTES = 32
WRITER = "kuik"
NAMESPACE_PREFIX = "namespace-"


def password_of(key: bytes, user: str) -> str:
    return hmac.new(key, user.encode(), "sha256").hexdigest()


def login_key_in(secret: Secret) -> bytes:
    """Raises ValueError for a Secret that has no usable key."""
    key = (secret.data or {}).get(LOGIN_KEY, b"")
    if secret.type != SECRET_TYPE or len(key) < KEY_BYTES:
        raise ValueError("is not one that the bundled registry has made: delete it, and the registry makes a new one")
    return key


def _login(key: bytes, user: str) -> Credential:
    return Credential(f"the login {user} of {BUNDLED_SECRET}", user, password_of(key, user))


class BundledLogins(Credential):
    """Makes kuik's own login and each namespace's. Used as a login itself, it opens only the public images."""

    __slots__ = ("_key",)

    def __init__(self, key: bytes) -> None:
        super().__init__(f"Secret {BUNDLED_SECRET}", "nobody", password_of(key, "nobody"))
        self._key = key

    @property
    def writer(self) -> Credential:
        return _login(self._key, WRITER)

    def for_namespace(self, namespace: str) -> Credential:
        return _login(self._key, NAMESPACE_PREFIX + namespace) if namespace else self
