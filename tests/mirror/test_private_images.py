"""kuik never widens who can read an image. `a.io` needs a login, which the namespace `one` has and `two` has not."""

from asyncio import sleep

import pytest

from tests.mirror.test_prune import run_prune
from tests.support.objects import (
    alternative,
    auth,
    basic,
    conditions,
    mirror,
    pod,
    pull_secret,
    running,
    selector,
    workload,
)
from tests.support.simulation import ADAPTIVE, PACE

pytestmark = pytest.mark.looptime
APP = "a.io/app:1"
COPY = "mirror.test/m/a.io/app:1_test-1"
REPOSITORY = "m/a.io/app"
NAME = "kubernetes.io/metadata.name"
MANAGE = {"manage": auth("writer")}
LOGINS = MANAGE | {"pull": auth("reader")}
ONLY_ONE = {"namespaceSelector": selector(**{NAME: "one"})}
FALLBACK = "fallbackAuth: [{repositoryGroup: a.io, secretRef: {name: origin}%s}]\n"


@pytest.fixture(autouse=True)
def app(sim, publish, destination):
    sim.namespace("one", **{NAME: "one", "team": "one"})
    sim.namespace("two", **{NAME: "two"})
    sim.registries["a.io"].login = {basic("team")}
    destination.login = {basic("write"), basic("read")}
    sim.apply(
        pull_secret("writer", {"mirror.test": "write"}),
        pull_secret("reader", {"mirror.test": "read"}),
        pull_secret("origin", {"a.io": "team"}),
        pull_secret("own", {"a.io": "team"}, "one"),
    )
    return publish(APP)


def owner(image=APP, name="p"):
    return pod(image, name=name, namespace="one", secrets=["own"])


def is_copied(destination):
    return bool(destination.tags[REPOSITORY])


def reason(sim):
    return sim.record(APP).get("reason", "")


def origin_dies(sim):
    sim.registries["a.io"].fault = lambda *_: "down"


def origin_returns(sim):
    sim.registries["a.io"].fault = lambda *_: None


async def image_in(sim, namespace, image=APP):
    return await sim.image_for(image, namespace=namespace, secrets=["own"])


MIRRORS = {
    "nobody gets a login": (mirror(destination=MANAGE), True),
    "it never rewrites": (mirror(destination=LOGINS, rewritePolicy="None"), True),
    "one namespace by name": (mirror(destination=LOGINS, **ONLY_ONE), True),
    "one namespace by an expression": (
        mirror(
            destination=LOGINS,
            namespaceSelector={"matchExpressions": [{"key": NAME, "operator": "In", "values": ["one"]}]},
        ),
        True,
    ),
    "its readers are one team": (mirror(destination=LOGINS, privateImages="Share"), True),
    "every namespace": (mirror(destination=LOGINS), False),
    "namespaces by a label that any could get": (
        mirror(destination=LOGINS, namespaceSelector=selector(team="one")),
        False,
    ),
    "two namespaces by name": (
        mirror(
            destination=LOGINS,
            namespaceSelector={"matchExpressions": [{"key": NAME, "operator": "In", "values": ["one", "two"]}]},
        ),
        False,
    ),
    "nodes have the login": (
        mirror(destination=MANAGE | {"pull": auth("reader", injectPullSecret=False)}, **ONLY_ONE),
        False,
    ),
}


@pytest.mark.parametrize(("resource", "expected"), MIRRORS.values(), ids=MIRRORS)
async def test_who_gets_the_login_decides(sim, destination, resource, expected):
    await sim.run(resource, owner())
    assert is_copied(destination) is expected
    assert bool(destination.blobs[REPOSITORY]) is expected
    assert (reason(sim) == "Private") is not expected
    assert sim.record(APP)["needsLogin"] is True
    assert "PrivateImagesExposed" not in conditions(sim.status())


@pytest.mark.parametrize(
    "config", ["registries: {mirror.test: {nodeCredentials: true}}", "proxy: {privateSources: [prod]}"]
)
async def test_a_login_that_the_config_gives_to_nodes_counts(sim, destination, config):
    sim.configure(config)
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), owner(), seconds=200)
    assert reason(sim) == "Private"
    assert not is_copied(destination)


def public_project(method, repository, login):
    return method in ("GET", "HEAD") or login == basic("write")


@pytest.mark.parametrize("kind", ["no logins at all", "anonymous pulls", "new repositories are public"])
async def test_a_destination_that_answers_strangers_gets_none(sim, destination, kind):
    def like_docker_hub(method, repository, login):
        return login == basic("write") or (method in ("GET", "HEAD") and bool(destination.manifests[repository]))

    destination.login = None
    destination.allows = {"anonymous pulls": public_project, "new repositories are public": like_docker_hub}.get(kind)
    await sim.run(mirror(destination=MANAGE, **ONLY_ONE), owner())
    assert reason(sim) == "Private"
    assert "answers without a login" in sim.status()["failedImageCopies"][0]["message"]
    assert not destination.blobs[REPOSITORY]
    assert not destination.all_tags()


async def test_a_destination_that_hides_from_strangers_is_not_taken_for_open(sim, destination):
    destination.hides_from_strangers = True
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), owner())
    assert is_copied(destination)


@pytest.mark.parametrize("hiccups", [1, 2])
async def test_a_passing_404_does_not_make_an_open_destination_look_closed(sim, destination, hiccups):
    """As from an ingress that has lost its registry for a moment."""
    left = iter(range(hiccups))

    def refusal(method, url, login):
        is_trial = "kuik-access-check/manifests/" in url.path and not login
        return (404, {}, b"") if is_trial and next(left, None) is not None else usual_refusal(method, url, login)

    destination.allows = public_project
    usual_refusal = destination.refusal
    destination.refusal = refusal
    await sim.run(mirror(destination=MANAGE, **ONLY_ONE), owner())
    assert not destination.blobs[REPOSITORY]
    assert reason(sim) == "Private"


@pytest.mark.parametrize("is_opened", [True, False])
async def test_a_login_of_another_resource_counts_if_it_opens_the_copy(sim, destination, is_opened):
    def allows(method, repository, login):
        return login in (basic("write"), basic("read")) or (login == basic("other") and is_opened)

    destination.allows = allows
    other = mirror("other", "mirror.test/other", MANAGE | {"pull": auth("other")}, excludeImages=["**"])
    sim.apply(pull_secret("other", {"mirror.test": "other"}), other)
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), owner())
    assert is_copied(destination) is not is_opened


@pytest.mark.parametrize("reads_origin", [True, False])
async def test_the_pull_login_may_read_the_origin_anyway(sim, publish, destination, reads_origin):
    def allows(method, repository, login):
        if repository == "team/app":
            return login == basic("team") or (login == basic("read") and reads_origin)
        return login in (basic("write"), basic("read"))

    destination.allows = allows
    publish("mirror.test/team/app:1")
    sim.apply(pull_secret("own", {"mirror.test/team": "team"}, "one"))
    await sim.run(mirror(destination=LOGINS), owner("mirror.test/team/app:1"))
    assert bool(destination.tags["m/mirror.test/team/app"]) is reads_origin


async def test_the_pull_login_is_never_sent_to_another_registry(sim, destination):
    seen = set()
    sim.registries["a.io"].allows = lambda method, repository, login: seen.add(login) or bool(login)
    await sim.run(mirror(destination=LOGINS), owner())
    assert seen == {"", basic("team")}
    assert not is_copied(destination)


async def test_kuiks_own_login_gives_a_namespace_nothing_until_a_kubelet_has_run_the_image(sim, app, destination):
    sim.configure(PACE + FALLBACK % "")
    without_secret = pod(APP, namespace="one")
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), without_secret, seconds=4000)
    assert reason(sim) == "Private"
    assert sim.registries["a.io"].count("GET", "/manifests/") <= 2
    sim.apply(running(without_secret, app.digest))
    await sleep(15)
    assert is_copied(destination)
    assert sim.record(APP)["readers"] == ["one"]


@pytest.mark.parametrize("has_pod", [True, False])
async def test_a_fallback_entry_that_selects_the_namespace_lets_it_read(sim, destination, has_pod):
    sim.configure(PACE + FALLBACK % f", namespaceSelector: {{matchLabels: {{{NAME}: one}}}}")
    sim.apply(*[pod(APP, namespace="one")] * has_pod)
    await sim.run(mirror(destination=LOGINS, images=[] if has_pod else [APP], **ONLY_ONE))
    assert is_copied(destination)


@pytest.mark.parametrize("keeps_login", [True, False])
async def test_a_tags_next_content_is_copied_only_while_its_reader_still_has_a_login(
    sim, app, publish, destination, keeps_login
):
    sim.configure(ADAPTIVE + FALLBACK % "")
    await sim.run(mirror(destination=LOGINS, driftPolicy="Sync", **ONLY_ONE), running(owner(), app.digest))
    if not keeps_login:
        sim.apply(pull_secret("own", {"a.io": "revoked"}, "one"))
    moved = publish(APP)
    await sleep(600)
    assert destination.tags[REPOSITORY]["1_test-1"] == (moved if keeps_login else app).digest
    assert destination.blobs[REPOSITORY].keys().isdisjoint(moved.blobs) is not keeps_login
    assert "PrivateImagesExposed" not in conditions(sim.status())
    origin_dies(sim)
    assert await image_in(sim, "one") == COPY


async def test_a_first_copy_is_not_made_for_a_namespace_that_ran_only_other_content(sim, app, publish, destination):
    sim.configure(ADAPTIVE + FALLBACK % "")
    publish(APP)
    ran_before = running(pod(APP, namespace="one"), app.digest)
    await sim.run(mirror(destination=LOGINS, driftPolicy="Sync", **ONLY_ONE), ran_before, seconds=300)
    assert reason(sim) == "Private"
    assert not destination.blobs[REPOSITORY]


async def test_a_secret_that_the_origin_refuses_proves_nothing(sim, destination):
    sim.configure(PACE + FALLBACK % "")
    sim.apply(pull_secret("own", {"a.io": "guessed"}, "one"))
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), owner())
    assert reason(sim) == "Private"


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_the_copy_waits_while_the_source_gives_strangers_no_clear_answer(sim, destination, status):
    origin = sim.registries["a.io"]
    origin.login = None
    origin.wants_tokens = True
    issue_token = origin.issue_token
    origin.issue_token = lambda url, login: issue_token(url, login) if login else (status, {}, b"")
    await sim.run(mirror(destination=LOGINS), owner(), seconds=60)
    assert reason(sim) == "CopyFailed"
    assert not destination.blobs[REPOSITORY]
    origin.issue_token = issue_token
    await sleep(4000)
    assert is_copied(destination)
    assert sim.record(APP)["needsLogin"] is False


async def test_a_public_image_is_not_held_back_by_a_private_alternative_that_has_it(sim, app, publish, destination):
    sim.registries["a.io"].login = None
    sim.registries["a.io"].fault = lambda method, path: 500 if method == "GET" and "/manifests/" in path else None
    sim.registries["b.io"].login = basic("b")
    publish("b.io/app:1", built=app)
    sim.apply(pull_secret("b", {"b.io": "b"}), alternative("a.io", {"repositoryGroup": "b.io"} | auth("b")))
    await sim.run(mirror(destination=LOGINS), pod(APP), seconds=60)
    assert is_copied(destination)


async def test_status_gives_the_ways_out_and_each_works_at_once(sim, destination):
    await sim.run(mirror(destination=LOGINS), owner(), seconds=4000)
    text = str(await sim.kuik_status())
    assert "'Private'" in text
    assert "privateImages: Share" in text
    sim.apply(mirror(destination=LOGINS, **ONLY_ONE))
    await sleep(15)
    assert is_copied(destination)
    assert "'Private'" not in str(await sim.kuik_status())


@pytest.fixture
def inherited(sim, app, publish):
    """A copy that an earlier release has made, in a mirror for every namespace."""

    async def start(**spec):
        publish(COPY, built=app)
        origin_dies(sim)
        await sim.run(mirror(destination=LOGINS, **spec), owner(), seconds=100)

    return start


async def test_an_inherited_copy_is_offered_until_it_is_known_to_be_private_and_then_to_its_readers(sim, inherited):
    await inherited()
    assert await image_in(sim, "two") == COPY
    assert "PrivateImagesExposed" not in conditions(sim.status())
    origin_returns(sim)
    await sleep(200)
    origin_dies(sim)
    await sim.restart()
    await sleep(4000)
    assert await image_in(sim, "one") == COPY
    assert await image_in(sim, "two") == APP
    assert conditions(sim.status())["PrivateImagesExposed"] == "DecisionNeeded"
    assert reason(sim) == ""
    sim.apply(mirror(destination=LOGINS, privateImages="Share"))
    await sleep(3)
    assert await image_in(sim, "two") == COPY
    assert "PrivateImagesExposed" not in conditions(sim.status())


async def test_a_namespace_that_is_not_offered_the_copy_is_not_called_protected(sim, app, inherited):
    await inherited()
    origin_returns(sim)
    sim.apply(pod(APP, namespace="two"))
    await sleep(200)
    assert reason(sim) == "Private"
    for verify in (False, True):
        (gap,) = (await sim.kuik_status(verify))["exposed"]
        assert "two" in gap["reason"]
    (held,) = (await sim.kuik_images())["mirrors"][0]["images"]
    assert (held["whole"], held["protected"]) == (True, False)
    sim.apply(pull_secret("own", {"a.io": "team"}, "two"), pod(APP, namespace="two", name="q", secrets=["own"]))
    await sleep(30)
    assert reason(sim) == ""
    assert sim.record(APP)["readers"] == ["one", "two"]


async def test_neither_a_digest_nor_the_end_of_the_retention_gets_around_it(sim, app, inherited):
    await inherited(cleanup={"retention": "100s"})
    origin_returns(sim)
    await sleep(200)
    origin_dies(sim)
    pinned = f"a.io/app@{app.digest}"
    assert await image_in(sim, "two", pinned) == pinned
    assert await image_in(sim, "one", pinned) != pinned
    sim.delete_pod(namespace="one")
    await sleep(500)
    assert await image_in(sim, "two") == APP
    assert await image_in(sim, "one") == COPY
    assert "PrivateImagesExposed" in conditions(sim.status())


async def test_an_exposed_copy_does_not_follow_its_tag(sim, app, publish, inherited, destination):
    await inherited()
    origin_returns(sim)
    new = publish(APP)
    sim.apply(running(owner(name="q"), new.digest))
    await sleep(200)
    assert destination.tags[REPOSITORY] == {"1_test-1": app.digest}
    assert "'Private'" in str(await sim.kuik_status())


async def test_an_image_that_is_refused_to_every_login_is_not_taken_for_private(sim, inherited):
    """Docker Hub answers 401 for a public repository that was deleted."""
    await inherited()
    origin_returns(sim)
    sim.registries["a.io"].login = {basic("nobody's")}
    await sleep(4000)
    assert await image_in(sim, "two") == COPY


@pytest.mark.parametrize("before", [ONLY_ONE, {"privateImages": "Share"}])
async def test_a_mirror_that_is_opened_to_more_namespaces_offers_them_nothing_private(sim, before):
    await sim.run(mirror(destination=LOGINS, **before), owner())
    origin_dies(sim)
    sim.apply(mirror(destination=LOGINS))
    await sleep(2)
    assert await image_in(sim, "two") == APP
    assert await image_in(sim, "one") == COPY
    await sleep(60)
    assert "PrivateImagesExposed" in conditions(sim.status())


@pytest.mark.parametrize("lies", [False, True])
async def test_a_manifest_that_lists_another_teams_layer_does_not_get_it(sim, app, publish, destination, lies):
    await sim.run(mirror(destination=MANAGE), owner())
    thief = sim.registries["b.io"]
    publish("b.io/loot:1", built=app)
    thief.blobs["loot"].clear()
    thief.fault = lambda method, path: 200 if lies and method == "HEAD" and "/blobs/" in path else None
    sim.apply(pod("b.io/loot:1", namespace="two"))
    await sleep(100)
    await sim.restart()
    await sleep(200)
    assert is_copied(destination)
    assert not destination.blobs["m/b.io/loot"]


@pytest.mark.parametrize("is_served", [True, False])
async def test_a_private_layer_is_mounted_for_another_repository_of_its_registry_that_has_it(
    sim, app, publish, destination, is_served
):
    sim.configure(ADAPTIVE)
    await sim.run(mirror(destination=MANAGE), owner())
    publish("a.io/second:1", built=app)
    if not is_served:
        sim.registries["a.io"].blobs["second"].clear()
    sim.apply(owner("a.io/second:1", name="q"))
    await sleep(5)
    assert destination.blobs["m/a.io/second"] == (destination.blobs[REPOSITORY] if is_served else {})
    assert destination.count("PUT", "/m/a.io/second/blobs/") == 0


async def test_an_earlier_mirrors_private_image_is_offered_only_to_its_readers(sim, app, publish, destination):
    earlier = "old.test/m/a.io/app:1_test-1"
    publish(earlier, built=app)
    sim.registries["old.test"].login = basic("old")
    sim.apply(pull_secret("old", {"old.test": "old"}))
    spec = {"copyFrom": [{"path": "old.test/m"} | auth("old")], "cleanup": {"retention": "100s"}}
    await sim.run(mirror(destination=LOGINS, **spec), owner(), seconds=60)
    origin_dies(sim)
    assert not is_copied(destination)
    assert await image_in(sim, "one") == earlier
    assert await image_in(sim, "two") == APP
    sim.delete_pod(namespace="one")
    await sleep(600)
    await sim.restart()
    await sleep(600)
    assert await image_in(sim, "one") == earlier
    assert await image_in(sim, "two") == APP
    assert not (await run_prune(sim)).copies
    sim.apply(mirror(destination=LOGINS))
    await sim.restart()
    await sleep(5)
    assert not sim.records()


@pytest.mark.parametrize("origin", ["is down", "has deleted it"])
@pytest.mark.parametrize("source", ["an earlier mirror", "an alternative"])
async def test_a_copy_from_a_source_that_the_pull_login_opens_stays_on_offer(sim, app, publish, source, origin):
    publish("mirror.test/old/a.io/app:1_test-1", "mirror.test/proxy/app:1", built=app)
    if origin == "is down":
        origin_dies(sim)
    else:
        sim.registries["a.io"].tags["app"].clear()
        sim.registries["a.io"].manifests["app"].clear()
    if source == "an alternative":
        sim.apply(alternative("a.io", {"repositoryGroup": "mirror.test/proxy"} | auth("reader")))
    earlier = [{"path": "mirror.test/old"} | auth("reader")] * (source == "an earlier mirror")
    await sim.run(mirror(destination=LOGINS, copyFrom=earlier), workload("CronJob", APP, namespace="two"), seconds=4000)
    await sim.restart()
    await sleep(200)
    assert sim.record(APP)["protected"]
    assert "PrivateImagesExposed" not in conditions(sim.status())


async def test_the_webhook_needs_no_reconciler_to_see_that_a_mirror_has_been_opened(sim):
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), owner())
    await sim.stop()
    sim.apply(mirror(destination=LOGINS))
    await sleep(1)
    assert await image_in(sim, "two") == APP


@pytest.mark.parametrize("replaces_the_first", [False, True])
async def test_another_mirror_of_the_path_does_not_offer_the_copy(sim, replaces_the_first):
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), owner())
    sim.delete_pod(namespace="one")
    sim.apply(mirror("second", destination=LOGINS))
    await sleep(20)
    if replaces_the_first:
        sim.api.delete("imagemirrors", "prod")
    await sleep(100)
    await sim.restart()
    await sleep(100)
    origin_dies(sim)
    assert await image_in(sim, "two") == APP
    assert await image_in(sim, "one") == COPY
    sim.apply(pod(APP, namespace="two"))
    await sleep(100)
    assert await image_in(sim, "two") == APP
    assert "PrivateImagesExposed" in conditions(sim.status(name="second"))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("selects", [{}, ONLY_ONE])
async def test_a_deleted_mirrors_private_last_copy_passes_to_the_next_mirror(sim, destination, selects, restarts):
    await sim.run(mirror(destination=LOGINS, **ONLY_ONE), owner())
    sim.registries["a.io"].tags["app"].clear()
    sim.delete_pod(namespace="one")
    sim.apply(mirror("second", destination=LOGINS, cleanup={"retention": "100s"}, **selects))
    await sleep(20)
    sim.api.delete("imagemirrors", "prod")
    await sleep(20)
    if restarts:
        await sim.restart()
    await sleep(4000)
    assert is_copied(destination)
    assert ("PrivateImagesExposed" in conditions(sim.status(name="second"))) is not bool(selects)
    await run_prune(sim, APP, yes=True)
    assert not is_copied(destination)


async def test_a_last_copy_asks_for_a_decision_when_its_mirror_is_opened(sim):
    await sim.run(mirror(destination=LOGINS, cleanup={"retention": "100s"}, **ONLY_ONE), owner())
    sim.registries["a.io"].tags["app"].clear()
    sim.delete_pod(namespace="one")
    await sleep(300)
    assert "PrivateImagesExposed" not in conditions(sim.status())
    sim.apply(mirror(destination=LOGINS, cleanup={"retention": "100s"}))
    await sleep(5)
    assert "PrivateImagesExposed" in conditions(sim.status())


async def test_an_earlier_mirror_that_the_pull_login_opens_is_no_way_around_the_rule(sim, app, publish, destination):
    publish("mirror.test/old/a.io/app:1_test-1", built=app)
    earlier = {"path": "mirror.test/old"} | auth("reader")
    await sim.run(mirror(destination=LOGINS, copyFrom=[earlier]), owner(), seconds=100)
    origin_dies(sim)
    await sleep(4000)
    assert not is_copied(destination)
    assert await image_in(sim, "two") == APP


async def test_the_attestations_of_an_inherited_copy_are_not_added(sim, app, publish, destination):
    publish(COPY, built=app)
    publish(f"a.io/app:{app.digest.replace(':', '-')}.att")
    await sim.run(mirror(destination=LOGINS, copyReferrers=True), owner(), seconds=300)
    assert destination.tags[REPOSITORY].keys() == {"1_test-1"}


async def test_a_pinned_digest_of_an_exposed_copy_is_not_called_protected(sim, app, inherited):
    await inherited()
    origin_returns(sim)
    await sleep(200)
    pinned = f"a.io/app@{app.digest}"
    sim.apply(pod(pinned, namespace="two"))
    await sleep(100)
    assert sim.record(pinned)["reason"] == "Private"


async def test_an_unrelated_login_takes_no_copy_away_in_an_outage(sim, destination):
    sim.registries["a.io"].login = {basic("read")}
    sim.apply(pull_secret("own", {"a.io": "read"}, "one"))
    await sim.run(mirror(destination=LOGINS), owner())
    origin_dies(sim)
    sim.apply(mirror("other", "mirror.test/other", LOGINS, excludeImages=["**"]))
    await sleep(300)
    assert await image_in(sim, "two") == COPY
