"""`python -m benchmarks.install` times `helm install` until the `protect` set is protected, on two real nodes."""

import os
import sys
import time

from benchmarks.instruments import go_tool
from benchmarks.measuring import show
from benchmarks.protection import publish_images
from e2e import bundled
from e2e.cluster import NAMESPACE, Cluster
from e2e.local import cluster as local_cluster
from kuik.cli.demo.processes import Sandbox, wait_until
from tests.support.programs import program


def measure(sandbox):
    cluster = Cluster(sandbox)
    cluster.new_namespace(NAMESPACE)
    with publish_images(sandbox, tiny=False, address=cluster.address) as digests:
        cluster.create(*map(cluster.waiting_pod, digests))
        bundled.offer_volume(cluster, bundled.new_folder())
        os.sync()

        def protected():
            return {each["origin"]: each["content"]["digest"] for each in cluster.records() if each.get("protected")}

        started = time.monotonic()
        bundled.helm_install(cluster)
        wait_until("an image is protected", protected, timeout=600, pause=1)
        first = time.monotonic() - started
        wait_until("all are", lambda: protected() == digests, timeout=900, pause=2)
        seconds = {"all": [time.monotonic() - started], "the first": [first]}
    show(f"From `helm install` to {len(digests)} images protected: seconds", seconds)


if "E2E_IMAGE" not in os.environ:
    go_tool()  # Inside the cluster's network, nothing can be fetched.
    sys.exit(local_cluster.run(2, [sys.executable, "-m", "benchmarks.install"]))
with Sandbox(program("kubectl").parent) as box:
    measure(box)
