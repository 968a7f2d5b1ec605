"""Registries in memory that can be half dead, and that tell the truth about what a node could pull."""

import asyncio
import contextlib
import json
import re

from yarl import URL

from kuik.store.callers import caller_of
from kuik.store.permissions import Permissions
from tests.support.images import digest
from tests.support.memory_bundled import CHALLENGE, KEY, MemoryBundled
from tests.support.memory_door import StoredImages, result_of
from tests.support.memory_registry import MemoryRegistry, MemoryTransport

_PATH = re.compile(r"/v2/(.+?)/(manifests|blobs|tags|_kuik)/(.*)")
WEB_PAGE = (200, {"Content-Type": "text/html"}, b"<html>Back soon</html>")


class Faulty(MemoryRegistry):
    def __init__(self):
        super().__init__()
        self.breaks = set()
        """What fails now: "probes", only "pulls", or only the check of the "content"."""
        self.is_flaky = False
        self.alter = lambda method, path, answer: answer
        self.on_tag = lambda path, tag: None
        self.around_write = lambda path: contextlib.nullcontext()
        self.after_change = lambda path: None
        """Gets the repository of each request that may have stored something, or changed who can read it."""

    def handle(self, method, url, headers, body):
        path, is_manifest, name = url.path.removeprefix("/v2/").partition("/manifests/")
        is_write = is_manifest and method in ("PUT", "DELETE")
        with self.around_write(path) if is_write else contextlib.nullcontext():
            answer = super().handle(method, url, headers, body)
        if method == "PUT" and is_manifest and ":" not in name and b"kuik.deleted-tag" not in body and answer[0] == 201:
            self.on_tag(path, name)
        if method in ("PUT", "POST"):
            self.after_change(_PATH.fullmatch(url.path)[1])
        return self.alter(method, url.path, answer)

    def serves(self, path, part, authorization):
        """Whether a login gets a manifest or a blob, when no fault is in the way."""
        kind, _, name = part.partition("/")
        is_there = self.tags[path].get(name, name) in getattr(self, kind)[path]
        return is_there and self.refusal("GET", URL(f"https://registry.test/v2/{path}/{part}"), authorization) is None

    def lose_storage(self):
        for table in (self.blobs, self.manifests, self.tags):
            table.clear()

    def image_for(self, path, name, architecture):
        """The digest of the image that a node of an architecture finds whole under a tag or a digest, or None."""
        digest = self.tags[path].get(name, name)
        if digest not in self.manifests[path]:
            return None
        document = json.loads(self.manifests[path][digest][0])
        if "manifests" in document:
            children = (each for each in document["manifests"] if each["platform"]["architecture"] == architecture)
            return next((self.image_for(path, each["digest"], architecture) for each in children), None)
        if any(each["digest"] not in self.blobs[path] for each in (document["config"], *document["layers"])):
            return None
        is_runnable = f'"{architecture}"'.encode() in self.blobs[path][document["config"]["digest"]]
        return digest if is_runnable else None

    def tagged_images(self, path, architectures):
        """The whole images that a garbage collection would leave in a repository."""
        return {self.image_for(path, tag, each) for tag in self.tags[path] for each in architectures} - {None}

    def corrupt_blobs(self):
        return [name for blobs in self.blobs.values() for name, content in blobs.items() if digest(content) != name]

    def pull(self, path, tag, architecture):
        """What a cold node gets now."""
        return None if self.breaks else self.image_for(path, tag, architecture)


class FaultyBundled(Faulty, MemoryBundled):
    """The bundled registry, with the door's own rule for who may read a tag, a manifest or a blob."""

    def refusal(self, method, url, authorization):
        caller = caller_of(authorization, KEY.encode())
        if caller.is_kuik or (method in ("GET", "HEAD") and self._may_read(caller.namespace, url.path)):
            return None
        return (404, {}, b"") if caller.namespace else CHALLENGE

    def _may_read(self, namespace, url_path):
        if not (found := _PATH.fullmatch(url_path)) or found[2] not in ("manifests", "blobs"):
            return False
        path, _, name = found.groups()
        permissions = Permissions(StoredImages(self), path, self.access[path], namespace)
        if ":" in name:
            return result_of(permissions.may_read_digest(name))
        return result_of(permissions.may_read_tag(name, self.tags[path].get(name, "")))

    def lose_storage(self):
        super().lose_storage()
        self.access.clear()


class Network(MemoryTransport):
    def __init__(self):
        super().__init__()
        self.default_factory = Faulty
        self.around_send = lambda host, request: contextlib.nullcontext()

    async def send(self, endpoint, request):
        with self.around_send(endpoint.host, request):
            return await super().send(endpoint, request)


def now():
    return asyncio.get_running_loop().time()
