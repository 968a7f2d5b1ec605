"""The parsers of the bundled registry: what it reads from its clients, and from its storage."""

import asyncio
import base64
import contextlib
import hmac
import json
import logging
import re
from collections import defaultdict
from functools import cache
from types import SimpleNamespace
from unittest import mock
from urllib.parse import unquote

import msgspec
from aiohttp import web
from yarl import URL

from kuik.images.cluster_id import ClusterIdentity
from kuik.images.naming import cluster_tag
from kuik.images.reference import is_digest, is_tag
from kuik.registry.bundled_api import ImageAccess
from kuik.registry.manifests import Manifest
from kuik.store.access_list import AccessEntry, AccessList, digest_named_by
from kuik.store.backend import Backend
from kuik.store.blob_files import wanted_range
from kuik.store.callers import STRANGER, caller_of
from kuik.store.collector import Collector
from kuik.store.door import Door
from kuik.store.errors import Refusal, Unavailable
from kuik.store.notes import NOTE_TAG, OWN_REPOSITORY, StoreInfo, as_note, content_of
from kuik.store.routes import PathKind, route_of
from kuik.store.space import Space
from kuik.store.storage import Storage
from kuik.store.tag_names import TagNames
from kuik.store.writes import Writes
from tests.fuzz.answers import as_text
from tests.support import images, objects
from tests.support.memory_registry import MemoryRegistry

KEY = b"k" * 32
# distribution's own routes, in its order.
_NAME = r"(?P<name>[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*(?:/[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*)*)"
_ROUTES = [
    re.compile(rf"/v2/{_NAME}/{rest}", re.ASCII)
    for rest in (
        r"manifests/(?:\w[\w.-]{0,127}|\w+:[0-9a-f]{32,})",
        "tags/list",
        r"blobs/\w+:[0-9a-f]+",
        "blobs/uploads/",
        r"blobs/uploads/[\w.=-]+",
    )
]


def _repository_for_distribution(path):
    return next((found["name"] for route in _ROUTES if (found := route.fullmatch(unquote(path)))), None)


def door_paths(data):
    """Nothing of a path is dropped, and distribution takes it for the repository that the door does."""
    path = as_text(data)
    if (route := route_of(path)) is None:
        return
    rest = {
        PathKind.MANIFEST: f"manifests/{route.identifier}",
        PathKind.BLOB: f"blobs/{route.digest}",
        PathKind.TAGS: "tags/list",
        PathKind.UPLOAD: f"blobs/uploads/{route.upload}",
    }
    assert all(each.isascii() for each in route[1:])
    assert not {"", ".", ".."} & {*route.repository.split("/"), route.tag or "-"}, "it would leave its folder"
    assert not any(each.startswith("_") for each in route.repository.split("/")), "those are distribution's folders"
    if route.kind in rest:
        assert path == f"/v2/{route.repository}/{rest[route.kind]}"
        assert _repository_for_distribution(path) == route.repository


def _login(user):
    return objects.basic(hmac.new(KEY, user.encode(), "sha256").hexdigest(), user)


def door_logins(data):
    """Only the password of a name makes a caller that name. The input is a header, and also what one encodes."""
    for header in (as_text(data), "Basic " + base64.b64encode(data).decode()):
        caller = caller_of(header, KEY)
        if caller != STRANGER:
            user = "kuik" if caller.is_kuik else f"namespace-{caller.namespace}"
            assert base64.b64decode(header.partition(" ")[2]) == base64.b64decode(_login(user).partition(" ")[2])
    name = data.decode(errors="ignore").replace(":", "")
    assert caller_of(_login(f"namespace-{name}"), KEY) == (False, name)


def door_ranges(data):
    """A range lies inside its blob, and is the one that RFC 9110 means."""
    size, header = int.from_bytes(data[:1]), as_text(data[1:]).replace("\n", "")
    request = _parsed_head(header)
    try:
        start, end = wanted_range(request, size)
    except Refusal as refusal:
        assert refusal.status == 416
        plain = re.fullmatch(r"bytes=([0-9]{1,9})-([0-9]{1,9})", header)
        assert not (plain and int(plain[1]) <= int(plain[2]) and int(plain[1]) < size)
        return
    first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", header.lower()).groups()
    assert start < end
    assert start == (int(first) if first else max(size - int(last), 0))
    assert end == (min(int(last) + 1, size) if first and last else size)


def _parsed_head(range_header):
    message = SimpleNamespace(method="GET", version=None, headers={"Range": range_header}, url=URL("/"))
    protocol = SimpleNamespace(ssl_context=None, peername=None, sockname=None)
    return web.BaseRequest(message, None, protocol, None, None, None)


def door_tags(data):
    """A listed tag leads back to the stored one, and a tag has the readers only of the digest that it spells out."""
    tag = as_text(data)
    if not is_tag(tag):
        return
    for names in (TagNames("new", "an-old-id"), TagNames("a-new-id", "old"), TagNames("same", "same")):
        assert is_tag(names.stored(tag))
        stored = cluster_tag(tag, names.stored_id)
        assert (shown := names.shown(stored)) is None or names.stored(shown) == stored
        assert digest_named_by(names.stored(tag)) == digest_named_by(tag)
        assert (names.stored(tag) == NOTE_TAG) == (tag == NOTE_TAG)
    if digest := digest_named_by(tag):
        assert is_digest(digest)
        assert tag.startswith(digest.replace(":", "-"))


def door_notes(data):
    """What the storage holds is refused, or read so that writing it again changes nothing."""
    wrapped = json.dumps({"annotations": {"kuik.enix.io/note": data.decode(errors="replace")}}).encode()
    for body in (data, wrapped):
        for kind in (AccessList, StoreInfo):
            with contextlib.suppress(Unavailable):
                content = content_of(Manifest(body, "", "", (), ()), kind)
                assert content_of(as_note(content), kind) == content


def door_access_lists(data):
    """Each line is a tag, a digest and a change. A change opens only its own image, and only to those that it names."""
    access_list = AccessList()
    for line in data.splitlines():
        tag, digest = as_text(line[:1]), as_text(line[1:2])
        try:
            change = msgspec.json.decode(line[2:], type=ImageAccess)
        except (msgspec.DecodeError, ValueError):
            continue
        before, access_list = access_list, access_list.changed(tag, digest, change)
        assert len({(each.tag, each.digest) for each in access_list.entries}) == len(access_list.entries)
        for reader in ("", "a", "b"):
            gained = {(each.tag, each.digest) for each in access_list.open_to(reader)}
            gained -= {(each.tag, each.digest) for each in before.open_to(reader)}
            assert gained <= ({(tag, digest)} if change.admits(reader) else set())
            is_let_in = access_list.access_to(tag, digest).admits(reader)
            assert is_let_in or not change.admits(reader)
            assert not is_let_in or change.admits(reader) or reader not in change.former_readers


def _image(name):
    config = json.dumps({"name": name}).encode()
    layer = f"the layer of {name}".encode()
    document = {
        "mediaType": images.OCI_MANIFEST,
        "config": images.descriptor("config", config),
        "layers": [images.descriptor("layer", layer)],
    }
    return images.index(images.manifest(document, (config, layer)))


_PUBLIC, _PRIVATE = _image("public"), _image("private")


class _Distribution(Backend):
    """distribution in memory. It stores nothing, and notes the repository that it takes each request for."""

    def __init__(self, has_private_images):
        with mock.patch("kuik.store.backend.aiohttp"):
            super().__init__("socket")
        self.asked = []
        self.registry = MemoryRegistry()
        stored = [("app", "public", _PUBLIC, ImageAccess(is_public=True)), ("app", "new", _PUBLIC, ImageAccess())]
        if has_private_images:
            only_billing = ImageAccess(readers=frozenset(["billing"]))
            stored += [(path, "private", _PRIVATE, only_billing) for path in ("app", "app/blobs", "secret")]
        entries = defaultdict(list)
        for path, tag, built, access in stored:
            self.registry.push(f"{path}:{tag}", built)
            entries[path].append(AccessEntry(tag, built.digest, access))
        for path, of_path in entries.items():
            note = as_note(AccessList(tuple(of_path)))
            self.registry.push(f"{path}:{NOTE_TAG}", images.Built(note.body, note.media_type))

    @contextlib.asynccontextmanager
    async def request(self, method, path, headers=None, body=None):
        url = URL(f"http://distribution/v2/{path}", encoded=True)
        self.asked.append(
            (method, "_catalog" if url.path == "/v2/_catalog" else _repository_for_distribution(url.raw_path))
        )
        if method in ("GET", "HEAD") and "/blobs/uploads/" not in url.path:
            status, answered, content = self.registry.handle(method, url, headers, body)
        else:
            status = {"PUT": 201}.get(method, 202)
            answered, content = {"Location": f"/v2/{path.partition('/blobs/uploads/')[0]}/blobs/uploads/1?a"}, b""

        async def chunks():
            yield content

        async def read():
            return content

        reader = SimpleNamespace(iter_any=chunks)
        yield SimpleNamespace(status=status, headers=answered, content_type="", read=read, content=reader)


_distribution = cache(_Distribution)
_SILENT = logging.Logger(__name__, logging.CRITICAL)


class _Wire(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.sent = b""

    def write(self, data):
        self.sent += data

    def writelines(self, lines):
        self.write(b"".join(lines))

    def is_closing(self):
        return False

    def close(self):
        pass

    abort = pause_reading = resume_reading = close


async def _exchange(data, distribution):
    """Returns the door's answers to some bytes, and each request with what it has asked of distribution."""
    storage = Storage(distribution, None, Space(None), ClusterIdentity("id"))
    door = Door(storage, TagNames("id", "id"), lambda: KEY, Writes(storage, Collector(storage, None)).answer)
    requests, crashes = [], []

    async def handle(request):
        distribution.asked = []
        requests.append((request.rel_url.raw_path, distribution.asked))
        try:
            return await door.handle(request)
        except Exception as error:
            crashes.append(error)
            raise

    handler = web.Server(handle, logger=_SILENT, access_log=None, auto_decompress=False)()
    wire = _Wire()
    handler.connection_made(wire)
    # The event loop closes a connection whose bytes aiohttp itself cannot take.
    with contextlib.suppress(ValueError):
        handler.data_received(data)
    for _ in range(20 + 10 * data.count(b"HTTP/")):
        await asyncio.sleep(0)
    if crashes:
        raise crashes[0]
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    handler.connection_lost(None)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    return re.sub(rb"Date: .*", b"", wire.sent), requests


@cache
def _loop():
    return asyncio.new_event_loop()


def _spelled_out(data, user):
    words = {
        b"$LOGIN": f"Authorization: {_login(user)}",
        b"$INDEX": _PRIVATE.digest,
        b"$CHILD": _PRIVATE.children[0].digest,
        b"$LAYER": list(_PRIVATE.children[0].blobs)[1],
        b"$OPEN": list(_PUBLIC.children[0].blobs)[1],
    }
    for word, text in words.items():
        data = data.replace(word, text.encode())
    return data


def _check_repositories(requests):
    for raw_path, asked in requests:
        for repository in {repository for _, repository in asked} - {OWN_REPOSITORY, "_catalog"}:
            assert unquote(raw_path).startswith(f"/v2/{repository}/")
        assert len({repository for _, repository in asked} - {OWN_REPOSITORY}) <= 1


def door_requests(data):
    """Whatever a stranger or another namespace sends, the answers are the same with and without the private images."""
    data = _spelled_out(data, "namespace-shop")
    answers, requests = _loop().run_until_complete(_exchange(data, _distribution(has_private_images=True)))
    without, _ = _loop().run_until_complete(_exchange(data, _distribution(has_private_images=False)))
    assert answers == without
    assert {method for _, asked in requests for method, _ in asked} <= {"GET", "HEAD"}
    assert not {repository for _, asked in requests for _, repository in asked} & {OWN_REPOSITORY, "_catalog"}
    _check_repositories(requests)


def door_writes(data):
    """kuik's requests, with their queries and bodies, reach only the repository that they name."""
    head, _, body = _spelled_out(data, "kuik").partition(b"\r\n\r\n")
    data = head.replace(b"$LENGTH", b"Content-Length: %d" % len(body)) + b"\r\n\r\n" + body
    _, requests = _loop().run_until_complete(_exchange(data, _distribution(has_private_images=True)))
    _check_repositories(requests)


def _request(line, *headers, body=""):
    return "\r\n".join((f"{line} HTTP/1.1", "Host: r", *headers, "", body))


_UPLOAD = "/v2/app/blobs/uploads/" + "0" * 36
_CHANGES = (
    'a1{"isPublic":true}\nb1{"isPublic":true}\na2{"readers":["a","*"]}\na1{"readers":["b"],"formerReaders":["a"]}'
)
SEEDS = {
    door_paths: [
        f"/v2/a/b_c/manifests/{objects.DIGEST}",
        "/v2/a/blobs/uploads/tags/list",
        "/v2/a/manifests/manifests/v1.0",
        _UPLOAD,
        f"/v2/a/_kuik/access/1/{objects.DIGEST}",
    ],
    door_logins: [_login("kuik"), _login("namespace-a"), base64.b64decode(_login("namespace-a")[6:]).decode()],
    door_ranges: ["dbytes=3-9", "dbytes=-7", "dbytes=99-", "dbytes=1-2,4-5"],
    door_tags: ["1_new", f"sha256-{'a' * 64}.sig", f"sha256-{'a' * 64}_a-new-id", "t" * 124 + "_new"],
    door_notes: [
        '{"entries":[{"tag":"1","digest":"d","access":{"readers":["a"],"formerReaders":["b"],"isPublic":false}}]}',
        '{"format":1,"tagSuffix":"id","owner":"uid"}',
        json.dumps({"annotations": {"kuik.enix.io/note": "{}"}, "other": [[{}]]}),
    ],
    door_access_lists: [_CHANGES],
    door_requests: [
        _request("GET /v2/app/manifests/private", "$LOGIN") + _request("HEAD /v2/secret/manifests/$INDEX"),
        _request("GET /v2/app/blobs/$OPEN", "Range: bytes=1-2") + _request("GET /v2/app/blobs/blobs/$LAYER", "$LOGIN"),
        _request("GET /v2/app/tags/list?n=1&last=a", "$LOGIN"),
        _request("GET /v2/app/..%2Fsecret/manifests/$CHILD"),
        _request("GET http://r/v2/app/manifests/public"),
        _request("POST /v2/app/blobs/uploads/?mount=$LAYER&from=secret", "$LOGIN", "Content-Length: 1", body="a"),
    ],
    door_writes: [
        _request("PUT /v2/app/manifests/1", "$LOGIN", "$LENGTH", body=_PUBLIC.body.decode()),
        _request("PUT /v2/app/_kuik/access/1/$INDEX", "$LOGIN", "$LENGTH", body='{"readers":["a"]}'),
        _request("GET /v2/app/_kuik/access/1/$CHILD", "$LOGIN"),
        _request(
            f"PUT {_UPLOAD}?digest=$LAYER&_state=a", "$LOGIN", "Transfer-Encoding: chunked", body="1\r\na\r\n0\r\n\r\n"
        ),
        _request("PUT /v2/app/manifests/1", "$LOGIN", "Transfer-Encoding: chunked", body="1\r\n{\r\n0\r\n\r\n"),
        _request("DELETE /v2/app/manifests/$INDEX", "$LOGIN"),
    ],
}
