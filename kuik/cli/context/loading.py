"""Reads the resources, the config and the cluster ID, from the files or else from the cluster."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from kuik.cli.context.connecting import connect_command
from kuik.cli.context.inputs import InputObjects
from kuik.cli.context.objects import list_objects
from kuik.cli.context.records import list_records, records_of_statuses, why_old
from kuik.cli.context.rights import missing_right
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cluster.api import Api, ApiError
from kuik.cluster.hooks import find_registration
from kuik.cluster.identity import read_identity
from kuik.cluster.installation import CONFIG_LABEL, choose_namespace, find_namespace
from kuik.cluster.listing import list_all
from kuik.cluster.target import Target
from kuik.config.loading import load_config, parse_config
from kuik.config.schema import Config
from kuik.documents.files import read_objects
from kuik.documents.nodes import DocumentError, text_at
from kuik.images.cluster_id import CONFIG_MAP, ClusterIdentity, identity_from
from kuik.resources.kinds import KINDS, MIRROR
from kuik.resources.model import Resource, read_resource
from kuik.resources.templates import dig

_USUAL_CONFIG_MAP = "kube-image-keeper-config"


class InputOptions(NamedTuple):
    """The flags that say where a command reads the resources, the config and the cluster ID."""

    target: Target
    files: tuple[str, ...] = ()
    config: Path | None = None
    cluster_id: str | None = None
    asks_registries: bool = True
    trusts_records: bool = False
    """The mirrors get no request, and their records answer for them. The command awaits `records_are_read` itself."""
    changes_cluster: bool = False


def connect_inputs(input_options: InputOptions) -> contextlib.AbstractAsyncContextManager[Api | None]:
    """Connects to the cluster, unless files stand in for it."""
    if input_options.files:
        return contextlib.nullcontext()
    return connect_command(input_options.target, changes_cluster=input_options.changes_cluster)


@contextlib.asynccontextmanager
async def open_snapshot(
    input_options: InputOptions, api: Api | None, manifests: InputObjects | None = None
) -> AsyncIterator[ClusterSnapshot]:
    """Reads the cluster into a snapshot, or the files if `connect_inputs` gave no `api`.

    `manifests` may contain the namespaces, Secrets and ServiceAccounts that their pods will have.
    """
    async with contextlib.AsyncExitStack() as stack:
        own = InputObjects(read_objects(input_options.files))
        namespace = input_options.target.namespace
        config = load_config(input_options.config) if input_options.config else None
        identity = ClusterIdentity(input_options.cluster_id) if input_options.cluster_id else None
        registration = None
        lacks_webhook = False
        notes = []
        if api is None:
            resources = own.resources()
            if input_options.target.finds_namespace:
                namespace = choose_namespace(_namespaces_with_cluster_id(own), namespace)
            identity = identity or _identity_in(own, namespace, resources)
            if not own.documents:
                notes.append("The files of -f are empty, so no image is routed: check where they come from")
        else:
            resources = await list_resources(api)
            namespace = await find_namespace(api, input_options.target)
            if identity is None and any(resource.kind is MIRROR for resource in resources):
                identity = await read_identity(api, namespace)
            if config is None and (config := await find_config(api, namespace)) is None:
                notes.append(f"No config was found in {namespace}, so the defaults are assumed: see --config")
            with contextlib.suppress(ApiError):
                if (registration := await find_registration(api)) is None:
                    lacks_webhook = True
                    notes.append(
                        "No kuik webhook is registered, so pods are not routed as they are created: see `kuik doctor`"
                    )
        inputs = own + manifests if manifests else own
        snapshot = ClusterSnapshot(
            resources, config or Config(), identity or ClusterIdentity(""), inputs, api, namespace, registration, notes
        )
        snapshot.lacks_webhook = lacks_webhook
        await snapshot.connect_registries(stack, asks=input_options.asks_registries)
        snapshot.records_are_read = reading = asyncio.create_task(_add_records(snapshot, input_options.trusts_records))
        stack.callback(reading.cancel)
        if not input_options.trusts_records:
            await snapshot.records_are_read
        yield snapshot


async def _add_records(snapshot: ClusterSnapshot, trusts_records: bool) -> None:
    """Reads the records. Where there are none to trust, a command checks each copy for itself."""
    if snapshot.api and snapshot.catalog.mirrors:
        try:
            snapshot.set_records(await list_records(snapshot.api))
            if trusts_records:
                snapshot.old_verdicts = await why_old(snapshot.api, snapshot.namespace, snapshot.resources)
                snapshot.trusts_records = True
            return
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            cause = missing_right(error) or error
            snapshot.notes.append(
                f"The records of the copies are not used, and the mirrors are asked from here: {cause}"
            )
    snapshot.set_records(records_of_statuses(snapshot.resources, snapshot.identity.id))


async def list_resources(api: Api) -> list[Resource]:
    try:
        return [read_resource(kind, body) for kind in KINDS async for body in list_all(api, kind.api_path)]
    except ApiError as error:
        if error.status == 404:
            raise ApiError(404, "kuik's CRDs are not installed in this cluster: check --context, or use -f") from error
        raise


async def find_config(api: Api, namespace: str) -> Config | None:
    """Reads the config from its ConfigMap. Raises DocumentError for one that the processes would refuse."""
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    for query in ({"labelSelector": CONFIG_LABEL}, {"fieldSelector": f"metadata.name={_USUAL_CONFIG_MAP}"}):
        for item in await list_objects(api, path, query):
            source = f"ConfigMap {namespace}/{item['metadata']['name']}"
            return parse_config((dig(item, "data", "config.yaml") or "").encode(), source)
    return None


def _namespaces_with_cluster_id(inputs: InputObjects) -> set[str]:
    return {
        text_at(node, "metadata", "namespace")
        for _, node in inputs.documents
        if text_at(node, "kind") == "ConfigMap" and text_at(node, "metadata", "name") == CONFIG_MAP
    } - {""}


def _identity_in(inputs: InputObjects, namespace: str, resources: list[Resource]) -> ClusterIdentity | None:
    if data := dig(inputs.find("ConfigMap", namespace, CONFIG_MAP), "data"):
        try:
            return ClusterIdentity(identity_from(msgspec.convert(data, dict[str, str]), "").id)
        except (ValueError, msgspec.ValidationError) as error:
            raise DocumentError(f"ConfigMap {CONFIG_MAP} {error}: fix it, or give --cluster-id") from error
    if any(resource.kind is MIRROR for resource in resources):
        raise DocumentError(
            f"a mirror's tags end in the cluster ID: give --cluster-id, as in the ConfigMap {CONFIG_MAP}"
        )
    return None
