"""The serving certificate, from a folder that something else renews."""

import asyncio
import ssl
from pathlib import Path

from cryptography import x509

from kuik.runtime.endpoints import StartupError
from kuik.runtime.logs import Logger
from webhook.metrics import CERTIFICATE_EXPIRY

POLL_INTERVAL = 1.0

log = Logger("certificate")


class CertificateFolder:
    def __init__(self, folder: Path) -> None:
        self._certificate, self._key = folder / "tls.crt", folder / "tls.key"
        try:
            self._seen = self._read()
            self._current = self.context = self._load()
        except (OSError, ValueError) as error:
            raise StartupError(
                f"cannot load tls.crt and tls.key from {folder} ({error}): check --webhook-cert-path"
            ) from error
        # Each handshake takes the newest pair. Loading into the listening context could leave it half changed.
        self.context.sni_callback = self._use_current

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            self.poll()

    def poll(self) -> None:
        try:
            content = self._read()
        except OSError:
            content = (b"", b"")
        if content == self._seen:
            return
        self._seen = content
        try:
            self._current = self._load()
        except (OSError, ValueError) as error:
            log.warning("the new certificate cannot be used: the previous one stays", error=str(error))
        else:
            log.info("reloaded the certificate")

    def _read(self) -> tuple[bytes, bytes]:
        return self._certificate.read_bytes(), self._key.read_bytes()

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._certificate, self._key, password="")
        CERTIFICATE_EXPIRY.set(x509.load_pem_x509_certificate(self._seen[0]).not_valid_after_utc.timestamp())
        return context

    def _use_current(self, connection: ssl.SSLSocket | ssl.SSLObject, _: str | None, __: object) -> None:
        connection.context = self._current
