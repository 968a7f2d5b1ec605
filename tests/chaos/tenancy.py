"""Four namespaces of a real cluster, around a private and a public image. Their owner runs both all the time."""

import contextlib
import itertools
import threading
import time

from tests.chaos.registries import TenantsOrigin
from tests.chaos.tenants import NAMESPACES, OUTSIDER, OWNER, SECRET_NAME, name_of, parts_of
from tests.support.images import ACCEPT, Remote
from tests.support.objects import pod

LABELS = {"mirror": "team"}
VISITORS = [each for each in NAMESPACES if each not in (OWNER, OUTSIDER)]
VERSIONS_TRIED = 4


class Tenancy:
    def __init__(self, world, cluster):
        self.world = world
        self.cluster = cluster
        self.origin = TenantsOrigin(world)
        self.tenants = self.origin.tenants
        self.private, self.public = self.images = [f"{self.origin.host}/{name}:1" for name in ("secret", "open")]
        self.tenants.private.add(self.private)
        self._pods = {}
        self._replacing = threading.Lock()
        self._numbers = itertools.count()

    def install(self):
        for namespace in (OWNER, "shop"):
            self.give_login(namespace)
        for image in self.images:
            self.roll_out(image)

    def give_login(self, namespace):
        with self.cluster.api_is_up:
            write = self.cluster.lab.replace if namespace in self.tenants.passwords else self.cluster.lab.create
            write(self.tenants.new_secret(namespace))
        self._note_readers()

    def delete_secret(self, namespace):
        with self.cluster.api_is_up:
            self.cluster.lab.delete({"kind": "Secret", "metadata": {"name": SECRET_NAME, "namespace": namespace}})
        del self.tenants.passwords[namespace]

    def roll_out(self, image):
        """Moves the tag, and replaces the owner's pod."""
        self.world.publish(self.origin, image.partition("/")[2])
        self._note_readers()
        self._replace_pod(image)

    def churn(self):
        """Replaces the owner's pods. One that was sent to an outdated copy would keep that content's anchor."""
        for image in self.images:
            self._replace_pod(image)

    def _replace_pod(self, image):
        with self._replacing:
            old = self._pods.get(image)
            self._pods[image] = self._start_pod(OWNER, image)
        if old:
            self.cluster.delete_pod(old)

    @contextlib.contextmanager
    def visit(self, namespace):
        """Has a namespace use both images while the block runs. A pod that may not pull one waits."""
        pods = [self._start_pod(namespace, image) for image in self.images]
        yield
        self._note_secrets()
        for each in pods:
            self.cluster.delete_pod(each)

    def _start_pod(self, namespace, image):
        name = f"t{next(self._numbers)}"
        with self.cluster.api_is_up:
            created = self.cluster.lab.create(
                pod(image, name=name, namespace=namespace, labels=LABELS, secrets=[SECRET_NAME])
            )
            if self.tenants.can_read(namespace, image):
                self.cluster.report_running(created, image)
        return created

    def _note_readers(self):
        for image in self.images:
            for digest in list(self.world.published[image]):
                self.tenants.note_content(image, digest)

    def _note_secrets(self):
        with self.cluster.api_is_up:
            secrets = self.cluster.lab.request("GET", "/api/v1/secrets")["items"]
        self.tenants.note_secrets(secrets)

    @property
    def copied(self):
        """The images that the mirror must copy."""
        may_copy_both = self.cluster.is_bundled or self.cluster.settings.private_images != "Default"
        return self.images if may_copy_both else [self.public]

    def copy_of(self, image):
        return self.cluster.copy_of(image, "team")

    def _gets(self, reader, parts):
        """The first part of the private image's copy that a reader gets with some login that it has had, or None."""
        path = self.copy_of(self.private).partition("/")[2].partition(":")[0]
        client = Remote(*self.world.destination.entrance)
        for login, part in itertools.product(self.tenants.logins_of(reader), parts):
            headers = ACCEPT | ({"Authorization": login} if login else {})
            self.world.tally["parts of a private image asked for without the right"] += 1
            if client.http.get(f"{client.url}/v2/{path}/{part}", headers=headers).ok:
                return part
        return None

    def _is_shared_with(self, reader):
        return bool(reader) and self.cluster.settings.private_images == "Share"

    def leaks(self):
        """Yields each reader that gets a version of the private image, and never could at its origin."""
        self._note_secrets()
        for built in list(self.world.published[self.private].values())[-VERSIONS_TRIED:]:
            for reader in self.tenants.never_could_read(built.digest):
                if not self._is_shared_with(reader) and (part := self._gets(reader, parts_of(built))):
                    yield f"{name_of(reader)} gets {part} of {self.private}, which its origin never let it read"

    def lasting_access(self):
        """Yields each namespace whose Secret the origin refuses, and that the bundled registry still lets in."""
        tag = self.copy_of(self.private).rpartition(":")[2]
        for reader in filter(self.tenants.is_refused, VISITORS if self.cluster.is_bundled else ()):
            if not self._is_shared_with(reader) and self._gets(reader, [f"manifests/{tag}"]):
                yield f"{name_of(reader)} still gets {self.private}, although its origin refuses it"


def _stay(random):
    time.sleep(random.uniform(6, 12))


def _loses_its_login(deletes_the_secret):
    """The tag then moves, since the loss shows best in content that the namespace never could read."""

    def fault(tenancy, random):
        tenants = tenancy.tenants
        namespace = random.choice([each for each in VISITORS if tenants.has_login(each)] or VISITORS)
        if not tenants.has_login(namespace):
            tenancy.give_login(namespace)
        with tenancy.visit(namespace):
            _stay(random)
            tenants.revoke(namespace)
            if deletes_the_secret:
                tenancy.delete_secret(namespace)
            if random.random() < 0.7:
                tenancy.roll_out(tenancy.private)
            time.sleep(3)
        return True

    return fault


def _gains_a_login(tenancy, random):
    namespace = random.choice([each for each in VISITORS if not tenancy.tenants.has_login(each)] or VISITORS)
    tenancy.give_login(namespace)
    with tenancy.visit(namespace):
        _stay(random)
    return True


def _names_the_image(tenancy, random):
    with tenancy.visit(random.choice([each for each in NAMESPACES if not tenancy.tenants.has_login(each)])):
        tenancy.roll_out(tenancy.private)
        _stay(random)
    return True


FAULTS = {
    "origin refuses a namespace's login": _loses_its_login(deletes_the_secret=False),
    "a namespace deletes its login": _loses_its_login(deletes_the_secret=True),
    "a namespace gains the login": _gains_a_login,
    "a namespace without it names the image": _names_the_image,
}
