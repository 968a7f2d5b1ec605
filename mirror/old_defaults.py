"""Takes the defaults of an earlier CRD out of each stored resource, once, and says so in an event."""

from functools import reduce
from typing import Any

import msgspec

from kuik.cluster.api import MERGE_PATCH, ApiError
from kuik.cluster.events import EventRecorder, Subject
from kuik.resources.model import Mirror, Resource
from kuik.resources.old_defaults import CLEARED, OLD_DEFAULTS
from kuik.resources.templates import dig
from kuik.routing.resource_cache import ResourceCache
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import Signal
from mirror.lease import LeaderApi

RETRY_INTERVAL = 30.0

log = Logger("reconciler")


class DefaultsMigration:
    """Stores what `read_resource` has already decided, so that `kubectl get` shows the spec that is in force."""

    def __init__(self, resources: ResourceCache, api: LeaderApi, events: EventRecorder) -> None:
        self._resources = resources
        self._api = api
        self._events = events
        self._changed = Signal()

    def resource_changed(self, _: str, resource: Resource | None) -> None:
        if resource and resource.old_defaults:
            self._changed.wake()

    async def run(self) -> None:
        while True:
            due = [each for each in self._resources if each.old_defaults]
            for resource in due:
                try:
                    await self._migrate(resource)
                except ApiError as error:
                    if error.status not in (404, 409):
                        log.warning("could not clear old defaults", resource=resource.key, error=str(error))
            await self._changed.wait(RETRY_INTERVAL if due else None)

    async def _migrate(self, resource: Resource) -> None:
        patch = _patch_for(resource)
        trial = msgspec.json.decode(await self._api.try_patch(resource.api_path, patch, MERGE_PATCH))
        if any(dig(trial, "spec", *path.split(".")) is not None for path in resource.old_defaults):
            # With the annotation, the values that it fills in again would pass for the user's.
            log.warning("the CRD is an earlier release's: apply `kuik crds`", resource=resource.key)
            return
        await self._api.patch(resource.api_path, patch, MERGE_PATCH)
        changes = _changes(resource)
        self._events.emit(Subject.of(resource), "OldDefaultsCleared", _note(resource, changes), warning=bool(changes))
        log.info("cleared old defaults", resource=resource.key, fields=resource.old_defaults, changes=changes)


def _patch_for(resource: Resource) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    for path in resource.old_defaults:
        *parents, name = path.split(".")
        reduce(lambda parent, key: parent.setdefault(key, {}), parents, spec)[name] = None
    annotations = {CLEARED: ",".join(resource.old_defaults)}
    return {
        "metadata": {"resourceVersion": resource.metadata.resource_version, "annotations": annotations},
        "spec": spec,
    }


def _changes(resource: Resource) -> list[str]:
    """Describes each cleared field whose default is another one now."""
    now = {"trackWorkloads": "true", "cleanup.keepLastCopy": "true"}
    if isinstance(mirror := resource.policy, Mirror):
        now["driftPolicy"] = mirror.drift_policy
        now["destination.pull.attachToAllPods"] = "unset, which lets rescue move new pods"
    was = OLD_DEFAULTS[resource.kind]
    return [
        f"{path} was {was[path] or 'false'} and is now {now[path]}" for path in resource.old_defaults if path in now
    ]


def _note(resource: Resource, changes: list[str]) -> str:
    cleared = f"Cleared the stored defaults of an earlier release: {', '.join(resource.old_defaults)}"
    if not changes:
        return f"{cleared}. Their values stay the same"
    return f"{'; '.join(changes)}. Set a field again to keep its old value. {cleared}"
