"""Starts helper pods on nodes, reads blobs through them, and deletes them."""

import asyncio
import contextlib
import inspect
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

import msgspec

from kuik.cli.context.objects import object_at
from kuik.cli.context.rights import require_rights
from kuik.cli.context.snapshot import InvalidRequest
from kuik.cli.context.temporary_pods import TemporaryPods
from kuik.cli.recover import node_program
from kuik.cli.recover.helper_spec import (
    CONTAINER,
    HELPER_LABEL,
    MOUNT_PATH,
    PYTHON,
    HelperImage,
    HelperSettings,
    StartFailure,
    helper_pod,
    start_failure,
)
from kuik.cluster.api import Api, ApiError
from kuik.cluster.exec_stream import ExecStream
from kuik.resources.templates import dig
from kuik.runtime.tasks import run_together

START_TIMEOUT = 120.0
ANSWER_TIMEOUT = 60.0
SLOWEST_DISK = 2 * 1024 * 1024
"""The bytes a second that a node is given to hash a blob."""
POLL_INTERVAL = 0.25
MAX_IDLE_HELPERS = 8
# An exec over a WebSocket is a `get`, and from Kubernetes 1.35 on a `create` too.
_RIGHTS = ("create pods", "get pods", "delete pods", "get pods/exec", "create pods/exec", "list events")


class NodeFailed(Exception):
    """A node cannot be read. The message leaves the node's name out."""


class NodeAnswer(NamedTuple):
    """What `node_program` says to a request."""

    word: str
    detail: str
    content: bytes = b""


class HelperPods:
    """Owns a command's helper pods: one for each node that is read, from its first request until `close`."""

    def __init__(self, api: Api, settings: HelperSettings, images_for: Callable[[str], Sequence[HelperImage]]) -> None:
        self._api = api
        self._settings = settings
        self._images_for = images_for
        self._pods = TemporaryPods(api, settings.namespace)
        self._is_prepared = False
        self._names: dict[str, str] = {}
        """By node, the name of each pod that may exist."""
        self._streams: dict[str, ExecStream] = {}
        self._failures: dict[str, str] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def check(self, node: str, digest: str, size: int) -> NodeAnswer:
        """Has a node hash a blob. Raises NodeFailed."""
        async with self._turn(node, ANSWER_TIMEOUT + size / SLOWEST_DISK) as stream:
            return await _ask(stream, f"check {digest}")

    async def read(self, node: str, digest: str, offset: int, length: int) -> NodeAnswer:
        """Reads a piece of a blob. Raises NodeFailed."""
        async with self._turn(node, ANSWER_TIMEOUT) as stream:
            answer = await _ask(stream, f"read {digest} {offset} {length}")
            if answer.word != "ok":
                return answer
            if int(answer.detail) > length:
                raise ApiError(0, "it sent more than was asked for")
            return answer._replace(content=await stream.read_exactly(int(answer.detail)))

    def is_running_on(self, node: str) -> bool:
        return node in self._streams

    async def prepare(self) -> None:
        """Checks the user's rights once, since a pod that cannot be deleted must not be created. Raises ApiError.

        It also has `close` delete the helpers that a killed command has left, if their time is up.
        """
        if not self._is_prepared:
            advice = "get those rights, or give another with --helper-namespace"
            await require_rights(self._api, self._settings.namespace, _RIGHTS, advice)
            await self._pods.adopt_ended(f"{HELPER_LABEL}=helper")
            self._is_prepared = True

    async def remove_surplus(self) -> None:
        """Deletes the oldest helpers, so that `--all` does not end with one on every node."""
        await run_together(self._remove(node) for node in list(self._names)[:-MAX_IDLE_HELPERS])

    async def close(self) -> None:
        await run_together(self._remove(node) for node in list(self._names))
        await self._pods.close()

    @contextlib.asynccontextmanager
    async def _turn(self, node: str, timeout: float) -> AsyncIterator[ExecStream]:
        """Gives a node's stream for one request. A node that fails is not asked again."""
        async with self._locks.setdefault(node, asyncio.Lock()):
            if node in self._failures:
                raise NodeFailed(self._failures[node])
            try:
                stream = self._streams.get(node) or await self._connect(node)
                async with self._dropped_on_failure(node), asyncio.timeout(timeout):
                    yield stream
            except NodeFailed as error:
                self._failures[node] = str(error)
            except TimeoutError:
                self._failures[node] = f"its helper pod did not answer in {timeout:.0f}s: is the node gone?"
            except ApiError as error:
                self._failures[node] = f"its helper pod cannot be reached: {error}"
            else:
                return
            await self._remove(node)
            raise NodeFailed(self._failures[node])

    @contextlib.asynccontextmanager
    async def _dropped_on_failure(self, node: str) -> AsyncIterator[None]:
        """Closes a stream whose request is cut short, since the rest of its answer would pass for the next one."""
        try:
            yield
        except BaseException:
            await self._streams.pop(node).close()
            raise

    async def _connect(self, node: str) -> ExecStream:
        failure = None
        if node in self._names:
            failure = await self._await_start(node)
        else:
            for image in self._images_for(node):
                await self._remove(node)
                await self._create(node, image)
                failure = await self._await_start(node)
                if failure is None or not failure.is_of_image:
                    break
        if failure:
            raise NodeFailed(failure.message)
        command = (*PYTHON, inspect.getsource(node_program), MOUNT_PATH)
        self._streams[node] = await ExecStream.start(self._api, self._path_of(node), CONTAINER, command)
        return self._streams[node]

    def _path_of(self, node: str) -> str:
        return self._pods.path_of(self._names[node])

    async def _create(self, node: str, image: HelperImage) -> None:
        self._names[node] = f"kuik-recover-{secrets.token_hex(5)}"
        try:
            await self._pods.create(helper_pod(self._names[node], node, image, self._settings))
        except ApiError as error:
            if error.status in (400, 403, 404, 422):
                raise InvalidRequest(_refusal(error, self._settings.namespace)) from error
            raise

    async def _await_start(self, node: str) -> StartFailure | None:
        deadline = asyncio.get_running_loop().time() + START_TIMEOUT
        while pod := await object_at(self._api, self._path_of(node)):
            if dig(pod, "status", "phase") == "Running":
                return None
            events = await self._pods.warnings_of(pod["metadata"]["uid"])
            warnings = [msgspec.json.decode(each).get("message", "") for each in events]
            if failure := start_failure(pod, warnings, self._settings.blobs_folder):
                return failure
            if asyncio.get_running_loop().time() > deadline:
                cause = warnings[-1][:300] if warnings else "check the node, --content-dir and --helper-image"
                return StartFailure(f"the helper pod did not start in {START_TIMEOUT:.0f}s: {cause}")
            await asyncio.sleep(POLL_INTERVAL)
        return StartFailure("the helper pod was deleted before it ran: is the node gone?")

    async def _remove(self, node: str) -> None:
        if node not in self._names:
            return
        await self._pods.delete(self._names[node])
        del self._names[node]
        if stream := self._streams.pop(node, None):
            await stream.close()


async def _ask(stream: ExecStream, request: str) -> NodeAnswer:
    await stream.write_line(request)
    line = await stream.read_line()
    word, _, detail = line.partition(" ")
    if not (word in ("missing", "corrupt", "unreadable") or (word == "ok" and detail.isdecimal())):
        raise ApiError(0, f"it answers {line[:100]!r}, which kuik's program does not")
    return NodeAnswer(word, detail)


def _refusal(error: ApiError, namespace: str) -> str:
    if "violates PodSecurity" in str(error):
        return (
            f"Pod Security forbids the helper pod's hostPath in the namespace {namespace}: give --helper-namespace "
            "with one that has the label pod-security.kubernetes.io/enforce=privileged"
        )
    return f"the namespace {namespace} does not take the helper pod ({error}): give another with --helper-namespace"
