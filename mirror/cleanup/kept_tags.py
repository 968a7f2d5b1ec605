"""Warns when a mirror is deleted without its tags, and another mirror is going to delete them."""

import math

from kuik.cluster.events import EventRecorder, Subject
from kuik.copies.deletion import CleanupMode, longest_retention
from kuik.documents.durations import format_duration
from kuik.resources.model import Resource
from kuik.runtime.logs import Logger
from mirror.cleanup.repositories import Repositories

log = Logger("cleanup")


def warn_of_sweepers(
    events: EventRecorder, repositories: Repositories, resource: Resource, *, is_gone: bool = False
) -> None:
    """Emits one Warning for each mirror that will take the resource's tags for orphans."""
    settings = repositories.settings.get(resource.key)
    is_deleted = is_gone or resource.metadata.deletion_timestamp is not None
    if settings is None or settings.mode is CleanupMode.PURGE or not is_deleted:
        return
    for sweeper, retention in _sweepers(repositories, resource.key).items():
        note = (
            f"{resource.key} is deleted and leaves its tags, but {sweeper} shares its repositories and will delete "
            f"the tags that are unused for {format_duration(retention)}. To keep them, raise cleanup.retention or set "
            f"cleanup.enabled: false on {sweeper}"
        )
        events.emit(Subject.of(resource), "KeptTagsWillBeSwept", note, warning=True, once=sweeper)
        log.warning("another mirror will delete the tags of a deleted one", resource=resource.key, sweeper=sweeper)


def _sweepers(repositories: Repositories, leaving: str) -> dict[str, float]:
    """The mirrors that will sweep the repositories of one that leaves, each with the shortest wait of a tag there."""
    found: dict[str, float] = {}
    path = repositories.settings[leaving].path
    # A mirror of the same path records a repository as soon as one of its pods uses an image of it.
    neighbours = {mirror for mirror, settings in repositories.settings.items() if settings.path == path}
    for key in repositories.keys_of(leaving):
        sharers = (repositories[key].mirrors | neighbours) - {leaving}
        others = {mirror: repositories.settings[mirror] for mirror in sharers}
        staying = [others[mirror] for mirror in others.keys() & repositories.staying()]
        for mirror, settings in others.items():
            if settings.mode is CleanupMode.SWEEP and (retention := longest_retention(staying)) < math.inf:
                found[mirror] = min(retention, found.get(mirror, retention))
    return found
