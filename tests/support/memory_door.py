"""What the bundled registry's door needs of its storage, on a registry in memory."""

import json

from kuik.registry.manifests import parse_manifest


def result_of(coroutine):
    """Runs a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it waited")


class StoredImages:
    """Stands in for the door's client of distribution."""

    def __init__(self, registry):
        self._registry = registry

    async def tags(self, repository):
        return list(self._registry.tags[repository])

    async def manifest(self, repository, identifier):
        digest = self._registry.tags[repository].get(identifier, identifier)
        found = self._registry.manifests[repository].get(digest)
        return found and parse_manifest(*found, digest, identifier)

    async def parts_of(self, repository, digest):
        body, _ = self._registry.manifests[repository].get(digest, (b"{}", ""))
        document = json.loads(body)
        parts = {digest, *(each["digest"] for each in (*document.get("layers", ()), document.get("config")) if each)}
        for child in document.get("manifests", ()):
            parts |= await self.parts_of(repository, child["digest"])
        return parts
