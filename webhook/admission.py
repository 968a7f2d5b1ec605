"""Admits one pod. Whatever goes wrong here, the pod is allowed, unchanged."""

import asyncio
from collections.abc import Callable

from kuik.availability.router import Router
from kuik.cluster.api import ApiError
from kuik.config.live import LiveConfig
from kuik.routing.catalog import Catalog
from kuik.routing.patch import AnnotationsTooLarge, Operation, patch_for
from kuik.routing.plan import Plan, is_routable
from kuik.routing.usage import pull_secrets_of
from kuik.runtime.logs import Logger
from kuik.workloads.pods import Pod
from webhook.metrics import Result, RoutingCounters
from webhook.namespaces import Namespaces
from webhook.review import Request

log = Logger("admission")


class Admission:
    def __init__(
        self,
        catalog: Callable[[], Catalog],
        namespaces: Namespaces,
        router: Router,
        config: LiveConfig,
        counters: RoutingCounters,
    ) -> None:
        self._catalog, self._namespaces, self._router = catalog, namespaces, router
        self._config, self._counters = config, counters

    async def admit(self, request: Request, deadline: float) -> tuple[list[Operation], Result]:
        pod = request.object
        if pod is None or not request.creates_pod or not is_routable(pod):
            return [], Result.UNCHANGED
        try:
            return await self._route(request, pod, deadline)
        except TimeoutError:
            log.warning("admitted unchanged: the namespace could not be read in time", pod=_name(request, pod))
            return [], Result.DEADLINE
        except (ApiError, AnnotationsTooLarge, ValueError) as error:
            log.warning("admitted unchanged", pod=_name(request, pod), error=str(error))
        except Exception as error:
            log.exception("admitted unchanged after a fault", error, pod=_name(request, pod))
        return [], Result.ERROR

    async def _route(self, request: Request, pod: Pod, deadline: float) -> tuple[list[Operation], Result]:
        catalog, namespace = self._catalog(), request.namespace or ""
        found = self._namespaces.cached(namespace)
        if found is None and catalog.reads_namespace_labels:
            async with asyncio.timeout_at(deadline):
                found = await self._namespaces.fetch(namespace)
        labels = found.labels if found else {}
        demote_mirror = self._config.current.webhook.demote_mirror_with_pull_policy_always
        plan = Plan(pod, catalog.scope(labels, pod.labels), demote_mirror_with_pull_always=demote_mirror)
        await self._router.settle(plan, pull_secrets_of(pod, namespace), deadline)
        patch = patch_for(plan)
        if patch and not request.dry_run:
            self._counters.count(plan)
            _log_decisions(plan, _name(request, pod))
        if plan.ran_out_of_time:
            log.warning("the deadline came before every probe had answered", pod=_name(request, pod))
            return patch, Result.DEADLINE
        return patch, Result.PATCHED if patch else Result.UNCHANGED


def _name(request: Request, pod: Pod) -> str:
    name = pod.metadata and (pod.metadata.name or pod.metadata.generate_name)
    return f"{request.namespace}/{name or ''}"[:320]


def _log_decisions(plan: Plan, pod: str) -> None:
    for container, rewrite in plan.rewritten:
        log.info(
            "rewrote an image",
            image=rewrite.origin,
            resource=rewrite.by,
            pod=pod,
            container=container,
            rewrittenTo=rewrite.rewritten_to,
            policy=rewrite.policy,
        )
    for container, offer in plan.exhausted:
        log.warning("no candidate is available", image=offer.origin, pod=pod, container=container)
