"""The controller of an ImageAlternative."""

from kuik.resources.model import Resource
from kuik.resources.status import RoutingStatus
from mirror.controller import Controller
from mirror.dependencies import Services
from mirror.reporting.readiness import secret_problems
from mirror.reporting.routing import RoutingReport
from mirror.reporting.writer import Report


class AlternativeController(Controller):
    """Keeps the status of an ImageAlternative. Routing is the webhook's work."""

    def __init__(self, services: Services, resource: Resource) -> None:
        super().__init__(services, resource)
        assert isinstance(resource.status, RoutingStatus)
        self._routing = RoutingReport(services.usage, services.failed_pulls, resource.key, resource.status)
        self.writer = self.writer_for(self._report)

    async def _report(self) -> Report:
        resource = self.resource
        assert resource.policy is not None
        not_ready = await secret_problems(self.services.access.order, resource.policy)
        not_ready += await self.services.rights.problems_of(resource.policy)
        status, problems = self._routing.build(self.services.clock.now().stamp)
        return Report(status, not_ready + problems, resource.metadata.generation)
