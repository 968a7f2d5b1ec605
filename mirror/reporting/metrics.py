"""The reconciler's metrics. Those about a resource are computed from its status before any list is truncated."""

import collections
import contextlib
from collections.abc import Iterable, Mapping

from prometheus_client import Counter, Gauge, Histogram

from kuik.documents.durations import Duration
from kuik.documents.timestamps import parse_time
from kuik.inventory.live_pods import State
from kuik.resources.capacity import LIST_CAPACITY, problem_lists
from kuik.resources.conditions import READY
from kuik.resources.copies import Unprotected
from kuik.resources.status import Checks, ImageTotals, MirrorStatus, MonitorStatus, RoutingStatus, Status
from mirror.reporting.privacy import ImageLabels

Gauges = dict[Gauge, dict[tuple[str, ...], float]]
_RESOURCE = ("kind", "name")


def _gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"kuik_{name}", description, (*_RESOURCE, *labels))


REGISTRY_INTERVAL = Gauge(
    "kuik_registry_interval_seconds",
    "The time between two checks or copies. 0 for copies in Adaptive mode.",
    ["registry", "operation"],
)
REQUEST_INTERVAL = Gauge("kuik_registry_request_interval_seconds", "The least time between requests.", ["registry"])
COPY_CONCURRENCY = Gauge("kuik_registry_copy_concurrency", "The most copies from a host at once.", ["registry"])
_ACCOUNT = ["registry", "credential"]
QUOTA_LIMIT = Gauge("kuik_registry_quota_limit", "The pulls that a registry allows in one quota period.", _ACCOUNT)
QUOTA_REMAINING = Gauge(
    "kuik_registry_quota_remaining", "The pulls that were left at the registry's last answer.", _ACCOUNT
)
QUOTA_RESERVE = Gauge("kuik_registry_quota_reserve", "The pulls that kuik leaves to the nodes.", _ACCOUNT)
QUOTA_WINDOW = Gauge("kuik_registry_quota_window_seconds", "The length of a registry's quota period.", _ACCOUNT)

COPIES = Counter("kuik_mirror_copies", "Images copied.", (*_RESOURCE, "reason"))
TAGS_DELETED = Counter("kuik_mirror_tags_deleted", "Tags deleted.", (*_RESOURCE, "reason"))
REFERRERS_COPIED = Counter("kuik_mirror_referrers_copied", "Signatures, attestations and SBOMs copied.", _RESOURCE)
LIST_DROPPED = Counter("kuik_status_list_dropped", "Entries left out of a status list.", (*_RESOURCE, "list"))
COPY_DURATION = Histogram(
    "kuik_mirror_copy_duration_seconds",
    "Time taken by a copy.",
    _RESOURCE,
    buckets=(1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600),
)

_CONDITION = _gauge("resource_condition", "1 while a resource has this problem condition.", "type")
_NOT_READY = _gauge("resource_not_ready", "1 while a resource is not ready.", "reason")
_LIST_ENTRIES = _gauge("status_list_entries", "Entries in a status list.", "list")
_LIST_CAPACITY = _gauge("status_list_capacity", "Entries that a status list can hold.", "list")
_CONTAINERS = _gauge("routing_containers", "Containers, by what routing did with them.", "state")
_PODS_TRACKED = _gauge("routing_pods_tracked", "Live pods that the resource applies to.")
_PODS_REWRITTEN = _gauge("routing_pods_rewritten", "Live pods that the resource rewrote.")
_FALLBACK = _gauge("fallback_active_pods", "Pods rerouted because their origin failed.", "image", "registry")
_EXHAUSTED = _gauge(
    "alternatives_exhausted_pods", "Pods that had no available candidate, and still wait.", "image", "registry"
)
_CONCEDED = _gauge("rewrite_conceded_pods", "Pods whose rewrite another webhook replaced.", "image", "registry")
_STALE = _gauge("rewrite_stale_pods", "Pods whose rewrite was changed after admission.", "image", "registry")
_TRACKED = _gauge(
    "images_tracked", "Images, by whether they are running, on standby or retained.", "reference", "state"
)
_IN_USE = _gauge("images_in_use", "Images that live pods use, from whichever source.", "reference")
_CHECKED = _gauge("images_checked", "Images that were checked, by whether they are available.", "reference", "state")
TRIMMED = _gauge("mirror_images_trimmed", "Copies that have fewer platforms or attestations than their origin.")
WITHOUT_POD = _gauge("images_without_pod", "Images that only a workload's template, spec.images or a command asks for.")
DESTINATION_UP = _gauge("mirror_destination_up", "1 while the destination works, for the reconciler and for nodes.")
UNPROTECTED = _gauge(
    "mirror_images_unprotected", "Running images that a new node could not pull from the mirror.", "reason"
)
_TO_MOVE = _gauge("mirror_images_to_move", "With copyFrom: images that may still need an earlier mirror.")
_ORPHANS = _gauge("mirror_tags_orphan", "Tags that belong to no known image, and wait for deletion.")
_SELF_CHECKED = _gauge("mirror_self_checked_timestamp_seconds", "When the last complete scan of the destination ended.")
_COPY_FAILED = _gauge("image_copy_failed", "1 while an image cannot be copied.", "image", "registry", "reason")
_BACKLOG = _gauge("mirror_copy_backlog_images", "Images that wait for a copy, by cause.", "registry", "reason")
_BACKLOG_WAIT = _gauge(
    "mirror_copy_backlog_seconds", "About how long the waiting copies will take.", "registry", "reason"
)
_DRIFTED = _gauge("image_drifted", "1 while a copy's tag differs from upstream.", "image", "registry")
_ORIGIN_DOWN = _gauge("image_origin_unavailable", "1 while an origin fails.", "image", "registry", "reason")
_ALTERNATIVE_DOWN = _gauge(
    "image_alternative_unavailable",
    "1 while an alternative fails.",
    "image",
    "registry",
    "derived_from",
    "via",
    "reason",
)
_CYCLE_DURATION = _gauge(
    "check_cycle_duration_seconds",
    "How long it last took to check all of a resource's images on one registry.",
    "registry",
)
_CYCLE_STARTED = _gauge(
    "check_cycle_started_timestamp_seconds",
    "When the current pass through a resource's images on one registry began.",
    "registry",
)
_CYCLE_IMAGES = _gauge("check_ring_images", "The images that a resource checks on one registry.", "registry")


def label_of(reason: Unprotected) -> str:
    """A verdict's reason in `kuik_mirror_images_unprotected`, whose values users' own alerts select by."""
    return {Unprotected.WAITING: "NotCopied", Unprotected.UNKNOWN: "Unverified"}.get(reason, reason.value)


def gauges_of(uncut: Status, stored: Status, failed_hosts: Mapping[str, str], labels: ImageLabels) -> Gauges:
    """Computes a resource's gauges from its status, before and after truncation.

    `failed_hosts` names the registry that failed, source or destination, for each failed copy.
    """
    gauges: Gauges = collections.defaultdict(dict)
    for condition in stored.conditions:
        if condition.type != READY:
            gauges[_CONDITION][(condition.type,)] = 1
        elif condition.status != "True":
            gauges[_NOT_READY][(condition.reason,)] = 1
    for name, entries in problem_lists(stored).items():
        gauges[_LIST_ENTRIES][(name,)] = len(entries)
        gauges[_LIST_CAPACITY][(name,)] = LIST_CAPACITY
    if isinstance(uncut, RoutingStatus):
        _add_routing(gauges, uncut, labels)
    if isinstance(uncut, MirrorStatus):
        _add_mirror(gauges, uncut, failed_hosts, labels)
    if isinstance(uncut, MonitorStatus):
        _add_monitor(gauges, uncut, labels)
    return gauges


def _host_of(image: str) -> str:
    return image.partition("/")[0]


def _counted(rows: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], float]:
    """One for each row. Private images share their labels, so they add up."""
    return dict(collections.Counter(rows))


def _add_routing(gauges: Gauges, status: RoutingStatus, labels: ImageLabels) -> None:
    if status.pods and status.containers:
        gauges[_PODS_TRACKED][()] = status.pods.tracked
        gauges[_PODS_REWRITTEN][()] = status.pods.rewritten
        gauges[_CONTAINERS] = {(state.value,): getattr(status.containers, state.name.lower()) for state in State}
    for gauge, entries in (
        (_FALLBACK, status.active_fallbacks),
        (_EXHAUSTED, status.no_alternatives),
        (_CONCEDED, status.conceded_rewrites),
        (_STALE, status.stale_rewrites),
    ):
        for entry in entries:
            row = labels.of(entry.image), _host_of(entry.image)
            gauges[gauge][row] = gauges[gauge].get(row, 0) + entry.pods


def _add_mirror(gauges: Gauges, status: MirrorStatus, failed_hosts: Mapping[str, str], labels: ImageLabels) -> None:
    if status.images and status.images.copy:
        _add_counts(gauges, "copy", status.images.copy)
        gauges[_ORPHANS][()] = status.images.copy.orphan_tags
    if status.images and status.images.to_move is not None:
        gauges[_TO_MOVE][()] = status.images.to_move
    if (checked_at := parse_time(status.self_checked)) is not None:
        gauges[_SELF_CHECKED][()] = checked_at
    gauges[_COPY_FAILED] = _counted(
        (labels.of(each.ref), failed_hosts[each.ref], each.reason) for each in status.failed_image_copies
    )
    for backlog in status.copy_backlog:
        gauges[_BACKLOG][backlog.registry, backlog.reason] = backlog.images
        gauges[_BACKLOG_WAIT][backlog.registry, backlog.reason] = Duration.parse(backlog.estimated_wait)
    gauges[_DRIFTED] = _counted((labels.of(each.ref), _host_of(each.ref)) for each in status.drifted_images)
    _add_cycles(gauges, status.checks)


def _add_monitor(gauges: Gauges, status: MonitorStatus, labels: ImageLabels) -> None:
    for reference in ("origin", "alternatives"):
        if counts := getattr(status.images, reference, None):
            _add_counts(gauges, reference, counts)
    gauges[_ORIGIN_DOWN] = _counted(
        (labels.of(each.ref), _host_of(each.ref), each.reason) for each in status.unavailable_images
    )
    gauges[_ALTERNATIVE_DOWN] = _counted(
        (
            labels.of_stand_in(each.ref, each.derived_from),
            _host_of(each.ref),
            labels.of(each.derived_from),
            each.via,
            each.reason,
        )
        for each in status.unavailable_alternatives
    )
    _add_cycles(gauges, status.checks)


def _add_counts(gauges: Gauges, reference: str, counts: ImageTotals) -> None:
    gauges[_IN_USE][(reference,)] = counts.in_use
    for gauge, states in ((_TRACKED, ("running", "standby", "retained")), (_CHECKED, ("available", "unavailable"))):
        for state in states:
            gauges[gauge][reference, state] = getattr(counts, state)


def _add_cycles(gauges: Gauges, checks: Checks | None) -> None:
    if checks is None:
        return
    for cycle in checks.registries:
        gauges[_CYCLE_IMAGES][(cycle.registry,)] = cycle.images
        if (started := parse_time(cycle.cycle_started)) is not None:
            gauges[_CYCLE_STARTED][(cycle.registry,)] = started
        with contextlib.suppress(ValueError):
            gauges[_CYCLE_DURATION][(cycle.registry,)] = Duration.parse(cycle.cycle_duration)
