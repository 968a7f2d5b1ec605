"""The parsers of what registries and kubelets answer, and of text that may name images."""

import contextlib
import gzip
import json

from yarl import URL

from kuik.cli.context.pull_errors import cause_of, summary_of
from kuik.images.mentions import images_anywhere_in, mentions_in
from kuik.images.platforms import Platform
from kuik.images.reference import parse_reference
from kuik.registry.auth.credential import ANONYMOUS
from kuik.registry.auth.tokens import _read_token
from kuik.registry.errors import RegistryError
from kuik.registry.http.encodings import decoded
from kuik.registry.manifests import parse_manifest
from kuik.registry.rate_limits import quota_in, wait_named_in
from kuik.registry.trimming import trim_of, trimmed
from kuik.resources.pods import ContainerStateWaiting, images_named_in
from kuik.resources.reservations import read_reservations, with_reservations
from tests.support import objects
from tests.support.memory_door import result_of
from tests.support.memory_registry import MemoryResponse

_AMD64 = Platform("linux", "amd64")
_OTHER_DIGEST = "sha256:" + "b" * 64


def as_text(data):
    """As aiohttp and the command line give it."""
    return data.decode(errors="surrogateescape")


def _answer(body, headers=None):
    return MemoryResponse("GET", URL("https://r.test/a"), 200, headers or {}, body)


async def _content_of(response):
    content = b""
    while piece := await response.read_some():
        content += piece
    return content


def encodings(data):
    """Any bytes unpack or are refused, and what gzip has packed comes back whole."""
    codings, _, body = data.partition(b"\n")
    with contextlib.suppress(RegistryError):
        result_of(decoded(_answer(body, {"Content-Encoding": as_text(codings)})).read_some())
    if data:
        packed = _answer(gzip.compress(data[:9]) + gzip.compress(data[9:]), {"Content-Encoding": "gzip"})
        assert result_of(_content_of(decoded(packed))) == data


def tokens(data):
    """A token is safe in a header, and lasts a day at most."""
    with contextlib.suppress(RegistryError):
        token, lifetime = result_of(_read_token(_answer(data), ANONYMOUS))
        assert token.isascii()
        assert token.isprintable()
        assert 0 < lifetime <= 86_400


def quotas(data):
    limit, _, remaining = as_text(data).partition("\n")
    quota = quota_in({"RateLimit-Limit": limit, "RateLimit-Remaining": remaining})
    assert quota is None or min(quota) >= 0
    assert 0 <= wait_named_in(limit) < 10**6


def trims(data):
    """A trimmed index has no new child, keeps the wanted platform, and says what it was made from."""
    with contextlib.suppress(RegistryError):
        index = parse_manifest(data, "", "1", "m")
        trim_of(index)
        wanted = {child.digest for child in index.children if _AMD64.admits(child.platform)}
        for unserved in ((), [child.digest for child in index.children if child.digest not in wanted][:1]):
            result = trimmed(index, [_AMD64], unserved)
            kept = {child.digest for child in result.children}
            assert kept <= {child.digest for child in index.children}
            assert unserved or wanted <= kept
            assert result is index or not kept or trim_of(result).upstream_digest == index.digest


def mentions(data):
    """Each image that is found is one, and stands where `rewrite` will replace it."""
    name, _, text = as_text(data).partition("\n")
    for mention in mentions_in(text, name):
        assert text[mention.start :].startswith(mention.image)
    for image in images_anywhere_in(text, name):
        parse_reference(image)


def pull_errors(data):
    message = as_text(data)
    assert summary_of(cause_of(ContainerStateWaiting(reason="ErrImagePull", message=message)), "r.test")
    images_named_in(message)


def reservations(data):
    """Whatever the annotation holds, a new reservation is read back, and no other is lost."""
    image = parse_reference("a.io/new:1")
    before = read_reservations(as_text(data), 0)
    after = read_reservations(with_reservations(as_text(data), {image: 100.0}, 0), -1)
    assert after.keys() == {image, *before}


def _child(digest, architecture, **more):
    platform = {"os": "linux", "architecture": architecture}
    return {"mediaType": "a.manifest.b", "digest": digest, "size": 1, "platform": platform} | more


SEEDS = {
    encodings: ["gzip\n\x1f\x8b", "zstd, deflate\nx\x01", "x-gzip identity\n{}"],
    tokens: ['{"Token":"a.b","access_token":null,"expires_in":"300"} x'],
    quotas: ["100;w=21600\n7;w=21600", "retry-after: 1.5ms\n0"],
    trims: [
        json.dumps({"manifests": [_child(objects.DIGEST, "amd64"), _child(_OTHER_DIGEST, "arm64", annotations={})]}),
        json.dumps(
            {
                "Manifests": [
                    _child(objects.DIGEST, "386"),
                    _child(_OTHER_DIGEST, "unknown", annotations={"vnd.docker.reference.digest": objects.DIGEST}),
                ],
                "annotations": {
                    "kuik.enix.io/upstream-digest": objects.DIGEST,
                    "kuik.enix.io/platforms": "linux/amd64",
                    "kuik.enix.io/unserved": f"linux/arm/v7@{_OTHER_DIGEST}",
                },
            }
        ),
    ],
    mentions: ['IMAGE\n--image="a.io/b:1",c=d/e:2;nginx:1', '\nskopeo copy docker://a.io/b:1 {"x":"b.io/c:2"}'],
    pull_errors: ['failed to pull and unpack image "a.io/b:1": dial tcp: 503 Service Unavailable'],
    reservations: ['{"nginx":"2030-01-01T00:00:00Z","a.io/new:1":"9999-12-31T23:59:58+00:00"}'],
}
