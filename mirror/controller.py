"""What the reconciler runs for every resource. The subclasses add the loops of each kind."""

import contextlib
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from kuik.images.reference import Reference
from kuik.inventory.index import K, Table
from kuik.resources.model import Resource
from kuik.runtime.tasks import TaskOwner, listening
from mirror.extra_images import ExtraImages
from mirror.reporting.reporter import Reporter
from mirror.reporting.routing import ROUTING_TABLES
from mirror.reporting.writer import Report, StatusWriter
from mirror.services import Services


class Controller:
    """Wires the loops of one resource, starts and stops them, and passes changes on to them."""

    writer: StatusWriter

    def __init__(self, services: Services, resource: Resource) -> None:
        self.services = services
        self.resource = resource
        self.tasks = TaskOwner(resource=resource.key)
        self.reporter = Reporter(services.events, resource)
        self.on_halt = contextlib.ExitStack()
        """The subscriptions, and whatever else must be undone."""
        self._extra_images = ExtraImages(services.inventory, services.clock, resource)

    def writer_for(self, report: Callable[[], Awaitable[Report]]) -> StatusWriter:
        services = self.services
        return StatusWriter(services.api, services.clock, self.reporter, services.image_labels, self.resource, report)

    def listen(self, listeners: list[Any], listener: Callable[..., None]) -> None:
        self.on_halt.enter_context(listening((listeners, listener)))

    def subscribe(self, table: Table[K, Any], listener: Callable[[K, bool], None]) -> None:
        """Follows this resource's rows of a table of the usage index."""
        self.on_halt.enter_context(self.services.usage.subscription(self.resource.key, table, listener))

    def start(self) -> None:
        self.on_halt.callback(self._extra_images.withdraw)
        self._extra_images.update(self.resource)
        for table in ROUTING_TABLES:
            self.subscribe(table, self.reporter.status_changed)
        for source in (self.services.image_labels, self.services.rights, self.services.record_writer):
            self.listen(source.listeners, self.reporter.status_changed)
        self.on_halt.enter_context(self.services.failed_pulls.subscription(self.resource, self))
        self.tasks.keep_running("resources", self._extra_images.expire_reservations)
        self.tasks.keep_running("status", self.publish)

    def update(self, resource: Resource) -> None:
        """Takes in a new version of the same object, which is valid if the last one was, and invalid if not."""
        old = self.resource
        self.resource = resource
        self.writer.observe(resource)
        is_new_spec = old.spec_version != resource.spec_version
        if is_new_spec:
            self.spec_changed()
            self.reporter.status_changed()
        if is_new_spec or old.metadata.annotations != resource.metadata.annotations:
            self.reservations_renewed(self._extra_images.update(resource))

    def catalog_changed(self) -> None:
        """Counts the extra images again, since their alternatives may have changed."""
        self._extra_images.update(self.resource)

    def mirrors_changed(self) -> None:
        """Called when a mirror has come or gone, once the records have lost the entries of those that have gone."""

    def halt(self) -> None:
        """Makes it start nothing more. `stop` then waits for its tasks."""
        self.tasks.cancel()
        self.on_halt.close()

    async def stop(self) -> None:
        self.halt()
        await self.tasks.stop()
        self.reporter.series.clear()

    async def publish(self) -> None:
        await self.writer.run()

    def spec_changed(self) -> None:
        pass

    def reservations_renewed(self, origins: list[Reference]) -> None:
        pass

    def pull_checked(self, image: Reference, fails: bool) -> None:
        """Called when a candidate that a pod could not pull has begun or ceased to fail its checks."""
        self.reporter.status_changed()

    def pull_failed(self, image: Reference, mismatched_digests: Collection[str]) -> None:
        """Called when a pod could not pull a candidate, at the pace of its checks and whatever they find."""

    def settings_changed(self) -> None:
        """Called when the config, a cloud login, or a Secret of the cluster resource namespace has changed."""
        self.reporter.status_changed()
