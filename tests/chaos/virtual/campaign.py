"""Seeded histories of faults on a virtual clock. A history is one cluster's life, in rounds of faults that overlap."""

import asyncio
import collections
import logging
import random

import looptime

from tests.chaos.campaign import deck
from tests.chaos.virtual import faults
from tests.chaos.virtual.invariants import Observer
from tests.chaos.virtual.settings import Settings
from tests.chaos.virtual.world import ORIGINS, World

FAULTS_PER_HISTORY = 50
# A failed copy waits 30 minutes at most, and then perhaps for a quota.
CONVERGENCE_SECONDS = 3600
_FAULTS = faults.OF_AN_ORIGIN | faults.OF_THE_DESTINATION | faults.OF_THE_CLUSTER


async def _strike(world, observer, name, target):
    await asyncio.sleep(world.dice.uniform(0, 30))
    # An image may have been protected for just a moment before this fault.
    observer.look()
    async with _FAULTS[name](world, target):
        await asyncio.sleep(world.dice.choice((3, 20, 90, 240, 400)))


async def _converge(world, observer):
    for origin in list(world.stuck):
        world.remove_stuck(origin)
    for _ in range(CONVERGENCE_SECONDS // 10):
        if not (left := await observer.differences()):
            return
        await asyncio.sleep(10)
    for promise, detail in left:
        observer.report(promise, detail)


async def _rounds(world, observer, count):
    tables = (faults.OF_AN_ORIGIN, faults.OF_THE_DESTINATION, faults.OF_THE_CLUSTER)
    decks, struck = [deck(world.dice, table) for table in tables], []
    await _converge(world, observer)
    while len(struck) < count and not observer.violations:
        targets = (world.network[world.dice.choice(ORIGINS)], world.destination, None)
        plays = [
            (next(names), target) for names, target in zip(decks, targets, strict=True) if world.dice.random() < 0.6
        ]
        churn = asyncio.create_task(world.churn())
        await asyncio.gather(*(_strike(world, observer, name, target) for name, target in plays))
        churn.cancel()
        await _converge(world, observer)
        struck += [name for name, _ in plays]
        observer.violations[:] = [f"{each}, in the round of {struck[-len(plays) :]}" for each in observer.violations]
    return struck


async def history(seed, count=FAULTS_PER_HISTORY):
    """Returns the names of the faults that struck, and the observer."""
    random.seed(seed)  # The product's jitter.
    dice = random.Random(seed)
    world = World(dice, Settings.draw(dice))
    observer, log = Observer(world), logging.getLogger("kuik")
    log.addHandler(observer)
    log.setLevel(logging.DEBUG)
    try:
        await world.start()
        watching = asyncio.create_task(observer.watch())
        struck = await _rounds(world, observer, count)
        assert not watching.done(), watching.exception()
        watching.cancel()
    finally:
        await world.sim.close()
        log.removeHandler(observer)
        log.setLevel(logging.NOTSET)
    return struck, observer


def run(first_seed, count, most_violations):
    """True when all held."""
    struck, seen, violations, seed = collections.Counter(), collections.Counter(), 0, first_seed
    while struck.total() < count and violations < most_violations:
        with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
            names, observer = runner.run(history(seed, min(FAULTS_PER_HISTORY, count - struck.total())))
        for violation in {each.partition(":")[0]: each for each in reversed(observer.violations)}.values():
            print(f"Seed {seed}: {violation}")
        if observer.violations:
            print(f"Seed {seed} had {observer.world.settings}")
        struck.update(names or ["none"])
        seen += observer.seen
        violations += bool(observer.violations)
        seed += 1
    for name, times in (*sorted(struck.items()), *sorted(seen.items())):
        print(f"{name:42}{times:8}")
    print(f"\n{struck.total()} faults in {seed - first_seed} histories, {violations} with violations")
    return not violations
