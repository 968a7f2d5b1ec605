"""Finds the workloads of a drill, each with the template of its next pod."""

import copy
from typing import Any, NamedTuple

import msgspec

from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.context.subjects import NamedObject, find_subject
from kuik.cli.context.whole_pod import WholePod, controller_of, without_rewrites
from kuik.cli.context.workloads import workloads_in
from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.resources.pods import DRILL_LABEL, STATIC_POD_ANNOTATION, UNFINISHED
from kuik.resources.templates import collection_of, dig, template_path


class DrilledWorkload(NamedTuple):
    """A workload, or a pod that no known kind of workload makes."""

    name: str
    """`namespace/Kind/name`."""
    template: dict[str, Any]


async def named_workload(snapshot: ClusterSnapshot, namespace: str, subject: NamedObject) -> DrilledWorkload:
    item = await find_subject(snapshot, namespace, subject)
    if subject.kind == "Pod":
        return DrilledWorkload(f"{namespace}/Pod/{subject.name}", without_rewrites(WholePod(msgspec.json.encode(item))))
    return _of_controller(item)


async def all_workloads(snapshot: ClusterSnapshot, api: Api, namespace: str) -> list[DrilledWorkload]:
    """Lists a namespace's workloads, those without a pod too. A CronJob stands for its Jobs."""
    found = {}
    for_cron_jobs = set()
    async for item in workloads_in(snapshot, namespace):
        workload = _of_controller(item)
        found[workload.name] = workload
        if dig(controller_of(item), "kind") == "CronJob":
            for_cron_jobs.add(workload.name)
    async for body in list_all(api, collection_of("Pod", namespace), UNFINISHED):
        pod = WholePod(body)
        name = f"{namespace}/{pod.pod.controller or f'Pod/{pod.name}'}"
        is_apart = DRILL_LABEL in pod.pod.labels or STATIC_POD_ANNOTATION in pod.pod.annotations
        if name not in found and not is_apart and not pod.is_terminating:
            found[name] = DrilledWorkload(name, without_rewrites(pod))
    return [found[name] for name in sorted(found.keys() - for_cron_jobs)]


def _of_controller(item: dict[str, Any]) -> DrilledWorkload:
    template = copy.deepcopy(dig(item, *template_path(item) or ()))
    claims = [each["metadata"]["name"] for each in item["spec"].get("volumeClaimTemplates", ())]
    volumes = [each for each in template["spec"].get("volumes", ()) if each["name"] not in claims]
    volumes += [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    template["spec"]["volumes"] = volumes
    return DrilledWorkload(f"{item['metadata']['namespace']}/{item['kind']}/{item['metadata']['name']}", template)
