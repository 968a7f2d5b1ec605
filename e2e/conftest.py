import contextlib
import itertools

import pytest

from e2e import bundled, layers
from e2e.cluster import NAMESPACE, Cluster
from kuik.cli.demo.processes import Sandbox, wait_until
from kuik.cli.demo.programs import SandboxError
from tests.support.bundled import SECRET
from tests.support.objects import alternative
from tests.support.programs import program

_numbers = itertools.count()


@pytest.fixture(scope="session")
def installed():
    with Sandbox(program("kubectl").parent) as sandbox:
        cluster = Cluster(sandbox)
        cluster.new_namespace(NAMESPACE, **{"pod-security.kubernetes.io/enforce": "restricted"})
        try:
            cluster.install()
        except SandboxError:
            _show(cluster)
            raise
        yield cluster


@pytest.fixture
def cluster(installed):
    installed.namespace = installed.new_namespace(f"e2e-{next(_numbers)}")
    yield installed
    logs = _show(installed)
    installed.request("DELETE", f"/api/v1/namespaces/{installed.namespace}/pods")
    installed.remove_resources()
    assert "s3cret" not in logs
    assert "traceback" not in logs


def _show(cluster):
    """pytest prints this for a test that fails."""
    print(cluster.kubectl("get", "pods", "-A"), cluster.kubectl("-n", cluster.namespace, "get", "events"), sep="\n")
    logs = ""
    for pod in cluster.own_pods():
        with contextlib.suppress(SandboxError):
            own = cluster.kubectl("-n", NAMESPACE, "logs", pod["metadata"]["name"])
            print(pod["metadata"]["name"], own[-2500:], sep="\n")
            logs += own
    return logs


@pytest.fixture
def outage(cluster):
    """An image whose origin is dead, and the alternative that serves it."""
    origin, other = cluster.registry(), cluster.registry()
    other.remote.push("app:1", layers.sleeper())
    origin.child.stop()
    cluster.create(alternative(origin.host, other.host))
    image, rerouted = f"{origin.host}/app:1", f"{other.host}/app:1"
    wait_until("the image is rerouted", lambda: cluster.image_for(image) == rerouted)
    return image, rerouted


@pytest.fixture
def mirrored(cluster):
    """An image that a mirror has copied, and whose origin has died since."""

    class Mirrored:
        origin, destination = cluster.registry(), cluster.registry()
        resource, image = cluster.mirror(destination), f"{origin.host}/app:1"
        path = f"m/{origin.host.replace(':', '_')}/app"
        copy = f"{destination.host}/{path}:1_{cluster.cluster_id}"

    Mirrored.origin.remote.push("app:1", layers.sleeper())
    cluster.create(Mirrored.resource, cluster.waiting_pod(Mirrored.image))
    cluster.await_copies(Mirrored.resource)
    Mirrored.origin.child.stop()
    wait_until("the image is rerouted", lambda: cluster.image_for(Mirrored.image) == Mirrored.copy)
    return Mirrored


@pytest.fixture
def bare(cluster):
    """The cluster without kuik. The tests that follow get the usual release back."""
    cluster.uninstall()
    cluster.remove_resources()
    yield cluster
    print(
        cluster.kuik("doctor").stdout,
        *(
            cluster.kubectl("-n", NAMESPACE, "logs", each["metadata"]["name"])[-2000:]
            for each in cluster.own_pods("registry")
        ),
    )
    cluster.kubectl("-n", cluster.namespace, "delete", "deployment,daemonset,statefulset,job", "--all")
    cluster.uninstall()
    cluster.remove_resources()
    cluster.delete(SECRET)
    bundled.remove_volume(cluster)
    bundled.set_pod_security(cluster, "restricted")
    cluster.install()
