"""One cluster: a real API server, kuik's processes behind a gate, and pods that come and go."""

import collections
import contextlib
import itertools
import ssl
import threading
import time
from typing import NamedTuple

from kuik.cli.demo.kuik_processes import register_webhook, webhook_flags
from kuik.cli.demo.processes import free_port
from kuik.cluster.api import ApiError
from kuik.documents.timestamps import format_time
from kuik.images.naming import copy_name
from kuik.images.reference import parse_reference
from kuik.runtime.pki import KeyPair
from tests.chaos.gates import Gate
from tests.chaos.registries import TEAM_PASSWORD
from tests.chaos.tenants import NAMESPACES, OWNER
from tests.support.front import context_of
from tests.support.lab import Lab, metric, path_of
from tests.support.objects import auth, mirror, monitor, pod, pull_secret, running, secret, selector
from tests.support.programs import program

INTERVAL, TTL, PODS_PER_IMAGE = 5, 1, 2
CONCURRENCY = 2
CONFIG = """\
registries: {{default: {{copy: {{{pace}}}, check: {{interval: {interval}s}}}}}}
mirror: {{destinationScan: {{interval: 5s}}}}
webhook: {{availabilityCheck: {{activeCheckCache: {{ttl: {ttl}s}}}}}}
tls: {{"{secure}": {{caSecretRef: {{name: origin-ca}}}}}}
"""
ROLES = {"webhook": "webhook", "syncer": "secret-syncer", "reconciler-1": "reconciler", "reconciler-2": "reconciler"}


class Running(NamedTuple):
    manifest: dict
    since: float


class Cluster:
    is_bundled = False

    def __init__(self, world, sandbox, cluster_id, settings):
        self.settings = settings
        self.world, self.id, self.lab = world, cluster_id, Lab(sandbox)
        lab = self.lab
        lab.choose_id(cluster_id)
        for name in sorted({*NAMESPACES} - {"default"}):
            lab.namespace(name)
        pair = KeyPair(*((lab.certificates / name).read_text() for name in ("tls.crt", "tls.key")))
        self.gate = Gate(lab.url, context_of(pair), ssl.create_default_context(cadata=lab.ca.certificate))
        self.clock = sandbox.write("clock", "+0")
        self.processes, self.wanted = {}, []
        self.pods = collections.defaultdict(collections.deque)
        """By origin, oldest first."""
        self.admitted = self.rerouted = 0
        self.api_is_up = threading.Lock()
        """Held while the harness talks to the API server, and by whoever restarts it."""
        self._kubeconfig = lab.write_kubeconfig("kuik", lab.token, f"https://{self.gate.host}")
        self._webhook_port, self._numbers = free_port(), itertools.count()
        self._webhook_flags = webhook_flags(lab.write_certificates("webhook"), self._webhook_port)

    def install(self):
        lab = self.lab
        self.configure()
        self.store_ca(lab.create)
        self.create_mirrors()
        self.monitor = monitor(podSelector=selector(mirror="busy"), unusedImageRetention="1s")
        lab.create(self.monitor)
        for role in ROLES:
            self.start(role)
        for process in self.processes.values():
            process.wait_until_ready()
        register_webhook(lab, self._webhook_port)

    def create_mirrors(self):
        lab, host = self.lab, self.world.destination.host
        self.store_password(lab.create)
        access = {"manage": auth("mirror"), "pull": auth("mirror")}
        self.mirror = mirror(
            "busy", f"{host}/busy", podSelector=selector(mirror="busy"), **self.settings.spec(**access)
        )
        # A day is less than the clock's jumps, and more than any run.
        destination = access | {"layout": self.settings.layout}
        self.archive = mirror("archive", f"{host}/archive", destination, cleanup={"retention": "24h"})
        self.archive["spec"]["podSelector"] = selector(mirror="archive")
        for item in (self.mirror, self.archive):
            lab.create(item)
        if self is self.world.tenancy.cluster:
            self._create_tenants_mirror()

    def _create_tenants_mirror(self):
        """Every namespace that it selects has its login all the time."""
        host = self.world.destination.host
        spec = self.settings._replace(attaches_to_all_pods=True).spec(manage=auth("team"), pull=auth("team"))
        if self.settings.private_images == "OneNamespace":
            spec["namespaceSelector"] = selector(**{"kubernetes.io/metadata.name": OWNER})
        self.lab.create(pull_secret("team", {host: TEAM_PASSWORD}))
        self.lab.create(
            mirror("team", f"{host}/team", podSelector=selector(mirror="team"), **spec | self.settings.sharing)
        )

    @property
    def is_adaptive(self):
        return self.settings.is_adaptive

    @property
    def copies_at_once(self):
        return CONCURRENCY if self.is_adaptive else 1

    def configure(self, interval=INTERVAL):
        self.lab.config.write_text(self.config_text(interval))

    def config_text(self, interval):
        pace = f"mode: Adaptive, concurrency: {CONCURRENCY}" if self.is_adaptive else f"interval: {interval}s"
        return CONFIG.format(pace=pace, interval=interval, ttl=TTL, secure=self.world.origins[1].host)

    def node_secret(self):
        """Returns the pull Secret with which a node pulls the copies."""
        return self.lab.get(pull_secret("mirror", {}))

    def pod_options(self, origin):
        """Returns what a pod of an image has besides its name and labels."""
        return {}

    def image_for(self, origin):
        """Returns the image that a new pod would get."""
        return self.lab.image_for(origin, labels={"mirror": "busy"}, **self.pod_options(origin))

    def store_password(self, write):
        write(pull_secret("mirror", {self.world.destination.host: self.world.destination.password}))

    def store_ca(self, write):
        write(secret("origin-ca", {"ca.crt": self.world.origins[1].ca.certificate}))

    def replace(self, item):
        with self.api_is_up:
            self.lab.replace(item)

    def start(self, role):
        environment = {
            "LD_PRELOAD": str(program("faketime").parents[1] / "lib/faketime/libfaketimeMT.so.1"),
            "FAKETIME_TIMESTAMP_FILE": str(self.clock),
            "FAKETIME_CACHE_DURATION": "1",
            "DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
        flags = self._webhook_flags if role == "webhook" else ["--leader-elect"]
        self.processes[role] = self.lab.spawn(
            ROLES[role], "--log-level=info", *flags, kubeconfig=self._kubeconfig, environment=environment
        )

    def role_of(self, process):
        return next(role for role, each in self.processes.items() if each is process)

    def leader(self):
        roles = [role for role in ROLES if role.startswith("reconciler")]
        return next((role for role in roles if metric(self.processes[role], "kuik_leader")), None)

    def churn(self):
        """One more pod of each wanted image, and one fewer."""
        for origin in list(self.wanted):
            self.add_pod(origin, "busy")
        for origin in list(self.pods):
            self.remove_pods(origin, PODS_PER_IMAGE if origin in self.wanted else 0)

    def add_pod(self, origin, mirror_name):
        manifest = pod(
            origin, name=f"p{next(self._numbers)}", labels={"mirror": mirror_name}, **self.pod_options(origin)
        )
        with self.api_is_up:
            asked = time.monotonic()
            try:
                manifest = self.lab.create(manifest)
            except ApiError as error:
                return self.world.violations.append(f"{self.id}: a pod of {origin} was denied: {error}")
            image = manifest["spec"]["containers"][0]["image"]
            self.report_running(manifest, origin)
        self.admitted += 1
        self.pods[origin].append(Running(manifest, time.monotonic()))
        if image != origin:
            self.rerouted += 1
            self.world.note_rewrite(origin, image, asked)
        return None

    def report_running(self, manifest, origin):
        """Does what a kubelet would. The caller holds `api_is_up`."""
        digest = self.world.digest_of(origin, manifest["spec"]["containers"][0]["image"])
        with contextlib.suppress(ApiError):
            status = running(manifest, digest, format_time(time.time()))
            self.lab.request("PUT", f"{path_of(manifest)}/{manifest['metadata']['name']}/status", status)

    def delete_pod(self, manifest):
        with self.api_is_up, contextlib.suppress(ApiError):
            self.lab.delete(manifest)

    def remove_pods(self, origin, leave):
        pods = self.pods[origin]
        while len(pods) > leave:
            # The image has been needed for as long as it has had any pod.
            oldest = pods.popleft()
            if pods:
                pods[0] = pods[0]._replace(since=oldest.since)
            self.delete_pod(oldest.manifest)
        if not pods:
            del self.pods[origin]

    def copy_of(self, origin, mirror_name="busy"):
        host = self.world.destination.host
        path = host if self.is_bundled else f"{host}/{mirror_name}"
        return str(copy_name(parse_reference(origin), path, self.id, is_flat=self.settings.layout == "Flat").stored)
