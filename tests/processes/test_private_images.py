"""Private images with a real API server and real registries, through the commands that users run."""

import pytest

from tests.support import images
from tests.support.commands import dump
from tests.support.lab import until
from tests.support.objects import auth, conditions, copy_of, mirror, pod, pull_secret, selector
from tests.support.registries import PASSWORD, TEAM_PASSWORD, Distribution


class Team:
    """A namespace with a private image, and a mirror that needs a login."""

    def __init__(self, lab, sandbox):
        self.origin = Distribution(sandbox, htpasswd=True, password=TEAM_PASSWORD)
        self.destination = Distribution(sandbox, htpasswd=True)
        self.built = self.origin.remote.push("app:1", images.image())
        self.image = f"{self.origin.host}/app:1"
        self.namespace = lab.namespace()
        self.pod = pod(self.image, namespace=self.namespace, secrets=["own"])
        self.stored = copy_of(self.image, "m")
        lab.choose_id()
        lab.create(pull_secret("mirror", {self.destination.host: PASSWORD}))
        lab.create(pull_secret("own", {self.origin.host: TEAM_PASSWORD}, self.namespace))

    def mirror(self, **spec):
        logins = {"manage": auth("mirror"), "pull": auth("mirror")}
        return mirror(path=f"{self.destination.host}/m", destination=logins, **spec)

    def tags(self):
        return self.destination.remote.tags(self.stored.partition(":")[0])


@pytest.fixture
def team(lab, sandbox):
    return Team(lab, sandbox)


def test_preflight_copies_a_private_image_only_for_its_own_namespace(lab, team):
    def preflight():
        return lab.run("preflight", "-", "--copy", "-o", "json", stdin=dump(team.pod)).json["copies"][0]

    lab.create(team.mirror())
    lab.reconciler()
    refused = preflight()
    assert refused["result"] == "failed"
    assert "privateImages: Share" in refused["message"]
    assert team.tags() == set()
    lab.replace(team.mirror(namespaceSelector=selector(**{"kubernetes.io/metadata.name": team.namespace})))
    assert preflight()["result"] == "copied"
    assert team.tags() == {"1_test-1"}


def test_doctor_asks_about_an_inherited_copy_and_its_advice_works(lab, team):
    def questions():
        checks = lab.run("doctor", "-o", "json").json["checks"]
        return [each for each in checks if each["name"].startswith("private images")]

    team.destination.remote.push(team.stored, team.built)
    resource = lab.create(team.mirror())
    lab.create(team.pod)
    lab.reconciler()
    until(lambda: "PrivateImagesExposed" in conditions(lab.status(resource)))
    (question,) = questions()
    assert question["state"] == "failed"
    assert team.image in question["message"]
    assert "excludeImages" in question["fix"]
    assert lab.run("prune", team.image, "--yes").code == 1

    lab.replace(team.mirror(excludeImages=[team.image]))
    until(lambda: lab.records()[0].get("unusedSince"))
    assert lab.run("prune", team.image, "--yes").code == 0
    assert team.tags() == set()
    until(lambda: "PrivateImagesExposed" not in conditions(lab.status(resource)))
    assert questions() == []
