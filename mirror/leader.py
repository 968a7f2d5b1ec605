"""Runs the controllers while this replica has the Lease. All its knowledge comes from the caches and records."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kuik.copies.verdict import NOT_CHECKED
from kuik.images.naming import repository_of_copy
from kuik.inventory.facts import CLUSTER, RUNS
from kuik.resources.kinds import MIRROR, MONITOR
from kuik.resources.model import Resource
from kuik.resources.status import MirrorStatus
from kuik.runtime.backoff import doubling
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import LOOP_ERRORS, TaskOwner, listening
from mirror.bundled.applier import MirrorApplier
from mirror.cleanup.kept_tags import warn_of_sweepers
from mirror.controller import Controller
from mirror.dependencies import Dependencies
from mirror.imagealternative import AlternativeController
from mirror.imagemirror.controller import MirrorController
from mirror.imagemonitor.controller import MonitorController
from mirror.invalid import InvalidController
from mirror.old_defaults import DefaultsMigration
from mirror.reporting.other_content import OtherContentWarnings
from mirror.reporting.stuck_pods import StuckPods
from mirror.rescue.rescuer import Rescuer
from mirror.services import Services

LOOPS = ("status", "scan", "lookup", "copy", "check", "monitor", "pacing", "finalizer", "resources", "records")
MAX_RESTART_DELAY = 60.0

log = Logger("reconciler")


class _Restart(NamedTuple):
    """When a controller that failed is started again."""

    failures: int
    not_before: float


class Leader:
    """Keeps one controller running for each resource, and starts again those that fail."""

    def __init__(self, dependencies: Dependencies, has_lease: Callable[[], bool]) -> None:
        self._dependencies = dependencies
        self._resources = dependencies.resources
        self._controllers: dict[str, Controller] = {}
        self._halted: list[Controller] = []
        self._restarts: dict[str, _Restart] = {}
        self._tasks = TaskOwner()
        self._resources.set_fallback_selectors(dependencies.config.current.fallback_selectors)
        self._mirror_names: set[str] | None = None
        self._services = Services(dependencies, has_lease)

    async def run(self) -> None:
        """Leads until it is cancelled. Nothing writes once it has returned."""
        dependencies = self._dependencies
        services = self._services
        for loop in LOOPS:
            LOOP_ERRORS.labels(loop)
        rescuer = Rescuer(
            dependencies, services.api, services.events, services.nodes, services.inventory.owner_templates, self._tasks
        )
        other_content = OtherContentWarnings(
            services.inventory.scope_of,
            services.records,
            self._resources.known_failures,
            services.start_times,
            services.events,
        )
        migration = DefaultsMigration(self._resources, services.api, services.events)
        self._tasks.keep_running("resources", migration.run)
        applier = MirrorApplier(self._resources, dependencies.config, services.api)
        self._tasks.keep_running("resources", applier.run)
        stuck_pods = StuckPods(dependencies.api, dependencies.pods.items, services.image_labels)
        self._tasks.keep_running("status", stuck_pods.run)
        self._tasks.keep_running("records", self._keep_records)
        self._tasks.keep_running("resources", services.rights.run)
        self._tasks.keep_running("events", services.events.run)
        self._tasks.keep_running("rescue", rescuer.run)
        self._tasks.keep_running("check", services.failed_pulls.run)
        listeners = listening(
            (dependencies.pods.listeners, rescuer.pod_changed),
            (dependencies.pods.listeners, stuck_pods.pod_changed),
            (dependencies.pods.listeners, other_content.pod_changed),
            (dependencies.config.listeners, rescuer.wake),
            (self._resources.listeners, self._resource_changed),
            (self._resources.listeners, migration.resource_changed),
            (self._resources.listeners, applier.resource_changed),
            (dependencies.config.listeners, applier.changed.wake),
            (dependencies.config.listeners, self._config_changed),
            (dependencies.secret_versions.listeners, self._settings_changed),
            (dependencies.access.order.clouds.listeners, self._settings_changed),
        )
        try:
            with (
                services.image_labels.following(),
                listeners,
                services.usage.subscription(CLUSTER, RUNS, services.repositories.runs_changed),
            ):
                await self._catch_up()
                other_content.catch_up(dependencies.pods.items)
                while True:
                    await services.inventory.needs_recount.wait(self._until_next_restart())
                    await self._catch_up()
        finally:
            services.inventory.close()
            for key in list(self._controllers):
                self._halt(key)
            self._tasks.cancel()
            await services.pacer.stop()
            await services.templates.stop()
            await services.nodes.tasks.stop()
            await services.reach.tasks.stop()
            await self._stop_halted()
            services.quotas.close()
            await self._tasks.stop()

    async def _catch_up(self) -> None:
        """Counts the pods, and then starts the controllers, so that none of them takes its pods for gone."""
        services = self._services
        await self._stop_halted()
        if services.catalog().mirrors:
            await services.nodes.ask()  # Every verdict depends on them.
        if any(mirror.is_bundled for mirror in services.catalog().mirrors):
            await services.reach.listed()
        await services.inventory.recount(services.catalog())
        await services.templates.recount(services.inventory.catalog)
        if self._halted or services.inventory.catalog is not services.catalog():
            return
        self._tell_each(lambda controller: controller.catalog_changed())
        for resource in self._resources:
            if resource.key not in self._controllers:
                self._start(resource)
        if (names := set(self._resources.kinds[MIRROR].items)) != self._mirror_names:
            self._mirror_names = names
            services.records.keep_only(names, services.inventory.catalog.mirrors)
            self._tell_each(lambda controller: controller.mirrors_changed())
        for resource in self._resources:
            warn_of_sweepers(services.events, services.repositories, resource)
        services.pacer.show_destinations({mirror.host for mirror in services.inventory.catalog.mirrors})
        services.cache_health.are_resources_applied = True

    def _tell_each(self, tell: Callable[[Controller], None]) -> None:
        for key, controller in list(self._controllers.items()):
            with self._restart_on_fault(key):
                tell(controller)

    def _start(self, resource: Resource) -> None:
        restart = self._restarts.get(resource.key)
        if restart is None or restart.not_before <= self._services.clock.monotonic():
            with self._restart_on_fault(resource.key):
                self._controllers[resource.key] = self._controller_for(resource)
                self._controllers[resource.key].start()
                self._restarts.pop(resource.key, None)
        is_working = resource.key in self._controllers and resource.policy is not None
        if not is_working and isinstance(resource.status, MirrorStatus):
            self._block(resource, resource.status)

    def _block(self, resource: Resource, status: MirrorStatus) -> None:
        """Stops deletions in the repositories of a mirror that does not work, and takes back its verdicts."""
        store = self._services.records
        records = store.of_mirror(resource.metadata.name)
        stored = (repository_of_copy(each.copy) for each in records if each.content or each.push_started)
        self._services.repositories.block(resource.key, {*status.repositories, *stored})
        verdict = replace(NOT_CHECKED, message=f"{resource.key} does not work")
        for record in records:
            for entry in record.entries_of(resource.metadata.name):
                store.set_entry(record.copy, replace(entry, verdict=verdict), delete_after="")

    def _controller_for(self, resource: Resource) -> Controller:
        if resource.policy is None:
            return InvalidController(self._services, resource)
        if resource.kind is MIRROR:
            return MirrorController(self._services, resource)
        if resource.kind is MONITOR:
            return MonitorController(self._services, resource)
        return AlternativeController(self._services, resource)

    @contextlib.contextmanager
    def _restart_on_fault(self, key: str) -> Iterator[None]:
        """Halts a controller that raises, and has it built afresh after a backoff."""
        try:
            yield
        except Exception as error:
            LOOP_ERRORS.labels("resources").inc()
            log.exception("a controller failed and will be started again", error, resource=key)
            failures = self._restarts[key].failures + 1 if key in self._restarts else 1
            delay = doubling(1, failures, MAX_RESTART_DELAY)
            self._restarts[key] = _Restart(failures, self._services.clock.monotonic() + delay)
            self._halt(key)
            self._ask_to_catch_up()

    def _until_next_restart(self) -> float | None:
        soonest = min((restart.not_before for restart in self._restarts.values()), default=None)
        return None if soonest is None else max(soonest - self._services.clock.monotonic(), 0) + 0.01

    def _resource_changed(self, key: str, resource: Resource | None) -> None:
        controller = self._controllers.get(key)
        if controller is None or resource is None or controller.resource.spec_version != resource.spec_version:
            self._ask_to_catch_up()
        if controller and resource and _identity(controller.resource) == _identity(resource):
            with self._restart_on_fault(key):
                controller.update(resource)
            return
        if resource is None:
            self._restarts.pop(key, None)
            if controller:
                warn_of_sweepers(self._services.events, self._services.repositories, controller.resource, is_gone=True)
        self._halt(key)

    def _ask_to_catch_up(self) -> None:
        self._services.cache_health.are_resources_applied = False
        self._services.inventory.needs_recount.wake()

    def _config_changed(self) -> None:
        if self._resources.set_fallback_selectors(self._dependencies.config.current.fallback_selectors):
            self._ask_to_catch_up()
        self._settings_changed()

    async def _keep_records(self) -> None:
        if await self._services.record_writer.load_late():
            # The controllers have started without the records, so each is built again.
            self._mirror_names = None
            for key in list(self._controllers):
                self._halt(key)
            self._ask_to_catch_up()
        await self._services.record_writer.run()

    def _settings_changed(self, *_: object) -> None:
        for controller in self._controllers.values():
            controller.settings_changed()

    def _halt(self, key: str) -> None:
        if controller := self._controllers.pop(key, None):
            controller.halt()
            self._halted.append(controller)
        self._services.repositories.leave(key)

    async def _stop_halted(self) -> None:
        while self._halted:
            await self._halted[0].stop()
            del self._halted[0]


def _identity(resource: Resource) -> tuple[str, bool]:
    """What must stay the same for a controller to go on: the object, and whether it is valid."""
    return resource.metadata.uid, resource.policy is None
