"""Tells who sends a request."""

import base64
import hmac
from typing import NamedTuple

from kuik.credentials.bundled_logins import NAMESPACE_PREFIX, WRITER, password_of


class Caller(NamedTuple):
    """kuik itself, a namespace, or a stranger."""

    is_kuik: bool = False
    namespace: str = ""


KUIK = Caller(is_kuik=True)
STRANGER = Caller()


def caller_of(authorization: str, key: bytes) -> Caller:
    """Reads an Authorization header. A wrong login is a stranger's, so that an old Secret costs no public image."""
    scheme, _, encoded = authorization.partition(" ")
    try:
        user, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return STRANGER
    if scheme.lower() != "basic" or not hmac.compare_digest(password.encode(), password_of(key, user).encode()):
        return STRANGER
    if user.startswith(NAMESPACE_PREFIX):
        return Caller(namespace=user.removeprefix(NAMESPACE_PREFIX))
    return KUIK if user == WRITER else STRANGER
