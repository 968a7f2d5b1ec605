"""The facts that the tables of the verdict and of the access rule start from."""

import json

from msgspec.structs import replace

from kuik.copies.image import CopyState, KnownImage, Privacy
from kuik.images.naming import copy_name
from kuik.images.reference import parse_reference
from kuik.inventory.retention import Usage
from kuik.resources.bundled_mirror import bundled_mirror
from kuik.resources.copies import CopyContent
from tests.support import objects

COPIED, NEWER, OLDER = (f"sha256:{each * 64}" for each in "abc")
ORIGIN = parse_reference("a.io/app:1")
CONTENT = CopyContent(digest=COPIED, platforms=("linux/amd64",))
STORED = KnownImage(ORIGIN, copy_name(ORIGIN, "mirror.test/m", "one"), Usage(()), CopyState.STORED, CONTENT)


def outside(*arguments, **spec):
    return objects.read(objects.mirror(*arguments, **spec)).policy


def bundled(**spec):
    return objects.read(bundled_mirror("127.0.0.1:30039", json.dumps(spec))).policy


def private(*readers, refused=(), secrets=(), sharing=None):
    return Privacy(True, frozenset(readers), sharing, frozenset(refused), frozenset(secrets))


def stored(**changes):
    return replace(STORED, **changes)
