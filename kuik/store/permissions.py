"""What one caller may read of one repository: the images that its access list opens, and all that those lead to."""

from kuik.store.access_list import AccessList, digest_named_by
from kuik.store.backend import Backend


class Permissions:
    """Answers for a namespace, or with an empty name for a stranger."""

    def __init__(self, backend: Backend, repository: str, access_list: AccessList, namespace: str) -> None:
        self._backend = backend
        self._repository = repository
        self._entries = access_list.open_to(namespace)

    @property
    def is_empty(self) -> bool:
        return not self._entries

    async def may_read_tag(self, tag: str, digest: str) -> bool:
        """`digest` is what the tag points at."""
        is_listed = any((each.tag, each.digest) == (tag, digest) for each in self._entries)
        return is_listed or await self._is_named_after_a_part(tag)

    async def may_list_tag(self, tag: str) -> bool:
        return any(each.tag == tag for each in self._entries) or await self._is_named_after_a_part(tag)

    async def may_read_digest(self, digest: str) -> bool:
        """Whether a manifest or a blob is part of a readable image, or of a signature of one."""
        if self.is_empty:
            return False
        if await self._is_part(digest):
            return True
        for tag in await self._backend.tags(self._repository):
            manifest = await self._is_named_after_a_part(tag) and await self._backend.manifest(self._repository, tag)
            if manifest and digest in await self._backend.parts_of(self._repository, manifest.digest):
                return True
        return False

    async def _is_named_after_a_part(self, tag: str) -> bool:
        digest = digest_named_by(tag)
        return bool(digest) and await self._is_part(digest)

    async def _is_part(self, digest: str) -> bool:
        for entry in self._entries:
            if digest in await self._backend.parts_of(self._repository, entry.digest):
                return True
        return False
