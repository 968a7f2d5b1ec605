"""The controller of a resource whose spec cannot be used."""

from kuik.resources.conditions import READY, Problem
from kuik.resources.model import Resource
from kuik.resources.status import MirrorStatus, MonitorStatus, Status
from mirror.controller import Controller
from mirror.finalizers import FINALIZERS, set_finalizer
from mirror.reporting.writer import Report
from mirror.services import Services


class InvalidController(Controller):
    """Says why the spec is invalid, keeps what the status had stored, and lets a deleted resource go."""

    def __init__(self, services: Services, resource: Resource) -> None:
        super().__init__(services, resource)
        self.writer = self.writer_for(self._report)

    def start(self) -> None:
        super().start()
        self.spec_changed()

    def spec_changed(self) -> None:
        resource = self.resource
        if resource.kind in FINALIZERS and resource.metadata.deletion_timestamp:
            self.tasks.keep_running("finalizer", lambda: set_finalizer(self.services.api, resource, present=False))

    async def _report(self) -> Report:
        problem = Problem(READY, "InvalidConfig", self.resource.problem)
        return Report(_worth_keeping(self.writer.stored.status), [problem], self.resource.metadata.generation)


def _worth_keeping(saved: Status) -> Status:
    """The fields that a controller goes on from once the spec is mended."""
    if isinstance(saved, MirrorStatus):
        return MirrorStatus(
            repositories=saved.repositories,
            pending_deletion=saved.pending_deletion,
            own_tags=saved.own_tags,
            checks=saved.checks,
        )
    if isinstance(saved, MonitorStatus):
        return MonitorStatus(retained_images=saved.retained_images, checks=saved.checks)
    return type(saved)()
