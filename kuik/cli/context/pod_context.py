"""Reads what decides how a pod is routed, from a command's files or else from the cluster."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from kuik.cli.context.inputs import InputObjects
from kuik.cli.context.objects import find_object
from kuik.cli.context.rights import unless_forbidden
from kuik.cluster.api import Api, ApiError
from kuik.cluster.hooks import Registration
from kuik.cluster.nodes import list_by_labels
from kuik.images.reference import reference_or_none
from kuik.resources.affinity import AllowedPlatforms
from kuik.resources.known_nodes import KnownNodes
from kuik.resources.namespaces import NAMESPACE_NAME
from kuik.resources.pods import STATIC_POD_ANNOTATION, Pod, PodSpec, PullSecrets, image_slots, spellings_of
from kuik.resources.runtime_classes import node_selector_of
from kuik.resources.templates import dig, may_be_edited, template_holder, template_of
from kuik.routing.attaching import images_of, without_idle_secrets
from kuik.routing.catalog import Catalog, Scope
from kuik.routing.earlier_rewrites import may_be_rewritten
from kuik.routing.records import read_records

STATIC_POD = "it is a static pod"


class PodContext(NamedTuple):
    """What decides how a pod's images are routed: the resources that apply, its namespace and its Secrets."""

    scope: Scope
    namespace_labels: Mapping[str, str]
    secrets: PullSecrets
    why_unseen: str
    """Why the webhook never routes this pod, if that is so."""
    platforms: AllowedPlatforms
    template: Mapping[str, str]
    """The images of its template by container, if Enix's v1 or v2 may have rewritten it."""


class PodContextReader:
    """Reads the objects that a pod's routing depends on, each once for the whole command."""

    def __init__(
        self,
        inputs: InputObjects,
        api: Api | None,
        catalog: Catalog,
        registration: Registration | None,
        notes: list[str],
    ) -> None:
        """An object that the user may not read is named in `notes`."""
        self._inputs = inputs
        self._api = api
        self._catalog = catalog
        self._registration = registration
        self._notes = notes
        self._found: dict[tuple[str, str, str], dict[str, Any] | None] = {}
        self._templates: dict[tuple[str, str], Mapping[str, str]] = {}
        self._known_nodes: asyncio.Future[KnownNodes] | None = None

    async def find(self, kind: str, namespace: str, name: str) -> dict[str, Any] | None:
        """A RuntimeClass or an object of the core group, from the files or else from the cluster."""
        key = kind, namespace, name
        if key not in self._found:
            self._found[key] = self._inputs.find(*key) or await find_object(self._api, *key)
        return self._found[key]

    async def _find_if_allowed(self, kind: str, namespace: str, name: str) -> dict[str, Any] | None:
        try:
            return await self.find(kind, namespace, name)
        except ApiError as error:
            if error.status != 403:
                raise
            self._notes.append(f"The {kind} {name} cannot be read, so what it says is left out: {error}")
            return self._found.setdefault((kind, namespace, name), {})

    async def context_of(self, namespace: str, pod: Pod) -> PodContext:
        find = self.find if self._catalog.reads_namespace_labels else self._find_if_allowed
        written = dig(await find("Namespace", "", namespace), "metadata", "labels")
        labels = {NAMESPACE_NAME: namespace}
        if isinstance(written, dict):
            labels |= {key: str(value) for key, value in written.items()}
        why_unseen = self._registration.webhook.why_not_called(labels, pod.labels) if self._registration else ""
        if STATIC_POD_ANNOTATION in pod.annotations:
            why_unseen = STATIC_POD
        spellings = spellings_of(pod, read_records(pod.annotations).origins_as_written)
        secrets = PullSecrets(namespace, await self.pull_secret_names(namespace, pod), spellings)
        scope = self._catalog.scope(labels, pod.labels)
        return PodContext(
            scope,
            labels,
            without_idle_secrets(secrets, scope, images_of(pod)),
            why_unseen,
            await self._platforms_of(pod),
            await self._template_images(scope, namespace, pod),
        )

    async def _template_images(self, scope: Scope, namespace: str, pod: Pod) -> Mapping[str, str]:
        if not any(mirror.earlier_mirrors for mirror in scope.mirrors) or pod.spec is None:
            return {}
        images = (reference_or_none(slot.image) for slot in image_slots(pod.spec))
        holder = template_holder(pod)
        if not holder or not may_be_rewritten(scope, images):
            return {}
        if (namespace, holder) not in self._templates:
            self._templates[namespace, holder] = await self._images_in_template(namespace, holder)
        return self._templates[namespace, holder]

    async def _images_in_template(self, namespace: str, holder: str) -> Mapping[str, str]:
        """Returns the images of the template that pods were made from, by container. Empty if it cannot be read."""
        kind, _, name = holder.partition("/")
        with unless_forbidden():
            item = await find_object(self._api, kind, namespace, name)
            template = template_of(kind, item) if item and not may_be_edited(kind, item) else None
            if template and template.spec:
                return {slot.key: slot.image for slot in image_slots(template.spec)}
        return {}

    async def _platforms_of(self, pod: Pod) -> AllowedPlatforms:
        """The platforms of a new pod like this one. A controller's next pod is not tied to the node of its last."""
        spec = pod.spec or PodSpec()
        if pod.owner:
            spec = replace(spec, node_name=None)
        if spec.runtime_class_name:
            added = node_selector_of(await self._find_if_allowed("RuntimeClass", "", spec.runtime_class_name))
            spec = replace(spec, node_selector=(spec.node_selector or {}) | added)
        if self._api:
            self._known_nodes = self._known_nodes or asyncio.ensure_future(list_by_labels(self._api))
            with contextlib.suppress(ApiError):
                return spec.platforms_on(await asyncio.shield(self._known_nodes))
        return spec.platforms_on(KnownNodes())

    async def pull_secret_names(self, namespace: str, pod: Pod) -> tuple[str, ...]:
        """Returns the names of a pod's pull Secrets. A new pod that names none gets those of its ServiceAccount."""
        names = pod.spec.pull_secret_names if pod.spec else ()
        if names or (pod.metadata and pod.metadata.uid):
            return names
        account = await self._find_if_allowed(
            "ServiceAccount", namespace, (pod.spec and pod.spec.service_account_name) or "default"
        )
        listed = dig(account, "imagePullSecrets")
        return tuple(str(dig(each, "name")) for each in listed) if isinstance(listed, list) else ()
