import json

import pytest

from kuik.documents.text import parse_size
from kuik.images.naming import cluster_tag
from kuik.registry.bundled_api import ImageAccess
from kuik.store.access_list import AccessList
from kuik.store.notes import StoreInfo, as_note, content_of
from kuik.store.tag_names import TagNames

PUBLIC = ImageAccess(is_public=True)


def private(*readers, refused=()):
    return ImageAccess(readers=frozenset(readers), former_readers=frozenset(refused))


@pytest.mark.parametrize("length", [1, 100, 118, 122, 123, 127, 128])
@pytest.mark.parametrize(("old", "new"), [("old", "a-longer-id"), ("a-longer-id", "new"), ("same", "same")])
def test_a_listed_tag_is_always_the_one_that_the_cluster_would_want(length, old, new):
    """Otherwise cleanup would take a copy that is in use for an orphan."""
    tag = "t" * length
    names = TagNames(new, old)
    shown = names.shown(cluster_tag(tag, old))
    assert shown in (cluster_tag(tag, new), None)
    assert shown or (length > 100 and old != new)
    assert shown is None or names.stored(shown) == cluster_tag(tag, old)


def test_sizes_are_read_as_kubernetes_reads_them():
    assert [parse_size(each) for each in ("50Gi", "1.5Ki", "2M", "1k", "7")] == [50 * 2**30, 1536, 2_000_000, 1000, 7]
    with pytest.raises(ValueError, match="such as 50Gi"):
        parse_size("50GB")


def test_what_is_stored_keeps_its_format():
    """Users' volumes hold these."""
    entries = [
        {"tag": "1", "digest": "d", "access": {"readers": ["a"], "formerReaders": ["b"]}},
        {"tag": "2", "digest": "e", "access": {"isPublic": True}},
    ]
    access_list = AccessList().changed("2", "e", PUBLIC).changed("1", "d", private("a", refused=["b"]))
    info = {"format": 1, "tagSuffix": "id", "owner": "uid"}
    for content, stored in ((access_list, {"entries": entries}), (StoreInfo(1, "id", "uid"), info)):
        note = as_note(content)
        assert json.loads(json.loads(note.body)["annotations"]["kuik.enix.io/note"]) == stored
        assert content_of(note, type(content)) == content
