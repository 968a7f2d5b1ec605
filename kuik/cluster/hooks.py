"""MutatingWebhookConfigurations: how the API server reaches the webhook, and which pods it sends."""

from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.cluster.service_names import ready_addresses
from kuik.images.service_hosts import ServiceName
from kuik.resources.selectors import Selector

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
HOOK_NAME = "pods.kuik.enix.io"


class _Service(msgspec.Struct):
    """The Service through which the API server calls a webhook."""

    name: str
    namespace: str


class _ClientConfig(msgspec.Struct, rename="camel"):
    """Where the API server calls a webhook, and the CAs that it trusts there."""

    ca_bundle: bytes = b""
    service: _Service | None = None
    url: str = ""

    @property
    def server_name(self) -> str:
        return (
            f"{self.service.name}.{self.service.namespace}.svc" if self.service else urlsplit(self.url).hostname or ""
        )


class _WebhookRule(msgspec.Struct, rename="camel"):
    """Some of the requests that a webhook is called for."""

    api_groups: frozenset[str] = frozenset()
    operations: frozenset[str] = frozenset()
    resources: frozenset[str] = frozenset()

    @property
    def covers_new_pods(self) -> bool:
        return all(
            (self.api_groups & {"", "*"}, self.operations & {"CREATE", "*"}, self.resources & {"pods", "*", "*/*"})
        )


class Webhook(msgspec.Struct, rename="camel"):
    """One webhook of a MutatingWebhookConfiguration: where it is called, and for which pods."""

    client_config: _ClientConfig
    name: str = ""
    namespace_selector: Selector = msgspec.field(default_factory=Selector)
    object_selector: Selector = msgspec.field(default_factory=Selector)
    failure_policy: str = "Fail"
    rules: tuple[_WebhookRule, ...] = ()

    @property
    def blocks_pods_while_down(self) -> bool:
        return self.failure_policy == "Fail" and any(rule.covers_new_pods for rule in self.rules)

    def why_not_called(self, namespace_labels: Mapping[str, str], pod_labels: Mapping[str, str]) -> str:
        if unmet := self.namespace_selector.unmet(namespace_labels):
            return f"the webhook's namespaceSelector wants {unmet}"
        unmet = self.object_selector.unmet(pod_labels)
        return unmet and f"the webhook's objectSelector wants {unmet}"


class _ConfigurationMetadata(msgspec.Struct, rename="camel"):
    """The metadata that is needed to patch a MutatingWebhookConfiguration, or to name it as an owner."""

    name: str
    uid: str
    resource_version: str
    annotations: dict[str, str] = {}


class Configuration(msgspec.Struct):
    """The fields of a MutatingWebhookConfiguration that kuik reads."""

    metadata: _ConfigurationMetadata
    webhooks: list[Webhook] = []


class Registration(NamedTuple):
    """kuik's webhook, with the name of the MutatingWebhookConfiguration that lists it."""

    name: str
    webhook: Webhook
    uses_cert_manager: bool = False


async def is_served(api: Api, webhook: Webhook) -> bool:
    """Whether a webhook's Service has a ready pod. One that is called by URL is taken to be up."""
    service = webhook.client_config.service
    return service is None or bool(await ready_addresses(api, ServiceName(service.namespace, service.name)))


async def registrations(api: Api) -> AsyncIterator[Registration]:
    async for body in list_all(api, CONFIGURATIONS):
        configuration = msgspec.json.decode(body, type=Configuration)
        for webhook in configuration.webhooks:
            if webhook.name == HOOK_NAME:
                uses_cert_manager = "cert-manager.io/inject-ca-from" in configuration.metadata.annotations
                yield Registration(configuration.metadata.name, webhook, uses_cert_manager)


async def find_registration(api: Api) -> Registration | None:
    return next(iter([each async for each in registrations(api)]), None)
