from concurrent.futures import ThreadPoolExecutor

from tests.support import images
from tests.support.lab import metric, path_of, until
from tests.support.objects import alternative, conditions, mirror, monitor, pod, selector
from tests.support.registries import Crane


def test_a_burst_of_500_pods_makes_one_probe(lab, sandbox, crane, distribution):
    crane.remote.push("app:1", images.image())
    lab.config.write_text("webhook: {availabilityCheck: {timeout: 8s, activeCheckCache: {ttl: 1h}}}")
    lab.choose_id()
    lab.create(alternative(distribution.host, crane.host, namespaceSelector=selector(routed="yes")))
    webhook, namespace = lab.webhook(), lab.namespace(routed="yes")
    pods = [pod(f"{distribution.host}/app:1", name=f"p{n}", namespace=namespace) for n in range(500)]
    with ThreadPoolExecutor(16) as pool:
        stored = {each["spec"]["containers"][0]["image"] for each in pool.map(lab.create, pods)}
    assert (stored, distribution.requests()) == ({f"{crane.host}/app:1"}, ["HEAD /v2/app/manifests/1"])
    assert (
        metric(webhook, "kuik_routing_rewrites_total", kind="ImageAlternative", name="alt", policy="OnFailure") == 500
    )


def test_statuses_and_events_tell_of_an_outage(lab, sandbox, crane):
    origin = Crane(sandbox)
    crane.remote.push("app:1", images.image())
    resources, image = (alternative(origin.host, crane.host), monitor(monitorAlternatives=True)), f"{origin.host}/app:1"
    for item in resources:
        lab.create(item)
    lab.reconciler()
    lab.webhook()
    origin.child.stop()
    lab.create(pod(image, f"{origin.host}/absent:1"))
    stale = lab.create(pod(image, name="stale"))
    lab.request(
        "PATCH",
        f"{path_of(stale | {'kind': 'Pod'})}/stale",
        [{"op": "replace", "path": "/spec/containers/0/image", "value": image}],
        "application/json-patch+json",
    )
    until(lambda: lab.status(resources[0]).get("staleRewrites"))
    status = lab.status(resources[0])
    assert status["containers"] == {
        "tracked": 3,
        "untouched": 0,
        "rewritten": 1,
        "conceded": 0,
        "stale": 1,
        "noAlternatives": 1,
    }
    assert set(conditions(status)) == {"Ready", "FallbackActive", "AlternativesExhausted"}
    until(lambda: all(map(lab.events, ("ImageFallback", "NoAlternativeAvailable", "RewriteStale"))))
    until(
        lambda: set(conditions(lab.status(resources[1]))) == {"Ready", "ImagesUnavailable", "AlternativesUnavailable"}
    )
    assert "ImageFallback" in lab.kubectl("describe", "pod", "p")


def test_a_mirror_tag_deleted_by_hand_stops_being_used_and_is_restored(lab, sandbox, crane):
    origin = Crane(sandbox)
    origin.remote.push("app:1", images.image())
    image, path = f"{origin.host}/app:1", f"m/127.0.0.1_{origin.port}/app"
    lab.choose_id("one")
    lab.create(mirror(path=f"{crane.host}/m", rewritePolicy="Always"))
    lab.create(pod(image))
    reconciler, _ = lab.reconciler(), lab.webhook()
    until(lambda: lab.image_for(image) == f"{crane.host}/{path}:1_one")
    reconciler.child.stop()
    crane.remote.delete(path, "1_one")
    until(lambda: lab.image_for(image) == image)
    lab.reconciler()
    until(lambda: lab.image_for(image) == f"{crane.host}/{path}:1_one")
