"""Two clusters that share two origins and one destination."""

import collections
import concurrent.futures
import contextlib
import threading
import time
import weakref

from kuik.cli.demo.processes import Sandbox, wait_until
from tests.chaos import checks, faults, rules, settings
from tests.chaos.clusters import TTL, Cluster
from tests.chaos.registries import Destination, MeteredOrigin, Origin
from tests.chaos.sockets import client_socket, sockets_of
from tests.chaos.tenancy import Tenancy
from tests.support import images
from tests.support.programs import program

# Two reads may come close together at any pace, so it takes three to show a missing one.
IMAGES_PER_ORIGIN, WANTED_PER_ORIGIN = 7, 3


class World(contextlib.ExitStack):
    kind = "an outside registry"
    cluster_faults = faults.OF_A_CLUSTER
    destination_faults = (faults.OF_THE_DESTINATION,)
    """Each round plays one fault of each table."""
    faults_at_once = faults.AT_ONCE

    def __init__(self, random, patience):
        super().__init__()
        self.patience = patience
        self.random, self.violations, self.clusters = random, [], []
        self.digests, self.archived, self.data_losses = {}, set(), 0
        self.steady = []
        """The images that stay wanted in every round."""
        self.tally = collections.Counter()
        """What the faults have hit, for the report."""
        self.published = collections.defaultdict(dict)
        """By origin and digest, every image that its tag has named."""
        self._callers, self._stopping = weakref.WeakKeyDictionary(), threading.Event()
        # A child dies with the thread that started it, so these threads stay.
        self.threads = concurrent.futures.ThreadPoolExecutor(12)

    def build(self):
        self.sandbox = self._new_sandbox()
        self._start_servers()
        self.tenancy = Tenancy(self, self.clusters[0])
        for origin in self.origins:
            for number in range(IMAGES_PER_ORIGIN):
                built = self.publish(origin, f"app{number}:1")
                if len(self.digests) == 1:
                    self.archived_blobs = sorted(blob for each in built.everything() for blob in each.blobs)
        for cluster in self.clusters:
            cluster.install()
        self.tenancy.install()
        self._churning = [self.threads.submit(self._churn, cluster, 0.5) for cluster in self.clusters]
        self._churning.append(self.threads.submit(self._churn, self.tenancy, 3))
        self.callback(concurrent.futures.wait, self._churning)
        self.callback(self._stopping.set)

    def _start_servers(self):
        self.origins = [MeteredOrigin(self, secure=False), Origin(self, secure=True)]
        self.destination = Destination(self)
        drawn = zip(("east", "west"), settings.of_two_clusters(self.random), strict=True)
        self.clusters = [Cluster(self, self._new_sandbox(), *each) for each in drawn]

    def warm_up(self):
        """Fills the archive mirrors, whose tags no fault may cost, and the others. Returns what went wrong."""
        for cluster in self.clusters:
            origin = next(iter(self.digests))
            cluster.add_pod(origin, "archive")
            cluster.pods.clear()
            self.archived.add(cluster.copy_of(origin, "archive"))
        wait_until(
            "the archives are filled", lambda: self.violations or self.archived <= checks.stored_tags(self), pause=0.5
        )
        for cluster in self.clusters:
            cluster.lab.request("DELETE", "/api/v1/namespaces/default/pods?labelSelector=mirror%3Darchive")
        self.rotate()
        return checks.settle(self)

    def publish(self, origin, name):
        built, image = images.multi_arch(), f"{origin.host}/{name}"
        origin.tops.add(built.digest)
        self.published[image][built.digest] = built
        origin.registry.remote.push(name, built)
        self.digests[image] = built.digest
        return built

    def was_published(self, digest):
        return any(digest in each for each in list(self.published.values()))

    def _new_sandbox(self):
        return self.enter_context(Sandbox(program("crane").parent))

    def _churn(self, owner_of_pods, pause):
        while not self._stopping.wait(pause):
            owner_of_pods.churn()

    def check_harness(self):
        for churning in self._churning:
            if churning.done():
                churning.result()

    def rotate(self):
        """Each cluster takes other images, which makes it copy and delete. Both often take the same."""
        for cluster in self.clusters:
            taken = {*cluster.wanted, *self.steady}
            cluster.wanted = self.steady + [
                image
                for origin in self.origins
                for image in self.random.sample(
                    [each for each in self.digests if each.startswith(origin.host) and each not in taken],
                    WANTED_PER_ORIGIN,
                )
            ]

    def reconciler_of(self, request):
        """The cluster and the process at the other end of a connection, if it is a reconciler."""
        if request.transport is not None and request.transport not in self._callers:
            client = client_socket(*(request.transport.get_extra_info(end)[1] for end in ("peername", "sockname")))
            self._callers[request.transport] = next(
                (
                    (cluster, process)
                    for cluster in self.clusters
                    for role, process in list(cluster.processes.items())
                    if role.startswith("reconciler") and client in sockets_of(process.child.popen.pid)
                ),
                None,
            )
        return request.transport and self._callers.get(request.transport)

    def note_loss(self, reference, by):
        running = {by.copy_of(origin): pods[0].since for origin, pods in list(by.pods.items()) if pods}
        if problem := rules.wrong_with_loss(reference, by.id, running, self.archived, time.monotonic()):
            self.violations.append(problem)

    def digest_of(self, origin, image):
        """What a node that pulls the image now would run."""
        probes = self.destination.probes[image]
        return probes[-1][1] if image != origin and probes else self.digests[origin]

    def note_rewrite(self, origin, image, asked):
        probes = self.destination.probes[image][-200:]
        if not rules.was_pullable(probes, self.published[origin], asked, time.monotonic(), TTL):
            self.violations.append(f"a pod was sent to {image}, which no recent probe had found")
