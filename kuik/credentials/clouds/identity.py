"""What the three clouds' flows have in common."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import msgspec

from kuik.cluster.api import Api
from kuik.documents.text import printable
from kuik.registry.errors import NotSent
from kuik.runtime.redaction import without_secrets

T = TypeVar("T")
REQUEST_TIMEOUT = 8
# The libraries are synchronous. With threads of their own, a cloud that hangs delays nothing else.
_THREADS = ThreadPoolExecutor(16, "cloud")


class CloudError(Exception):
    """A cloud login, or a call to a cloud's API, failed."""


class Login(NamedTuple):
    """A short-lived user name and password for a cloud's registry. Its repr hides both."""

    username: str
    password: str
    expires: float
    """Seconds since the epoch."""

    def __repr__(self) -> str:
        return "Login(…)"


class _AccountMetadata(msgspec.Struct):
    """A ServiceAccount's metadata, decoded only for its annotations."""

    annotations: dict[str, str] | None = None


class _TokenStatus(msgspec.Struct):
    """The status of a TokenRequest, which carries the token."""

    token: str = ""


class _AccountOrToken(msgspec.Struct):
    """Decodes a ServiceAccount for its annotations, or a TokenRequest for its token."""

    metadata: _AccountMetadata
    status: _TokenStatus | None = None


class ServiceAccount(NamedTuple):
    """A Kubernetes ServiceAccount whose tokens are exchanged for a cloud identity."""

    api: Api
    namespace: str
    name: str
    annotations: Mapping[str, str]

    @classmethod
    async def read(cls, api: Api, namespace: str, name: str) -> "ServiceAccount":
        body = await api.find(f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}")
        if body is None:
            raise CloudError(f"ServiceAccount {namespace}/{name} does not exist: create it")
        return cls(api, namespace, name, msgspec.json.decode(body, type=_AccountOrToken).metadata.annotations or {})

    def annotation(self, key: str) -> str:
        if not (value := self.annotations.get(key)):
            raise CloudError(f"ServiceAccount {self.namespace}/{self.name} lacks the annotation {key}: add it")
        return value

    async def token(self, audience: str) -> str:
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{self.name}/token"
        body = await self.api.request("POST", path, {"spec": {"audiences": [audience], "expirationSeconds": 600}})
        return (msgspec.json.decode(body, type=_AccountOrToken).status or _TokenStatus()).token


async def in_thread(cloud: str, call: Callable[[], T]) -> T:
    """Runs a library's call, imports included, and translates whatever it raises."""
    try:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, call)
    except (CloudError, NotSent):
        raise
    except ImportError as error:
        raise CloudError(f"the library {error.name} is missing: install kuik as `kuik[{cloud}]`") from error
    except Exception as error:
        raise CloudError(f"{type(error).__name__}: {without_tokens(str(error))}") from error


def without_tokens(message: str) -> str:
    """Makes a cloud's error fit to show. Token services repeat what they refuse."""
    return printable(without_secrets(message), 400)
