import asyncio
import ssl

from aiohttp import web

from kuik.cli.demo.processes import free_port
from kuik.runtime.address import Address
from kuik.runtime.pki import issue, make_ca
from kuik.runtime.serving_certificate import context_for
from kuik.store import connections


async def test_a_read_that_loses_its_place_ends_although_its_backend_hangs(monkeypatch):
    monkeypatch.setattr(connections, "MAX_SERVED", 4)
    monkeypatch.setattr(connections, "FAIR_SHARE", 1)
    ca, port = make_ca("ca"), free_port()
    begun, ended, release = asyncio.Queue(), asyncio.Queue(), asyncio.Event()

    async def hang(request):
        begun.put_nowait(request.remote)
        try:
            await release.wait()
        finally:
            ended.put_nowait(request.remote)
        return web.Response()

    async def ask(source):
        trust = ssl.create_default_context(cadata=ca.certificate)
        _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust, local_addr=(source, 0))
        writer.write(b"GET /v2/ HTTP/1.1\r\nHost: a\r\n\r\n")
        assert await begun.get() == source
        return writer

    tls = context_for(issue(ca, ["127.0.0.1"]))
    async with connections.serving_fairly(hang, Address("127.0.0.1", port), tls), asyncio.timeout(20):
        writers = [await ask(source) for source in ["127.0.0.2"] * 4 + ["127.0.0.3"]]
        assert await ended.get() == "127.0.0.2"
        assert ended.empty()
        release.set()
        for writer in writers:
            writer.close()
