"""The content stores of several nodes, read as if they were one registry."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from yarl import URL

from kuik.cli.output import some_of
from kuik.cli.recover.decisions import NodeFacts, NotRecoverable
from kuik.cli.recover.helper_pods import HelperPods, NodeAnswer, NodeFailed
from kuik.cli.reports import grouped
from kuik.images.platforms import Platform
from kuik.images.reference import is_digest
from kuik.registry.auth.session import RegistryClient, Session
from kuik.registry.errors import RegistryError, Side
from kuik.registry.http.messages import Endpoint, Request, Response
from kuik.registry.manifests import Descriptor
from kuik.registry.repository import Repository

T = TypeVar("T")
PIECE = 1024 * 1024
MAX_NODES_OF_A_PLATFORM = 5
_DISCARDED = (
    "containerd discards layers once they are unpacked where discard_unpacked_layers is on, "
    "as it is by default on EKS, GKE, kind and Talos. Nor does it download a layer that it has unpacked "
    "for another image, in another compression. Push the image again"
)


class BlobUnavailable(NotRecoverable):
    """None of the nodes that were asked has a good blob. `findings` has the reason of each."""

    def __init__(self, findings: Mapping[str, str]) -> None:
        nodes_by_finding = grouped(findings, lambda node: findings[node])
        super().__init__("; ".join(f"node {some_of(nodes)}: {finding}" for finding, nodes in nodes_by_finding.items()))


class NodeStore:
    """Finds each blob of one image on a node that has it intact. A further node is asked only when one is needed."""

    def __init__(self, helpers: HelperPods, nodes: Sequence[NodeFacts]) -> None:
        self._helpers = helpers
        self._spare = sorted(nodes, key=lambda node: (bool(node.problem), not helpers.is_running_on(node.name)))
        self._asked: list[NodeFacts] = []
        self._checks: dict[tuple[str, str], NodeAnswer] = {}
        self.used: set[str] = set()
        """The nodes that had a blob."""
        self.repository = _StoreRepository(self)

    async def on_any_node(self, attempt: Callable[[], Awaitable[T]], platform: Platform | None = None) -> T:
        """Repeats an attempt with one more node each time, of the platform if one is given, until it succeeds."""
        while True:
            known = len(self._asked)
            try:
                return await attempt()
            except BlobUnavailable:
                if len(self._asked) == known and not self._add_node(platform):
                    raise

    def _add_node(self, platform: Platform | None) -> bool:
        for node in self._spare:
            peers = sum(each.platform == node.platform for each in self._asked)
            if node.is_of(platform) and peers < MAX_NODES_OF_A_PLATFORM:
                self._spare.remove(node)
                self._asked.append(node)
                return True
        return False

    async def locate(self, digest: str, size: int | None, platform: Platform | None = None) -> tuple[str, int]:
        """Returns a node that has hashed a blob to its digest, and the blob's size. A manifest's size is None.

        Raises BlobUnavailable, which speaks of the nodes of `platform` if one is given.
        """
        findings = {}
        for node in tuple(self._asked):
            answer = await self._check(node, digest, size or 0)
            if answer.word == "ok" and size in (None, int(answer.detail)):
                self.used.add(node.name)
                return node.name, int(answer.detail)
            if node.is_of(platform):
                findings[node.name] = _finding(answer, digest, is_manifest=size is None)
        raise BlobUnavailable(findings)

    async def _check(self, node: NodeFacts, digest: str, size: int) -> NodeAnswer:
        if node.problem:
            return NodeAnswer("failed", node.problem)
        if (node.name, digest) not in self._checks:
            try:
                self._checks[node.name, digest] = await self._helpers.check(node.name, digest, size)
            except NodeFailed as error:
                return NodeAnswer("failed", str(error))
        return self._checks[node.name, digest]

    async def read_piece(self, digest: str, size: int, offset: int) -> bytes:
        """Reads a part of a blob. When its node fails midway, another one goes on from there."""
        length = min(PIECE, size - offset)
        while True:
            node, _ = await self.on_any_node(lambda: self.locate(digest, size))
            try:
                answer = await self._helpers.read(node, digest, offset, length)
            except NodeFailed as error:
                answer = NodeAnswer("failed", str(error))
            if len(answer.content) == length:
                return answer.content
            self._checks[node, digest] = answer._replace(word="corrupt") if answer.word == "ok" else answer

    async def send(self, endpoint: Endpoint, request: Request) -> Response:
        """Answers the GET of a manifest by its digest, as the transport of `repository`."""
        digest = str(request.target).rpartition("/")[2]
        if not is_digest(digest):
            raise RegistryError("a node's content is read by digest only")
        _, size = await self.on_any_node(lambda: self.locate(digest, None))
        return _BlobResponse(self, digest, size)


class _StoreRepository(Repository):
    """A store as the source of a copy, which only reads manifests and opens blobs."""

    def __init__(self, store: NodeStore) -> None:
        super().__init__(Session(RegistryClient(store), Endpoint("nodes")), "containerd", Side.SOURCE)
        self._store = store

    async def open_blob(self, blob: Descriptor, byte_range: str = "") -> Response:
        """Opens a blob at its start, as a registry may. The store itself goes on after a broken connection."""
        return _BlobResponse(self._store, blob.digest, blob.size)


class _BlobResponse:
    """A blob of the store, in the shape of a registry's answer. It holds one piece at a time."""

    def __init__(self, store: NodeStore, digest: str, size: int) -> None:
        self.status = 200
        self.headers: Mapping[str, str] = {"Content-Length": str(size)}
        self.url = URL()
        self.request_line = f"the nodes' blob {digest}"
        self.from_registry = True
        self._store = store
        self._digest = digest
        self._size = size
        self._offset = 0

    async def read_some(self) -> bytes:
        if self._offset == self._size:
            return b""
        piece = await self._store.read_piece(self._digest, self._size, self._offset)
        self._offset += len(piece)
        return piece

    def close(self) -> None:
        pass


def _finding(answer: NodeAnswer, digest: str, *, is_manifest: bool) -> str:
    match answer.word:
        case "failed":
            return answer.detail
        case "unreadable":
            return f"a user other than root cannot read the blob {digest}: {answer.detail}"
        case "missing" if is_manifest:
            return f"the content store lacks {digest}: check --content-dir"
        case "missing":
            return f"the content store lacks the blob {digest}. {_DISCARDED}"
    return f"the blob {digest} is corrupt, as its content does not have that digest and size: push the image again"
