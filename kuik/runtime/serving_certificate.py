"""The certificate that each new connection gets."""

import contextlib
import os
import ssl
from collections.abc import Callable, Iterator

from kuik.runtime.pki import KeyPair


class ServingCertificate:
    """The server's TLS context, whose certificate can be replaced while it listens."""

    def __init__(self, on_change: Callable[[KeyPair], None] = lambda _: None) -> None:
        self.pair: KeyPair | None = None
        self._on_change = on_change
        self._current = self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Each handshake takes the newest pair. Loading into the listening context could leave it half changed.
        self.context.sni_callback = self._use_current

    def use(self, pair: KeyPair) -> None:
        """Serves this pair from now on.

        Raises ValueError or OSError for a pair that cannot serve, and then keeps the one before.
        """
        if pair != self.pair:
            self._current = context_for(pair)
            self.pair = pair
            self._on_change(pair)

    def _use_current(self, connection: ssl.SSLSocket | ssl.SSLObject, _: str | None, __: object) -> None:
        connection.context = self._current


def context_for(pair: KeyPair) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with _as_path(pair.certificate) as certificate, _as_path(pair.key) as key:
        context.load_cert_chain(certificate, key, password="")
    return context


@contextlib.contextmanager
def _as_path(text: str) -> Iterator[str]:
    """Makes text readable at a path, through a pipe.

    OpenSSL wants a path, and the root filesystem is read-only. Not every build of Python has memfd_create.
    """
    reading, writing = os.pipe()
    try:
        os.set_blocking(writing, False)
        with os.fdopen(writing, "w") as pipe:
            pipe.write(text)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
