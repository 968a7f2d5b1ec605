"""The faults of the bundled registry. Each ends with an audit, and returns whether it hit what it was aimed at."""

import asyncio
import contextlib
import threading
import time
from operator import attrgetter

import psutil

from tests.chaos import faults
from tests.chaos.faults import TRIGGER_PATIENCE

# About as long as the door takes for one write.
WRITE_SECONDS = 0.012
GROWTH_MEGABYTES = 8
# In bytes of the output of `garbage-collect`.
FIRST_LINE, PRINTED_PER_COPY = 100, 2500
MOST_RACES = 3
CUT_SHORT = "kills that cut a write short"


def _within(seconds, condition, pause=0.02):
    """Returns the condition's first true result, or its last one when the time is up."""
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return result


def _door(destination):
    return [psutil.Process(destination.registry.child.popen.pid)]


def _distribution(destination):
    return destination.children("serve")


def _kill(process):
    """Kills a process, and waits until it has ended."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
        _within(5, lambda: process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1, 0.001)


def kill_during_push(find_victims, fragment):
    """Kills while the door has a write of some kind. One that was still answered is a miss, and it tries again."""

    def strike(destination, random):
        outcome, ended = [], threading.Event()
        passes = iter(range(random.randint(0, 4)))

        async def aim(request, sending):
            if request.method not in ("PUT", "PATCH") or fragment not in request.path or next(passes, None) is not None:
                return
            victims = find_victims(destination)
            await asyncio.wait([sending], timeout=random.uniform(0.002, WRITE_SECONDS))
            if sending.done() or not victims or destination.aim is not aim:
                return
            destination.aim = None
            stack.enter_context(destination.holding_writes())
            _kill(victims[0])
            answer = await sending
            outcome.append(answer is None or answer.status in (500, 502, 503))
            ended.set()

        with contextlib.ExitStack() as stack:
            destination.aim = aim
            ended.wait(TRIGGER_PATIENCE)
            destination.aim = None
            if not outcome:
                return None
            destination.world.tally[CUT_SHORT if outcome[0] else "kills just after a write"] += 1
            destination.audit()
        return outcome[0]

    def fault(destination, random):
        while (has_hit := strike(destination, random)) is False:
            pass
        return bool(has_hit)

    return fault


def _freeze_collector(destination, printed):
    """Returns a `garbage-collect` that is stopped after it has printed so many bytes, or None if it catches none.

    It prints what it marks and sweeps, and needs only milliseconds for that, so it is let run in short steps.
    """
    for child in _within(1, lambda: destination.children("garbage-collect"), 0.002):
        with contextlib.suppress(psutil.Error):
            child.suspend()
            while child.status() != psutil.STATUS_ZOMBIE and child.io_counters().write_chars < printed:
                child.resume()
                time.sleep(0.0002)
                child.suspend()
            if _within(0.2, lambda child=child: child.status() == psutil.STATUS_STOPPED, 0.001):
                return child
            child.resume()
    return None


@contextlib.contextmanager
def _restless(destination):
    destination.restless.touch()
    try:
        yield
    finally:
        destination.restless.unlink()


def kill_during_collection(kills_the_door):
    """Kills in a collection that follows a deletion, or on an empty disk the first copy."""

    def fault(destination, random):
        def attempt():
            printed = random.randint(FIRST_LINE, FIRST_LINE + PRINTED_PER_COPY * len(destination.acknowledged))
            with destination.exclusive, destination.holding_writes():
                if (child := _freeze_collector(destination, printed)) is None:
                    return False
                _kill(_door(destination)[0] if kills_the_door else child)
                destination.world.tally["kills while garbage-collect ran"] += 1
                destination.audit()
            return True

        progress = attrgetter("removed" if destination.copied else "copied")
        before = progress(destination)
        _within(TRIGGER_PATIENCE, lambda: progress(destination) > before)
        with _restless(destination):
            return _within(TRIGGER_PATIENCE, attempt)

    return fault


def race_with_copies(destination, random):
    """Has collections follow each other, and stops some while they mark, to let the waiting copies run meanwhile."""
    tally, races = destination.world.tally, []

    def race():
        with destination.exclusive:
            with destination.holding_writes():
                child = _within(2, lambda: bool(destination.waiting)) and _freeze_collector(destination, FIRST_LINE)
            if not child:
                return
            time.sleep(random.uniform(1.5, 2.5))
            with contextlib.suppress(psutil.NoSuchProcess):
                child.resume()
                _within(5, lambda: not child.is_running())
            races.append(child)
            destination.audit()

    def has_raced_enough():
        race()
        return len(races) >= MOST_RACES or (races and not destination.lacks_a_copy())

    # The round's kill would end the copies that a race lets run, so it goes first.
    before = tally[CUT_SHORT]
    _within(TRIGGER_PATIENCE, lambda: tally[CUT_SHORT] > before)
    with _restless(destination):
        _within(TRIGGER_PATIENCE / 2, has_raced_enough)
    destination.audit()
    tally["collections stopped while copies ran"] += len(races)
    return bool(races)


def fill_disk(make_room):
    """Fills the disk in the middle of the copies, and keeps it full until writes have been refused."""

    def fault(destination, random):
        copied, refused = destination.copied + random.randint(0, 2), destination.refused_as_full
        _within(TRIGGER_PATIENCE, lambda: destination.copied >= copied)

        def is_refusing():
            # Deletions and collections give bytes back.
            destination.disk.fill()
            return destination.refused_as_full > refused

        has_refused = _within(TRIGGER_PATIENCE / 2, is_refusing, 0.2)
        destination.audit()
        make_room(destination)
        destination.world.tally["writes refused with 507"] += destination.refused_as_full - refused
        return has_refused

    return fault


def _grow(destination):
    destination.megabytes += GROWTH_MEGABYTES
    destination.disk.resize(destination.megabytes)


OF_A_PUSH = {
    f"kill -9 of {victim} in {write}": kill_during_push(find_victims, fragment)
    for victim, find_victims in (("the door", _door), ("distribution", _distribution))
    for write, fragment in (("an upload", "/blobs/uploads/"), ("a manifest write", "/manifests/"))
}
OF_A_COLLECTION = {
    "kill -9 of the door in a collection": kill_during_collection(kills_the_door=True),
    "kill -9 of garbage-collect": kill_during_collection(kills_the_door=False),
    "collections race with copies": race_with_copies,
}
OF_THE_DISK = {
    "disk fills up and is freed": fill_disk(lambda destination: destination.disk.free()),
    "disk fills up and grows": fill_disk(_grow),
}
OF_THE_NETWORK = {name: faults.OF_THE_DESTINATION[name] for name in ("destination resets", "destination stalls")}
