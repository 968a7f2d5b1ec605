"""Carries out what the deletion rule allows for one tag, and tells those who must know."""

from collections.abc import Callable
from dataclasses import replace

from kuik.copies.deletion import Deletion, RepositorySnapshot, deletion_of
from kuik.images.reference import Reference
from kuik.registry.deletion import delete_image, delete_tag
from kuik.registry.errors import NotSent, RegistryError
from kuik.registry.http.messages import RequestHook
from kuik.registry.placeholder import placeholder_for
from kuik.registry.repository import Repository
from kuik.runtime.logs import Logger
from mirror.cache_health import CacheHealth
from mirror.cleanup.recorded import RecordedRepositories
from mirror.reporting import metrics
from mirror.reporting.reporter import Reporter

log = Logger("cleanup")


class _DeletionCheck(RequestHook):
    """Asks the rule again as a request leaves, since a pod may have come while it waited for a token or a socket."""

    def __init__(self, deletion: Deletion, snapshot: Callable[[], RepositorySnapshot], health: CacheHealth) -> None:
        self._deletion = deletion
        self._snapshot = snapshot
        self._health = health

    async def before_send(self) -> None:
        if not await self._health.confirm():
            raise NotSent("not sent, since the caches may be behind")

    def last_check(self) -> None:
        if deletion_of(self._snapshot(), self._deletion.tag) != self._deletion:
            raise NotSent("not sent, since the tag must stay")


class TagDeleter:
    """Deletes tags for a sweep that holds their repository's lock."""

    def __init__(self, recorded: RecordedRepositories, health: CacheHealth, reporter: Reporter) -> None:
        self._recorded = recorded
        self._health = health
        self._reporter = reporter

    async def delete(
        self, destination: Repository, stored: Reference, snapshot: Callable[[], RepositorySnapshot]
    ) -> None:
        """Deletes one tag. Raises NotSent when it must stay after all."""
        before = snapshot()
        if (deletion := deletion_of(before, stored.tag)) is None:
            raise NotSent("not sent, since the tag must stay")
        is_requested = before.is_requested(stored.tag)
        check = _DeletionCheck(deletion, snapshot, self._health)
        if manifest := await destination.find_manifest(stored.tag):
            if is_requested and manifest.digest != before.requested[stored.tag]:
                raise NotSent("not sent, since the tag has moved")
            self._recorded.all.remember_digest(stored, manifest.digest)
        try:
            if deletion.digest:
                await delete_image(destination, stored.tag, deletion.digest, check)
            else:
                await delete_tag(destination, stored.tag, placeholder_for(before.cluster_id), check)
            if deletion.leftover:
                await self._delete_leftover(destination, stored, deletion.leftover, before.listed, check)
        finally:
            # A pod may have come for it while the request was under way.
            self._recorded.all.announce_deletion(stored, deletion)
        if is_requested:
            self._recorded.all.announce_withdrawal(stored)
        reason = "Unused" if self._recorded.use(stored).mark_deleted(stored.tag) else "Orphan"
        self._reporter.series.count(metrics.TAGS_DELETED, reason)
        cause = "Pruned" if is_requested else reason
        self._reporter.emit("ImageDeleted", f"Deleted {stored} ({cause.lower()})")
        log.info("deleted a tag", image=str(stored), registry=stored.host, resource=self._reporter.key, reason=cause)

    async def forget_if_gone(
        self, destination: Repository, stored: Reference, snapshot: Callable[[], RepositorySnapshot]
    ) -> None:
        """Finishes a request for a tag that is not listed: it was lost, or the last leader has deleted it."""
        if await destination.has_manifest(stored.tag):
            return
        now = snapshot()
        contents = {**now.contents, stored.tag: (now.requested.get(stored.tag, ""),)}
        if_listed = replace(now, listed=now.listed | {stored.tag}, contents=contents)
        if if_listed.is_requested(stored.tag) and deletion_of(if_listed, stored.tag):
            self._recorded.all.announce_withdrawal(stored)
            self._recorded.use(stored).mark_deleted(stored.tag)

    async def _delete_leftover(
        self, destination: Repository, stored: Reference, digest: str, known_tags: frozenset[str], check: RequestHook
    ) -> None:
        """Deletes the manifest that a tag has left. The tag is gone whatever happens here."""
        try:
            # Another cluster may have given it a tag meanwhile.
            if known_tags.issuperset(await destination.list_tags()):
                await destination.delete_manifest(digest, (check,))
        except (NotSent, RegistryError) as error:
            log.warning("left a pruned manifest", image=str(stored), resource=self._reporter.key, error=str(error))
