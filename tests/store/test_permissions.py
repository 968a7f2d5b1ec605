"""What a namespace may read of a repository that also has the images of another."""

import pytest

from kuik.registry.bundled_api import ImageAccess
from kuik.store.access_list import AccessList
from kuik.store.permissions import Permissions
from tests.support import images
from tests.support.memory_door import StoredImages, result_of
from tests.support.memory_registry import MemoryRegistry

OWN, OTHERS = images.multi_arch(), images.multi_arch()
SIGNATURE, OTHERS_SIGNATURE = images.image(), images.image()


def named_after(built, suffix):
    return built.digest.replace(":", "-") + suffix


def as_received(text):
    """An equal string that is another object."""
    return text.encode().decode()


def permissions_of(namespace):
    registry = MemoryRegistry()
    access_list = AccessList()
    for tag, built, reader in (("own", OWN, "a"), ("others", OTHERS, "b")):
        registry.push(f"app:{tag}", built)
        access_list = access_list.changed(tag, built.digest, ImageAccess(readers=frozenset([reader])))
    registry.push(f"app:{named_after(OTHERS, '.sig')}", OTHERS_SIGNATURE)
    registry.push(f"app:{named_after(OWN.children[0], '.sig')}", SIGNATURE)
    return Permissions(StoredImages(registry), "app", access_list, namespace)


# By name: the tag, what it points at, whether it may be read, and whether it is listed.
TAGS = {
    "its own": ("own", OWN, True, True),
    "its own, moved to another's content": ("own", OTHERS, False, True),
    "another's": ("others", OTHERS, False, False),
    "an unknown one with its content": ("unknown", OWN, False, False),
    "another unknown one": ("alias", OWN, False, False),
    "the anchor of its image": (named_after(OWN, "_id"), OWN, True, True),
    "the signature of one of its platforms": (named_after(OWN.children[0], ".sig"), SIGNATURE, True, True),
    "the signature of another's image": (named_after(OTHERS, ".sig"), OTHERS_SIGNATURE, False, False),
}
DIGESTS = {
    "its index": (OWN.digest, True),
    "a child": (OWN.children[1].digest, True),
    "a layer": (list(OWN.children[1].blobs)[-1], True),
    "a layer of its signature": (list(SIGNATURE.blobs)[-1], True),
    "another's index": (OTHERS.digest, False),
    "another's layer": (list(OTHERS.children[1].blobs)[-1], False),
    "another's signature": (OTHERS_SIGNATURE.digest, False),
}


@pytest.mark.parametrize(("tag", "built", "may_read", "is_listed"), TAGS.values(), ids=TAGS)
def test_tags(tag, built, may_read, is_listed):
    assert result_of(permissions_of("a").may_read_tag(tag, built.digest)) is may_read
    assert result_of(permissions_of("a").may_list_tag(as_received(tag))) is is_listed


@pytest.mark.parametrize(("digest", "may_read"), DIGESTS.values(), ids=DIGESTS)
def test_digests(digest, may_read):
    assert result_of(permissions_of("a").may_read_digest(digest)) is may_read


@pytest.mark.parametrize("namespace", ["", "c"])
def test_a_caller_without_an_entry_reads_nothing(namespace):
    assert permissions_of(namespace).is_empty
    assert not result_of(permissions_of(namespace).may_read_digest(OWN.digest))
