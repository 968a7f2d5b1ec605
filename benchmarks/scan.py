"""A mirror's scan of many whole copies, beside a plain client that sends the same requests."""

import asyncio
import itertools
import time

import aiohttp
import uvloop

from benchmarks import population
from benchmarks.instruments import load
from kuik.cli.demo.processes import wait_until
from tests.support import images
from tests.support.lab import Lab, metric
from tests.support.objects import CLUSTER_ID, mirror, pod
from tests.support.registries import Crane

LAYERS = 10
IMAGES_PER_POD = 50
INTERVAL = 5


def whole_copies(sandbox, tiny):
    """Each image has a repository of its own, so no blob's answer can be reused."""
    count = IMAGES_PER_POD if tiny else population.IMAGES
    lab, destination = Lab(sandbox), Crane(sandbox)
    lab.choose_id(CLUSTER_ID)
    lab.config.write_text(f"mirror: {{destinationScan: {{interval: {INTERVAL}s}}}}")
    built = images.image(*(images.layer() for _ in range(LAYERS)))
    paths = [f"m/{population.ORIGIN.replace(':', '_')}/app{number}" for number in range(count)]
    tag = f"1_{CLUSTER_ID}"
    # This registry keeps one set of blobs for all repositories.
    destination.remote.push(f"{paths[0]}:{tag}", built)
    for path in paths:
        url = f"{destination.url}/v2/{path}/manifests/{tag}"
        destination.remote.http.put(url, data=built.body, headers={"Content-Type": built.media_type}).raise_for_status()
    for first in range(0, count, IMAGES_PER_POD):
        origins = (f"{population.ORIGIN}/app{number}:1" for number in range(first, first + IMAGES_PER_POD))
        lab.create(pod(*origins, name=f"p{first}"))
    reconciler = lab.spawn("reconciler", "--log-level=info").wait_until_ready()
    started = time.time()
    lab.create(mirror(path=f"{destination.host}/m"))
    ends = [started]
    for _ in range(2 if tiny else 5):
        ends.append(end_of_next_scan(reconciler, ends[-1]))
    assert metric(reconciler, "kuik_images_checked", reference="copy", state="available") == count
    reconciler.child.stop(15)
    parts = [("GET", f"manifests/{tag}"), ("HEAD", f"manifests/{built.digest}"), ("GET", "tags/list?n=1000")]
    parts += [("HEAD", f"blobs/{blob}") for blob in built.blobs]
    requests = [(method, f"{destination.url}/v2/{path}/{part}", None) for path in paths for method, part in parts]
    figures = {
        "a Go client, the requests alone": [count * len(parts) / load(lab, requests)[0] for _ in ends[2:]],
        "aiohttp, the requests alone": [uvloop.run(seconds_with_aiohttp(requests))],
        "kuik": [end - before - INTERVAL for before, end in itertools.pairwise(ends[1:])],
        "kuik, the first, with its records": [ends[1] - started],
    }
    yield f"A scan of {count} images of {LAYERS} layers: seconds", figures


async def seconds_with_aiohttp(requests):
    """kuik's HTTP library with nothing around it, which is as fast as kuik could get."""
    remaining, started = iter(requests), time.monotonic()

    async def send_some(session):
        for method, url, _ in remaining:
            async with session.request(method, url, raise_for_status=True) as answer:
                await answer.read()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(send_some(session) for _ in range(16)))
    return time.monotonic() - started


def end_of_next_scan(reconciler, after):
    def end():
        stamp = metric(reconciler, "kuik_mirror_self_checked_timestamp_seconds")
        return stamp if stamp and stamp > after else None

    return wait_until("a scan has ended", end, timeout=600, pause=1)
