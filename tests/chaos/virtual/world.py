"""One cluster on a virtual clock, with nodes that pull and cache, two origins, and a private destination."""

import asyncio
import datetime
import itertools
from typing import NamedTuple

from kuik.images.naming import copy_name
from kuik.images.reference import parse_reference
from tests.chaos.virtual.claims import IS_IN_A_COMMAND
from tests.chaos.virtual.registries import Network, now
from tests.support import images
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

ORIGINS, DESTINATION = ("open.test", "quota.test"), "mirror.test"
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


def split(image):
    host, _, name = image.partition("/")
    return host, *name.split(":")


class World:
    def __init__(self, dice, settings):
        self.dice, self.settings = dice, settings
        self.network = Network()
        self.sim, self.destination = Simulation(registries=self.network), self.network[DESTINATION]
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
        """By origin, the pod that cannot pull it."""
        self.is_blind = False
        """Whether the reconciler is stopped or cut off, so that what it last said may be stale."""
        self.has_lost_records = False
        """No leader was left to write them again, so some tags may have become orphans."""
        self.on_admission = lambda origin, image, asked: None
        self._numbers = itertools.count()

    async def start(self):
        self.network["open.test"].wants_tokens = True
        self.network["quota.test"].limits.append(self._quota_of_caller)
        self.destination.login = basic(PASSWORD)
        self.destination.deletes_tags = self.dice.random() < 0.5
        self.destination.push(f"{self.copy_path('open.test/app0:1')}:{FOREIGN_TAG}", images.image())
        is_adaptive = self.settings.is_adaptive
        pace = f"mode: Adaptive, concurrency: {CONCURRENCY}" if is_adaptive else f"interval: {INTERVAL}s"
        self.sim.configure(CONFIG.format(pace=pace, ttl=TTL))
        for architecture in ARCHITECTURES if self.settings.has_arm64_nodes else ("amd64", "amd64"):
            self.add_node(architecture)
        secret = pull_secret("mirror", {DESTINATION: PASSWORD})
        await self.sim.run(secret, self.settings.mirror(), monitor(), seconds=0)
        await self.sim.start_syncer()
        for host in ORIGINS * IMAGES_PER_ORIGIN:
            await self.add_image(host)

    @property
    def architectures(self):
        return sorted({each.architecture for each in self.nodes.values()})

    def add_node(self, architecture):
        name = f"n{next(self._numbers)}"
        self.nodes[name] = Node(architecture, {})
        self.sim.apply(node(name, architecture))
        return name

    def remove_node(self, name):
        del self.nodes[name]
        self.sim.api.delete("nodes", name)

    def copy_of(self, origin):
        is_flat = self.settings.layout == "Flat"
        return str(copy_name(parse_reference(origin), f"{DESTINATION}/m", CLUSTER_ID, is_flat=is_flat).stored)

    def copy_path(self, origin):
        return split(self.copy_of(origin))[1]

    def publish(self, origin):
        host, path, tag = split(origin)
        built = self.network[host].push(f"{path}:{tag}", images.multi_arch())
        self.published.setdefault(origin, []).append(built)
        self.origins[self.copy_path(origin)] = origin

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

    async def add_image(self, host):
        origin = f"{host}/app{len(self.published)}:1"
        self.publish(origin)
        await self.start_pod(origin)
        return origin

    def drop_image(self, origin):
        for each in self.running.pop(origin, ()):
            self.sim.delete_pod(each.name)
        self.remove_stuck(origin)

    def scale_to_zero(self, origin):
        self.scaled_to_zero = origin
        self.sim.apply(workload("Deployment", origin))
        self.drop_image(origin)

    def remove_stuck(self, origin):
        if origin in self.stuck:
            self.sim.delete_pod(self.stuck.pop(origin))

    async def start_pod(self, origin, may_use_cache=True):
        """A step of a rollout: the oldest pod goes once some node has started a new one."""
        name, asked = f"p{next(self._numbers)}", now()
        admitted = await self.sim.admit(pod(origin, name=name))
        image = admitted["spec"]["containers"][0]["image"]
        self.on_admission(origin, image, asked)
        host = self.nodes[self.dice.choice(sorted(self.nodes))]
        found = (may_use_cache and host.cache.get(image)) or self._pull(image, host)
        if not found:
            if origin in self.running and origin not in self.stuck:
                self.sim.apply(failing_to_pull(admitted))
                self.stuck[origin] = name
            return
        content, reported = found
        started = datetime.datetime.fromtimestamp(self.sim.clock.wall(), datetime.UTC)
        self.sim.apply(running(admitted, reported, started.strftime("%Y-%m-%dT%H:%M:%SZ")))
        pods = self.running.setdefault(origin, [])
        pods.append(RunningPod(name, self.version_of(origin, content), content, now()))
        if len(pods) > PODS_PER_IMAGE:
            self.sim.delete_pod(pods.pop(0).name)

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
