"""Checks kuik's processes and their leaders. Processes that fail for one cause get one row."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, NamedTuple

from kuik.cli.context.objects import list_objects
from kuik.cli.doctor.checks import Check, state_of_replicas
from kuik.cli.doctor.pod_trouble import Trouble, find_trouble, refusal_of
from kuik.cluster.api import Api
from kuik.cluster.lease import find_holder
from kuik.resources.bundled_pods import COMPONENT, FORWARDER, REGISTRY
from kuik.resources.templates import collection_of, dig

NEEDS_PROCESS = {
    "reconciler": ("leader reconciler", "cluster ID", "bundled mirror"),
    "secret-syncer": ("leader secret-syncer",),
    "webhook": ("certificate", "admission"),
    "proxy": (),
}
"""The checks that cannot pass without each process."""
_CHECKS_OF_BUNDLED = {REGISTRY: "bundled registry", FORWARDER: "bundled forwarders"}


class _Replicas(NamedTuple):
    """How many pods of a process are ready, and how many there should be."""

    ready: int
    wanted: int


async def deployed_processes(api: Api, namespace: str) -> dict[str, dict[str, Any]]:
    """Returns kuik's Deployments and DaemonSets, by the process that they run."""
    found = {}
    for kind in ("Deployment", "DaemonSet"):
        for item in await list_objects(api, collection_of(kind, namespace), {"labelSelector": COMPONENT}):
            arguments = dig(item, "spec", "template", "spec", "containers")[0].get("args", ())
            if any(each.startswith("--cluster-resource-namespace") for each in arguments):
                found[item["metadata"]["labels"][COMPONENT]] = item | {"kind": kind}
    return found


async def processes(api: Api, namespace: str) -> AsyncIterator[Check]:
    workloads = await deployed_processes(api, namespace)
    if not workloads:
        fix = "If the chart is installed in another namespace, give --cluster-resource-namespace"
        yield Check("processes", "warning", f"the chart has no Deployment in {namespace}", fix)
    workloads.pop(REGISTRY, None)  # It has checks of its own.
    troubled: dict[str, dict[str, Trouble]] = defaultdict(dict)
    for process, item in sorted(workloads.items()):
        if trouble := await find_trouble(api, namespace, process) or refusal_of(item):
            troubled[trouble.cause][process] = trouble
        else:
            yield _plain_check(process, item)
    for cause, troubles in troubled.items():
        bundled = [
            name
            for component, name in _CHECKS_OF_BUNDLED.items()
            if (trouble := await find_trouble(api, namespace, component)) and trouble.cause == cause
        ]
        yield _shared_check(troubles, {process: _replicas_of(workloads[process]) for process in troubles}, bundled)
    for process in ("reconciler", "secret-syncer"):
        yield await _leader(api, namespace, process, is_deployed=process in workloads)


def _replicas_of(item: Mapping[str, Any]) -> _Replicas:
    status = item.get("status", {})
    ready = status.get("readyReplicas", status.get("numberReady", 0))
    return _Replicas(ready, item["spec"].get("replicas", status.get("desiredNumberScheduled", 0)))


def _plain_check(process: str, item: Mapping[str, Any]) -> Check:
    replicas = _replicas_of(item)
    state = state_of_replicas(*replicas)
    where = f"-n {item['metadata']['namespace']} {item['kind'].lower()}s/{item['metadata']['name']}"
    fix = f"See `kubectl describe {where}` and `kubectl logs {where}`"
    if not replicas.wanted and item["kind"] == "Deployment":
        fix = f"Run `kubectl scale {where} --replicas=2`"
    return Check(
        f"process {process}",
        state,
        f"{replicas.ready} of {replicas.wanted} ready",
        "" if state == "ok" else fix,
        explains=NEEDS_PROCESS.get(process, ()),
        has_own_cause=not replicas.wanted,
    )


def _shared_check(troubles: Mapping[str, Trouble], replicas: Mapping[str, _Replicas], others: Iterable[str]) -> Check:
    """The row of processes with one cause. While their old pods still run, as in a failed upgrade, it is a warning."""
    down = [process for process, each in replicas.items() if not each.ready]
    trouble = max(troubles.values(), key=lambda each: each.is_specific)
    counts = ", ".join(f"{process} {each.ready} of {each.wanted}" for process, each in replicas.items())
    return Check(
        "processes" if len(troubles) > 1 else f"process {next(iter(troubles))}",
        "failed" if down else "warning",
        f"{trouble.message} (ready: {counts})",
        trouble.fix,
        explains=(*others, *(name for process in down for name in NEEDS_PROCESS.get(process, ()))),
        has_own_cause=True,
    )


async def _leader(api: Api, namespace: str, process: str, *, is_deployed: bool) -> Check:
    name = f"leader {process}"
    fix = f"See the log of the {process}"
    holder = await find_holder(api, namespace, f"{process}.kuik.enix.io")
    if holder is None and not is_deployed:
        return Check(
            name, "warning", "there is no Lease", f"Run the {process}. With --leader-elect it can be seen here"
        )
    if holder is None or not holder.identity:
        return Check(name, "failed", "nobody holds the Lease", fix)
    if not holder.is_alive:
        return Check(name, "failed", f"{holder.identity} last renewed the Lease at {holder.renewed_at}", fix)
    return Check(name, "ok", holder.identity)
