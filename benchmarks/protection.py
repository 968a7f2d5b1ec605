"""How long the real reconciler takes to fill a mirror in Adaptive mode, beside tools that copy the same images."""

import contextlib
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.instruments import Relay
from benchmarks.measuring import timed
from benchmarks.scale import peak_mib
from kuik.cli.demo.processes import wait_until
from tests.support import images
from tests.support.lab import Lab, metric
from tests.support.objects import CLUSTER_ID, copy_of, mirror, pod
from tests.support.programs import program
from tests.support.registries import Distribution, TokenServer
from tests.support.simulation import ADAPTIVE

AT_ONCE = 4
MIB = 2**20


class Race:
    """Has each contender copy the same images to an empty registry, and checks every digest afterwards."""

    def __init__(self, sandbox, digests):
        self.sandbox = sandbox
        self.digests = digests
        """By reference."""
        self.by_host = {}
        for reference in digests:
            self.by_host.setdefault(reference.partition("/")[0], []).append(reference)
        self.lab = Lab(sandbox)
        self.lab.choose_id(CLUSTER_ID)
        self.lab.config.write_text(ADAPTIVE)
        for number, reference in enumerate(digests):
            self.lab.create(pod(reference, name=f"p{number}"))
        self.since_lease = []
        self.peak_rss = []

    def run(self, contenders, rounds):
        seconds = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, copy_all in contenders.items():
                target = Distribution(self.sandbox)
                os.sync()
                seconds[name].append(copy_all(f"{target.host}/m"))
                for reference, digest in self.digests.items():
                    path, _, tag = copy_of(reference, "m").partition(":")
                    assert target.remote.digest(path, tag) == digest, f"{name} did not copy {reference}"
                target.child.stop()
                shutil.rmtree(target.config.parent)
        return seconds

    def kuik(self, path):
        """Returns the seconds from the first copy's start, which is 10 s after the Lease, to the last one's end."""
        subject = self.lab.create(mirror(path=path))
        reconciler = self.lab.spawn("reconciler", "--log-level=info", "--leader-elect")
        wait_until("it leads", lambda: '"became the leader"' in reconciler.child.log.read_text(), pause=0.01)
        leading = time.monotonic()
        wait_until(
            "all is copied",
            lambda: reconciler.child.log.read_text().count('"copied an image"') == len(self.digests),
            timeout=900,
            pause=0.05,
        )
        copied = time.monotonic()
        available = {"reference": "copy", "state": "available"}
        wait_until("it says so", lambda: metric(reconciler, "kuik_images_checked", **available) == len(self.digests))
        self.since_lease.append(copied - leading)
        self.peak_rss.append(peak_mib(reconciler))
        reconciler.child.stop(15)
        self.lab.replace(subject | {"metadata": {"name": "prod", "finalizers": None}, "status": {}})
        self.lab.delete(subject)
        return copied - leading - 10

    def crane(self, path):
        def copy_from(references):
            pairs = "\n".join(f"{each} {copy_of(each, path)}" for each in references)
            self._run(["xargs", f"-P{AT_ONCE}", "-L1", program("crane"), "copy"], pairs)

        return self._on_each_host(copy_from)

    def skopeo(self, path):
        """`skopeo sync` takes one image at a time, so it is started four times for each host."""

        def sync(references):
            host = references[0].partition("/")[0]
            names = "".join(f"    {each.partition('/')[2].partition(':')[0]}: ['1']\n" for each in references)
            listing = self.sandbox.write(
                f"sync-{hash(references[0])}.yaml", f"'{host}':\n  tls-verify: false\n  images:\n{names}"
            )
            flags = ("--all", "--preserve-digests", "--dest-tls-verify=false", f"--append-suffix=_{CLUSTER_ID}")
            ends = ("--src=yaml", "--dest=docker", listing, f"{path}/{host.replace(':', '_')}")
            self._run([program("skopeo"), "--insecure-policy", "sync", *flags, *ends])

        def copy_from(references):
            with ThreadPoolExecutor(AT_ONCE) as threads:
                list(threads.map(sync, filter(None, (references[first::AT_ONCE] for first in range(AT_ONCE)))))

        return self._on_each_host(copy_from)

    def _on_each_host(self, copy_from):
        with ThreadPoolExecutor(len(self.by_host)) as threads:
            return timed(lambda: list(threads.map(copy_from, self.by_host.values())))

    def _run(self, command, text=""):
        result = subprocess.run(command, input=text, text=True, capture_output=True, env=self.sandbox.environment)
        assert result.returncode == 0, result.stderr[-2000:]


@contextlib.contextmanager
def publish_images(sandbox, tiny, address="127.0.0.1"):
    """Gives the digests of 300 images, by reference.

    Each has one of ten base layers of 30 MiB, one of 30 runtimes of 10 MiB, and 8 MiB of its own.
    """
    with contextlib.closing(TokenServer()) as tokens:
        tokens.users[""] = {"pull"}
        # By name, since crane refuses a token server at another loopback address.
        name = address.replace("127.0.0.1", "localhost")
        tokens.realm = f"http://{name}:{Relay(sandbox, f'127.0.0.1:{tokens.port}', address).port}/token"
        source = Distribution(sandbox, tokens=tokens)
        hosts = [Relay(sandbox, source.host, address).host for _ in range(5)]
        unit = 100 if tiny else MIB
        bases = [images.layer(30 * unit, compression=0) for _ in range(10)]
        runtimes = [images.layer(10 * unit, compression=0) for _ in range(30)]
        digests = {}
        for number in range(5 if tiny else 300):
            kind = number // len(hosts)
            built = images.image(bases[kind % 10], runtimes[kind % 30], images.layer(8 * unit, compression=0))
            digests[f"{hosts[number % len(hosts)]}/app{number}:1"] = source.remote.push(f"app{number}:1", built).digest
        yield digests


def whole_cluster(sandbox, tiny):
    with publish_images(sandbox, tiny) as digests:
        race = Race(sandbox, digests)
        seconds = race.run({"kuik": race.kuik, "crane": race.crane, "skopeo sync": race.skopeo}, 1 if tiny else 2)
    copying = seconds.pop("kuik")
    title = f"Protect {len(digests)} images of 5 hosts"
    yield (
        f"{title}: seconds",
        {"kuik, from the Lease": race.since_lease, "kuik, from its first copy": copying} | seconds,
    )
    yield f"{title}: peak RSS in MiB", {"kuik": race.peak_rss}


def local_host(sandbox, tiny):
    source = Distribution(sandbox)
    digests = {
        f"{source.host}/app{number}:1": source.remote.push(
            f"app{number}:1", images.image(images.layer(50_000), images.layer(5000))
        ).digest
        for number in range(2 if tiny else 120)
    }
    race = Race(sandbox, digests)
    seconds = race.run({"crane": race.crane, "kuik": race.kuik}, 1 if tiny else 5)
    yield f"{len(digests)} small images of one local host, from the first copy to the last: seconds", seconds
