"""The README's mirror, which is a destination and its logins, loses nothing, downgrades nothing and leaks nothing."""

import json

import pytest

from e2e import layers
from e2e.cluster import PACE, UNTIL_STOPPED, always_pulling, container_of, record_of, until
from tests.support.objects import auth, mirror, pull_secret, workload
from tests.support.registries import PASSWORD, TEAM_PASSWORD

# By default, a mirror starts one copy from each registry every 3 minutes.
TWO_COPY_INTERVALS = 400


@pytest.fixture
def destination(cluster):
    registry = cluster.registry(htpasswd=True)
    login = pull_secret("smallest", {registry.host: PASSWORD})
    cluster.create(login)
    yield registry
    cluster.kubectl("-n", cluster.namespace, "delete", "cronjob,job,deployment", "--all")
    cluster.delete(login)


def smallest_mirror(destination, **more):
    return mirror(
        path=f"{destination.host}/m", destination={"manage": auth("smallest"), "pull": auth("smallest")}, **more
    )


def copied_digest(cluster, origin):
    record = record_of(cluster, origin)
    return record.get("protected") and record["content"]["digest"]


def test_an_outage_with_default_values(cluster, destination):
    """One test, so that all its images wait for their turn together."""
    cluster.install(config={})
    jobs, moving, steady = cluster.registry(), cluster.registry(), cluster.registry()
    private = cluster.registry(htpasswd=True, password=TEAM_PASSWORD)
    job, latest, app, secret_app = (f"{each.host}/app:latest" for each in (jobs, moving, steady, private))
    old, *_ = (each.remote.push("app:latest", layers.sleeper()) for each in (moving, jobs, steady, private))
    # A first copy by kuik would take one more interval.
    destination.remote.push(f"m/{moving.host.replace(':', '_')}/app:latest_{cluster.cluster_id}", old)
    resource = cluster.create(smallest_mirror(destination))
    until(
        lambda: cluster.request("GET", f"/api/v1/namespaces/{cluster.namespace}/secrets/kuik-inject-imagemirror-prod")
    )
    cron_job = workload("CronJob", job, namespace=cluster.namespace, terminationGracePeriodSeconds=0)
    cron_job["spec"] |= {"schedule": "* * * * *", "suspend": True}
    cluster.create(cron_job, pull_secret("own", {private.host: TEAM_PASSWORD}, cluster.namespace))
    first, restarted = cluster.pod(latest), always_pulling(cluster.pod(app))
    restarted["spec"]["containers"][0]["command"] = ["/busybox", "sh", "-c", UNTIL_STOPPED]
    for pod in (first, restarted, cluster.pod(secret_app, secrets=["own"])):
        cluster.run(pod)
    until(lambda: copied_digest(cluster, latest) == old.digest)
    new = moving.remote.push("app:latest", layers.sleeper())
    cluster.run(always_pulling(cluster.pod(latest)))
    cluster.delete(first)

    # A second namespace cannot read a private image.
    until(lambda: record_of(cluster, secret_app).get("reason") == "Private", TWO_COPY_INTERVALS)
    stranger = always_pulling(cluster.pod(secret_app))
    stranger["metadata"]["namespace"] = cluster.new_namespace(f"{cluster.namespace}-stranger")
    cluster.create(stranger)
    until(
        lambda: container_of(cluster, stranger).get("state", {}).get("waiting", {}).get("reason") == "ImagePullBackOff"
    )
    assert cluster.get(stranger)["spec"]["containers"][0]["image"] == secret_app
    assert destination.remote.tags(f"m/{private.host.replace(':', '_')}/app") == set()
    assert "privateImages: Share" in " ".join(cluster.kuik("status").stdout.split())
    cluster.delete(stranger)

    until(lambda: copied_digest(cluster, latest) == new.digest, TWO_COPY_INTERVALS)
    until(lambda: copied_digest(cluster, job) and copied_digest(cluster, app))
    for each in (jobs, moving, steady):
        each.child.stop()
    until(lambda: cluster.image_for(latest).startswith(destination.host))

    # A CronJob fires, and a container restarts.
    cluster.kubectl("-n", cluster.namespace, "patch", "cronjob/web", "-p", json.dumps({"spec": {"suspend": False}}))
    cluster.kubectl("-n", cluster.namespace, "exec", restarted["metadata"]["name"], "--", "/busybox", "touch", "/stop")

    # A tag that was pushed again keeps its new content.
    replica = cluster.pod(latest)
    assert cluster.run(replica).startswith(destination.host)
    assert container_of(cluster, replica)["imageID"].endswith(new.digest)

    until(lambda: (each := container_of(cluster, restarted))["restartCount"] and "running" in each["state"])
    assert cluster.get(restarted)["spec"]["containers"][0]["image"].startswith(destination.host)
    fired = until(
        lambda: [each for each in cluster.pods("status.phase=Running") if "ownerReferences" in each["metadata"]]
    )
    assert fired[0]["spec"]["containers"][0]["image"].startswith(destination.host)
    assert cluster.get(resource)["spec"].keys() == {"destination"}


def test_a_rollback_works_after_upstream_deleted_the_tag_and_the_retention_has_passed(cluster, destination):
    """Only times are set, since the default retention is a week."""

    def running_images():
        pods = (each for each in cluster.pods("status.phase=Running") if "deletionTimestamp" not in each["metadata"])
        return [each["spec"]["containers"][0]["image"] for each in pods]

    times = {"copy": {"interval": "5s"}, "check": {"interval": "5s"}}
    cluster.install(config=PACE | {"registries": {"default": times}, "mirror": {"destinationScan": {"interval": "5s"}}})
    origin = cluster.registry()
    built = {tag: origin.remote.push(f"app:{tag}", layers.sleeper()) for tag in ("1", "2", "last", "served")}
    path = f"m/{origin.host.replace(':', '_')}/app"
    one, two, last, served = (f"{origin.host}/app:{tag}" for tag in built)
    short_lived = cluster.waiting_pod(last), cluster.waiting_pod(served)
    web = workload("Deployment", one, namespace=cluster.namespace, terminationGracePeriodSeconds=0)
    web["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = "Always"
    cluster.create(smallest_mirror(destination, cleanup={"retention": "10s"}), web, *short_lived)
    until(lambda: all(copied_digest(cluster, each) for each in (one, last, served)) and running_images() == [one])
    for tag in ("1", "last"):
        origin.remote.delete("app", built[tag].digest)
    cluster.kubectl("-n", cluster.namespace, "set", "image", "deployment/web", f"c0={two}")
    until(lambda: running_images() == [two])
    for pod in short_lived:
        cluster.delete(pod)
    # The copy that its origin still has was the last to fall out of use, so the retention of all has passed.
    until(lambda: f"served_{cluster.cluster_id}" not in destination.remote.tags(path))
    until(lambda: record_of(cluster, last).get("sourceAnswer") == "Unavailable")

    assert cluster.kuik("prune", one, "--yes").returncode == 1
    assert cluster.kuik("prune", "--yes").returncode == 0
    assert destination.remote.tags(path) == {f"{tag}_{cluster.cluster_id}" for tag in ("1", "2")}
    cluster.kubectl("-n", cluster.namespace, "rollout", "undo", "deployment/web")
    until(lambda: running_images() == [f"{destination.host}/{path}:1_{cluster.cluster_id}"])
