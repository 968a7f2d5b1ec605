"""Runs a drill: first the admission of every workload, then the pulls of a sample."""

import math
import random
import secrets
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from kuik.cli.context.concurrency import map_concurrently
from kuik.cli.context.objects import list_objects
from kuik.cli.context.pull_errors import NAME_NOT_RESOLVED
from kuik.cli.context.rights import require_rights
from kuik.cli.context.snapshot import ClusterSnapshot, InvalidRequest
from kuik.cli.context.subjects import NamedObject, refuse_unknown_namespace
from kuik.cli.context.temporary_pods import TemporaryPods
from kuik.cli.drill.admission import AdmittedImage, admit
from kuik.cli.drill.caches import NodeCaches
from kuik.cli.drill.pods import DrillSetting
from kuik.cli.drill.puller import Puller
from kuik.cli.drill.report import HAD_LAYERS, DrillReport, DrillStep, StepVerdict
from kuik.cli.drill.sample import ReroutedImage, choose_pulls
from kuik.cli.drill.templates import all_workloads, named_workload
from kuik.cli.states import Word
from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.cluster.nodes import NODES
from kuik.registry.errors import CheckReason
from kuik.resources.nodes import Node, read_node
from kuik.resources.pods import DRILL_LABEL
from kuik.resources.selectors import Selector
from kuik.resources.templates import collection_of, dig
from kuik.runtime.progress import ShowProgress

PODS_AT_ONCE = 8
_LIFETIME_MARGIN = 30
_RIGHTS = ("create pods", "get pods", "list pods", "delete pods", "list services")
_OF_DOWNLOADS = (CheckReason.UNREACHABLE, NAME_NOT_RESOLVED, "UntrustedCertificate", "PlainHttp", "TimedOut")
_NO_NODE = StepVerdict(Word.UNKNOWN, "NoNode", "No ready node could run these, so they were not pulled.")
_VOLUME = StepVerdict("skipped", "ImageVolume", "These image volumes are rerouted, and a drill does not pull them.")
_HAD_LAYERS = StepVerdict(
    Word.PROTECTED,
    HAD_LAYERS,
    "These nodes had the layers already, so they showed their trust and the login, and not that layers download.",
)


class DrillOptions(NamedTuple):
    """What to drill, and how much."""

    namespace: str
    subject: NamedObject | None
    sample: int
    timeout: float


async def drill(
    snapshot: ClusterSnapshot, pods: TemporaryPods, options: DrillOptions, show: ShowProgress
) -> DrillReport:
    api = snapshot.cluster
    namespace = options.namespace
    await _check_ready(snapshot, api, namespace)
    subject = options.subject
    workloads = (
        [await named_workload(snapshot, namespace, subject)]
        if subject
        else await all_workloads(snapshot, api, namespace)
    )
    if not workloads:
        raise InvalidRequest(f"the namespace {namespace} has no workload: name another with -n")
    nodes = [node async for body in list_all(api, NODES) if (node := read_node(body)).is_ready]
    services = await list_objects(api, collection_of("Service", namespace))
    setting = await _setting(
        snapshot, options, [*_service_selectors(services), *await _budget_selectors(api, namespace)]
    )
    await pods.adopt_ended(DRILL_LABEL)

    admissions = await map_concurrently(partial(admit, snapshot, api, setting=setting), workloads, at_once=PODS_AT_ONCE)
    admitted = [image for images in admissions for image in images]
    caches = NodeCaches(nodes)
    await caches.add_pods(api, namespace)
    wanted = _wanted_images(admitted, nodes, caches)
    chosen = choose_pulls(list(wanted), nodes, options.sample, random.Random())
    downloads = {(image.host, node) for image, node in chosen if node not in image.nodes_with_it}
    pulls = [_step(each.workloads, image, _NO_NODE) for each, image in wanted.items() if not each.nodes]
    puller = Puller(api, pods, setting, _eager_selectors(services), options.timeout)

    async def pull_one(pull: tuple[ReroutedImage, str]) -> DrillStep:
        image, node = pull
        model = wanted[image]
        source, verdict = await puller.pull(model, node)
        if verdict.result == Word.PROTECTED and (image.host, node) not in downloads:
            downloads.add((image.host, node))
            other = caches.public_image_for(snapshot, node, image.host)
            verdict = await _download_another(puller, model, other, node) if other else _HAD_LAYERS
        return _step(image.workloads, model._replace(source=source), verdict, node)

    pulls += await map_concurrently(pull_one, chosen, show, at_once=PODS_AT_ONCE)
    return DrillReport(
        namespace=namespace,
        admissions=[
            _step([each.workload.name], each, _VOLUME if each.source and each.container is None else each.verdict)
            for each in admitted
        ],
        pulls=sorted(pulls, key=lambda each: (each.node, each.image)),
        nodes=len({node for each in wanted for node in each.nodes}),
        images=len({each.source for each in wanted if each.nodes}),
    )


async def _download_another(puller: Puller, model: AdmittedImage, origin: str, node: str) -> StepVerdict:
    """Has a node that had a workload's image pull another copy. Only a failure to download counts against it."""
    source, verdict = await puller.pull(model._replace(origin=origin, copies_first=True), node)
    is_same_host = source.partition("/")[0] == model.source.partition("/")[0]
    return (
        verdict
        if is_same_host and (verdict.result == Word.PROTECTED or verdict.cause in _OF_DOWNLOADS)
        else _HAD_LAYERS
    )


async def _check_ready(snapshot: ClusterSnapshot, api: Api, namespace: str) -> None:
    """A pod that cannot be deleted must not be created."""
    await require_rights(api, namespace, _RIGHTS, "ask for those rights")
    await refuse_unknown_namespace(api, namespace)
    if snapshot.lacks_webhook:
        raise InvalidRequest("a drill needs kuik's webhook, and none is registered: see `kuik doctor`")


async def _setting(snapshot: ClusterSnapshot, options: DrillOptions, to_avoid: Sequence[Selector]) -> DrillSetting:
    selectors = [policy.pod_selector for policy in snapshot.catalog.policies.values()]
    if snapshot.registration:
        selectors.append(snapshot.registration.webhook.object_selector)
    return DrillSetting(
        run_id=secrets.token_hex(4),
        namespace=options.namespace,
        namespace_uid=dig(await snapshot.find("Namespace", "", options.namespace), "metadata", "uid"),
        lifetime=math.ceil(options.timeout) + _LIFETIME_MARGIN,
        routing_labels={key for each in selectors for key in each.keys},
        selectors=to_avoid,
    )


def _service_selectors(services: Sequence[Any]) -> list[Selector]:
    return [Selector(match_labels=labels) for each in services if (labels := each["spec"].get("selector"))]


def _eager_selectors(services: Sequence[Any]) -> dict[str, dict[str, str]]:
    """The selectors of the Services that send traffic to pods which are not ready."""
    return {
        each["metadata"]["name"]: each["spec"]["selector"]
        for each in services
        if each["spec"].get("selector") and each["spec"].get("publishNotReadyAddresses")
    }


async def _budget_selectors(api: Api, namespace: str) -> list[Selector]:
    """A disruption budget that selects a drill's pod allows no eviction until that pod is gone."""
    path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    budgets = await list_objects(api, path)
    return [msgspec.convert(labels, Selector) for each in budgets if (labels := dig(each, "spec", "selector"))]


def _wanted_images(
    admitted: Sequence[AdmittedImage], nodes: Sequence[Node], caches: NodeCaches
) -> dict[ReroutedImage, AdmittedImage]:
    """Joins the workloads that pull one image in the same way, and gives one of them for each."""
    alike = defaultdict(list)
    for image in admitted:
        if image.source and image.container is not None:
            spec = image.spec
            logins = spec.get("serviceAccountName", "default"), str(spec.get("imagePullSecrets"))
            takers = frozenset(node.metadata.name for node in nodes if node.takes(spec))
            alike[image.source, takers, logins].append(image)
    return {
        ReroutedImage(
            source,
            tuple(dict.fromkeys(each.workload.name for each in images)),
            takers,
            caches.holders_of(source, images[0].origin),
        ): images[0]
        for (source, takers, _), images in alike.items()
    }


def _step(workloads: Sequence[str], image: AdmittedImage, verdict: StepVerdict, node: str = "") -> DrillStep:
    return DrillStep(workloads=list(workloads), image=image.origin, source=image.source, node=node, **verdict._asdict())
