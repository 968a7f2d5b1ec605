"""Finds the cluster and keeps its token fresh. The only module that uses kubernetes-asyncio, which is slow to load."""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from yarl import URL

from kuik.cluster.api import Api, ApiError, Connection
from kuik.cluster.target import Target
from kuik.documents.text import printable
from kuik.resources.namespaces import read_namespace
from kuik.runtime.errors import StartupError, WrongCluster

TOKEN_REREAD_INTERVAL = 60.0
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@contextlib.asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Api]:
    kubeconfig = target.kubeconfig or os.environ.get("KUBECONFIG")
    is_in_pod = not kubeconfig and not target.context and os.environ.get("KUBERNETES_SERVICE_HOST")
    try:
        connection = _from_pod() if is_in_pod else await _from_kubeconfig(kubeconfig, target.context)
    except Exception as error:
        raise StartupError(
            f"cannot find a cluster ({_describe(error)}): give --kubeconfig, set KUBECONFIG, or run in a pod"
        ) from error
    async with connection.session:
        api = Api(connection)
        if target.uid is not None:
            await _check_cluster_uid(api, target.uid)
        yield api


def _from_pod() -> Connection:
    """Connects as the pod's ServiceAccount. The library would take 40 MiB to read these two files."""
    import ssl

    import aiohttp

    token_file = SERVICE_ACCOUNT / "token"
    token = token_file.read_text()
    tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT / "ca.crt")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    environment = os.environ
    server = URL.build(
        scheme="https", host=environment["KUBERNETES_SERVICE_HOST"], port=int(environment["KUBERNETES_SERVICE_PORT"])
    )

    async def reload() -> None:
        nonlocal token
        token = token_file.read_text()

    async def header() -> str:
        return f"Bearer {token}"

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=tls), read_bufsize=2**21)
    return Connection(str(server), session, _renewing(header, reload))


async def _from_kubeconfig(kubeconfig: str | None, context: str | None) -> Connection:
    from kubernetes_asyncio import config
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject

    paths = kubeconfig or str(Path.home() / ".kube" / "config")
    # The library would log a warning, and then call the file invalid.
    if not any(Path(each).expanduser().exists() for each in paths.split(os.pathsep) if each):
        raise FileNotFoundError(f"there is no kubeconfig at {paths}")
    configuration: Any = Configuration()
    loader = await config.load_kube_config(paths, context, configuration, persist_config=False)
    # Proxy variables are for registries.
    configuration.trust_env = False
    # Watches must not take the connections that a Lease renewal needs.
    configuration.connection_pool_maxsize = 0
    # The CAs of older clusters lack extensions that Python 3.13 asks for and kubectl does not.
    configuration.disable_strict_ssl_verification = True
    client: Any = RESTClientObject(configuration)
    authorization = _renewing(
        lambda: configuration.get_api_key_with_prefix("BearerToken"), lambda: loader.load_and_set(configuration)
    )
    return Connection(
        configuration.host, client.pool_manager, authorization, configuration.tls_server_name, configuration.proxy
    )


def _renewing(
    header: Callable[[], Awaitable[str | None]], reload: Callable[[], Awaitable[None]]
) -> Callable[[bool], Awaitable[str | None]]:
    """Gives the Authorization header, and reads its token again when that is old or has been refused."""
    loaded = time.monotonic()

    async def authorization(refused: bool) -> str | None:
        nonlocal loaded
        try:
            if refused or time.monotonic() - loaded > TOKEN_REREAD_INTERVAL:
                loaded = time.monotonic()
                await reload()
            value = await header()
        except Exception as error:
            raise ApiError(0, f"cannot renew the API server's token: {_describe(error)}") from error
        return value.strip() if value else None

    return authorization


async def _check_cluster_uid(api: Api, expected: str) -> None:
    try:
        uid = read_namespace(await api.request("GET", "/api/v1/namespaces/kube-system")).uid
    except ApiError as error:
        raise StartupError(f"cannot check --cluster-uid: {error}") from error
    if uid != expected:
        raise WrongCluster(f"this cluster's UID is {uid}, and --cluster-uid is {expected!r}: check --context")


def _describe(error: Exception) -> str:
    """Returns the first line of an error. YAML errors go on to quote the kubeconfig, tokens included."""
    return printable(str(error).partition("\n")[0]) or type(error).__name__
