"""Rounds of faults. In each, every cluster, an origin, the tenants and the destination get their own."""

import collections
import random as randomness
import time

from tests.chaos import checks, faults, tenancy

DESTINATIONS = ("outside", "bundled")
FAULTS_PER_WORLD = 50


def prepare(world):
    """Builds the world, and returns what went wrong before any fault."""
    world.build()
    return world.warm_up()


def deck(random, names):
    """Every fault comes once before any comes again."""
    while True:
        yield from random.sample(sorted(names), len(names))


def play_round(world, plays):
    """Returns the names of the faults that struck, what went wrong, and the seconds until all had converged."""

    def play(name, fault, target, random):
        time.sleep(0 if name in world.faults_at_once else random.uniform(0, 10))
        return fault(target, random)

    world.rotate()
    running = [(each[0], world.threads.submit(play, *each, randomness.Random(world.random.random()))) for each in plays]
    struck = [name for name, outcome in running if outcome.result()]
    ended = time.monotonic()
    return struck, checks.settle(world), time.monotonic() - ended


def rounds(world, of_a_cluster, only=()):
    """A table that has one of the faults in `only` plays no other."""
    tables = (of_a_cluster, faults.OF_AN_ORIGIN, tenancy.FAULTS, *world.destination_faults)
    tables = [{name: table[name] for name in only if name in table} or table for table in tables]
    of_clusters, of_origins, of_tenants, *of_destination = (deck(world.random, table) for table in tables)
    everything = collections.ChainMap(*tables)
    while True:
        targets = [(next(of_clusters), cluster) for cluster in world.clusters]
        targets += [(next(of_origins), world.random.choice(world.origins)), (next(of_tenants), world.tenancy)]
        targets += [(next(each), world.destination) for each in of_destination]
        yield play_round(world, [(name, everything[name], target) for name, target in targets])


class Report:
    """What the worlds of one campaign have shown."""

    def __init__(self):
        self.problems = []
        self.outcomes = collections.defaultdict(list)
        """By fault: whether all held in each of its rounds, and the seconds until that had converged."""
        self.tally = collections.Counter()

    @property
    def tried(self):
        return sum(map(len, self.outcomes.values()))

    def add_round(self, struck, found, seconds):
        verdict = "FAILED" if found else "held"
        print(f"{verdict}, converged in {seconds:3.0f} s: {'; '.join(struck)}", *found, sep="\n  ")
        self.problems += found
        for name in struck:
            self.outcomes[name].append((not found, seconds))

    def show(self, count):
        print(f"\n{'Fault':50}{'Tried':>6}{'Held':>6}  Slowest convergence")
        for name, outcomes in sorted(self.outcomes.items()):
            held, slowest = sum(ok for ok, _ in outcomes), max(seconds for _, seconds in outcomes)
            print(f"{name:50}{len(outcomes):6}{held:6}  {slowest:.0f} s")
        print(f"\n{self.tried} faults of {count}, {len(self.problems)} violations.")
        for what, times in sorted(self.tally.items()):
            print(f"{times:6} {what}")


def _play_world(world, report, leave_out, only, is_over):
    problems = prepare(world)
    for cluster in world.clusters:
        print(f"{cluster.id} has {cluster.settings}")
    if problems:
        print("FAILED before any fault:", *problems, sep="\n  ")
        report.problems += problems
        return
    first = report.tried
    chosen = {name: fault for name, fault in world.cluster_faults.items() if name not in leave_out}
    for struck, found, seconds in rounds(world, chosen, only):
        report.add_round(struck, found, seconds)
        is_stuck = any("did not converge" in each for each in found)
        if is_over() or is_stuck or report.tried - first >= FAULTS_PER_WORLD:
            break
    report.tally += world.tally + collections.Counter(traffic(world))
    report.tally[f"faults on {world.kind}"] += report.tried - first


def run(worlds, count, minutes, leave_out, only, most_violations):
    """Plays on one world after another, each of which is a context manager. True when all held."""
    deadline = time.monotonic() + minutes * 60
    report = Report()

    def is_over():
        return report.tried >= count or time.monotonic() > deadline or len(report.problems) >= most_violations

    while not is_over():
        with next(worlds) as world:
            _play_world(world, report, leave_out, only, is_over)
    report.show(count)
    return not report.problems and report.tried >= count


def traffic(world):
    return {
        "pods": sum(each.admitted for each in world.clusters),
        "pods rerouted": sum(each.rerouted for each in world.clusters),
        "tags written": world.destination.copied,
        "tags removed": world.destination.removed,
    }
