"""The bundled registry as the destination, behind a gate that notes what it has acknowledged."""

import asyncio
import base64
import contextlib
import json
import os
import ssl
import threading

import aiohttp
import psutil
from aiohttp import web

from kuik.cli.demo.processes import wait_until
from kuik.registry.bundled_api import REPOSITORIES_PATH
from kuik.runtime.pki import KeyPair
from tests.chaos.gates import headers_of
from tests.chaos.registries import MANIFEST, Destination
from tests.chaos.tenants import OUTSIDER, OWNER
from tests.support import images
from tests.support.bundled import BundledRegistry, SmallDisk, pulls
from tests.support.front import context_of
from tests.support.objects import b64

DISK_MEGABYTES = 16
# Collections come every second in a pause of the writes. While a file exists, they wait for no pause and take no rest.
COLLECTOR_PACE = """
import os, threading, time
from kuik.store import collector

def follow():
    calm = collector.PATIENCE, collector.REST_FACTOR
    while True:
        is_restless = os.path.exists({switch!r})
        collector.PATIENCE, collector.REST_FACTOR = (0.1, 0) if is_restless else calm
        collector.QUIET_SECONDS = collector.REGULAR_INTERVAL = collector.RETRY_INTERVAL = 0.1 if is_restless else 1
        time.sleep(0.1)

threading.Thread(target=follow, daemon=True).start()
"""


class BundledDestination(Destination):
    """Runs `kuik registry` on a small disk. kuik goes through the gate, and the checks go straight to the door."""

    def __init__(self, world, cluster):
        self.cluster, sandbox = cluster, cluster.lab.sandbox
        self.megabytes = DISK_MEGABYTES
        self.disk = SmallDisk(sandbox, self.megabytes)
        self.restless = sandbox.folder / "restless"
        pace = sandbox.write("pace/sitecustomize.py", COLLECTOR_PACE.format(switch=str(self.restless)))
        # A sabotaged copy of kuik is found through PYTHONPATH too.
        path = os.pathsep.join(filter(None, (str(pace.parent), os.environ.get("PYTHONPATH"))))
        store = BundledRegistry(cluster.lab, folder=self.disk.folder, environment={"PYTHONPATH": path})
        cluster.processes["registry"] = store.process
        login = {"auth": b64(":".join(store.remote.http.auth))}
        world.sandbox.write("config.json", json.dumps({"auths": {store.host: login}}))

        self.acknowledged = {}
        """By `path:tag`, the digests that it may have. A move of the tag that got no answer leaves two."""
        self.protected = set()
        """The tags that a record has called protected, which the pods' namespace must be able to pull."""
        self.aim = None
        """Awaited with each write's request and the task that sends it, while that is under way."""
        self.exclusive = threading.RLock()
        """Held to look at the registry, and to stop a collection, so that one fault does not blind another's audit."""
        self.holds, self.waiting = set(), set()
        self.refused_as_full = 0
        self._deleted, self._under_way = set(), set()
        self._tagged = {}
        """By digest, each manifest that kuik has sent for a tag."""
        pair = KeyPair(*(base64.b64decode(store.secret["data"][key]).decode() for key in ("tls.crt", "tls.key")))
        super().__init__(world, tls=context_of(pair), registry=store, trust=ssl.create_default_context(cafile=store.ca))

    @property
    def entrance(self):
        return self.registry.url, None, self.registry.ca

    def repositories(self):
        return self._list_repositories().json()

    def _list_repositories(self):
        return self.registry.remote.http.get(f"{self.upstream}/v2/kuik/{REPOSITORIES_PATH}")

    def lacks_a_copy(self):
        names = (self.cluster.copy_of(origin).partition("/")[2] for origin in self.cluster.wanted)
        return any(name not in self.acknowledged for name in names)

    def children(self, command):
        """Returns the door's processes that run a command of distribution, except for dry runs."""
        found = []
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.registry.child.popen.pid).children():
                if (words := child.cmdline())[1:2] == [command] and "--dry-run" not in words:
                    found.append(child)
        return found

    @contextlib.contextmanager
    def holding_writes(self):
        """Keeps kuik's new writes waiting at the gate, so that it can neither repair nor delete."""
        self.holds.add(hold := object())
        try:
            yield
        finally:
            self.holds.remove(hold)

    async def refusal_of(self, request):
        """Leaves the logins to the door."""

    async def _write(self, request, body, caller):
        self.waiting.add(key := object())
        while self.holds:
            await asyncio.sleep(0.01)
        self.waiting.remove(key)
        self._under_way.add(key)
        try:
            response = await self._send_and_note(request, body)
        finally:
            self._under_way.remove(key)
        if caller and (hook := self.on_write.get(caller[0].id)):
            hook(caller[1], request)
        if response is None and request.transport:
            request.transport.abort()
        return web.Response() if response is None else response

    async def _send_and_note(self, request, body):
        found = MANIFEST.fullmatch(request.path)
        if found and request.method == "DELETE":
            self._note_deletion(*found.groups())
        name = f"{found[1]}:{found[2]}" if found and request.method == "PUT" and ":" not in found[2] else None
        if name:
            self._tagged[images.digest(body)] = body
        if name in self.acknowledged:
            self.acknowledged[name].add(images.digest(body))
        sending = asyncio.create_task(self._send(request, body))
        if self.aim:
            await self.aim(request, sending)
        if (response := await sending) is None:
            return None
        self.refused_as_full += response.status == 507
        if found and response.status == 400 and b"BLOB_UNKNOWN" in response.body:
            self.world.tally["manifests refused, since a part had been collected"] += 1
        if name and response.status == 201:
            self.copied += 1
            self.acknowledged[name] = {images.digest(body)}
            self._deleted.discard(name)
        return response

    async def _send(self, request, body):
        """Returns the door's answer, or None if it gave none."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with self.open_upstream(request, body) as answer:
                return web.Response(status=answer.status, headers=headers_of(answer), body=await answer.read())
        return None

    def _note_deletion(self, path, identifier):
        """Gives up the tags that kuik asks to delete, and has the world judge whether it may."""
        self._deleted.add(f"{path}:{identifier}")
        for name, digests in list(self.acknowledged.items()):
            if name == f"{path}:{identifier}" or (name.startswith(f"{path}:") and identifier in digests):
                del self.acknowledged[name]
                self.protected.discard(name)
                self._deleted.add(name)
                self.removed += 1
                self.world.note_loss(f"{self.host}/{name}", self.cluster)

    def audit(self):
        """Starts the door if it is dead, and pulls every acknowledged copy before kuik can write again."""
        with self.exclusive, self.holding_writes():
            wait_until("no write is under way", lambda: not self._under_way)
            self._bring_up()
            self._read_records()
            self.world.tally["audits"] += 1
            found = [*self._broken(), *self._leaked(), *self._copied_again()]
            self.world.violations += [each for each in found if each not in self.world.violations]

    def _bring_up(self):
        store = self.registry
        if store.child.popen.poll() is not None:
            store.spawn().wait_until_ready()
            self.cluster.processes["registry"] = store.process
        wait_until("distribution serves", lambda: self._list_repositories().ok)

    def _read_records(self):
        """Adds the copies that kuik calls protected. The answer to their last write may have been lost."""
        with self.cluster.api_is_up:
            records = self.cluster.lab.records()
        for record in records:
            name = record["copy"].partition("/")[2]
            # A record outlasts its tag for a moment.
            if record.get("protected") and name not in self._deleted:
                self.acknowledged.setdefault(name, {record["content"]["digest"]})
                self.protected.add(name)

    def _broken(self):
        store = self.registry
        tops = [built for each in list(self.world.published.values()) for built in list(each.values())]
        published = {child.digest: child for built in tops for child in built.children}

        def image_with(digest):
            """An index lacks the children that its origin did not serve, so the sent one says what must be there."""
            body = self._tagged[digest]
            listed = json.loads(body)["manifests"]
            return images.Built(body, "", children=[published[each["digest"]] for each in listed])

        for name, digests in self.acknowledged.items():
            client = store.as_namespace(OWNER) if name in self.protected else store.remote
            self.world.tally["pulls of acknowledged copies"] += 1
            if not any(pulls(client, name, image_with(each)) for each in digests):
                yield f"{name} was acknowledged, and is broken"

    def _leaked(self):
        """Asks for each part of each private image that is wanted or stored, finished or not."""
        outsiders = {"a stranger": self.registry.as_namespace("")}
        if self.cluster.settings.private_images != "Share":
            outsiders["another namespace"] = self.registry.as_namespace(OUTSIDER)
        for origin in filter(self.cluster.is_private, self.world.digests):
            name = self.cluster.copy_of(origin).partition("/")[2]
            if origin not in self.cluster.wanted and name not in self.acknowledged:
                continue
            path, _, tag = name.partition(":")
            manifests = [each for built in list(self.world.published[origin].values()) for each in built.everything()]
            parts = {f"manifests/{each}" for each in (tag, *(each.digest for each in manifests))}
            parts |= {f"blobs/{blob}" for each in manifests for blob in each.blobs}
            for who, client in outsiders.items():
                if any(client.http.get(f"{client.url}/v2/{path}/{part}", headers=images.ACCEPT).ok for part in parts):
                    yield f"{who} can read {name}"

    def _copied_again(self):
        for process in list(self.cluster.lab.processes):
            for line in process.child.log.read_text().splitlines():
                if '"Recopy"' in line:
                    yield f"a copy had to be made again: {line}"
