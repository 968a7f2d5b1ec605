"""Reads the controllers of a pod, of any kind, and the other pods that they own."""

import re
from typing import Any, NamedTuple

from kuik.cli.context.objects import object_at
from kuik.cli.context.whole_pod import WholePod, controller_of
from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.resources.pods import UNFINISHED
from kuik.resources.templates import dig, template_path

# Whoever creates a pod writes its owner reference, and these parts of it go into a URL.
_API_VERSION = re.compile(r"(?:[a-z0-9][a-z0-9.-]*/)?[a-z0-9]+")
_NAME = re.compile(r"\w[\w.:-]*", re.ASCII)


class Family(NamedTuple):
    """A pod's controller and that one's pods, at one moment."""

    controllers: list[dict[str, Any]]
    """The pod's own, and above a ReplicaSet its Deployment. Empty if one is gone or being deleted."""
    pods: list[WholePod]


class Controllers:
    """Looks controllers up by the references that pods have to them."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._resources: dict[str, list[dict[str, Any]]] = {}

    async def workload_of(self, pod: WholePod) -> str:
        """Names a pod's workload as `Kind/name`. The ReplicaSets of one rollout, of any kind, are one workload."""
        name = pod.pod.controller or f"Pod/{pod.name}"
        if pod.controller and name.startswith("ReplicaSet/"):
            replica_set = await self._read(pod.namespace, pod.controller)
            if above := replica_set and controller_of(replica_set):
                return f"{above['kind']}/{above['name']}"
        return name

    async def family_of(self, pod: WholePod) -> Family:
        own = pod.controller and await self._read(pod.namespace, pod.controller)
        if not own:
            return Family([], [])
        controllers = [own]
        if (above := controller_of(own)) and (above["apiVersion"], above["kind"]) == ("apps/v1", "Deployment"):
            if (deployment := await self._read(pod.namespace, above)) is None:
                return Family([], [])
            controllers.append(deployment)
        labels = (template_path(own) and dig(own, "spec", "selector", "matchLabels")) or {}
        query = UNFINISHED | {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
        listed = [WholePod(body) async for body in list_all(self._api, pod.path.rpartition("/")[0], query)]
        return Family(controllers, [each for each in listed if dig(each.controller, "uid") == own["metadata"]["uid"]])

    async def _read(self, namespace: str, reference: dict[str, Any]) -> dict[str, Any] | None:
        """The object that a reference names, unless it is gone or being deleted."""
        version = reference["apiVersion"]
        if not _API_VERSION.fullmatch(version) or not _NAME.fullmatch(reference["name"]):
            return None
        base = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if base not in self._resources:
            self._resources[base] = dig(await object_at(self._api, base), "resources") or []
        for resource in self._resources[base]:
            if resource["kind"] == reference["kind"] and "/" not in resource["name"]:
                scope = f"namespaces/{namespace}/" if resource["namespaced"] else ""
                item = await object_at(self._api, f"{base}/{scope}{resource['name']}/{reference['name']}")
                is_it = dig(item, "metadata", "uid") == reference["uid"]
                return item if is_it and not dig(item, "metadata", "deletionTimestamp") else None
        return None
