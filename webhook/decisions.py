"""The replicas of a workload differ in nothing that routing reads, so they share the work of one decision."""

from collections.abc import Hashable
from typing import NamedTuple

import msgspec

from kuik.routing.catalog import Catalog, Scope, cached_by_scope
from kuik.routing.patch import patch_for
from kuik.routing.plan import Plan
from kuik.runtime.logs import Fields, prepare_fields
from kuik.workloads.pods import Pod

MAX_DECISIONS = 1000
MAX_KEPT_POD_BYTES = 8192

_encode = msgspec.json.Encoder().encode


class Decision(NamedTuple):
    plan: Plan
    patch: bytes
    """Empty when nothing changes."""
    log_lines: list[Fields]


def decision_of(plan: Plan, pod_name: str) -> Decision:
    patch = patch_for(plan)
    lines = [
        prepare_fields(
            image=rewrite.origin,
            resource=rewrite.by,
            pod=pod_name,
            container=container,
            rewrittenTo=rewrite.rewritten_to,
            policy=rewrite.policy,
        )
        for container, rewrite in plan.rewritten
    ]
    return Decision(plan, _encode(patch) if patch else b"", lines)


def likeness(pod: Pod, pod_name: str, scope: Scope, demote_mirror: bool) -> Hashable:
    """All that a plan is made from. The name of a ServiceAccount's token volume is random, and is left out."""
    spec = pod.spec
    assert spec is not None
    volumes = [volume.image and volume for volume in spec.volumes or ()]
    parts = (spec.init_containers, spec.containers, volumes, spec.image_pull_secrets, pod.metadata and pod.annotations)
    return scope, demote_mirror, pod_name, spec.architecture, _encode(parts)


@cached_by_scope(1)
def decisions_under(_: Catalog) -> dict[Hashable, Decision]:
    return {}


def keep(decisions: dict[Hashable, Decision], key: Hashable, decision: Decision) -> None:
    if len(_encode(decision.plan.pod)) <= MAX_KEPT_POD_BYTES:
        decisions[key] = decision
        if len(decisions) > MAX_DECISIONS:
            del decisions[next(iter(decisions))]
