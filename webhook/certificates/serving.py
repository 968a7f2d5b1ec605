"""The certificate that each new connection gets."""

import os
import ssl

from kuik.runtime.pki import KeyPair
from webhook.metrics import CERTIFICATE_EXPIRY


class ServingCertificate:
    def __init__(self) -> None:
        self.pair: KeyPair | None = None
        self._current = self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Each handshake takes the newest pair. Loading into the listening context could leave it half changed.
        self.context.sni_callback = self._use_current

    def use(self, pair: KeyPair) -> None:
        """Raises ValueError or OSError for a pair that cannot serve, and then keeps the one before."""
        if pair != self.pair:
            self._current, self.pair = context_for(pair), pair
            CERTIFICATE_EXPIRY.set(pair.parsed.not_valid_after_utc.timestamp())

    def _use_current(self, connection: ssl.SSLSocket | ssl.SSLObject, _: str | None, __: object) -> None:
        connection.context = self._current


def context_for(pair: KeyPair) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # OpenSSL wants a path, and the key must not reach a disk.
    with os.fdopen(os.memfd_create("certificate"), "w") as file:
        file.write(f"{pair.certificate}\n{pair.key}")
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return context
