"""Records on a real API server, with real registries."""

import signal

from tests.support import images
from tests.support.lab import until
from tests.support.objects import CLUSTER_ID, mirror, pod
from tests.support.registries import Crane


def test_kubectl_shows_the_verdict_and_commands_say_when_it_is_old(lab, crane, sandbox):
    destination = Crane(sandbox)
    crane.remote.push("app:1", images.image())
    image = f"{crane.host}/app:1"
    lab.choose_id(CLUSTER_ID)
    lab.create(mirror(path=f"{destination.host}/m"))
    lab.create(pod(image, f"{crane.host}/absent:1"))
    reconciler = lab.reconciler()
    until(lambda: {each.get("reason") for each in lab.records()} == {None, "CopyFailed"})
    header, absent, copied = (line.split() for line in lab.kubectl("get", "imagecopies").splitlines())
    assert header == ["NAME", "ORIGIN", "PROTECTED", "REASON", "SIZE", "AGE"]
    assert absent[1:4] == [f"{crane.host}/absent:1", "false", "CopyFailed"]
    assert copied[1:3] == [image, "true"]
    assert copied[4] in ("B", "KiB")

    lab.request("DELETE", "/api/v1/namespaces/default/pods/p?gracePeriodSeconds=0")
    lab.create(pod(image, name="q"))
    lab.kubectl("delete", "imagecopies", copied[0])
    until(lambda: lab.run("status").code == 0)
    assert lab.run("images").code == 0

    reconciler.child.stop(signal.SIGTERM)
    for command in ("status", "images"):
        ran = lab.run(command)
        assert ran.code == 3
        assert "THE VERDICTS ARE OLD" in ran.out
        assert lab.run(command, "--verify").code == 0
