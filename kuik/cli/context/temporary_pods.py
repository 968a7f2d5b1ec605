"""Pods that a command makes for its own use, and deletes whatever happens."""

import asyncio
import contextlib
from typing import Any

import msgspec

from kuik.cli.context.objects import list_objects
from kuik.cli.context.rights import is_about_the_user
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.output import say
from kuik.cluster.api import Api, ApiError
from kuik.cluster.listing import list_all
from kuik.resources.templates import collection_of, dig
from kuik.runtime.tasks import run_together

NO_SIDECAR_LABELS = {"sidecar.istio.io/inject": "false", "kuma.io/sidecar-injection": "disabled"}
NO_SIDECAR_ANNOTATIONS = {"linkerd.io/inject": "disabled", "consul.hashicorp.com/connect-inject": "false"}
ADMISSION_TIMEOUT = 35.0
"""The API server gives all of admission 30 s."""
_DELETE_TIMEOUT = 10.0
_DELETE_TRIES = 3
_DELETE_PAUSE = 0.25


async def dry_run(api: Api, namespace: str, pod: object) -> bytes:
    """Has a pod pass all of admission, without storing it. Raises ApiError if it is refused."""
    path = collection_of("Pod", namespace)
    return await api.request("POST", path, pod, query={"dryRun": "All"}, timeout=ADMISSION_TIMEOUT)


async def admitted_or_refused(api: Api, pod: object, namespace: str) -> WholePod | ApiError:
    """Makes a dry run, and returns the admitted pod or the refusal. It raises an ApiError that is not about the pod."""
    try:
        return WholePod(await dry_run(api, namespace, pod))
    except ApiError as error:
        if is_about_the_user(error):
            raise
        return error


class TemporaryPods:
    """Owns a command's pods in one namespace, from the request that creates each until `delete` or `close`."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._path = collection_of("Pod", namespace)
        self._creations: dict[str, asyncio.Task[bytes]] = {}
        self._adopted: list[str] = []

    def __len__(self) -> int:
        return len(self._creations)

    def path_of(self, name: str) -> str:
        return f"{self._path}/{name}"

    async def create(self, pod: dict[str, Any]) -> bytes:
        """Creates a pod that has a name. The request runs to its end, so that an interruption cannot lose the pod."""
        creation = asyncio.create_task(self._api.request("POST", self._path, pod, timeout=ADMISSION_TIMEOUT))
        self._creations[pod["metadata"]["name"]] = creation
        return await asyncio.shield(creation)

    async def warnings_of(self, uid: str) -> list[msgspec.Raw]:
        """A pod's warning events. Only they tell of a mount or a sandbox that fails."""
        query = {"fieldSelector": f"involvedObject.uid={uid},type=Warning"}
        return [each async for each in list_all(self._api, collection_of("Event", self._namespace), query)]

    async def delete(self, name: str) -> None:
        if name in self._creations:
            with contextlib.suppress(ApiError):
                await asyncio.shield(self._creations[name])
            await self._delete_now(name)
            self._creations.pop(name, None)

    async def adopt_ended(self, label_selector: str) -> None:
        """Has `close` delete the ended pods that a killed command has left. One that runs has read its own by then."""
        for pod in await list_objects(self._api, self._path, {"labelSelector": label_selector}):
            if dig(pod, "status", "phase") in ("Failed", "Succeeded"):
                self._adopted.append(pod["metadata"]["name"])

    async def close(self) -> None:
        await run_together([*map(self.delete, list(self._creations)), *map(self._delete_now, self._adopted)])

    async def _delete_now(self, name: str) -> None:
        """With a grace period, a pod would stay for as long as its node is gone."""
        for tries_left in reversed(range(_DELETE_TRIES)):
            try:
                query = {"gracePeriodSeconds": "0"}
                await self._api.request("DELETE", self.path_of(name), query=query, timeout=_DELETE_TIMEOUT)
            except ApiError as error:
                if error.status == 404:
                    return
                if not tries_left:
                    command = f"kubectl delete pod -n {self._namespace} {name}"
                    say(f"A pod is left until its deadline ({error}). Run `{command}`", errors=True)
                await asyncio.sleep(_DELETE_PAUSE)
            else:
                return
