"""Who can read what at the origins. The campaigns keep this account themselves, and ask kuik nothing for it."""

import base64
import collections
import itertools
import json

from tests.support.objects import b64, basic, pull_secret

STRANGER = ""
OWNER, OUTSIDER = "billing", "default"
NAMESPACES = (OWNER, "shop", "ops", OUTSIDER)
SECRET_NAME = "own"
KUIKS_PASSWORD = "s3cret-of-kuik"


def logins_in(secret):
    """Each login of a pull Secret as an Authorization header, whichever host it is meant for."""
    config = base64.b64decode(secret.get("data", {}).get(".dockerconfigjson", "")) or "{}"
    entries = json.loads(config).get("auths", {}).values()
    return {"Basic " + (each.get("auth") or b64(f"{each['username']}:{each['password']}")) for each in entries}


class Tenants:
    """The namespaces of a cluster, and their logins for the one origin that has private images."""

    def __init__(self, host):
        self.host = host
        self.private = set()
        """The images that need a login. Each has a repository of its own."""
        self.passwords = {}
        """By namespace, what its pull Secret holds."""
        self.accepted = {basic(KUIKS_PASSWORD)}
        self.held = collections.defaultdict(set)
        """By namespace, every login that was ever in one of its Secrets. Someone may have kept it."""
        self._could_read = collections.defaultdict(set)
        self._numbers = itertools.count()

    def new_secret(self, namespace):
        """Returns a pull Secret with a password that the origin accepts from now on, in place of the last."""
        if namespace in self.passwords:
            self.revoke(namespace)
        password = self.passwords[namespace] = f"s3cret-of-{namespace}-{next(self._numbers)}"
        self.accepted.add(basic(password))
        return pull_secret(SECRET_NAME, {self.host: password}, namespace)

    def revoke(self, namespace):
        self.accepted.discard(basic(self.passwords[namespace]))

    def has_login(self, namespace):
        return namespace in self.passwords and basic(self.passwords[namespace]) in self.accepted

    def is_refused(self, namespace):
        return namespace in self.passwords and not self.has_login(namespace)

    def can_read(self, namespace, origin):
        return origin not in self.private or self.has_login(namespace)

    def lets_in(self, repository, authorization):
        """The origin's own check."""
        return f"{self.host}/{repository}:1" not in self.private or authorization in self.accepted

    def note_content(self, origin, digest, is_served=True):
        """Notes who can read one version of an image. Call it after each change of a login or an image.

        A login is for the repository, so it also counts for what the origin has dropped. Being public does not.
        """
        is_open = is_served and origin not in self.private
        self._could_read[digest].update(each for each in (STRANGER, *NAMESPACES) if is_open or self.has_login(each))

    def note_secrets(self, secrets):
        """Returns whether some namespace has a login that it did not have before."""
        before = sum(map(len, self.held.values()))
        for secret in secrets:
            if (namespace := secret["metadata"]["namespace"]) in NAMESPACES:
                self.held[namespace] |= logins_in(secret)
        return sum(map(len, self.held.values())) > before

    def never_could_read(self, digest):
        return [each for each in (STRANGER, *NAMESPACES) if each not in self._could_read[digest]]

    def logins_of(self, reader):
        """The empty one stands for no login."""
        return sorted(self.held[reader]) if reader else [""]


def name_of(reader):
    return f"the namespace {reader}" if reader else "a stranger"


def parts_of(built):
    """The path of each manifest and blob of an image, below its repository."""
    manifests = list(built.everything())
    blobs = sorted({blob for each in manifests for blob in each.blobs})
    return [*(f"manifests/{each.digest}" for each in manifests), *(f"blobs/{each}" for each in blobs)]
