"""Rounds of faults. In each, every cluster, an origin and the destination get their own, at random moments."""

import collections
import random as randomness
import time

from tests.chaos import checks, faults

DESTINATIONS = ("outside", "bundled")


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
    tables = (of_a_cluster, faults.OF_AN_ORIGIN, *world.destination_faults)
    tables = [{name: table[name] for name in only if name in table} or table for table in tables]
    of_clusters, of_origins, *of_destination = (deck(world.random, table) for table in tables)
    everything = collections.ChainMap(*tables)
    while True:
        targets = [(next(of_clusters), cluster) for cluster in world.clusters]
        targets += [(next(of_origins), world.random.choice(world.origins))]
        targets += [(next(each), world.destination) for each in of_destination]
        yield play_round(world, [(name, everything[name], target) for name, target in targets])


def run(world, count, minutes, leave_out, only, most_violations):
    """True when all held."""
    deadline, results = time.monotonic() + minutes * 60, collections.defaultdict(list)
    problems = prepare(world)
    if problems:
        print("FAILED before any fault:", *problems, sep="\n  ")
        return False
    chosen = {name: fault for name, fault in world.cluster_faults.items() if name not in leave_out}
    for struck, found, seconds in rounds(world, chosen, only):
        print(
            f"{'FAILED' if found else 'held'}, converged in {seconds:3.0f} s: {'; '.join(struck)}", *found, sep="\n  "
        )
        problems += found
        for name in struck:
            results[name].append((not found, seconds))
        tried = sum(map(len, results.values()))
        is_hopeless = len(problems) >= most_violations or any("did not converge" in each for each in found)
        if tried >= count or time.monotonic() > deadline or is_hopeless:
            break
    print(f"\n{'Fault':50}{'Tried':>6}{'Held':>6}  Slowest convergence")
    for name, outcomes in sorted(results.items()):
        held, slowest = sum(ok for ok, _ in outcomes), max(seconds for _, seconds in outcomes)
        print(f"{name:50}{len(outcomes):6}{held:6}  {slowest:.0f} s")
    print(f"\n{tried} faults of {count}, {len(problems)} violations. {traffic(world)}")
    for what, times in sorted(world.tally.items()):
        print(f"{times:6} {what}")
    return not problems and tried >= count


def traffic(world):
    admitted, rerouted = (sum(getattr(each, name) for each in world.clusters) for name in ("admitted", "rerouted"))
    destination = world.destination
    return f"{admitted} pods, {rerouted} rerouted; {destination.copied} tags written, {destination.removed} removed"
