"""Admits one pod. Whatever goes wrong here, the pod is allowed, unchanged."""

import asyncio
from collections.abc import Callable

from kuik.cluster.api import ApiError
from kuik.cluster.informer import Informer
from kuik.config.live import LiveConfig
from kuik.credentials.login_requests import LoginRequester
from kuik.resources.known_nodes import KnownNodes
from kuik.resources.pods import DRILL_LABEL, Pod, pull_secrets_of
from kuik.routing.attaching import images_of, without_idle_secrets
from kuik.routing.catalog import Catalog
from kuik.routing.plan import Plan, is_routable, refuse_too_many_images
from kuik.routing.router import Router
from kuik.runtime.logs import Logger
from kuik.runtime.turnstile import Slices
from webhook.accounts import may_name_any_secret
from webhook.decisions import Decision, DecisionCache, cache_key, decision_of
from webhook.metrics import AdmissionResult, RoutingCounters
from webhook.namespaces import Namespaces
from webhook.review import AdmissionRequest

# A kept decision is checked against the Secrets of each container in one go, which must not hold up the loop.
MAX_CHECKS_TO_REPEAT = 200

log = Logger("admission")


class Admission:
    """Routes the images of each new pod, and returns the patch for it."""

    def __init__(
        self,
        catalog: Callable[[], Catalog],
        namespaces: Namespaces,
        enforcing_accounts: Informer[bool],
        nodes: KnownNodes,
        router: Router,
        config: LiveConfig,
        counters: RoutingCounters,
        logins: LoginRequester,
    ) -> None:
        self._catalog = catalog
        self._namespaces = namespaces
        self._enforcing_accounts = enforcing_accounts
        self._nodes = nodes
        self._router = router
        self._config = config
        self._counters = counters
        self.logins = logins
        self.cache = DecisionCache()

    async def admit(self, request: AdmissionRequest, deadline: float) -> tuple[bytes, AdmissionResult]:
        pod = request.object
        if pod is None or not request.creates_pod or not is_routable(pod):
            return b"", AdmissionResult.UNCHANGED
        try:
            return await self._route(request, pod, deadline)
        except TimeoutError:
            log.warning("admitted unchanged: time ran out before any probe", pod=_name(request, pod))
            return b"", AdmissionResult.DEADLINE
        except (ApiError, ValueError) as error:
            log.warning("admitted unchanged", pod=_name(request, pod), error=str(error))
        except Exception as error:
            log.exception("admitted unchanged after a fault", error, pod=_name(request, pod))
        return b"", AdmissionResult.ERROR

    async def _route(self, request: AdmissionRequest, pod: Pod, deadline: float) -> tuple[bytes, AdmissionResult]:
        refuse_too_many_images(pod)
        catalog = self._catalog()
        namespace = request.namespace or ""
        found = self._namespaces.cached(namespace)
        if found is None and catalog.reads_namespace_labels:
            async with asyncio.timeout_at(deadline):
                found = await self._namespaces.fetch(namespace)
        scope = catalog.scope(found.labels if found else {}, pod.labels)
        name = _name(request, pod)
        demote_mirror = self._config.current.webhook.demote_mirror_with_pull_policy_always
        for_rescue = self._config.current.rescue.enabled and may_name_any_secret(
            self._enforcing_accounts, pod, namespace
        )
        assert pod.spec is not None
        platforms = pod.spec.platforms_on(self._nodes)
        key = cache_key(pod, name, scope, platforms, demote_mirror, for_rescue)
        secrets = without_idle_secrets(pull_secrets_of(pod, namespace), scope, images_of(pod))
        decision = self.cache.get(catalog, key)
        if decision is None or not self._router.would_repeat(decision.plan, secrets):
            await self._router.turnstile.wait(namespace)
            plan = Plan(
                pod,
                scope,
                platforms,
                demote_mirror_with_pull_always=demote_mirror,
                for_rescue=for_rescue,
                in_steps=True,
            )
            slices = Slices(self._router.turnstile, namespace)
            for _ in plan.steps():
                await slices.pause_if_due(deadline)
            await self._router.settle(plan, secrets, deadline)
            decision = decision_of(plan, name)
            if plan.ran_out_of_time:
                log.warning("the deadline came before every probe had answered", pod=name)
            elif not plan.standing and 0 < len(plan.open) * max(len(secrets.names), 1) <= MAX_CHECKS_TO_REPEAT:
                self.cache.keep(key, decision)
        if not request.dry_run and DRILL_LABEL not in pod.labels:
            for source in decision.plan.injecting:
                self.logins.ask(source, namespace)
            if decision.patch:
                self._counters.count(decision.plan)
                _log(decision, name)
        if decision.plan.ran_out_of_time:
            return decision.patch, AdmissionResult.DEADLINE
        return decision.patch, AdmissionResult.PATCHED if decision.patch else AdmissionResult.UNCHANGED


def _name(request: AdmissionRequest, pod: Pod) -> str:
    name = pod.metadata and (pod.metadata.name or pod.metadata.generate_name)
    return f"{request.namespace}/{name or ''}"[:320]


def _log(decision: Decision, pod: str) -> None:
    log.info_each("rewrote an image", decision.log_lines)
    for container, offer in decision.plan.exhausted:
        log.warning("no candidate is available", image=offer.origin, pod=pod, container=container)
