"""A certificate in a folder, which something else renews."""

import asyncio
from pathlib import Path

from kuik.runtime.errors import StartupError
from kuik.runtime.logs import Logger
from kuik.runtime.pki import KeyPair
from kuik.runtime.serving_certificate import ServingCertificate

POLL_INTERVAL = 1.0

log = Logger("certificate")


class CertificateFolder:
    """Serves the certificate in a folder, and reloads it when the files change."""

    def __init__(self, folder: Path, serving: ServingCertificate) -> None:
        self._folder = folder
        self._serving = serving
        try:
            serving.use(self._read())
        except (OSError, ValueError) as error:
            raise StartupError(
                f"cannot load tls.crt and tls.key from {folder} ({error}): check --webhook-cert-path"
            ) from error

    async def watch(self) -> None:
        reported = ""
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            before = self._serving.pair
            try:
                self._serving.use(self._read())
            except (OSError, ValueError) as error:
                if str(error) != reported:
                    log.warning(
                        "the new certificate cannot be used: the previous one stays", error=(reported := str(error))
                    )
            if self._serving.pair != before:
                reported = ""
                log.info("reloaded the certificate")

    def _read(self) -> KeyPair:
        return KeyPair((self._folder / "tls.crt").read_text(), (self._folder / "tls.key").read_text())
