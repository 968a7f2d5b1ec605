"""`python -m tests.chaos` injects faults into clusters, and checks from outside that kuik keeps its promises."""

import argparse
import contextlib
import itertools
import logging
import os
import random
import shutil
import sys

from tests.chaos import campaign, faults, soak
from tests.chaos.bundled_world import BundledWorld
from tests.chaos.virtual import campaign as virtual_campaign
from tests.chaos.world import World

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the settings and the faults")
parser.add_argument("--faults", type=int, default=300, help="how many must strike")
parser.add_argument("--minutes", type=float, default=180, help="no round starts after this")
parser.add_argument("--short", action="store_true", help="leave out the fault that lasts minutes")
parser.add_argument("--only", action="append", default=[], metavar="FAULT", help="play it in every round")
parser.add_argument("--patience", type=float, default=300, metavar="SECONDS", help="how long converging may take")
parser.add_argument("--soak", type=float, metavar="MINUTES", help="watch memory, sockets and tasks instead")
parser.add_argument("--destination", choices=campaign.DESTINATIONS, help="play on this kind alone")
parser.add_argument("--virtual", action="store_true", help="run in memory on a virtual clock, one seed after another")
parser.add_argument("--trace", metavar="TEXT", help="with --virtual: print each request, record and log line with it")
parser.add_argument("--give-up", type=int, default=20, metavar="N", help="after N violations, or failed histories")
parser.add_argument("--logs", metavar="FOLDER", help="keep the processes' logs there")
options = parser.parse_args()

logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns of each write to a connection that a fault broke.
if options.virtual and os.environ.get("PYTHONHASHSEED") != "0":
    # The order of a set would otherwise differ from run to run.
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
destinations = [options.destination] if options.destination else campaign.DESTINATIONS
if options.virtual:
    sys.exit(not virtual_campaign.run(options.seed, options.faults, destinations, options.give_up, options.trace))


@contextlib.contextmanager
def world_of(seed):
    """Even seeds have an outside registry, and odd ones the bundled one, unless the kind is given."""
    kind = {"outside": World, "bundled": BundledWorld}[destinations[seed % len(destinations)]]
    print(f"Seed {seed}, on {kind.kind}")
    with kind(random.Random(seed), options.patience) as world:
        try:
            yield world
        finally:
            only_logs = shutil.ignore_patterns("*.etcd", "*.key", "*.csv", "*.kubeconfig")
            for cluster in world.clusters if options.logs else ():
                folder = f"{options.logs}/{seed}-{cluster.id}"
                shutil.copytree(cluster.lab.sandbox.folder, folder, ignore=only_logs, dirs_exist_ok=True)


if options.soak:
    destinations = destinations[:1]
    with world_of(options.seed) as world:
        sys.exit(not soak.run(world, options.soak))
leave_out = [faults.CUT_OFF] if options.short else []
worlds = map(world_of, itertools.count(options.seed))
sys.exit(not campaign.run(worlds, options.faults, options.minutes, leave_out, options.only, options.give_up))
