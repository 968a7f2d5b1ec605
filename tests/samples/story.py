"""What happens on the stage, and which commands are recorded."""

from concurrent.futures import ThreadPoolExecutor

from tests.samples.stage import MIRROR_HOST, Stage
from tests.support.lab import until

MISTAKE = """\
apiVersion: kuik.enix.io/v1alpha1
kind: ImageMirror
metadata: {name: prod}
spec:
  destination: {path: harbor.corp.example/mirror}
  cleanup: {retention: 7d}
"""


def record_samples(sandbox):
    """Returns each sample by its name."""
    stage = Stage(sandbox)
    stage.install()
    _tutorial(stage)
    _outage(stage)
    sandbox.write("mirror.yaml", MISTAKE)
    stage.record("lint", "kuik lint mirror.yaml", exit_code=1)
    return stage.samples


def _scale(stage, item, replicas):
    stage.lab.replace(item | {"spec": {"replicas": replicas}})
    return stage.await_pods(item, replicas)


def _switch_off(stage, host, image):
    stage.internet.registries[host].child.stop()
    until(lambda: stage.lab.image_for(image).startswith(MIRROR_HOST))


def _switch_on(stage, host, image):
    stage.internet.registries[host].start()
    until(lambda: stage.lab.image_for(image) == image)


def _tutorial(stage):
    stage.publish("nginx:1.27")
    web = stage.deploy("Deployment", "default", "web", "nginx:1.27")
    stage.await_pods(web, 1)
    stage.await_copies(1)
    stage.record("tutorial status", "kuik status")
    stage.record("doctor", "kuik doctor")
    with ThreadPoolExecutor() as threads:
        drill = threads.submit(stage.record, "drill", "kuik drill deploy/web")
        until(lambda: stage.play_kubelet() or drill.done())
        drill.result()
    stage.lab.delete(web)
    until(lambda: all(each["metadata"]["namespace"] != "default" for each in stage.pods()))


def _outage(stage):
    for namespace in ("shop", "billing"):
        stage.lab.namespace(namespace)
    for image in ("nginx:1.27", "redis:7.4", "quay.io/acme/invoices:2.4"):
        stage.publish(image)
    stage.publish("quay.io/acme/report:1.0")
    retired = stage.deploy("CronJob", "billing", "report", "quay.io/acme/report:1.0")
    web = stage.deploy("Deployment", "shop", "web", "nginx:1.27")
    cache = stage.deploy("StatefulSet", "shop", "cache", "redis:7.4")
    stage.deploy("CronJob", "billing", "invoices", "quay.io/acme/invoices:2.4")
    (first,) = stage.await_pods(web, 1)
    stage.await_pods(cache, 1)
    stage.await_copies(4)
    stage.lab.delete(retired)
    until(lambda: "report" in str(stage.lab.status(stage.mirror).get("pendingDeletion")))
    stage.record("images", "kuik images")
    stage.record("imagecopies", "kubectl get imagecopies")

    _switch_off(stage, "docker.io", "nginx:1.27")
    rerouted = next(name for name in _scale(stage, web, 3) if name != first)
    search = stage.deploy("Deployment", "shop", "search", "opensearchproject/opensearch:2.19")
    stage.await_pods(search, 1)
    until(lambda: stage.lab.status(stage.mirror).get("failedImageCopies"))
    stage.record("status", "kuik status", exit_code=1)
    stage.record("explain", f"kuik explain pod/{rerouted} -n shop")

    _switch_on(stage, "docker.io", "nginx:1.27")
    stage.record("failback", "kuik failback")
