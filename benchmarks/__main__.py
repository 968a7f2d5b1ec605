"""`python -m benchmarks [--tiny] [NAME...]` runs each piece of work beside its peers, in turns."""

import argparse

from benchmarks import (
    admission,
    copying,
    door,
    election,
    growth,
    hostile,
    listing,
    protection,
    proxy,
    quota,
    records,
    scale,
    scan,
    secrets,
    store,
)
from benchmarks.measuring import show
from kuik.cli.demo.processes import Sandbox
from tests.support.programs import program

BENCHMARKS = {
    "protect": protection.whole_cluster,
    "local": protection.local_host,
    "quota": quota.one_week,
    "cached": admission.cached,
    "pods": admission.through_the_api_server,
    "silent": admission.silent_hosts,
    "far": admission.far_registry,
    "tenants": admission.tenants,
    "holds": hostile.loop_holds,
    "manifests": hostile.large_manifests,
    "growth": growth.ten_times,
    "images": copying.small_images,
    "scale": scale.many_pods,
    "counting": scale.start_up,
    "scan": scan.whole_copies,
    "listing": listing.many_copies,
    "records": records.ten_times,
    "copy": copying.large_image,
    "layer": copying.large_layer,
    "proxy": proxy.pull,
    "store": store.eight_pulls,
    "collection": store.collection,
    "door": door.at_its_limits,
    "secrets": secrets.injection,
    "attach": secrets.attachment,
    "election": election.takeover,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
parser.add_argument("--tiny", action="store_true", help="only show that it still works")
options = parser.parse_args()
if unknown := set(options.names) - BENCHMARKS.keys():
    parser.error(f"no benchmark is called {unknown.pop()}")
for name in options.names or BENCHMARKS:
    with Sandbox(program("crane").parent) as sandbox:
        for title, samples in BENCHMARKS[name](sandbox, options.tiny):
            show(title, samples)
