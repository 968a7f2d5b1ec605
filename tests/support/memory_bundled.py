"""The bundled registry in memory, with its real access lists. A namespace can only ask it for tags."""

import re
from collections import defaultdict

import msgspec

from kuik.registry.bundled_api import ImageAccess
from kuik.store.access_list import AccessList
from kuik.store.callers import caller_of
from tests.support.memory_registry import MemoryRegistry
from tests.support.objects import secret

HOST = "127.0.0.1:30039"
KEY = "k" * 32
SECRET = secret("kuik-bundled-registry", {"login.key": KEY}, type="kuik.enix.io/registry-keys")
CHALLENGE = 401, {"WWW-Authenticate": 'Basic realm="kuik"'}, b""


class MemoryBundled(MemoryRegistry):
    def __init__(self):
        super().__init__()
        self.access = defaultdict(AccessList)

    def may_read(self, namespace, name):
        path, _, tag = name.partition(":")
        access = self.access[path].access_to(tag, self.tags[path].get(tag))
        return access is not None and access.admits(namespace)

    def refusal(self, method, url, authorization):
        caller = caller_of(authorization, KEY.encode())
        manifest = re.fullmatch(r"/v2/(.+)/manifests/([^:]+)", url.path)
        if caller.is_kuik or (manifest and self.may_read(caller.namespace, ":".join(manifest.groups()))):
            return None
        return (404, {}, b"") if caller.namespace else CHALLENGE

    def handle(self, method, url, headers, body):
        path, _, own = url.path.removeprefix("/v2/").partition("/_kuik/")
        match method, own.split("/"):
            case "GET", ["access", tag, digest]:
                return 200, {}, msgspec.json.encode(self.access[path].known_access(tag, digest, [digest]))
            case "PUT", ["access", tag, digest]:
                self.access[path] = self.access[path].changed(tag, digest, msgspec.json.decode(body, type=ImageAccess))
                return 204, {}, b""
            case "GET", ["state"]:
                return 200, {}, b"{}"
            case "GET", ["repositories"]:
                return 200, {}, msgspec.json.encode(list(self.tags))
        return super().handle(method, url, headers, body)
