"""Leader election on a Lease.

A leader trusts its Lease for RENEW_DEADLINE after it *sent* its last good renewal. A standby waits LEASE_DURATION
after it *saw* the last change. Both use their own monotonic clock, so the leader always stops first.
"""

import asyncio
import contextlib
import socket
import time
import uuid
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kuik.cluster.api import Api, ApiError
from kuik.cluster.informer import Informer, is_older
from kuik.documents.timestamps import format_time, parse_time
from kuik.runtime.backoff import doubling
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import Signal

LEASE_DURATION = 15
RENEW_DEADLINE = 10.0
RETRY_PERIOD = 2.0
RECONCILER_LEASE = "reconciler.kuik.enix.io"

log = Logger("lease")


class _LeaseMetadata(msgspec.Struct, rename="camel", omit_defaults=True):
    """A Lease's name, and the version that makes a write fail if another came first."""

    name: str
    resource_version: str = ""


class _LeaseSpec(msgspec.Struct, rename="camel"):
    """Who has a Lease, and when they last renewed it."""

    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int | None = None


class _Lease(msgspec.Struct):
    """The fields of a Kubernetes Lease that the election reads and writes."""

    metadata: _LeaseMetadata
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


_decode = msgspec.json.Decoder(_Lease).decode


class Election:
    """Acquires, renews and releases one Lease, so that only one replica leads at a time."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._api = api
        self._name = name
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self.informer = Informer(api, self._leases, _decode, query={"fieldSelector": f"metadata.name={name}"})
        self.informer.listeners.append(lambda _, __, lease: self._observe(lease))
        self._now = asyncio.get_running_loop().time
        self._lease: _Lease | None = None
        self._was_deleted = False
        self._changed_at = self._now()
        self._trusted_until = 0.0
        self._changes = Signal()

    def has_lease(self) -> bool:
        return self._now() < self._trusted_until

    async def acquire(self) -> None:
        await self.informer.synced.wait()
        while True:
            wait = self._free_at() - self._now()
            if wait <= 0 and await self._write():
                log.info("became the leader", lease=self._name, identity=self.identity)
                return
            await self._changes.wait(wait + 0.01 if wait > 0 else RETRY_PERIOD)

    async def keep_renewing(self) -> None:
        """Renews, and returns when the Lease is lost or in doubt."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._trusted_until) as deadline:
                while True:
                    await asyncio.sleep(RETRY_PERIOD)
                    if not self.has_lease() or (self._lease and self._lease.spec.holder_identity != self.identity):
                        break
                    if await self._write():
                        deadline.reschedule(self._trusted_until)
        self._trusted_until = 0.0
        log.warning("lost the Lease", lease=self._name)

    async def announce(self) -> None:
        """Holds the Lease without an election, so that commands can see that a process is at work."""
        failures = 0
        try:
            while True:
                failures = 0 if await self._write() else failures + 1
                await asyncio.sleep(doubling(RETRY_PERIOD, max(failures - 3, 1), 300))
        finally:
            await self.release()

    async def release(self) -> None:
        """Gives up the Lease, so that a standby need not wait for it to expire.

        Call it once nothing writes any more.
        """
        self._trusted_until = 0.0
        path = f"{self._leases}/{self._name}"
        with contextlib.suppress(ApiError):
            lease = _decode(await self._api.request("GET", path, timeout=RETRY_PERIOD))
            if lease.spec.holder_identity == self.identity:
                free = replace(lease, spec=replace(lease.spec, holder_identity=None))
                await self._api.request("PUT", path, free, timeout=RETRY_PERIOD)
                log.info("released the Lease", lease=self._name)

    def _free_at(self) -> float:
        if self._lease is None:
            # The holder of a Lease that somebody deleted may not know yet.
            return self._changed_at + LEASE_DURATION if self._was_deleted else 0.0
        if self._lease.spec.holder_identity in (None, "", self.identity):
            return 0.0
        return self._changed_at + max(self._lease.spec.lease_duration_seconds or 0, LEASE_DURATION)

    def _observe(self, lease: _Lease | None) -> None:
        known = self._lease
        if lease and known and not is_older(known.metadata.resource_version, lease.metadata.resource_version):
            return
        self._lease = lease
        self._was_deleted = lease is None
        self._changed_at = self._now()
        if lease and lease.spec.holder_identity != self.identity:
            self._trusted_until = 0.0
        self._changes.wake()

    async def _write(self) -> bool:
        """Takes or renews the Lease. The resource version makes it fail if anyone wrote since it was seen."""
        sent = self._now()
        stamp = format_time(time.time(), microseconds=True)
        lease = self._lease
        spec = _LeaseSpec(self.identity, LEASE_DURATION, stamp, stamp, 0)
        path = f"{self._leases}/{self._name}"
        try:
            if lease is None:
                body = await self._api.request(
                    "POST", self._leases, _Lease(_LeaseMetadata(self._name), spec), timeout=5
                )
            else:
                if lease.spec.holder_identity == self.identity:
                    spec = replace(lease.spec, renew_time=stamp)
                else:
                    spec.lease_transitions = (lease.spec.lease_transitions or 0) + 1
                body = await self._api.request("PUT", path, replace(lease, spec=spec), timeout=5)
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("could not write the Lease", lease=self._name, error=str(error))
                return False
            # The watch may be what is broken.
            with contextlib.suppress(ApiError):
                current = await self._api.find(path, timeout=RETRY_PERIOD)
                if current is None and lease is None:
                    log.warning("could not create the Lease", lease=self._name, error=str(error))
                else:
                    self._lease = None  # After a restore of etcd, the stored Lease has an older version.
                    self._observe(None if current is None else _decode(current))
            return False
        self._observe(_decode(body))
        if self._lease and self._lease.spec.holder_identity == self.identity:
            self._trusted_until = sent + RENEW_DEADLINE
        return self.has_lease()


class Holder(NamedTuple):
    """Who has a Lease, as a command sees it."""

    identity: str
    """Empty if nobody has."""
    renewed_at: str
    is_alive: bool


async def find_holder(api: Api, namespace: str, name: str) -> Holder | None:
    """Returns who has a Lease, or None if there is no such Lease."""

    async def read() -> _LeaseSpec | None:
        body = await api.find(f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}")
        return None if body is None else _decode(body).spec

    if (lease := await read()) is None:
        return None
    is_alive = bool(lease.holder_identity)
    if is_alive and abs(time.time() - (parse_time(lease.renew_time or "") or 0)) > LEASE_DURATION:
        # This machine's clock may be what is wrong.
        await asyncio.sleep(RETRY_PERIOD + 1)
        is_alive = await read() != lease
    return Holder(lease.holder_identity or "", lease.renew_time or "", is_alive)
