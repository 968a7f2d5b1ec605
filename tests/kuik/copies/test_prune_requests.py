"""The annotation that carries the requests of `kuik prune`."""

import pytest
from msgspec.structs import replace

from kuik.copies.prune_requests import MAX_BYTES, PruneRequest, read_requests, with_requests, write_requests
from kuik.documents.timestamps import format_time
from tests.support.objects import DIGEST

REQUEST = PruneRequest("mirror.test/m/a.io/app:1_one", DIGEST, format_time(10), format_time(100))
WRITTEN = write_requests([REQUEST])
MALFORMED = {
    "no JSON": "all",
    "no list": "{}",
    "a field is missing": '[{"copy": "mirror.test/m/a.io/app:1_one"}]',
    "a field is unknown": WRITTEN.replace('"copy"', '"onlyIf":"x","copy"'),
    "one request has no digest": write_requests([REQUEST, replace(REQUEST, digest="")]),
    "it is for a copy in use": write_requests([replace(REQUEST, unused_since="")]),
    "it never expires": write_requests([replace(REQUEST, expires="never")]),
    "it is too long": WRITTEN + " " * MAX_BYTES,
}


@pytest.mark.parametrize("requests", [[], [REQUEST]])
def test_what_is_written_is_read(requests):
    assert read_requests(write_requests(requests)) == requests


@pytest.mark.parametrize("annotation", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_annotation_is_refused_as_a_whole(annotation):
    with pytest.raises(ValueError, match=r"\w"):
        read_requests(annotation)


def test_a_request_replaces_the_one_for_its_copy_and_the_expired_ones():
    expired = replace(REQUEST, copy="old", expires=format_time(50))
    other = replace(REQUEST, copy="other")
    renewed = replace(REQUEST, expires=format_time(200))
    assert with_requests([expired, other, REQUEST], [renewed], now=50) == [other, renewed]


def test_only_as_many_are_added_as_can_be_read_back():
    many = [replace(REQUEST, copy=f"{REQUEST.copy}{number}") for number in range(1000)]
    batch = read_requests(write_requests(with_requests([], many, now=0)))
    assert 100 < len(batch) < 1000
    assert batch == many[: len(batch)]
