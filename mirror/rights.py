"""The rights that the reconciler needs for the resources and the config as they are, and which of them it lacks.

It asks the API server, since waiting for a refusal would show a missing right of rescue only in an outage.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import msgspec

from kuik.cluster.api import Api, ApiError
from kuik.config.live import LiveConfig
from kuik.resources.conditions import READY, Problem
from kuik.resources.model import Mirror, Monitor, Policy
from kuik.resources.templates import REVISION_GROUPS, WORKLOAD_GROUPS
from kuik.routing.catalog import Catalog
from kuik.runtime.logs import Logger
from kuik.runtime.tasks import LOOP_ERRORS, notify

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
INTERVAL = 60.0
INTERVAL_WHILE_MISSING = 10.0

log = Logger("reconciler")


class Right(NamedTuple):
    """A verb on a resource, across the cluster."""

    verb: str
    resource: str
    """As kubectl takes it: the plural, then the API group."""


class Need(NamedTuple):
    """The rights of one feature."""

    rights: tuple[Right, ...]
    is_of: Callable[[Policy, bool], bool]
    """Whether a resource uses the feature. The second argument says whether rescue is on."""
    fix: str


def _rights(verbs: str, *resources: str) -> tuple[Right, ...]:
    return tuple(Right(verb, resource) for resource in resources for verb in verbs.split())


_GRANT = "grant that in its ClusterRole"
_TEMPLATES = [f"{kind.lower()}s.{group}" for kind, group in (WORKLOAD_GROUPS | REVISION_GROUPS).items()]
_CONTROLLERS = ("replicasets.apps", "statefulsets.apps", "daemonsets.apps", "jobs.batch")
_ASKING = Right("create", "selfsubjectaccessreviews.authorization.k8s.io")
NEEDS = (
    Need(
        _rights("list watch", *_TEMPLATES),
        lambda policy, _: policy.tracks_workloads,
        f"{_GRANT} (the chart's rbac.trackWorkloads: true), or set trackWorkloads: false in every mirror and monitor",
    ),
    Need(
        _rights("list watch", "nodes")
        + _rights("get list watch create update delete", "imagecopies.kuik.enix.io")
        + (_ASKING,),
        lambda policy, _: isinstance(policy, Mirror),
        _GRANT,
    ),
    Need(
        _rights("get patch", "pods")
        + _rights("create", "pods/eviction")
        + _rights("get", "serviceaccounts", "replicationcontrollers", *_CONTROLLERS)
        + _rights(
            "list", "mutatingwebhookconfigurations.admissionregistration.k8s.io", "endpointslices.discovery.k8s.io"
        ),
        lambda policy, rescues: rescues and not isinstance(policy, Monitor),
        f"{_GRANT}, or set rescue.enabled: false in the config",
    ),
)


def unmet_needs(denied: Collection[Right], policies: Collection[Policy], *, rescues: bool) -> list[Need]:
    """Returns the needs of some resources that are not met, each with only the rights that are missing."""
    lacking = (need._replace(rights=tuple(each for each in need.rights if each in denied)) for need in NEEDS)
    return [need for need in lacking if need.rights and any(need.is_of(policy, rescues) for policy in policies)]


def describe(unmet: Iterable[Need]) -> str:
    return " ".join(f"The reconciler may not {_in_words(need.rights)}: {need.fix}." for need in unmet)


def _in_words(rights: Iterable[Right]) -> str:
    """Joins the resources that lack the same verbs, as in `list/watch jobs.batch, cronjobs.batch`."""
    verbs: dict[str, list[str]] = {}
    for right in rights:
        verbs.setdefault(right.resource, []).append(right.verb)
    resources: dict[str, list[str]] = {}
    for resource, its_verbs in verbs.items():
        resources.setdefault("/".join(its_verbs), []).append(resource)
    return ", or ".join(f"{verb} {', '.join(names)}" for verb, names in resources.items())


class Rights:
    """Keeps asking the API server which rights the reconciler has."""

    def __init__(self, api: Api, config: LiveConfig, catalog: Callable[[], Catalog]) -> None:
        self.listeners: list[Callable[[], None]] = []
        """Called when other rights are missing than before."""
        self._api = api
        self._config = config
        self._catalog = catalog
        self._denied: set[Right] | None = None
        """None until the API server has answered."""
        self._has_asked = asyncio.Event()

    @property
    def are_complete(self) -> bool:
        """Whether it is known to have all that any resource needs."""
        return self._denied is not None and not self._unmet(self._catalog().policies.values())

    async def problems_of(self, policy: Policy) -> list[Problem]:
        """Returns the condition of a resource. Any missing right stops the cleanup, so a mirror names them all."""
        # Otherwise each new leader would first call the resource ready.
        await self._has_asked.wait()
        unmet = self._unmet(self._catalog().policies.values() if isinstance(policy, Mirror) else [policy])
        return [Problem(READY, "MissingRights", f"{describe(unmet)} Until then, no copy is deleted")] if unmet else []

    async def run(self) -> None:
        reported = ""
        while True:
            await self._ask()
            self._has_asked.set()
            if (missing := describe(self._unmet(self._catalog().policies.values()))) != reported:
                reported = missing
                notify(self.listeners)
                if missing:
                    log.warning("rights are missing, so no copy is deleted", error=missing)
            await asyncio.sleep(INTERVAL if self.are_complete else INTERVAL_WHILE_MISSING)

    def _unmet(self, policies: Collection[Policy]) -> list[Need]:
        if not self._denied:
            return []
        return unmet_needs(self._denied, policies, rescues=self._config.current.rescue.enabled)

    async def _ask(self) -> None:
        try:
            self._denied = {right for need in NEEDS for right in need.rights if not await self._is_allowed(right)}
        except ApiError as error:
            LOOP_ERRORS.labels("resources").inc()
            log.warning("could not ask for the reconciler's rights", error=str(error))
            if error.status == 403:
                self._denied = {_ASKING}

    async def _is_allowed(self, right: Right) -> bool:
        name, _, group = right.resource.partition(".")
        resource, _, subresource = name.partition("/")
        attributes = {"verb": right.verb, "group": group, "resource": resource, "subresource": subresource}
        review = {"spec": {"resourceAttributes": attributes}}
        return bool(msgspec.json.decode(await self._api.request("POST", REVIEWS, review))["status"]["allowed"])
