"""An API server with more pods than the real one here can hold: PORT UPSTREAM CERTIFICATES TEMPLATE COUNT.

It serves pods from the bytes of one that the real server stored, and passes every other request on to that server.
"""

import asyncio
import contextlib
import ssl
import sys
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.population import pod_fields

port, upstream, certificates, template_file, count = sys.argv[1:]
template, watches = Path(template_file).read_text(), set()


def pod(number):
    text = template
    for name, value in pod_fields(number).items():
        text = text.replace(f"zz-{name}-zz", value)
    return text


async def pods(request):
    if "watch" not in request.query:
        start = int(request.query.get("continue", 0))
        end = min(start + int(request.query["limit"]), int(count))
        metadata = f'{{"resourceVersion":"1","continue":"{end if end < int(count) else ""}"}}'
        return web.Response(text=f'{{"metadata":{metadata},"items":[{",".join(map(pod, range(start, end)))}]}}')
    response, events = web.StreamResponse(), asyncio.Queue()
    await response.prepare(request)
    watches.add(events)
    with contextlib.suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(int(request.query["timeoutSeconds"])):
            while True:
                await response.write(await events.get())
    watches.discard(events)
    return response


def broadcast(line):
    for events in watches:
        events.put_nowait(line.encode() + b"\n")


async def churn(request):
    for kind in ("ADDED", "DELETED"):
        for number in range(int(request.query["pods"])):
            broadcast(f'{{"type":"{kind}","object":{pod(int(count) + number)}}}')
            await asyncio.sleep(1 / int(request.query["rate"]))
    return web.Response(text="ok")


async def expire(_):
    broadcast('{"type":"ERROR","object":{"code":410,"message":"too old resource version"}}')
    return web.Response(text="ok")


async def pass_on(request):
    headers = {
        name: request.headers[name] for name in ("Authorization", "Accept", "Content-Type") if name in request.headers
    }
    async with session.request(
        request.method, upstream + request.path_qs, headers=headers, data=await request.read(), ssl=trust
    ) as answer:
        response = web.StreamResponse(status=answer.status)
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            await response.write(chunk)
    return response


async def build():
    global session
    session, app = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()), web.Application(client_max_size=2**22)
    app.add_routes(
        [
            web.get("/api/v1/pods", pods),
            web.get("/churn", churn),
            web.get("/expire", expire),
            web.route("*", "/{path:.*}", pass_on),
        ]
    )
    return app


trust, context = ssl.create_default_context(cafile=f"{certificates}/ca.crt"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{certificates}/tls.crt", f"{certificates}/tls.key")
web.run_app(
    build(),
    host="127.0.0.1",
    port=int(port),
    ssl_context=context,
    access_log=None,
    loop=uvloop.new_event_loop(),
    handler_cancellation=True,
)
