"""What the records of a full mirror cost, at two sizes: in the commands, the webhook and the reconciler."""

import http.client
import json
import os
import time
from collections import defaultdict

from benchmarks import population
from benchmarks.instruments import load
from benchmarks.measuring import KUIK, run_measured
from benchmarks.scale import await_idle, resident_kib
from kuik.cli.demo.processes import Sandbox, wait_until
from kuik.resources.copies import RECORDS_OUT_OF_DATE
from tests.support import images
from tests.support.lab import Lab, path_of
from tests.support.objects import CLUSTER_ID, conditions, copy_of, mirror, pod, running
from tests.support.programs import program
from tests.support.registries import Crane

TAGS, IMAGES_PER_POD = 5, 2


def ten_times(sandbox, tiny):
    smaller = 2 * TAGS if tiny else population.IMAGES
    sizes = [int(os.environ["KUIK_IMAGES"])] if "KUIK_IMAGES" in os.environ else [smaller, 10 * smaller]
    tables = defaultdict(dict)
    for count in sizes:
        with Sandbox(sandbox.programs) as own:
            for title, figures in _measure(own, count, runs=1 if tiny else 3):
                tables[title][f"{count} images"] = figures
    yield from tables.items()


def _store(registry, names, built):
    """This registry keeps one set of blobs for all repositories, so only the first name needs them."""
    registry.remote.push(names[0].partition("/")[2], built)
    connection = http.client.HTTPConnection(registry.host)
    for number, name in enumerate(names):
        repository, _, tag = name.partition("/")[2].rpartition(":")
        children = [(child.digest, child) for child in built.children] if number % TAGS == 0 else []
        for identifier, each in (*children, (tag, built)):
            headers = {"Content-Type": each.media_type}
            connection.request("PUT", f"/v2/{repository}/manifests/{identifier}", each.body, headers)
            answer = connection.getresponse()
            assert answer.status == 201, answer.read()
            answer.read()


def _fill(lab, count):
    """Stores images of two platforms and four layers, and starts their pods. Returns the mirror that has them."""
    origin, destination = Crane(lab.sandbox), Crane(lab.sandbox)
    path = f"{destination.host}/m"
    origins = [f"{origin.host}/app{number // TAGS}:{number % TAGS}" for number in range(count)]
    built = images.index(
        *(images.image(*(images.layer() for _ in range(4)), architecture=each) for each in ("amd64", "arm64"))
    )
    _store(origin, origins, built)
    _store(destination, [copy_of(each, path) for each in origins], built)
    starts = range(0, count, IMAGES_PER_POD)
    pods = [pod(*origins[first : first + IMAGES_PER_POD], name=f"p{first}") for first in starts]
    load(lab, [("POST", lab.url + path_of(each), each) for each in pods], token=lab.token)
    statuses = [
        ("PUT", f"{lab.url}{path_of(each)}/{each['metadata']['name']}/status", running(each, built.digest))
        for each in pods
    ]
    load(lab, statuses, token=lab.token)
    return lab.create(mirror(path=path))


def _webhook_mib(lab):
    webhook = lab.spawn_webhook("--log-level=info").wait_until_ready()
    await_idle([webhook])
    resident = resident_kib(webhook) / 1024
    webhook.child.stop(15)
    return resident


def _measure(sandbox, count, runs):
    lab = Lab(sandbox)
    lab.config.write_text("")
    lab.choose_id(CLUSTER_ID)
    subject = _fill(lab, count)
    without_records = _webhook_mib(lab)

    def has_all_records():
        status = lab.status(subject)
        available = status.get("images", {}).get("copy", {}).get("available")
        return available == count and RECORDS_OUT_OF_DATE not in conditions(status)

    started = time.monotonic()
    reconciler = lab.spawn("reconciler", "--log-level=info")
    wait_until("every record is stored", has_all_records, timeout=3600, pause=1)
    yield "The first start checks each copy and stores its record: seconds", [time.monotonic() - started]
    await_idle([reconciler])
    yield "The reconciler's RSS: MiB", [resident_kib(reconciler) / 1024]
    yield "The webhook's RSS above that without records: MiB", [_webhook_mib(lab) - without_records]

    cluster = f"--kubeconfig={lab.kubeconfig}"
    report = json.loads(sandbox.run(KUIK, "images", cluster, "-o", "json"))
    assert [each["protected"] for each in report["mirrors"][0]["images"]] == [True] * count
    commands = {
        "kubectl get imagecopies": (program("kubectl"), "get", "imagecopies", cluster),
        "kuik status": (KUIK, "status", cluster),
        "kuik images": (KUIK, "images", cluster),
    }
    for name, command in commands.items():
        seconds, peaks, cpu = zip(*(run_measured(command, sandbox.environment) for _ in range(runs)), strict=True)
        yield f"{name}: seconds", seconds
        yield f"{name}: CPU seconds", cpu
        yield f"{name}: peak RSS in MB", peaks
