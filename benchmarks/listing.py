"""`kuik images --verify` on a full mirror, beside crane, which lists the same tags and asks for their blobs."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from benchmarks import population
from benchmarks.measuring import KUIK, timed
from tests.support import images
from tests.support.lab import Lab
from tests.support.objects import CLUSTER_ID, copy_of, mirror, pod
from tests.support.programs import program
from tests.support.registries import Crane

TAGS, IMAGES_PER_POD, AT_ONCE = 5, 50, 16


def many_copies(sandbox, tiny):
    """Each repository has five tags. An image has a base layer of ten, its repository's layer, and two of its own."""
    count = 2 * TAGS if tiny else int(os.environ.get("KUIK_IMAGES", population.IMAGES))
    lab, origin, destination = Lab(sandbox), Crane(sandbox), Crane(sandbox)
    lab.choose_id(CLUSTER_ID)
    path = f"{destination.host}/m"
    origins = [f"{origin.host}/app{number // TAGS}:{number % TAGS}" for number in range(count)]
    copies = [copy_of(each, path) for each in origins]
    bases = [images.layer() for _ in range(10)]
    shared = [images.layer() for _ in range(0, count, TAGS)]
    for number, (source, copy) in enumerate(zip(origins, copies, strict=True)):
        built = images.image(bases[number // TAGS % 10], shared[number // TAGS], images.layer(), images.layer())
        destination.remote.push(copy.partition("/")[2], built)
        # The origin is only asked for the manifest.
        origin.remote.push(source.partition("/")[2], images.Built(built.body, built.media_type))
    for first in range(0, count, IMAGES_PER_POD):
        lab.create(pod(*origins[first : first + IMAGES_PER_POD], name=f"p{first}"))
    lab.create(mirror(path=path))

    def run(*command, text=""):
        ran = subprocess.run(command, input=text, text=True, capture_output=True, env=sandbox.environment)
        assert ran.returncode == 0, ran.stderr[-2000:]
        return ran.stdout

    def kuik(*flags):
        report = json.loads(run(KUIK, "images", "--verify", f"--kubeconfig={lab.kubeconfig}", "-o", "json", *flags))
        assert report["totals"]["whole"] == count
        assert {each["lastCopy"] for each in report["mirrors"][0]["images"]} == {None if flags else False}

    def crane():
        def check(repository):
            tags = run(program("crane"), "ls", "--full-ref", repository).split()
            return [run(program("crane"), "validate", "--fast", "--remote", each) for each in tags]

        with ThreadPoolExecutor(AT_ONCE) as threads:
            assert sum(map(len, threads.map(check, {each.rpartition(":")[0] for each in copies}))) == count

    contenders = {"crane ls, validate --fast": crane, "kuik": kuik, "kuik --no-sources": lambda: kuik("--no-sources")}
    seconds = {name: [] for name in contenders}
    for _ in range(1 if tiny else 3):
        for name, work in contenders.items():
            seconds[name].append(timed(work))
    yield f"List and check {count} copies of 4 layers: seconds", seconds
