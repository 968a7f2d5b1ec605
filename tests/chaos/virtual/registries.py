"""Registries in memory that can be half dead, and that tell the truth about what a node could pull."""

import asyncio
import contextlib
import json

from tests.support.images import digest
from tests.support.memory_registry import MemoryRegistry, MemoryTransport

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

    def handle(self, method, url, headers, body):
        path, is_manifest, name = url.path.removeprefix("/v2/").partition("/manifests/")
        is_write = is_manifest and method in ("PUT", "DELETE")
        with self.around_write(path) if is_write else contextlib.nullcontext():
            answer = super().handle(method, url, headers, body)
        if method == "PUT" and is_manifest and ":" not in name and b"kuik.deleted-tag" not in body and answer[0] == 201:
            self.on_tag(path, name)
        return self.alter(method, url.path, answer)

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
