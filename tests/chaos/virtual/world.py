"""One cluster on a virtual clock, with nodes that pull and cache, four namespaces, three origins and a destination."""

import asyncio
import datetime
import itertools
import json
from typing import NamedTuple

from kuik.images.naming import copy_name
from kuik.images.reference import parse_reference
from tests.chaos.tenants import KUIKS_PASSWORD, NAMESPACES, OWNER, SECRET_NAME, Tenants
from tests.chaos.virtual.claims import IS_IN_A_COMMAND
from tests.chaos.virtual.registries import FaultyBundled, Network, now
from tests.chaos.virtual.settings import OWN_IMAGE
from tests.support import images, memory_bundled
from tests.support.bundled import password_of
from tests.support.limits import PullQuota
from tests.support.objects import (
    CLUSTER_ID,
    basic,
    failing_to_pull,
    monitor,
    node,
    pod,
    pull_secret,
    running,
    workload,
)
from tests.support.simulation import Simulation

PRIVATE_HOST = "private.test"
ORIGINS = ("open.test", "quota.test", PRIVATE_HOST)
ARCHITECTURES = ("amd64", "arm64")
PASSWORD = "s3cret-0"
INTERVAL, CONCURRENCY, TTL = 5, 2, 2
QUOTA, QUOTA_WINDOW = 80, 900
IMAGES_PER_ORIGIN, PODS_PER_IMAGE = 3, 2
FOREIGN_TAG = "1_other-cluster"
CONFIG = """\
registries: {{default: {{copy: {{{pace}}}, check: {{interval: 30s}}}}}}
mirror: {{destinationScan: {{interval: 60s}}}}
webhook: {{availabilityCheck: {{activeCheckCache: {{ttl: {ttl}s}}}}}}
"""


class Node(NamedTuple):
    architecture: str
    cache: dict
    """By image: the digest of its platform's manifest, and the digest that the runtime reports."""


class RunningPod(NamedTuple):
    name: str
    version: int
    """Its place among all that the origin's tag has named."""
    content: str
    """The digest of its platform's manifest."""
    since: float
    namespace: str


def split(image):
    host, _, name = image.partition("/")
    return host, *name.split(":")


def _forwarder(node_name):
    labels = {"app.kubernetes.io/component": "forwarder", "kuik.enix.io/bundled-registry": "true"}
    item = pod(OWN_IMAGE, name=f"forwarder-{node_name}", namespace="kuik-system", labels=labels, nodeName=node_name)
    return item | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


class World:
    def __init__(self, dice, settings):
        self.dice, self.settings = dice, settings
        self.network = Network()
        self.sim = Simulation(registries=self.network)
        self.mirror_name = "bundled" if settings.is_bundled else "prod"
        self.mirror_path = memory_bundled.HOST if settings.is_bundled else "mirror.test/m"
        self.destination_host = self.mirror_path.partition("/")[0]
        if settings.is_bundled:
            self.network[self.destination_host] = FaultyBundled()
        self.destination = self.network[self.destination_host]
        self.tenants = Tenants(PRIVATE_HOST)
        self.selected = (OWNER,) if settings.is_for_one_namespace else NAMESPACES
        """The namespaces whose pods the mirror selects."""
        self.users = {}
        """By origin, each namespace that has ever had a pod of it."""
        self.latest_run = {}
        """By origin, the latest version that any pod has run."""
        self.pinned = set()
        """The origins that a pod has named by one of their own digests."""
        self.quota = PullQuota(QUOTA, QUOTA_WINDOW)
        self.node_pulls = []
        self.nodes = {}
        self.running = {}
        """By origin, its pods, the oldest first."""
        self.published = {}
        """By origin, every image that its tag has named."""
        self.origins = {}
        """By the path of its copy."""
        self.scaled_to_zero = None
        """The origin that one Deployment without pods names."""
        self.stuck = {}
        """By origin, the name and the namespace of the pod that cannot pull it."""
        self.is_blind = False
        """Whether the reconciler is stopped or cut off, so that what it last said may be stale."""
        self.has_lost_records = False
        """No leader was left to write them again, so some tags may have become orphans."""
        self.on_admission = lambda origin, image, asked, namespace: None
        self.on_event = lambda line: None
        self._numbers = itertools.count()

    async def start(self):
        self.network["open.test"].wants_tokens = True
        self.network["quota.test"].limits.append(self._quota_of_caller)
        self.network[PRIVATE_HOST].allows = lambda _, repository, login: self.tenants.lets_in(repository, login)
        self.destination.deletes_tags = self.dice.random() < 0.5
        self.destination.push(f"{self.copy_path('open.test/app0:1')}:{FOREIGN_TAG}", images.image())
        self.sim.configure(self._config())
        for name in (*NAMESPACES, "kuik-system"):
            self.sim.namespace(name, **{"kubernetes.io/metadata.name": name})
        for name in (OWNER, "shop"):
            self.give_login(name)
        for architecture in ARCHITECTURES if self.settings.has_arm64_nodes else ("amd64", "amd64"):
            self.add_node(architecture)
        self._install_destination()
        await self.sim.run(pull_secret("fallback", {PRIVATE_HOST: KUIKS_PASSWORD}), monitor(), seconds=1)
        await self.sim.start_syncer()
        for host in ORIGINS * IMAGES_PER_ORIGIN:
            await self.add_image(host)

    def _config(self):
        settings = self.settings
        pace = f"mode: Adaptive, concurrency: {CONCURRENCY}" if settings.is_adaptive else f"interval: {INTERVAL}s"
        text = CONFIG.format(pace=pace, ttl=TTL)
        if settings.has_fallback_auth:
            text += f"fallbackAuth: [{{repositoryGroup: {PRIVATE_HOST}, secretRef: {{name: fallback}}}}]\n"
        if settings.is_bundled:
            text += f"bundledRegistry: {json.dumps({'claim': 'store', 'mirror': json.dumps(settings.spec())})}\n"
        return text

    def _install_destination(self):
        if self.settings.is_bundled:
            self.sim.apply(memory_bundled.SECRET)
            return
        self.sim.apply(pull_secret("mirror", {self.destination_host: PASSWORD}), self.settings.mirror())
        open_methods = ("GET", "HEAD") if self.settings.is_open_to_strangers else ()
        self.destination.allows = lambda method, _, login: login == basic(PASSWORD) or method in open_methods

    def destination_login(self, namespace):
        """What the syncer gives a namespace once a pod there needs it."""
        if not self.settings.is_bundled:
            return basic(PASSWORD)
        return basic(password_of(memory_bundled.SECRET, f"namespace-{namespace}"), f"namespace-{namespace}")

    def give_login(self, namespace):
        self.sim.apply(self.tenants.new_secret(namespace))
        self.note_readers()

    def note_readers(self):
        for origin, versions in self.published.items():
            host, path, _ = split(origin)
            for built in versions:
                self.tenants.note_content(origin, built.digest, built.digest in self.network[host].manifests[path])

    @property
    def architectures(self):
        return sorted({each.architecture for each in self.nodes.values()})

    def add_node(self, architecture):
        name = f"n{next(self._numbers)}"
        self.nodes[name] = Node(architecture, {})
        self.sim.apply(node(name, architecture))
        if self.settings.is_bundled:
            self.sim.apply(_forwarder(name))
        return name

    def remove_node(self, name):
        del self.nodes[name]
        self.sim.api.delete("nodes", name)
        if self.settings.is_bundled:
            self.sim.delete_pod(f"forwarder-{name}", "kuik-system")

    def copy_of(self, origin):
        is_flat = self.settings.layout == "Flat"
        return str(copy_name(parse_reference(origin), self.mirror_path, CLUSTER_ID, is_flat=is_flat).stored)

    def copy_path(self, origin):
        return split(self.copy_of(origin))[1]

    def publish(self, origin):
        host, path, tag = split(origin)
        built = self.network[host].push(f"{path}:{tag}", images.multi_arch())
        self.published.setdefault(origin, []).append(built)
        self.origins[self.copy_path(origin)] = origin
        self.on_event(f"published: {origin} {built.digest}")
        self.tenants.note_content(origin, built.digest)

    def restore(self, origin):
        host, path, tag = split(origin)
        self.network[host].push(f"{path}:{tag}", self.published[origin][-1])

    def drop_old_versions(self, origin):
        """The origin's garbage collection."""
        host, path, _ = split(origin)
        for built in self.published[origin][:-1]:
            for each in built.everything():
                self.network[host].manifests[path].pop(each.digest, None)

    def version_of(self, origin, content):
        versions = enumerate(self.published[origin])
        return next((number for number, built in versions if content in [each.digest for each in built.children]), None)

    def _digest_of(self, origin, content):
        return self.published[origin][self.version_of(origin, content)].digest

    async def add_image(self, host):
        origin = f"{host}/app{len(self.published)}:1"
        if host == PRIVATE_HOST and self.dice.random() < 0.8:
            self.tenants.private.add(origin)
        self.publish(origin)
        await self.start_pod(origin)
        return origin

    def drop_image(self, origin):
        for each in self.running.pop(origin, ()):
            self.sim.delete_pod(each.name, each.namespace)
        self.remove_stuck(origin)

    def scale_to_zero(self, origin):
        self.scaled_to_zero = origin
        self.sim.apply(workload("Deployment", origin, namespace=OWNER, secrets=[SECRET_NAME]))
        self.users[origin].add(OWNER)
        self.drop_image(origin)

    def remove_stuck(self, origin):
        if origin in self.stuck:
            self.sim.delete_pod(*self.stuck.pop(origin))

    async def start_pod(self, origin, may_use_cache=True):
        """A step of a rollout: the oldest pod goes once some node has started a new one."""
        name, asked = f"p{next(self._numbers)}", now()
        namespace = self.dice.choice([each for each in self.selected if self.tenants.can_read(each, origin)] or [OWNER])
        self.users.setdefault(origin, set()).add(namespace)
        admitted = await self.sim.admit(pod(origin, name=name, namespace=namespace, secrets=[SECRET_NAME]))
        image = admitted["spec"]["containers"][0]["image"]
        self.on_admission(origin, image, asked, namespace)
        host = self.nodes[self.dice.choice(sorted(self.nodes))]
        cached = may_use_cache and host.cache.get(image)
        # The kubelet checks a pod's login for a cached image too.
        if cached and namespace in self.tenants.never_could_read(self._digest_of(origin, cached[0])):
            cached = None
        found = self._may_pull(namespace, image) and (cached or self._pull(image, host))
        if not found:
            if origin in self.running and origin not in self.stuck:
                self.sim.apply(failing_to_pull(admitted))
                self.stuck[origin] = name, namespace
            return
        content, reported = found
        started = datetime.datetime.fromtimestamp(self.sim.clock.wall(), datetime.UTC)
        self.sim.apply(running(admitted, reported, started.strftime("%Y-%m-%dT%H:%M:%SZ")))
        pods = self.running.setdefault(origin, [])
        pods.append(RunningPod(name, self.version_of(origin, content), content, now(), namespace))
        self.latest_run[origin] = max(pods[-1].version, self.latest_run.get(origin, 0))
        if len(pods) > PODS_PER_IMAGE:
            oldest = pods.pop(0)
            self.sim.delete_pod(oldest.name, oldest.namespace)

    def _may_pull(self, namespace, image):
        host, path, tag = split(image)
        if host != self.destination_host:
            return self.tenants.can_read(namespace, image)
        return self.destination.serves(path, f"manifests/{tag}", self.destination_login(namespace))

    def _pull(self, image, puller):
        host, path, tag = split(image)
        content = self.network[host].pull(path, tag, puller.architecture)
        if content is None or (host == "quota.test" and not self.spend_quota()):
            return None
        top = self.network[host].tags[path][tag]
        puller.cache[image] = content, min(content, top) if self.settings.runs_cri_o else top
        return puller.cache[image]

    def _quota_of_caller(self, *request):
        """A command runs on a machine of its own, whose pulls are not the nodes'."""
        return ({}, False) if IS_IN_A_COMMAND.get() else self.quota(*request)

    def spend_quota(self):
        self.node_pulls.append(now())
        return self.quota.pull()

    async def churn(self):
        """Pods are replaced all the time, and now and then one image takes the place of another."""
        while True:
            await asyncio.sleep(self.dice.uniform(2, 30))
            origin = self.dice.choice(sorted(self.running))
            host = origin.partition("/")[0]
            if self.dice.random() < 0.8:
                await self.start_pod(origin, may_use_cache=self.dice.random() < 0.5)
            elif sum(each.startswith(host) for each in self.running) > IMAGES_PER_ORIGIN:
                self.dice.choice((self.drop_image, self.scale_to_zero))(origin)
            else:
                for _ in range(self.dice.choice((1, 1, 4))):
                    await self.add_image(host)
