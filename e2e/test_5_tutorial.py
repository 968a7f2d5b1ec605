"""The commands of docs/tutorial.md, as they are written there."""

import os
import re
import subprocess
import sys
from pathlib import Path

from e2e import layers
from e2e.cluster import NAMESPACE, until
from scripts.generate import ROOT
from tests.support.programs import program
from tests.support.registries import PASSWORD, USER

SETTINGS, *STEPS = re.split(r"^## \d\. ", (ROOT / "docs/tutorial.md").read_text(), flags=re.MULTILINE)


def commands_in(text):
    return "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))


def test_the_tutorial_leads_from_nothing_to_a_drill_that_passes(cluster):
    def follow(step):
        command = ["bash", "-euxc", commands_in(step)]
        ran = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, timeout=300)
        print(ran.stdout)
        assert ran.returncode == 0
        return ran.stdout

    cluster.uninstall()
    cluster.kubectl("delete", "crd", *(f"image{kind}s.kuik.enix.io" for kind in ("alternative", "mirror", "monitor")))
    # The tutorial's mirror selects every pod, so those that other tests left must go.
    others = [each["metadata"]["name"] for each in cluster.request("GET", "/api/v1/namespaces")["items"]]
    cluster.kubectl("delete", "namespace", NAMESPACE, *(name for name in others if name.startswith("e2e-")))
    cluster.namespace = "default"
    origin, own = cluster.registry(), cluster.registry(htpasswd=True)
    origin.remote.push("app:1", layers.sleeper())
    settings = {
        "REGISTRY": own.host,
        "KUIK_IMAGE": os.environ["E2E_IMAGE"],
        "KUIK_TAG": "1",
        "WRITER": USER,
        "WRITER_PASSWORD": PASSWORD,
        "READER": USER,
        "READER_PASSWORD": PASSWORD,
        "DRILL_IMAGE": f"{origin.host}/app:1",
    }
    assert set(re.findall(r"(\w+)=", commands_in(SETTINGS))) == set(settings)
    programs = [Path(sys.executable).parent, program("helm@4").parent, program("kubectl").parent, os.environ["PATH"]]
    environment = cluster.sandbox.environment | settings | {"PATH": os.pathsep.join(map(str, programs))}
    install, create_mirror, watch, drill = STEPS

    follow(install)
    assert "a pod with a copy is admitted" in follow(create_mirror)
    assert "\nPROTECTED" in follow(watch)

    assert "THE DRILL PASSED" in follow(drill)
    copy = f"{own.host}/mirror/{origin.host.replace(':', '_')}/app:1_{cluster.cluster_id}"
    pulls = "--field-selector=reason=Pulled"
    until(lambda: f'Successfully pulled image "{copy}"' in cluster.kubectl("get", "events", pulls))
    assert [each["spec"]["containers"][0]["image"] for each in cluster.pods()] == [settings["DRILL_IMAGE"]]
    cluster.kubectl("delete", "deployment", "web")
