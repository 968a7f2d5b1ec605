"""The only way into the registry. Any pod can reach it, so it checks every request."""

from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from kuik.runtime.logs import Logger
from kuik.store.callers import STRANGER, Caller, caller_of
from kuik.store.errors import Refusal, Unavailable
from kuik.store.notes import NOTE_TAG, OWN_REPOSITORY
from kuik.store.reads import Reads, absent
from kuik.store.routes import PathKind, RequestPath, route_of
from kuik.store.storage import Storage
from kuik.store.tag_names import TagNames

HEALTH_PATH = "/healthz"

log = Logger("registry")
Write = Callable[[web.BaseRequest, RequestPath], Awaitable[web.StreamResponse]]


class Door:
    """Finds out who asks for what, and hands the request to the part that serves it."""

    def __init__(self, storage: Storage, names: TagNames, login_key: Callable[[], bytes], write: Write) -> None:
        self._storage = storage
        self._names = names
        self._login_key = login_key
        self._write = write
        reads = Reads(storage, names)
        self._reads = {PathKind.MANIFEST: reads.manifest, PathKind.BLOB: reads.blob, PathKind.TAGS: reads.tags}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        caller = caller_of(request.headers.get("Authorization", ""), self._login_key())
        try:
            return await self._answer(request, caller)
        except ConnectionError:
            return web.Response(status=400)
        except OSError as error:
            return _refuse(Unavailable(f"the volume fails: {error.strerror}"), caller)
        except Refusal as refusal:
            return _refuse(refusal, caller)

    async def _answer(self, request: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        is_read = request.method in ("GET", "HEAD")
        if request.path == HEALTH_PATH:
            return web.Response(text="ok\n")
        if request.path in ("/v2", "/v2/"):
            # Most clients send a login only if this path asks for one.
            if caller == STRANGER:
                raise Refusal(401, "UNAUTHORIZED", "only a private image needs a login")
            return web.json_response({})
        route = route_of(request.path)
        if route is None:
            raise Refusal(404, "UNSUPPORTED", "this registry has no such path")
        if route.repository == OWN_REPOSITORY or route.tag == NOTE_TAG:
            raise absent(caller, "NAME_UNKNOWN")
        route = route._replace(tag=self._names.stored(route.tag))
        if is_read and route.kind in self._reads:
            return await self._reads[route.kind](request, route, caller)
        if not caller.is_kuik:
            raise Refusal(401 if caller == STRANGER else 403, "DENIED", "only kuik may do that")
        if is_read and route.kind is not PathKind.UPLOAD:
            return web.json_response(body=msgspec.json.encode(await self._own_data(route)))
        return await self._write(request, route)

    async def _own_data(self, route: RequestPath) -> object:
        if route.kind is PathKind.ACCESS:
            return await self._storage.known_access(route.repository, route.tag, route.digest)
        if route.kind is PathKind.REPOSITORIES:
            return [each for each in await self._storage.backend.repositories() if each != OWN_REPOSITORY]
        return self._storage.space.state


def _refuse(refusal: Refusal, caller: Caller) -> web.Response:
    message = str(refusal)
    if isinstance(refusal, Unavailable):
        log.warning("could not serve a request", error=message)
        # The storage's own words may name a private image.
        message = message if caller.is_kuik else "the registry's storage fails"
    response = web.json_response({"errors": [{"code": refusal.code, "message": message}]}, status=refusal.status)
    response.headers["Docker-Distribution-API-Version"] = "registry/2.0"
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = 'Basic realm="kuik"'
    return response
