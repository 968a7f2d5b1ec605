"""The services that a leader's controllers share."""

from collections.abc import Callable
from functools import partial

from kuik.cluster.events import EventRecorder
from kuik.copies.namesakes import Namesakes
from kuik.inventory.facts import facts_of
from kuik.inventory.index import UsageIndex
from kuik.inventory.inventory import Inventory
from kuik.inventory.live_pods import LivePod
from kuik.inventory.owners import ImageOwners
from kuik.inventory.running import StartTimes
from kuik.inventory.secret_users import secret_user_facts
from kuik.registry.pullable import ManifestCache
from kuik.resources.kinds import MIRROR
from kuik.routing.catalog import Scope
from kuik.runtime.tasks import Signal
from mirror.bundled.reach import RegistryReach
from mirror.cache_health import CacheHealth
from mirror.cleanup.dependents import Dependents
from mirror.cleanup.repositories import Repositories
from mirror.dependencies import Dependencies
from mirror.failed_pulls import FailedPulls
from mirror.lease import LeaderApi
from mirror.nodes import NodePlatforms
from mirror.pacing.checks import Checker
from mirror.pacing.memory import ManifestMemory
from mirror.pacing.quotas import Quotas
from mirror.pacing.sources import PacedSources
from mirror.pacing.spacing import RequestSpacing
from mirror.pacing.windows import Pacer
from mirror.records.store import RecordStore
from mirror.records.writer import RecordWriter
from mirror.reporting.pod_events import announce
from mirror.reporting.privacy import ImageLabels
from mirror.rights import Rights
from mirror.templates import Templates


class Services:
    """Builds what lives as long as one leader. A controller hands each of its loops only the parts that it uses."""

    def __init__(self, dependencies: Dependencies, has_lease: Callable[[], bool]) -> None:
        api = dependencies.api
        pods = dependencies.pods
        resources = dependencies.resources
        config = self.config = dependencies.config
        clock = self.clock = dependencies.clock
        self.identity = dependencies.identity
        self.access = dependencies.access
        self.has_lease = has_lease
        self.catalog = partial(resources.catalog, self.identity.id)
        self.api = LeaderApi(api, has_lease)
        self.events = EventRecorder(api, "kuik.enix.io/reconciler", has_lease)
        self.rights = Rights(api, config, self.catalog)
        self.nodes = NodePlatforms(api)
        self.reach = RegistryReach(api, dependencies.namespace, pods, self.nodes.informer, config)

        # Reading the sources.
        manifests = ManifestCache()
        self.pacer = Pacer(config)
        self.quotas = Quotas(config)
        self.sources = PacedSources(self.access, RequestSpacing(config), self.quotas, ManifestMemory())
        self.checker = Checker(self.sources, config, manifests, self.nodes.ask)
        self.failed_pulls = FailedPulls(self.sources, manifests, self.nodes.ask, pods, config, clock)

        # Which pods and templates use which image.
        self.usage = UsageIndex()
        self.owners = ImageOwners()
        self.start_times = StartTimes()
        self.inventory = Inventory(
            pods,
            resources.namespaces,
            self.catalog(),
            lambda scope, pod: facts_of(scope, pod.workload) + secret_user_facts(scope, pod),
            self.usage,
            Signal(),
            partial(announce, self.events),
            self._note_pod,
        )
        self.templates = Templates(api, self.inventory, resources.namespaces, self.owners)
        self.dependents = Dependents(pods, self.templates)
        self.cache_health = CacheHealth(
            pods, [resources.namespaces, resources.kinds[MIRROR]], self.inventory, self.templates, self.rights
        )

        # What is known of the copies.
        self.records = RecordStore()
        self.record_writer = RecordWriter(self.records, dependencies.records, self.api)
        self.repositories = Repositories(self.identity, self.usage, self.records, clock)
        self.namesakes = Namesakes()
        self.image_labels = ImageLabels(config, resources, self.inventory, pods, dependencies.records, self.records)

    def _note_pod(self, scope: Scope, pod: LivePod) -> None:
        self.owners.note(scope, pod)
        self.start_times.note(scope, pod)
        self.failed_pulls.note(scope, pod)
