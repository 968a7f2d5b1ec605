"""The registry's Secret: a CA, a certificate and the key for logins. A replica that finds none makes it."""

import asyncio
import secrets
import ssl
import uuid
from datetime import timedelta

import msgspec

from kuik.cluster.api import APPLY_PATCH, Api, ApiError
from kuik.cluster.informer import Informer
from kuik.cluster.secrets import Secret
from kuik.credentials.bundled_logins import KEY_BYTES, LOGIN_KEY, SECRET_TYPE, login_key_in
from kuik.resources.auth import BUNDLED_SECRET
from kuik.runtime.logs import Logger
from kuik.runtime.pki import KeyPair, issue, make_ca
from kuik.runtime.serving_certificate import ServingCertificate
from kuik.runtime.tasks import Signal

SERVER_NAME = "127.0.0.1"
# Only kuik verifies the certificate, and a renewal is one more thing that could fail in an outage.
LIFETIME = timedelta(days=100 * 365)
RETRY_INTERVAL = 2.0

log = Logger("registry")


def new_secret() -> Secret:
    """The CA's key is thrown away, so nothing can sign a second certificate."""
    authority = make_ca("kuik bundled registry", LIFETIME)
    pair = issue(authority, [SERVER_NAME], LIFETIME)
    texts = {"ca.crt": authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}
    data = {key: text.encode() for key, text in texts.items()}
    return Secret(SECRET_TYPE, data | {LOGIN_KEY: secrets.token_bytes(KEY_BYTES)})


class Keys:
    """What the Secret held when it was last usable."""

    def __init__(self) -> None:
        self.certificate = ServingCertificate()
        # Runtimes prefer AES-128, which both ends compute faster than OpenSSL's first choice.
        self.certificate.context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
        self.login_key = b""
        self.trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        """Verifies another replica."""
        self.are_read = asyncio.Event()

    def use(self, secret: Secret) -> None:
        """Raises ValueError or OSError for a Secret that cannot be used, and then keeps the keys from before."""
        login_key = login_key_in(secret)
        authority, certificate, key = ((secret.data or {}).get(name, b"") for name in ("ca.crt", "tls.crt", "tls.key"))
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=authority.decode())
        self.certificate.use(KeyPair(certificate.decode(), key.decode()))
        self.login_key = login_key
        self.trust = trust
        self.are_read.set()


class KeysKeeper:
    """Follows the Secret. Deleting it gets a new certificate, and new passwords for all."""

    def __init__(self, api: Api, namespace: str, keys: Keys) -> None:
        self._api = api
        self._keys = keys
        self._path = f"/api/v1/namespaces/{namespace}/secrets"
        self._changed = Signal()
        query = {"fieldSelector": f"metadata.name={BUNDLED_SECRET}"}
        self.informer = Informer(api, self._path, msgspec.json.Decoder(Secret).decode, query=query)
        self.informer.listeners.append(lambda *_: self._changed.wake())

    async def run(self) -> None:
        await self.informer.synced.wait()
        while True:
            secret = next(iter(self.informer.items.values()), None)
            if secret is None:
                await self._create()
            else:
                self._use(secret)
            await self._changed.wait(RETRY_INTERVAL if secret is None else None)

    def _use(self, secret: Secret) -> None:
        try:
            self._keys.use(secret)
        except (ValueError, OSError):
            log.error("the Secret cannot be used: delete it, and a new one is made", secret=BUNDLED_SECRET)

    async def _create(self) -> None:
        """Uses an apply, since RBAC can limit that to one name. It is refused if another replica's data is there."""
        metadata = {"name": BUNDLED_SECRET, "labels": {"app.kubernetes.io/managed-by": "kuik-registry"}}
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata} | msgspec.structs.asdict(new_secret())
        query = {"fieldManager": f"kuik-registry-{uuid.uuid4()}"}
        try:
            await self._api.request(
                "PATCH", f"{self._path}/{BUNDLED_SECRET}", body, query=query, content_type=APPLY_PATCH
            )
        except ApiError as error:
            if error.status != 409:
                log.warning("could not make the Secret", secret=BUNDLED_SECRET, error=str(error))
