"""Kubernetes events, sent in the background at a bounded rate."""

import asyncio
import hashlib
import socket
import time
import uuid
from collections.abc import Callable
from typing import Any

import msgspec
from cachetools import LRUCache

from kuik.cluster.api import Api, ApiError
from kuik.documents.timestamps import format_time
from kuik.resources.kinds import API_VERSION
from kuik.resources.model import Resource
from kuik.runtime.logs import Logger

EVENTS_PER_SECOND = 20
MAX_WAITING = 1000
_MAX_NOTE_BYTES = 1024
# Events about a cluster-scoped object name every team's images. The API server takes them only here and in `default`.
CLUSTER_EVENTS_NAMESPACE = "kube-system"

log = Logger("events")


class Subject(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """A reference to the object that an event is about."""

    api_version: str
    kind: str
    name: str
    uid: str
    namespace: str = ""

    @classmethod
    def of(cls, resource: Resource) -> "Subject":
        return cls(API_VERSION, resource.kind.name, resource.metadata.name, resource.metadata.uid)


class EventRecorder:
    """Queues Kubernetes events and sends them at a bounded rate. It drops new ones while the queue is full."""

    def __init__(self, api: Api, controller: str, may_write: Callable[[], bool]) -> None:
        self._api = api
        self._controller = controller
        self._may_write = may_write
        self._instance = socket.gethostname()[:128]
        self._waiting: asyncio.Queue[dict[str, Any]] = asyncio.Queue(MAX_WAITING)
        self._sent_once: LRUCache[str, bool] = LRUCache(10_000)

    def emit(self, subject: Subject, reason: str, note: str, *, warning: bool = False, once: str = "") -> None:
        """Queues an event.

        Events with the same subject, reason and `once` get one name, so the API server keeps only the first.
        """
        seed = f"{subject.uid} {reason} {once or uuid.uuid4()}"
        name = f"{subject.name[:200].rstrip('.-')}.{hashlib.sha256(seed.encode()).hexdigest()[:16]}"
        if name in self._sent_once or self._waiting.full():
            return
        if once:
            self._sent_once[name] = True
        self._waiting.put_nowait(
            {
                "metadata": {"name": name, "namespace": subject.namespace or CLUSTER_EVENTS_NAMESPACE},
                "eventTime": format_time(time.time(), microseconds=True),
                "type": "Warning" if warning else "Normal",
                "reportingController": self._controller,
                "reportingInstance": self._instance,
                "action": "Reconcile",
                "reason": reason,
                "note": note.encode()[:_MAX_NOTE_BYTES].decode(errors="ignore"),
                "regarding": subject,
            }
        )

    async def run(self) -> None:
        while True:
            event = await self._waiting.get()
            path = f"/apis/events.k8s.io/v1/namespaces/{event['metadata']['namespace']}/events"
            try:
                if self._may_write():
                    await self._api.request("POST", path, event)
            except ApiError as error:
                if error.status != 409:
                    log.warning("could not record an event", reason=event["reason"], error=str(error))
            await asyncio.sleep(1 / EVENTS_PER_SECOND)
