"""Keeps the certificate's Secret and the webhook's `caBundle` right. Every replica runs it, and none leads."""

import asyncio
import uuid
from datetime import UTC, datetime

import msgspec

from kuik.cluster.api import APPLY_PATCH, JSON_PATCH, Api, ApiError
from kuik.cluster.hooks import CONFIGURATIONS, Configuration
from kuik.cluster.informer import Informer, resource_version_of
from kuik.cluster.secrets import Secret
from kuik.runtime.logs import Logger
from kuik.runtime.pki import KeyPair, trusts
from kuik.runtime.serving_certificate import ServingCertificate, context_for
from kuik.runtime.tasks import Signal
from webhook.certificates.renewal import Certificates, first_certificates, next_step, with_staged

# Time for every API server to see a new caBundle.
SETTLE_SECONDS = 10.0
REVIEW_INTERVAL = 600.0
RETRY_INTERVAL = 2.0

log = Logger("certificate")


class CertificateKeeper:
    """Creates and renews the webhook's certificate in a Secret, and publishes its CA to the API server."""

    def __init__(
        self, api: Api, namespace: str, name: str, serving: ServingCertificate, secret_versions: Informer[str]
    ) -> None:
        self.is_trusted = False
        self.configurations = Informer(
            api,
            CONFIGURATIONS,
            msgspec.json.Decoder(Configuration).decode,
            query={"fieldSelector": f"metadata.name={name}"},
        )
        self._api = api
        self._name = name
        self._serving = serving
        self._secret_name = f"{name}-webhook-tls"
        self._secret_path = f"/api/v1/namespaces/{namespace}/secrets/{self._secret_name}"
        self._known: Certificates | None = None
        self._published_at: tuple[str, float] | None = None
        self._changed = Signal()
        self.configurations.listeners.append(lambda *_: self._changed.wake())
        secret_key = f"{namespace}/{self._secret_name}"
        secret_versions.listeners.append(lambda key, *_: self._changed.wake() if key == secret_key else None)

    async def run(self) -> None:
        await self.configurations.synced.wait()
        reported = ""
        while True:
            try:
                wait = await self._review()
                reported = ""
            except ApiError as error:
                wait = RETRY_INTERVAL
                # A conflict means that another replica got there first.
                if error.status != 409 and str(error) != reported:
                    log.warning("could not keep the certificate", error=(reported := str(error)))
            await self._changed.wait(wait)

    async def _review(self) -> float:
        configuration = self.configurations.items.get(self._name)
        if configuration is None or not configuration.webhooks:
            raise ApiError(
                404, f"MutatingWebhookConfiguration {self._name} does not exist: see --webhook-configuration"
            )
        names = {webhook.client_config.server_name for webhook in configuration.webhooks}
        body = await self._api.find(self._secret_path)
        now = datetime.now(UTC)
        stored = _certificates_in(msgspec.json.decode(body, type=Secret)) if body else None
        if stored:
            # First of all, so that a renewal which is refused costs nothing while the old certificate is valid.
            await self._adopt(stored, configuration)
        if stored is None and self._known:
            # Somebody deleted the Secret to get a new CA. The old one serves until the new one is trusted.
            wanted = with_staged(self._known, names, now)
        elif stored is None:
            # Pods of an earlier set-up, such as cert-manager's, may still serve under the present bundle.
            wanted = first_certificates(names, now, configuration.webhooks[0].client_config.ca_bundle)
        else:
            wanted = next_step(stored, names, now, self._is_settled(stored, configuration))
        if wanted != stored:
            await self._store(wanted, resource_version_of(body) if body else "", configuration.metadata.uid)
            log.info(
                "staged a new certificate" if wanted.staged else "stored the certificate", secret=self._secret_name
            )
        return 1.0 if wanted.staged or wanted != stored else REVIEW_INTERVAL

    async def _adopt(self, certificates: Certificates, configuration: Configuration) -> None:
        self._known = certificates
        self._serving.use(certificates.served)
        if any(each.client_config.ca_bundle != certificates.bundle.encode() for each in configuration.webhooks):
            await self._publish(certificates.bundle, configuration)
        self.is_trusted = True

    def _is_settled(self, stored: Certificates, configuration: Configuration) -> bool:
        now = asyncio.get_running_loop().time()
        if any(each.client_config.ca_bundle != stored.bundle.encode() for each in configuration.webhooks):
            self._published_at = None
            return False
        if self._published_at is None or self._published_at[0] != stored.bundle:
            self._published_at = stored.bundle, now
        return now - self._published_at[1] >= SETTLE_SECONDS

    async def _store(self, certificates: Certificates, version: str, owner_uid: str) -> None:
        """Writes the Secret with an apply, since RBAC can limit that to one name even when it creates.

        An update is refused if the version has moved. A creation is refused if another manager's data is there.
        """
        served = certificates.served
        staged = certificates.staged or KeyPair("", "")
        data = {
            "ca.crt": certificates.bundle,
            "tls.crt": served.certificate,
            "tls.key": served.key,
            "next.crt": staged.certificate,
            "next.key": staged.key,
        }
        owner = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "name": self._name,
            "uid": owner_uid,
        }
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self._secret_name,
                "resourceVersion": version,
                "labels": {"app.kubernetes.io/managed-by": "kuik-webhook"},
                "ownerReferences": [owner],
            },
            "data": {key: value.encode() for key, value in data.items()},
        }
        query = (
            {"fieldManager": "kuik-webhook", "force": "true"}
            if version
            else {"fieldManager": f"kuik-webhook-{uuid.uuid4()}"}
        )
        await self._api.request("PATCH", self._secret_path, secret, query=query, content_type=APPLY_PATCH)

    async def _publish(self, bundle: str, configuration: Configuration) -> None:
        patch: list[dict[str, object]] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": configuration.metadata.resource_version}
        ]
        patch += [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle.encode()}
            for index in range(len(configuration.webhooks))
        ]
        await self._api.request("PATCH", f"{CONFIGURATIONS}/{self._name}", patch, content_type=JSON_PATCH)


def _certificates_in(secret: Secret) -> Certificates | None:
    """Reads the certificates in a Secret, or returns None if it has none that can be served."""
    data = {key: value.decode(errors="replace") for key, value in (secret.data or {}).items()}
    bundle = data.get("ca.crt", "")

    def usable(name: str) -> KeyPair | None:
        pair = KeyPair(data.get(f"{name}.crt", ""), data.get(f"{name}.key", ""))
        try:
            context_for(pair)
        except (OSError, ValueError):
            return None
        return pair if trusts(bundle, pair) else None

    served = usable("tls")
    return Certificates(bundle, served, usable("next")) if served else None
