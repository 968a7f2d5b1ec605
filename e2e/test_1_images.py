"""`kuik images` on a mirror that the reconciler fills."""

import json
import subprocess
import sys

from e2e import layers
from e2e.cluster import until
from tests.support.programs import program


def test_images_follows_a_copy_from_its_first_pod_to_its_retention(cluster):
    def listed(*flags):
        ran = subprocess.run([sys.executable, "-m", "kuik", "images", *flags], capture_output=True, text=True)
        print(ran.stdout, ran.stderr)
        return ran

    def held(*fields):
        (image,) = json.loads(listed("-o", "json").stdout)["mirrors"][0]["images"]
        return tuple(image[field] for field in fields)

    origin, destination = cluster.registry(), cluster.registry()
    built = origin.remote.push("app:1", layers.sleeper())
    image, resource = f"{origin.host}/app:1", cluster.mirror(destination)
    pod = cluster.pod(image)
    cluster.create(resource)
    cluster.run(pod)
    cluster.await_copies(resource)
    copy, digest, *facts = held("copy", "digest", "origin", "platforms", "pods", "whole", "outdated", "lastCopy")
    assert facts == [image, [f"linux/{layers.ARCHITECTURE}"], 1, True, False, False]
    assert cluster.sandbox.run(program("crane"), "digest", "--insecure", copy).strip() == digest

    origin.remote.delete("app", built.digest)
    cluster.delete(pod)
    until(lambda: cluster.status(resource).get("pendingDeletion"))
    assert held("pods", "whole", "lastCopy", "dueForDeletion") == (0, True, True, False)

    destination.lose_blob(copy.partition("/")[2].partition(":")[0], list(built.blobs)[-1])
    ran = listed("--verify")
    assert (ran.returncode, "broken, LAST COPY" in ran.stdout) == (1, True)
    assert max(map(len, ran.stdout.splitlines())) <= 100
