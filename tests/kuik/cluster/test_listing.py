import asyncio
import contextlib

import pytest

from kuik.cluster import listing
from tests.support.memory_api import MemoryApi
from tests.support.objects import pod

pytestmark = pytest.mark.looptime


async def test_a_caller_that_stops_early_leaves_no_request_under_way(monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 1)
    api = MemoryApi()
    for name in "abc":
        api.put("pods", pod("app", name=name))
    before = asyncio.all_tasks()
    async with contextlib.aclosing(listing.pages(api, "/api/v1/pods")) as pages:
        answer = api.request

        async def hang_on_later_pages(*arguments, query, **more):
            if "continue" in query:
                await asyncio.Event().wait()
            return await answer(*arguments, query=query, **more)

        api.request = hang_on_later_pages
        await anext(pages)
        assert len(asyncio.all_tasks() - before) == 1
    await asyncio.sleep(1)
    assert asyncio.all_tasks() == before
