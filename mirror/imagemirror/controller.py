"""The controller of an ImageMirror."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable
from functools import partial

from kuik.copies.audience import Grant, grants_for
from kuik.copies.bundled_needs import StartupNeeds
from kuik.copies.deletion import settings_of
from kuik.copying.earlier_mirrors import EarlierSources
from kuik.credentials.order import CredentialOrder
from kuik.images.reference import Reference, parse_reference
from kuik.inventory.facts import CLUSTER, IMAGES, OF_REVISIONS, RUNS, use_without_pod
from kuik.inventory.index import UsageIndex
from kuik.inventory.users import USERS, ImageUser
from kuik.resources.model import Mirror, Resource
from kuik.resources.status import MirrorStatus
from mirror.bundled.contents import RegistryContents
from mirror.checks.drift import DriftCheck
from mirror.checks.questions import ImageQuestions
from mirror.checks.queue import CheckQueue
from mirror.cleanup.finalizer import Finalizer
from mirror.cleanup.last_copies import LastCopies, LastCopyQuestions
from mirror.cleanup.problems import CleanupProblems
from mirror.cleanup.recorded import RecordedRepositories
from mirror.cleanup.repositories import MirrorListener
from mirror.cleanup.requests import PruneRequests
from mirror.cleanup.sweeper import Sweeper
from mirror.controller import Controller
from mirror.imagemirror.actions import EffectiveSpec
from mirror.imagemirror.backlog import Backlog
from mirror.imagemirror.copy_job import CopyJobs
from mirror.imagemirror.copy_queue import CopyQueue
from mirror.imagemirror.destination import MirrorDestination
from mirror.imagemirror.health import DestinationHealth
from mirror.imagemirror.images import MirroredImages
from mirror.imagemirror.old_revisions import OldRevisions
from mirror.imagemirror.outcomes import CopyOutcomes, CopyReason
from mirror.imagemirror.reconcile import ImageReconciler
from mirror.imagemirror.scanner import Scanner
from mirror.imagemirror.status import MirrorReadiness, MirrorReport
from mirror.imagemirror.verifier import LOOKUPS_AT_ONCE, Verifier
from mirror.imagemirror.wakeups import Wakeups
from mirror.lease import LeaseCheck
from mirror.pacing.cycles import CheckCycles
from mirror.records.of_mirror import MirrorRecords
from mirror.records.restoring import restore_images
from mirror.records.survey import TagSurvey
from mirror.reporting import metrics
from mirror.reporting.routing import RoutingReport
from mirror.services import Services

FIRST_SCAN_PATIENCE = 10.0


class MirrorController(Controller):
    """Builds the loops of one mirror, each from those before it, and feeds them the changes of the cluster."""

    def __init__(self, services: Services, resource: Resource) -> None:
        super().__init__(services, resource)
        assert isinstance(resource.status, MirrorStatus)
        saved = self._saved = resource.status
        clock = services.clock
        config = services.config
        sources = services.sources
        pacer = services.pacer
        order = services.access.order
        writer = services.record_writer
        cluster_id = services.identity.id
        reporter = self.reporter
        wakeups = self._wakeups = Wakeups(reporter.changes)

        # The images, their records and their destination.
        recorded = self._recorded = RecordedRepositories(self._mirror, services.repositories)
        spec = self._effective_spec("")
        records = MirrorRecords(services.records, recorded, spec.surroundings, clock)
        users = partial(_users_of, services.usage, order)
        images = self._images = MirroredImages(
            spec, cluster_id, recorded, records, services.start_times, services.namesakes, users, clock
        )
        destination = self._destination = MirrorDestination(
            services.access, LeaseCheck(services.has_lease), images, recorded, writer
        )
        problems = self._problems = CleanupProblems(saved.conditions)
        health = self._health = DestinationHealth(
            images,
            recorded,
            services.access,
            services.reach,
            services.failed_pulls,
            problems,
            wakeups,
            clock,
            saved.conditions,
        )
        self._contents = RegistryContents(images, destination, recorded, saved.storage, reporter.status_changed)

        # Look-ups, copies and checks.
        earlier = EarlierSources(config, cluster_id, services.namesakes)
        self._revisions = OldRevisions(images, services.usage, earlier, sources, reporter.status_changed)
        outcomes = CopyOutcomes(images, config, health, clock, reporter)
        jobs = CopyJobs(images, destination, sources, earlier, outcomes, config, clock)
        verifier = self._verifier = Verifier(images, destination, earlier, outcomes, sources, wakeups, clock)
        copies = self._copies = CopyQueue(
            images, jobs, pacer, services.quotas, services.owners, config, clock, self.tasks
        )
        drift = DriftCheck(images, clock, reporter)
        cycles = CheckCycles(drift, saved.checks, services.checker, clock, self.tasks, reporter.status_changed)
        checks = self._checks = CheckQueue(images, cycles, pacer, clock, self.tasks)
        questions = ImageQuestions(images, destination, sources, config)
        self._reconciler = ImageReconciler(images, verifier, copies, checks, questions, clock, reporter)

        # Scans and cleanup.
        last_copy_questions = LastCopyQuestions(images, destination, services.inventory, sources, config)
        self._last_copies = LastCopies(last_copy_questions, checks, services.records, wakeups, clock)
        self._requests = PruneRequests(resource, services.api, services.records, writer, clock)
        sweeper = Sweeper(
            recorded,
            destination.open_repository,
            TagSurvey(records, self._mirror, cluster_id, clock),
            writer,
            self._last_copies,
            self._requests,
            problems,
            services.cache_health,
            services.has_lease,
            clock,
            reporter,
        )
        self._scanner = Scanner(
            images, self._reconciler, verifier, sweeper, self._requests, wakeups, saved.self_checked, config, clock
        )
        self._finalizer = Finalizer(
            resource,
            services.api,
            recorded,
            sweeper,
            services.dependents,
            copies.running,
            problems,
            services.cache_health,
            order,
            wakeups,
            self.tasks,
            reporter,
        )

        report = MirrorReport(
            images,
            recorded,
            MirrorReadiness(order, health, services.rights, writer, problems),
            RoutingReport(services.usage, services.failed_pulls, clock, resource),
            self._scanner,
            Backlog(copies, services.quotas, pacer, config),
            cycles,
            self._last_copies,
            self._revisions,
            self._contents,
        )
        self.writer = self.writer_for(report.build)

    @property
    def _mirror(self) -> Mirror:
        assert isinstance(self.resource.policy, Mirror)
        return self.resource.policy

    def _effective_spec(self, destination_problem: str) -> EffectiveSpec:
        """Until the nodes are listed, the platforms in the stored status stand for theirs."""
        nodes = self.services.nodes
        awaits_nodes = self._mirror.follows_nodes and nodes.is_pending
        mirror = self._mirror if awaits_nodes else self._mirror.with_node_platforms(nodes.platforms)
        return EffectiveSpec(
            mirror,
            not self.services.identity.is_foreign,
            awaits_nodes,
            nodes.platforms,
            destination_problem,
            self.services.config.current,
            self._grants(),
            self.services.reach.needs if mirror.is_bundled else StartupNeeds(),
        )

    def _grants(self) -> tuple[Grant, ...]:
        return grants_for(self._mirror, self.services.inventory.catalog, self.services.config.current)

    def start(self) -> None:
        super().start()
        services = self.services
        key = self.resource.key
        self.on_halt.callback(self._images.close)
        self.on_halt.callback(self._revisions.withdraw)
        self.on_halt.callback(services.pacer.leave, self._copies)
        self.on_halt.callback(services.pacer.leave, self._checks)
        listener = MirrorListener(
            self.reporter.status_changed, self._images.record_deletion, self._images.record_withdrawal
        )
        services.repositories.join(key, settings_of(self._mirror), listener)
        self.subscribe(IMAGES, self._uses_changed)
        self.subscribe(OF_REVISIONS, self._revisions.uses_changed)
        self.subscribe(USERS, self._users_changed)
        self.on_halt.enter_context(services.usage.subscription(CLUSTER, RUNS, self._runs_changed))
        live = services.usage.table(key, IMAGES)
        use_of = partial(use_without_pod, services.inventory.catalog, self._mirror)
        restore_images(self._images, self._recorded, live, self._saved, services.clock.now(), use_of)
        self.mirrors_changed()
        self._judge_again()
        self._revisions.ask_again()
        self._announce_pushes(self._extra_images.reserved)
        self.listen(services.records.listeners, self._images.record_changed)
        self.listen(services.owners.listeners, self._owner_added)
        self.listen(services.reach.listeners, self._reach_changed)
        self.listen(services.nodes.listeners, self._judge_again)
        for failure in services.failed_pulls.of(key):
            if not failure.pull_secret:
                self.pull_checked(parse_reference(failure.ref), True)
        self._export_counters()
        self.tasks.keep_running("scan", self._health.run)
        self.tasks.keep_running("scan", self._contents.run)
        self.tasks.keep_running("resources", self._reconciler.run)
        for _ in range(LOOKUPS_AT_ONCE):
            self.tasks.keep_running("lookup", self._verifier.work)
        self.tasks.keep_running("lookup", self._revisions.run)
        self.tasks.keep_running("scan", self._scanner.run)
        self.tasks.keep_running("scan", self._scanner.serve_requests)
        self.tasks.keep_running("scan", self._requests.remove_finished)
        self.tasks.keep_running("finalizer", self._finalizer.run)

    def update(self, resource: Resource) -> None:
        super().update(resource)
        self._requests.update(resource)
        self._finalizer.update(resource)

    def spec_changed(self) -> None:
        self.services.repositories.set_settings(self.resource.key, settings_of(self._mirror))
        self._judge_again()
        self._revisions.ask_again()
        if not self._mirror.spec.cleanup.enabled:
            self._problems.clear_failures()
        if not (self._mirror.spec.cleanup.enabled and self._mirror.spec.cleanup.keep_last_copy):
            self._last_copies.clear()
        self.settings_changed()

    def reservations_renewed(self, origins: list[Reference]) -> None:
        """Looks the images up, since `kuik preflight` renews its reservations once it has pushed them."""
        self._announce_pushes(origins)
        for origin in origins:
            self._images.request_lookup(origin)

    def catalog_changed(self) -> None:
        super().catalog_changed()
        self._follow_readers()

    def mirrors_changed(self) -> None:
        self._images.records.adopt_private_copies(self.services.identity.id)
        self.reporter.status_changed()

    def _follow_readers(self) -> None:
        """Takes in a change of the config or of another resource, since either may hand out a login."""
        spec = self._images.spec
        if spec.config is not self.services.config.current or spec.grants != self._grants():
            self._judge_again()

    def settings_changed(self) -> None:
        super().settings_changed()
        self._follow_readers()
        self._images.forget_waits()
        self._health.settings_changed()
        self._wakeups.cleanup_may_go_on()

    async def publish(self) -> None:
        # Before the first look at the destination, every copy would count as unavailable.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_SCAN_PATIENCE):
                await self._scanner.has_looked.wait()
        await self._health.has_checked.wait()
        await super().publish()

    def pull_checked(self, image: Reference, fails: bool) -> None:
        super().pull_checked(image, fails)
        self._images.set_fails_pull(image, fails=fails)

    def pull_failed(self, image: Reference, mismatched_digests: Collection[str]) -> None:
        """Looks up the copy that a pod could not pull, or the copy of the origin that it could not."""
        copies = self._images.named(image)
        self._images.suspect(copies, mismatched_digests)
        for origin in (image, *(each.origin for each in copies)):
            self._images.request_lookup(origin)

    def _judge_again(self) -> None:
        self._images.set_spec(self._effective_spec(self._health.problem_for_nodes))
        self.reporter.status_changed()

    def _reach_changed(self) -> None:
        if not self._mirror.is_bundled:
            return
        spec = self._images.spec
        if (self.services.reach.needs, self._health.problem_for_nodes) != (spec.needs, spec.destination_problem):
            self._judge_again()
        self._health.check_soon()
        self.reporter.status_changed()

    def _announce_pushes(self, reserved: Iterable[Reference]) -> None:
        """Records where a command will push, which it waits for."""
        for origin in reserved:
            if (image := self._images.get(origin)) and image.name.is_pullable:
                self._destination.announce_push(image)

    def _owner_added(self, origin: Reference) -> None:
        if (image := self._images.get(origin)) and not image.is_stored:
            self._images.changes.add(origin)

    def _uses_changed(self, origin: Reference, came_or_went: bool) -> None:
        if came_or_went:
            uses = self.services.usage.details(self.resource.key, IMAGES, origin)
            self._images.set_uses(origin, uses, self.services.clock.now())

    def _users_changed(self, origin: Reference, came_or_went: bool) -> None:
        if came_or_went:
            self._images.users_changed(origin)

    def _runs_changed(self, repository: str, came_or_went: bool) -> None:
        """Has a copy looked up when a pod is pinned to another digest of its tag, which then needs an anchor."""
        if not came_or_went:
            return
        self._finalizer.runs_changed()
        pinned = [run for run in self.services.usage.details(CLUSTER, RUNS, repository) if run.tag and run.digest]
        if not pinned:
            return
        for image in self._images.in_repository(repository):
            digests = {run.digest for run in pinned if run.tag == image.name.stored.tag}
            if image.is_stored and digests - {image.last_digest}:
                self._images.request_lookup(image.origin)

    def _export_counters(self) -> None:
        """Starts each counter at 0, so that its first increase shows in a rate."""
        series = self.reporter.series
        for copy_reason in CopyReason:
            series.count(metrics.COPIES, copy_reason.value, amount=0)
        for deletion_reason in ("Unused", "Orphan"):
            series.count(metrics.TAGS_DELETED, deletion_reason, amount=0)
        series.count(metrics.REFERRERS_COPIED, amount=0)


def _users_of(usage: UsageIndex, order: CredentialOrder, mirror: Mirror, origin: Reference) -> tuple[ImageUser, ...]:
    """The namespaces that use an image. Without a pod, that is the mirror's one namespace, if it has one."""
    users = usage.details(mirror.key, USERS, origin)
    if users or not (namespace := mirror.only_namespace):
        return users
    return (ImageUser(namespace, order.selectors_met_by(mirror)),)
