"""Real registries behind gates that note who read and who removed what."""

import asyncio
import collections
import re
import shutil
import time

from aiohttp import web

from kuik.cli.demo.control_plane import validity
from kuik.runtime.pki import issue, make_ca
from tests.chaos import rules
from tests.chaos.gates import Gate, headers_of
from tests.chaos.tenants import Tenants
from tests.support.front import context_of
from tests.support.images import ACCEPT
from tests.support.limits import PullQuota
from tests.support.objects import basic
from tests.support.registries import Distribution

# A request is sent again on a connection that turns out stale. A copy also retries twice, by digest and by tag,
# and a check follows its tag to the digest.
_MOST_REQUESTS = 18
QUOTA, QUOTA_WINDOW = 1000, 20
TEAM_PASSWORD = "s3cret-of-the-team"
_REPOSITORY = re.compile(r"/v2/(.+)/(?:manifests|blobs|tags|referrers)/.*")
MANIFEST = re.compile(r"/v2/(.+)/manifests/(.+)")


class Watched(Gate):
    def __init__(self, world, tls=None, registry=None, trust=True):
        self.world, self.registry = world, registry or Distribution(world.sandbox)
        self.probes = collections.defaultdict(list)
        super().__init__(self.registry.url, tls, trust)

    async def serve(self, request):
        def note(answer):
            found = request.method == "HEAD" and answer.status == 200 and MANIFEST.fullmatch(request.path)
            if found and not self.world.reconciler_of(request):
                seen = (time.monotonic(), answer.headers["Docker-Content-Digest"])
                self.probes[f"{self.host}/{found[1]}:{found[2]}"].append(seen)

        return await self.forward(request, await request.content.read(), note)


class Origin(Watched):
    shows_pace = True

    def __init__(self, world, secure):
        self.tops = set()
        self.reads = collections.defaultdict(list)
        """By cluster: the background reads of images."""
        self._downloads = collections.defaultdict(collections.Counter)
        """By process, the blobs that are being sent, by repository."""
        super().__init__(world, self.new_trust() if secure else None)

    def new_trust(self):
        self.ca = make_ca(f"origin {time.time()}", *validity())
        return context_of(issue(self.ca, ["127.0.0.1"], *validity()))

    async def observe(self, request):
        found = MANIFEST.fullmatch(request.path)
        if found and (":" not in found[2] or found[2] in self.tops) and (caller := self.world.reconciler_of(request)):
            cluster = caller[0]
            is_unused = not any(each.startswith(f"{self.host}/{found[1]}:") for each in cluster.wanted)
            rules.note_read(self.reads[cluster.id], time.monotonic(), found[1], _MOST_REQUESTS, is_unused)

    async def serve(self, request):
        repository, is_blob, _ = request.path.partition("/blobs/")
        # A check reads at most the first byte of a blob.
        is_download = is_blob and request.method == "GET" and "Range" not in request.headers
        caller = self.world.reconciler_of(request) if is_download else None
        if caller is None:
            return await super().serve(request)
        cluster, process = caller
        read = rules.last_read(self.reads[cluster.id], repository.removeprefix("/v2/"))
        if read:
            read.is_copy = True
        downloads = self._downloads[id(process)]
        downloads[repository] += 1
        if len(+downloads) > cluster.copies_at_once:
            self.world.violations.append(f"{cluster.id} copies more images at once than it may: {list(+downloads)}")
        try:
            return await super().serve(request)
        finally:
            downloads[repository] -= 1


class MeteredOrigin(Origin):
    """It has a pull quota for each cluster's reconciler."""

    # kuik's questions about the quota cannot be told from its checks.
    shows_pace = False

    def __init__(self, world, secure):
        self.quota = PullQuota(QUOTA, QUOTA_WINDOW)
        self.below_reserve = collections.Counter()
        super().__init__(world, secure)

    async def spend_down_to_reserve(self):
        self.below_reserve.clear()
        for cluster in self.world.clusters:
            while self.quota.remaining(cluster.id) > QUOTA // 2:
                self.quota.pull(cluster.id)

    async def serve(self, request):
        caller = self.world.reconciler_of(request) if MANIFEST.fullmatch(request.path) else None
        if caller is None:
            return await super().serve(request)
        cluster = caller[0]
        headers, _ = self.quota(request.method, request.path, cluster.id)
        if request.method == "GET" and self.quota.remaining(cluster.id) < QUOTA // 2:
            self.below_reserve[cluster.id] += 1
            # Those that were under way when the nodes pulled are not kuik's fault.
            if self.below_reserve[cluster.id] == 2 * cluster.copies_at_once + 2:
                self.world.violations.append(f"{cluster.id} spends the nodes' reserve of the quota")
        async with self.open_upstream(request, b"") as answer:
            return web.Response(status=answer.status, headers=headers_of(answer) | headers, body=await answer.read())


class PrivateOrigin(Origin):
    """It serves only those who have its password."""

    password = "s3cret-of-the-origin"

    async def serve(self, request):
        refusal = await _demand_login(request, self.password)
        return await super().serve(request) if refusal is None else refusal


class TenantsOrigin(Origin):
    """It serves a private repository to the logins that namespaces have now."""

    def __init__(self, world):
        super().__init__(world, secure=False)
        self.tenants = Tenants(self.host)

    async def serve(self, request):
        found = _REPOSITORY.fullmatch(request.path)
        if found and self.tenants.lets_in(found[1], request.headers.get("Authorization")):
            return await super().serve(request)
        return await _challenge(request)


async def _demand_login(request, password):
    """Returns a refusal, or None if the request has the password."""
    return None if request.headers.get("Authorization") == basic(password) else await _challenge(request)


async def _challenge(request):
    await request.content.read()
    return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="chaos"'})


class Destination(Watched):
    def __init__(self, world, **options):
        self.password = "s3cret-0"
        self.on_write = {}
        """By cluster: called with the process and the request, once the registry has carried it out."""
        self._changing = collections.defaultdict(asyncio.Lock)
        self.copied = self.removed = 0
        self.lost_blobs = set()
        super().__init__(world, **options)

    @property
    def entrance(self):
        """The URL at which logins are checked, no login, and the CA."""
        return f"http://{self.host}", None, True

    def lose_data(self):
        self.registry.child.stop()
        shutil.rmtree(self.registry.config.parent / "docker", ignore_errors=True)
        self.registry.start()

    def tags(self, path):
        return self.registry.remote.tags(path)

    def repositories(self):
        return self.registry.remote.http.get(f"{self.upstream}/v2/_catalog").json()["repositories"]

    def audit(self):
        """Adds the violations of what only this kind of destination promises. An outside registry promises nothing."""

    async def refusal_of(self, request):
        """The path of the tenants' mirror has a password of its own."""
        return await _demand_login(request, TEAM_PASSWORD if request.path.startswith("/v2/team/") else self.password)

    async def serve(self, request):
        if (refusal := await self.refusal_of(request)) is not None:
            return refusal
        if request.method in ("GET", "HEAD"):
            return await super().serve(request)
        # The registry finishes what it was sent, even if the sender dies.
        return await asyncio.shield(
            self._write(request, await request.content.read(), self.world.reconciler_of(request))
        )

    async def _write(self, request, body, caller):
        path = found[1] if (found := MANIFEST.fullmatch(request.path)) else None
        async with self._changing[path] if path else asyncio.Lock():
            before, losses = await self._whole_tags(path), self.world.data_losses
            async with self.open_upstream(request, body) as answer:
                response = web.Response(status=answer.status, headers=headers_of(answer), body=await answer.read())
            after = await self._whole_tags(path)
        self.copied += len(after - before)
        for tag in before - after if caller and losses == self.world.data_losses else ():
            self.removed += 1
            self.world.note_loss(f"{self.host}/{path}:{tag}", caller[0])
        if caller and (hook := self.on_write.get(caller[0].id)):
            hook(caller[1], request)
        return response

    async def _whole_tags(self, path):
        """Those that lead to one of the origins' images, asked of the registry itself."""
        if path is None:
            return set()
        async with self.session.get(f"{self.upstream}/v2/{path}/tags/list") as answer:
            tags = (await answer.json()).get("tags") or ()
        whole = set()
        for tag in tags:
            async with self.session.head(f"{self.upstream}/v2/{path}/manifests/{tag}", headers=ACCEPT) as answer:
                if self.world.was_published(answer.headers.get("Docker-Content-Digest")):
                    whole.add(tag)
        return whole
