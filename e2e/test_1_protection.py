"""What kuik calls protected, a kubelet can pull. Each image has a layer of its own, so the node is cold."""

import contextlib
import http.server
import json
import threading

import requests

from e2e import layers
from e2e.cluster import until
from kuik.resources.copies import RECORDS_PATH
from tests.support import images
from tests.support.objects import alternative, conditions
from tests.support.registries import TokenServer


def test_a_pod_starts_while_the_origin_is_up_and_its_token_server_is_down(cluster):
    tokens = TokenServer(cluster.address)
    tokens.users[""] = {"pull"}
    origin, other = cluster.registry(tokens=tokens), cluster.registry()
    other.remote.push("app:1", origin.remote.push("app:1", layers.sleeper()))
    cluster.create(alternative(origin.host, other.host))
    image = f"{origin.host}/app:1"
    until(lambda: cluster.image_for(image) == image and tokens.issued)
    tokens.close()
    # The token that kuik holds is good for 300 s.
    until(lambda: cluster.image_for(image) != image, timeout=45)
    assert cluster.run(cluster.pod(image)) == f"{other.host}/app:1"


@contextlib.contextmanager
def without_blobs(registry):
    """A front for a registry, which answers 503 for every blob."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if "/blobs/" in self.path:
                return self.send_error(503)
            answer = requests.get(registry.url + self.path, headers=images.ACCEPT, proxies={"http": ""})
            self.send_response(answer.status_code)
            for name in ("Content-Type", "Content-Length", "Docker-Content-Digest"):
                self.send_header(name, answer.headers.get(name, ""))
            self.end_headers()
            return self.wfile.write(answer.content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer((registry.address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield "{}:{}".format(*server.server_address)
        server.shutdown()


def test_the_next_pod_avoids_a_source_whose_blobs_fail(cluster):
    registry = cluster.registry()
    registry.remote.push("app:1", layers.sleeper())
    with without_blobs(registry) as host:
        cluster.let_nodes_reach(host)
        resource, image = alternative(host, registry.host), f"{host}/app:1"
        cluster.create(resource)
        until(lambda: cluster.status(resource))
        assert cluster.create(cluster.pod(image))["spec"]["containers"][0]["image"] == image
        assert until(lambda: cluster.status(resource).get("failedPulls"))[0]["ref"] == image
        until(lambda: cluster.image_for(image) != image, timeout=15)
        assert cluster.run(cluster.pod(image)) == f"{registry.host}/app:1"


def test_a_copy_that_lost_a_layer_is_repaired_and_its_pod_starts(cluster):
    origin, destination = cluster.registry(), cluster.registry()
    built = origin.remote.push("app:1", layers.sleeper())
    lost = min(json.loads(built.body)["layers"], key=lambda layer: layer["size"])["digest"]
    resource, image = cluster.mirror(destination, rewritePolicy="Always"), f"{origin.host}/app:1"
    path = f"m/{origin.host.replace(':', '_')}/app"
    copy = f"{destination.host}/{path}:1_{cluster.cluster_id}"
    cluster.create(resource, cluster.waiting_pod(image))
    until(lambda: cluster.image_for(image) == copy)
    destination.lose_blob(path, lost)
    origin.child.stop()
    stuck = cluster.pod(image)
    cluster.create(stuck)
    assert lost in until(lambda: cluster.status(resource).get("brokenImages"))[0]["message"]
    assert cluster.status(resource)["images"]["copy"]["available"] == 0
    origin.start()
    until(lambda: cluster.status(stuck).get("phase") == "Running")
    cluster.await_copies(resource)
    assert conditions(cluster.status(resource))["Ready"] == "IsReady"


def test_a_blob_with_other_bytes_is_found_by_a_failed_pull(cluster):
    """distribution discards the upload of a blob that it has, so the repair needs the step that kuik names."""
    origin, destination = cluster.registry(), cluster.registry()
    built = origin.remote.push("app:1", layers.sleeper())
    corrupt = min(json.loads(built.body)["layers"], key=lambda layer: layer["size"])["digest"]
    resource, image = cluster.mirror(destination, rewritePolicy="Always"), f"{origin.host}/app:1"
    cluster.create(resource, cluster.waiting_pod(image))
    until(lambda: cluster.image_for(image) != image)
    file = destination.file_of_blob(corrupt)
    file.write_bytes(file.read_bytes()[::-1])
    stuck = cluster.pod(image)
    cluster.create(stuck)
    failure = until(lambda: cluster.status(resource).get("failedImageCopies"))[0]["message"]
    assert f"{corrupt}, although it was uploaded again: delete that blob from the registry's storage" in failure
    assert [each["reason"] for each in records_of(cluster, image)] == ["Broken"]
    until(lambda: cluster.image_for(image) == image)
    file.unlink()
    until(lambda: cluster.status(stuck).get("phase") == "Running")
    until(lambda: records_of(cluster, image)[0]["protected"])


def records_of(cluster, origin):
    return [each for each in cluster.request("GET", RECORDS_PATH)["items"] if each.get("origin") == origin]


def test_a_digest_that_the_node_has_under_two_tags_is_believed(cluster):
    origin, destination = cluster.registry(), cluster.registry()
    ran = origin.remote.push("app:1.1", layers.sleeper())
    origin.remote.push("app:stable", ran)
    first = cluster.pod(f"{origin.host}/app:1.1")
    cluster.run(first)
    node = cluster.get(first)["spec"]["nodeName"]
    second = cluster.pod(f"{origin.host}/app:stable", nodeName=node)
    cluster.run(second)
    assert cluster.status(second)["containerStatuses"][0]["image"].endswith(":1.1")
    origin.remote.push("app:stable", layers.sleeper())
    resource = cluster.mirror(destination)
    cluster.create(resource)
    cluster.await_copies(resource, 2)
    path = f"m/{origin.host.replace(':', '_')}/app"
    assert destination.remote.digest(path, f"stable_{cluster.cluster_id}") == ran.digest


def test_the_copy_is_what_the_kubelet_runs_although_the_tag_has_moved(cluster):
    origin, destination = cluster.registry(), cluster.registry()
    ran, image = origin.remote.push("app:1", layers.sleeper()), f"{origin.host}/app:1"
    cluster.run(cluster.pod(image))
    newer = origin.remote.push("app:1", layers.sleeper())
    resource = cluster.mirror(destination, platforms={"mode": "Auto"})
    cluster.create(resource)
    cluster.await_copies(resource)
    copy = f"m/{origin.host.replace(':', '_')}/app", f"1_{cluster.cluster_id}"
    assert destination.remote.digest(*copy) == ran.digest
    fresh = cluster.pod(image)
    fresh["spec"]["containers"][0]["imagePullPolicy"] = "Always"
    cluster.run(fresh)
    until(lambda: destination.remote.digest(*copy) == newer.digest)
    assert len(cluster.status(resource)["nodePlatforms"]) == 1
    assert destination.remote.digest(copy[0], f"{ran.digest.replace(':', '-')}_{cluster.cluster_id}") == ran.digest
