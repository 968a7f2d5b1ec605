"""Listing and deleting tags."""

import json

import pytest
from aiohttp import web

from kuik.registry import repository as repository_module
from kuik.registry.deletion import DeletionUnsupported, delete_tag
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.placeholder import placeholder_for
from tests.support import images
from tests.support.front import answer
from tests.support.registries import Distribution

PLACEHOLDER = placeholder_for("test-1")


def pages(link):
    async def handler(request):
        page = int(request.query.get("page", 0))
        following = link(page)
        headers = {"Link": f'</first>; rel="prev", <{following}>; rel="next"'} if following else {}
        return web.json_response({"tags": None if page == 1 else [f"t{page}", "../bad"]}, headers=headers)

    return handler


async def test_follows_every_page(kuik, front):
    quay = await front()
    quay.on("GET", "", pages(lambda page: f"list?page={page + 1}" if page < 3 else None))
    assert await kuik.repository(quay.host).list_tags() == ["t0", "t2", "t3"]


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (pages(lambda _: "?page=2"), "was read before"),
        (pages(lambda _: "http://other.test/v2/app/tags/list"), "another host"),
        (pages(lambda page: f"?page={page + 1}"), "pages of them"),
        (pages(lambda _: "/absent"), "404"),
        (answer(200, json.dumps({"tags": [f"t{n}" for n in range(1_000_000)]})), "more than 200000 tags"),
        (answer(200, b"{}"), "not a list of tags"),
    ],
    ids=["loop", "other host", "endless", "a later page fails", "a million", "no list"],
)
async def test_a_list_is_whole_or_an_error(kuik, front, monkeypatch, handler, message):
    monkeypatch.setattr(repository_module, "MAX_TAG_PAGES", 20)
    server = await front()
    server.on("GET", "tags/list", handler)
    with pytest.raises(RegistryError, match=message):
        await kuik.repository(server.host).list_tags()


def two_tags(registry):
    built = registry.remote.push("app:due", images.multi_arch())
    registry.remote.push("app:sibling", built)
    return built


async def delete(kuik, server, unwanted=lambda: True):
    return await delete_tag(kuik.repository(server.host), "due", PLACEHOLDER, unwanted)


@pytest.mark.parametrize("kind", ["crane", "distribution"])
async def test_deletes_one_tag_and_leaves_its_sibling(kuik, sandbox, request, kind):
    registry = request.getfixturevalue(kind)
    two_tags(registry)
    assert await delete(kuik, registry)
    assert registry.remote.tags("app") == {"sibling"}
    assert "PASS" in sandbox.run("crane", "validate", "--remote", f"{registry.host}/app:sibling")


async def test_where_deletion_is_off_the_tag_stays_as_it_was(kuik, sandbox):
    registry = Distribution(sandbox, delete=False)
    built = two_tags(registry)
    with pytest.raises(DeletionUnsupported, match="405"):
        await delete(kuik, registry)
    assert registry.remote.digest("app", "due") == built.digest


async def test_an_immutable_tag_is_unsupported_and_a_refused_credential_is_unauthorized(kuik, distribution, front):
    two_tags(distribution)
    harbor = await front(distribution)
    harbor.on("PUT", "manifests/due", answer(412))
    with pytest.raises(DeletionUnsupported):
        await delete(kuik, harbor)
    harbor.on("DELETE", "", answer(403))
    with pytest.raises(RegistryError) as failure:
        await delete(kuik, harbor)
    assert failure.value.reason is CheckReason.UNAUTHORIZED


async def test_a_tag_is_put_back_when_the_last_step_fails(kuik, distribution, front):
    built, flaky = two_tags(distribution), await front(distribution)

    async def only_the_proof(_):
        return web.Response(status=500) if flaky.requests("PUT", "manifests/due") else None

    flaky.on("DELETE", "sha256:", only_the_proof)
    with pytest.raises(RegistryError, match="500"):
        await delete(kuik, flaky)
    assert distribution.remote.digest("app", "due") == built.digest


async def test_a_tag_that_is_wanted_again_at_the_last_moment_stays(kuik, distribution):
    built, answers = two_tags(distribution), iter([True, False])
    assert not await delete(kuik, distribution, lambda: next(answers))
    assert distribution.remote.digest("app", "due") == built.digest


def test_the_placeholder_never_changes_and_is_this_clusters_own():
    assert PLACEHOLDER.digest == "sha256:255fa4ef0a0f601de7282320af8a5ffe7c8308c15953d9849b13158d89524c3e"
    assert placeholder_for("test-2").digest != PLACEHOLDER.digest
