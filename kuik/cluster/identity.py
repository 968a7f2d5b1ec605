"""Reads the cluster ID, and creates it once."""

import asyncio

import msgspec

from kuik.cluster.api import Api, ApiError
from kuik.images.cluster_id import CONFIG_MAP, ClusterIdentity, generate_cluster_id, identity_from
from kuik.runtime.errors import StartupError
from kuik.runtime.logs import Logger
from kuik.runtime.metrics import CLUSTER_INFO

RETRY_INTERVAL = 1.0

log = Logger("identity")


class _Uid(msgspec.Struct):
    """An object's metadata, decoded only for its UID."""

    uid: str


class _NamespaceOrConfigMap(msgspec.Struct):
    """Decodes both objects that identify a cluster: `kube-system` for its UID, and the ID's ConfigMap for its data."""

    metadata: _Uid
    data: dict[str, str] | None = None


async def wait_for_identity(api: Api, namespace: str, *, create: bool, initial: str = "") -> ClusterIdentity:
    """Reads the cluster ID, retrying until it can.

    The process that may create the ID ends on an invalid one. The others wait until it is fixed.
    """
    reported = ""
    while True:
        try:
            identity = await read_identity(api, namespace, create, initial)
        except (ApiError, StartupError) as error:
            if create and isinstance(error, StartupError):
                raise
            if str(error) != reported:
                log.warning("waiting for the cluster ID", error=(reported := str(error)))
            await asyncio.sleep(RETRY_INTERVAL)
        else:
            CLUSTER_INFO.labels(identity.id, identity.cluster_uid).set(1)
            log.info("read the cluster ID", clusterID=identity.id)
            return identity


async def read_identity(api: Api, namespace: str, create: bool = False, initial: str = "") -> ClusterIdentity:
    system = await api.request("GET", "/api/v1/namespaces/kube-system")
    uid = msgspec.json.decode(system, type=_NamespaceOrConfigMap).metadata.uid
    config_maps = f"/api/v1/namespaces/{namespace}/configmaps"
    body = await api.find(f"{config_maps}/{CONFIG_MAP}")
    if body is None and not create:
        fix = "the reconciler creates it, and `kuik doctor` shows whether that runs"
        raise ApiError(404, f"ConfigMap {namespace}/{CONFIG_MAP} does not exist: {fix}")
    if body is None:
        data = {"clusterID": initial or generate_cluster_id(), "clusterUID": uid}
        # Of two reconcilers that start together, one is refused here and reads the other's ID at its next try.
        body = await api.request("POST", config_maps, {"metadata": {"name": CONFIG_MAP}, "data": data})
    try:
        return identity_from(msgspec.json.decode(body, type=_NamespaceOrConfigMap).data or {}, uid)
    except ValueError as error:
        raise StartupError(f"ConfigMap {namespace}/{CONFIG_MAP} {error}: fix it, kuik never replaces the ID") from error
