"""Warns on a pod that kuik has sent to other content than the newest pods of its image run, or keeps from it."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kuik.cluster.events import EventRecorder, Subject
from kuik.images.reference import Reference
from kuik.inventory.live_pods import ContainerUse, LivePod, State
from kuik.inventory.running import PulledFrom, StartTimes, candidate_of
from kuik.resources.copies import CopyRecord
from kuik.routing.candidates import Candidate, offer_for
from kuik.routing.catalog import Scope
from kuik.routing.content import ContentMatch
from kuik.routing.reports import KnownFailures
from mirror.records.store import RecordStore
from mirror.reporting.pod_events import RECENT


@dataclass(eq=False)
class OtherContentWarnings:
    """Compares when a pod is sent to a copy, whose record has its digest, and when the kubelet reports one."""

    _scope_of: Callable[[LivePod], Scope]
    _records: RecordStore
    _failures: KnownFailures
    _start_times: StartTimes
    _events: EventRecorder

    def catch_up(self, pods: Mapping[str, LivePod]) -> None:
        """Looks at the pods that were created while no reconciler led."""
        for key, pod in pods.items():
            if time.time() - pod.created <= RECENT and any(
                each.rewrite or each.offered_by for each in pod.workload.containers
            ):
                self.pod_changed(key, None, pod)

    def pod_changed(self, key: str, old: LivePod | None, pod: LivePod | None) -> None:
        if pod is None or (old and old.workload is pod.workload):
            return
        subject = Subject("v1", "Pod", key.partition("/")[2], pod.uid, pod.namespace)
        before = set(map(_content_of, old.workload.containers)) if old and old.uid == pod.uid else set()
        for index, container in enumerate(pod.workload.containers):
            if container.state is State.NO_ALTERNATIVES or container.has_failed_pull:
                for note in self._why_withheld(self._scope_of(pod), container):
                    self._events.emit(subject, "OlderContentWithheld", note, warning=True, once=note)
            if container.state is not State.REWRITTEN or _content_of(container) in before:
                continue
            started = pod.started_at(index) if _content_of(container)[1] else math.inf
            if note := self._note_for(self._scope_of(pod), container, started):
                self._events.emit(subject, "ImageContentDiffers", note, warning=True, once=note)

    def _why_withheld(self, scope: Scope, container: ContainerUse) -> Iterator[str]:
        """Tells a pod that waits for its image of each copy that it could have, were that not a downgrade."""
        offer = offer_for(scope, container.origin, False) if container.origin and not container.has_recovered else None
        if offer is None:
            return
        for copy in offer.candidates:
            expected = self._failures.expected_content(copy)
            record = self._records.get(copy.stored_tag)
            if expected and record and record.content and expected.match_of_copy() is ContentMatch.DOWNGRADE:
                yield (
                    f"{copy.text} is not used: it is {record.content.source_digest}, and the newest pods run "
                    f"{expected.running.newest[-1]}. driftPolicy: Warn in {copy.by} would allow it"
                )

    def _note_for(self, scope: Scope, container: ContainerUse, started: float) -> str:
        origin = container.origin
        offer = offer_for(scope, origin, False) if origin and not origin.digest else None
        source = candidate_of(scope, container) if offer else None
        if origin is None or offer is None or source is None:
            return ""  # Its record is forged, or the resource is gone.
        copies = [source] if source.stored_tag else [each for each in offer.candidates if each.stored_tag]
        found = [(copy, record) for copy in copies if (record := self._records.get(copy.stored_tag))]
        content = found[0][1].content if found and source.stored_tag else None
        got = _content_of(container)[1] or (content.digest if content else "")
        is_fallback = container.is_on_fallback
        expected = [_newest_digests(copy, record, is_fallback=is_fallback) for copy, record in found]
        newest = [digest for each in expected for digest in each] or [self._start_times.newest_from_origin(origin)]
        same = set(content.digests) if content and content.has(got) else {got}
        if not got or not newest[0] or not same.isdisjoint(newest):
            return ""
        if any(self._start_times.of(origin, each).first[0] > started for each in newest):
            return ""  # It had what was the newest when it started.
        return f"{source.text} is {got}, and the newest pods of {origin} run {newest[0]}"


def _content_of(container: ContainerUse) -> tuple[Reference | None, str]:
    return container.image, "" if container.is_digest_doubtful else container.digest


def _newest_digests(copy: Candidate, record: CopyRecord, *, is_fallback: bool) -> Sequence[str]:
    """The digests by which a record knows what the newest pods run.

    A copy that is ahead of its pods is how a tag moves under `Always`. In an outage, it is news to the pod's owner.
    """
    for entry in record.entries_of(copy.by.partition("/")[2]):
        if entry.running and entry.running.newest:
            return entry.running.newest
        newer = entry.pod_digests[0] if entry.pod_digests else None
        if is_fallback and newer and newer.pulled_from == PulledFrom.ORIGIN.name.title():
            return [newer.digest]
    content = record.content
    return [content.source_digest, content.digest, *content.children] if content else []
