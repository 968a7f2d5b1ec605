"""The commands of the tutorial, and of the guide to your own registry, as they are written there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from e2e import bundled, layers
from e2e.cluster import NAMESPACE, until
from scripts.generate import ROOT
from tests.support.programs import program
from tests.support.registries import PASSWORD, USER


def steps_of(page):
    """Returns the commands before the first numbered step of a page, and those of each step."""
    parts = re.split(r"^## \d\. ", (ROOT / page).read_text(), flags=re.MULTILINE)
    return ["".join(re.findall(r"```sh\n(.*?)```", part, re.DOTALL)) for part in parts]


def follow(cluster, commands, **settings):
    programs = [Path(sys.executable).parent, program("helm@4").parent, program("kubectl").parent, os.environ["PATH"]]
    environment = cluster.sandbox.environment | settings | {"PATH": os.pathsep.join(map(str, programs))}
    command = ["bash", "-euxc", commands]
    ran = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, timeout=300)
    print(ran.stdout)
    assert ran.returncode == 0
    return ran.stdout


def start_without_kuik(cluster, namespace):
    """Leaves one Deployment in a cluster that never had kuik, and returns the registry of its image."""
    cluster.uninstall()
    cluster.remove_resources()
    kinds = ("alternatives", "mirrors", "monitors", "copies")
    cluster.kubectl("delete", "crd", "--ignore-not-found", *(f"image{kind}.kuik.enix.io" for kind in kinds))
    # These mirrors select every pod, so those that other tests left must go.
    others = [each["metadata"]["name"] for each in cluster.request("GET", "/api/v1/namespaces")["items"]]
    cluster.kubectl("delete", "namespace", NAMESPACE, *(name for name in others if name.startswith(("e2e-", "shop"))))
    cluster.namespace = namespace if namespace == "default" else cluster.new_namespace(namespace)
    origin = cluster.registry()
    origin.remote.push("app:1", layers.sleeper())
    cluster.kubectl("-n", namespace, "create", "deployment", "web", f"--image={origin.host}/app:1")
    cluster.kubectl("-n", namespace, "rollout", "status", "deployment/web")
    return origin


def assert_only_the_drill_pulled_the_copy(cluster, origin, mirror_path):
    copy = f"{mirror_path}/{origin.host.replace(':', '_')}/app:1_{cluster.cluster_id}"
    pulls = ("-n", cluster.namespace, "get", "events", "--field-selector=reason=Pulled")
    until(lambda: f'Successfully pulled image "{copy}"' in cluster.kubectl(*pulls))
    until(lambda: [each["spec"]["containers"][0]["image"] for each in cluster.pods()] == [f"{origin.host}/app:1"])


@pytest.mark.skipif(not {"E2E_BUILDER", "E2E_VOLUMES_DIR"} <= set(os.environ), reason="no builder or volume here")
def test_the_tutorial_leads_from_nothing_to_a_drill_that_passes(cluster):
    origin = start_without_kuik(cluster, "shop")
    bundled.offer_volume(cluster, bundled.new_folder())
    steps = steps_of("docs/tutorial.md")[1:]
    get_image, install, watch, drill = (
        each.replace("harbor.corp.example/kuik", os.environ["E2E_IMAGE"]) for each in steps
    )

    cluster.sandbox.write("config.json", "{}")  # As `docker login` leaves it.
    follow(cluster, get_image, BUILDER=os.environ["E2E_BUILDER"])
    follow(cluster, install)
    assert "\nPROTECTED" in follow(cluster, watch)
    assert "THE DRILL PASSED" in follow(cluster, drill)

    assert_only_the_drill_pulled_the_copy(cluster, origin, bundled.HOST)
    cluster.kubectl("-n", "shop", "delete", "deployment", "web")


def test_the_guide_to_your_own_registry_leads_to_a_drill_that_passes(cluster):
    origin, own = start_without_kuik(cluster, "default"), cluster.registry(htpasswd=True)
    settings = {
        "REGISTRY": own.host,
        "KUIK_IMAGE": os.environ["E2E_IMAGE"],
        "KUIK_TAG": "1",
        "WRITER": USER,
        "WRITER_PASSWORD": PASSWORD,
        "READER": USER,
        "READER_PASSWORD": PASSWORD,
    }
    examples, install, create_mirror, check = steps_of("docs/destinations.md")
    assert set(re.findall(r"(\w+)=", examples)) == set(settings)

    follow(cluster, install + create_mirror, **settings)
    printed = follow(cluster, check)

    assert "a pod with a copy is admitted" in printed
    assert "\nPROTECTED" in printed
    assert "THE DRILL PASSED" in printed
    assert_only_the_drill_pulled_the_copy(cluster, origin, f"{own.host}/mirror")
    cluster.kubectl("delete", "deployment", "web")
