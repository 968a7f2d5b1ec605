"""Seeded histories of faults on a virtual clock. A history is one cluster's life, in rounds of faults that overlap."""

import asyncio
import collections
import contextlib
import hashlib
import logging
import multiprocessing
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

import looptime

from tests.chaos.campaign import DESTINATIONS, deck
from tests.chaos.virtual import faults
from tests.chaos.virtual.invariants import Observer
from tests.chaos.virtual.registries import now
from tests.chaos.virtual.settings import Settings
from tests.chaos.virtual.tracing import Trace
from tests.chaos.virtual.world import ORIGINS, World

FAULTS_PER_HISTORY = 50
# A failed copy waits 30 minutes at most, and then perhaps for a quota.
CONVERGENCE_SECONDS = 3600
_TABLES = (faults.OF_AN_ORIGIN, faults.OF_THE_DESTINATION, faults.OF_THE_CLUSTER, faults.OF_THE_TENANTS)
_FAULTS = collections.ChainMap(*_TABLES)
_FIRST_SECOND = 1_800_000_000


class Outcome(NamedTuple):
    struck: list
    violations: list
    seen: collections.Counter
    settings: Settings
    fingerprint: str
    """A hash of every request to a registry, with its moment. Two runs of a seed have the same."""


async def _strike(world, observer, name, target):
    await asyncio.sleep(world.dice.uniform(0, 30))
    # An image may have been protected for just a moment before this fault.
    observer.look()
    world.on_event(f"begins: {name}")
    async with _FAULTS[name](world, target):
        await asyncio.sleep(world.dice.choice((3, 20, 90, 240, 400)))
    world.on_event(f"ends: {name}")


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
    decks = [deck(world.dice, table) for table in _TABLES]
    struck = []
    await _converge(world, observer)
    while len(struck) < count and not observer.violations:
        targets = (world.network[world.dice.choice(ORIGINS)], world.destination, None, None)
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


@contextlib.contextmanager
def _repeatable(seed):
    """Takes chance and the real time out of kuik's jitter, the images' bytes, UIDs and timestamps."""
    random.seed(seed)
    with (
        mock.patch.object(os, "urandom", random.Random(f"bytes {seed}").randbytes),
        mock.patch.object(time, "time", lambda: _FIRST_SECOND + now()),
    ):
        yield


async def history(seed, count=FAULTS_PER_HISTORY, destinations=DESTINATIONS, traced=None):
    dice = random.Random(seed)
    with _repeatable(seed):
        return await _play(World(dice, Settings.draw(dice, destinations)), count, traced)


async def _play(world, count, traced):
    observer, log = Observer(world), logging.getLogger("kuik")
    handlers = [observer, *([Trace(world, traced)] if traced else [])]
    for handler in handlers:
        log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        await world.start()
        watching = asyncio.create_task(observer.watch())
        struck = await _rounds(world, observer, count)
        assert not watching.done(), watching.exception()
        watching.cancel()
    finally:
        await world.sim.close()
        for handler in handlers:
            log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
    calls = sorted((host, *call[:3]) for host, registry in world.network.items() for call in registry.calls)
    fingerprint = hashlib.sha256(repr(calls).encode()).hexdigest()[:8]
    return Outcome(struck, observer.violations, observer.seen, world.settings, fingerprint)


def _on_a_virtual_clock(*arguments):
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        return runner.run(history(*arguments))


def _in_a_new_process(*arguments):
    """So nothing that one history leaves in a cache or a metric can change the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_on_a_virtual_clock, *arguments).result()


def run(first_seed, count, destinations, most_violations, traced):
    """True when all held."""
    struck, seen, violations, seed = collections.Counter(), collections.Counter(), 0, first_seed
    while struck.total() < count and violations < most_violations:
        outcome = _in_a_new_process(seed, min(FAULTS_PER_HISTORY, count - struck.total()), destinations, traced)
        kind = "the bundled registry" if outcome.settings.is_bundled else "an outside registry"
        print(f"Seed {seed}: {len(outcome.struck)} faults on {kind}, history {outcome.fingerprint}")
        for violation in {each.partition(":")[0]: each for each in reversed(outcome.violations)}.values():
            print(f"  {violation}")
        if outcome.violations:
            print(f"  It had {outcome.settings}")
        struck.update(outcome.struck or ["none"])
        seen += outcome.seen
        seen[f"faults on {kind}"] += len(outcome.struck)
        violations += bool(outcome.violations)
        seed += 1
    for name, times in (*sorted(struck.items()), *sorted(seen.items())):
        print(f"{name:42}{times:8}")
    print(f"\n{struck.total()} faults in {seed - first_seed} histories, {violations} with violations")
    return not violations
