import asyncio
import gc
import weakref

import pytest

from kuik.runtime.garbage import collect_regularly, pause_after


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.looptime
async def test_a_cycle_that_grew_old_is_freed_within_the_pause():
    collecting, cycle = asyncio.create_task(collect_regularly()), Cycle()
    gc.collect(1)
    seen = weakref.ref(cycle)
    del cycle
    await asyncio.sleep(31)
    collecting.cancel()
    assert seen() is None


def test_a_slow_collection_comes_less_often():
    assert (pause_after(0.01), pause_after(0.5)) == (30, 250)
