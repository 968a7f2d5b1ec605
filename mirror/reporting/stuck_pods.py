"""Counts the pods that cannot pull an image or get a sandbox, whatever rescue and the resources say."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Gauge

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.images.reference import Reference
from kuik.inventory.live_pods import LivePod
from kuik.resources.sandboxes import SANDBOX_EVENTS, SandboxFailure, read_sandbox_failure
from kuik.runtime.metrics import BoundedLabel, OwnedSeries
from kuik.runtime.tasks import Signal, listening, run_together
from mirror.reporting.privacy import ImageLabels

MAX_SERIES = 500
GATHER_SECONDS = 1.0

STUCK_PODS = Gauge(
    "kuik_pull_stuck_pods",
    "Pods that cannot pull an image, or whose sandbox fails. Each is counted once.",
    ["pod_namespace", "image", "registry"],
)
_Labels = tuple[str, ...]
_OTHERS: _Labels = (BoundedLabel.OVERFLOW,) * 3


class _StuckPull(NamedTuple):
    """The first image that a pod cannot pull."""

    namespace: str
    image: Reference
    origin: Reference
    is_doubtful: bool
    """The kubelet has given no cause, which may have been a refusal, or another tool has renamed the image."""


class StuckPods:
    """Follows the pods' events, and exports how many are stuck on each image."""

    def __init__(self, api: Api, pods: Mapping[str, LivePod], labels: ImageLabels) -> None:
        self._stuck = {key: pull for key, pod in pods.items() if (pull := _stuck_pull(pod, None))}
        self._without_sandbox = {key: pod for key, pod in pods.items() if _awaits_sandbox(pod)}
        self._sandbox_failures: Informer[SandboxFailure] = Informer(
            api, "/api/v1/events", read_sandbox_failure, query=SANDBOX_EVENTS
        )
        self._sandbox_failures.listeners.append(lambda *_: self._changed.wake())
        self._labels = labels
        self._changed = Signal()

    def pod_changed(self, key: str, _: LivePod | None, pod: LivePod | None) -> None:
        awaited_sandbox = self._without_sandbox.pop(key, None)
        if pod and _awaits_sandbox(pod):
            self._without_sandbox[key] = pod
        if self._sandbox_failures.items and (awaited_sandbox or key in self._without_sandbox):
            self._changed.wake()
        pull = _stuck_pull(pod, self._stuck.get(key)) if pod else None
        if pull == self._stuck.get(key):
            return
        if pull:
            self._stuck[key] = pull
        else:
            del self._stuck[key]
        self._changed.wake()

    async def run(self) -> None:
        await run_together([self._sandbox_failures.run(), self._export()])

    async def _export(self) -> None:
        series = OwnedSeries()
        try:
            with listening((self._labels.listeners, self._changed.wake)):
                while True:
                    series.publish({STUCK_PODS: self._counts()})
                    await self._changed.wait()
                    await asyncio.sleep(GATHER_SECONDS)
        finally:
            series.clear()

    def _counts(self) -> Counter[_Labels]:
        """Tenants choose images, so only those that have been stuck the longest get a series of their own."""
        counts: Counter[_Labels] = Counter()
        for labels, pods in self._series():
            counts[labels if labels in counts or len(counts) < MAX_SERIES else _OTHERS] += pods
        return counts

    def _series(self) -> Iterator[tuple[_Labels, int]]:
        pause_images = {each.pod_uid: each.pause_image for each in self._sandbox_failures.items.values()}
        failed = (pod for pod in self._without_sandbox.values() if pod.uid in pause_images)
        for (namespace, pause), pods in Counter((pod.namespace, pause_images[pod.uid]) for pod in failed).items():
            # It is no team's secret: the events of any pod name it.
            yield (namespace, str(pause), pause.host) if pause else (namespace, "", ""), pods
        for pull, pods in Counter(self._stuck.values()).items():
            image = self._labels.of_stand_in(str(pull.image), str(pull.origin), is_doubtful=pull.is_doubtful)
            yield (pull.namespace, image, pull.image.host), pods


def _awaits_sandbox(pod: LivePod) -> bool:
    return pod.awaits_sandbox and not pod.is_terminating


def _stuck_pull(pod: LivePod, before: _StuckPull | None) -> _StuckPull | None:
    if pod.is_terminating:
        return None
    for container in pod.workload.containers:
        if (image := container.image) and (container.has_failed_pull or container.has_bad_signature):
            had_cause = before is not None and before.image == image and not before.is_doubtful
            has_cause = had_cause or container.has_bad_signature or container.is_pull_refused is not None
            return _StuckPull(pod.namespace, image, container.origin or image, not has_cause or bool(container.claims))
    return None
