"""The controller of an ImageAlternative."""

from kuik.credentials.injection import injected_entries
from kuik.documents.text import some_of
from kuik.inventory.secret_users import SECRET_USERS
from kuik.resources.conditions import Problem
from kuik.resources.model import Resource
from kuik.runtime.tasks import Signal
from mirror.controller import Controller
from mirror.finalizers import POSTPONED_FOR, has_finalizer, set_finalizer
from mirror.reporting.readiness import secret_problems
from mirror.reporting.routing import RoutingReport
from mirror.reporting.writer import Report
from mirror.services import Services


class AlternativeController(Controller):
    """Keeps the status of an ImageAlternative, and its pull Secrets while pods need them.

    Kubernetes deletes those Secrets with the resource, so a finalizer holds it. Routing is the webhook's work.
    """

    def __init__(self, services: Services, resource: Resource) -> None:
        super().__init__(services, resource)
        self._routing = RoutingReport(services.usage, services.failed_pulls, services.clock, resource)
        self.writer = self.writer_for(self._report)
        self._changed = Signal()

    def start(self) -> None:
        super().start()
        self.subscribe(SECRET_USERS, self._users_changed)
        self.tasks.keep_running("finalizer", self._keep_finalizer)

    def update(self, resource: Resource) -> None:
        super().update(resource)
        self._changed.wake()

    def _users_changed(self, *_: object) -> None:
        if self.resource.metadata.deletion_timestamp:
            self._changed.wake()
            self.reporter.status_changed()

    @property
    def _secret_users(self) -> list[str]:
        return sorted(self.services.usage.table(self.resource.key, SECRET_USERS))

    async def _is_unused(self) -> bool:
        if self._secret_users or not await self.services.cache_health.confirm():
            return False
        # The confirmation may have brought in a pod that was admitted just before the deletion.
        return not self._secret_users

    async def _keep_finalizer(self) -> None:
        while not self.resource.metadata.deletion_timestamp:
            if (injects := bool(injected_entries(self.resource.policy))) != has_finalizer(self.resource):
                await set_finalizer(self.services.api, self.resource, present=injects)
            await self._changed.wait()
        while not await self._is_unused():
            await self._changed.wait(None if self._secret_users else POSTPONED_FOR)
        await set_finalizer(self.services.api, self.resource, present=False)

    async def _report(self) -> Report:
        resource = self.resource
        assert resource.policy is not None
        not_ready = await secret_problems(self.services.access.order, resource.policy)
        not_ready += await self.services.rights.problems_of(resource.policy)
        status, problems = self._routing.build()
        if resource.metadata.deletion_timestamp and (users := self._secret_users):
            message = f"Pods of {some_of(users, 10)} pull with its Secret. Restart them once their origin answers. "
            message += "It routes no new pod: to route again, create it under another name"
            problems = [*problems, Problem("DeletionBlocked", "PodsNeedPullSecret", message)]
        return Report(status, not_ready + problems, resource.metadata.generation)
