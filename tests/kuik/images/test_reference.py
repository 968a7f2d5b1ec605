import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuik.images.paths import PathIndex, parse_group, parse_repository
from kuik.images.reference import InvalidReference, parse_reference, reference_or_none
from tests.support.objects import DIGEST


@pytest.mark.parametrize(
    ("written", "normalised"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("rabbitmq:3.8.18-management", "docker.io/library/rabbitmq:3.8.18-management"),
        ("docker.io/bash", "docker.io/library/bash:latest"),
        ("index.docker.io/nginx", "docker.io/library/nginx:latest"),
        ("registry-1.docker.io/nginx", "registry-1.docker.io/nginx:latest"),
        ("org/app", "docker.io/org/app:latest"),
        ("foo:5000", "docker.io/library/foo:5000"),
        ("localhost/app", "localhost/app:latest"),
        ("reg.example:5000/db:7.0", "reg.example:5000/db:7.0"),
        ("reg.example:443/a/b", "reg.example:443/a/b:latest"),
        ("QUAY.io/a__b/c--d.e:V_1", "quay.io/a__b/c--d.e:V_1"),
        ("Registry/app", "Registry/app:latest"),
        ("[2001:DB8::1]:5000/app", "[2001:db8::1]:5000/app:latest"),
        (f"reg.example/a:v1@{DIGEST}", f"reg.example/a:v1@{DIGEST}"),
        (f"nginx@{DIGEST}", f"docker.io/library/nginx@{DIGEST}"),
        ("a@sha512:" + "b" * 128, "docker.io/library/a@sha512:" + "b" * 128),
    ],
)
def test_normalises(written, normalised):
    assert str(parse_reference(written)) == normalised


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "nginx ", "nginx\n", "Nginx", "a:", "a:-x", "a//b", "a/", "/a", "a___b", "a..b", "é", "a:é"),
        *("https://quay.io/a", "a@sha256:abc", "a@md5:" + "a" * 32, "a@" + DIGEST.upper(), "[:::]/a", "a_b.io/c"),
        *("a" * 64, "a:" + "t" * 129, "r.io/" + "g" * 256, "a-" * 100_000),
    ],
    ids=lambda text: text[:20],
)
def test_refuses(text):
    with pytest.raises(InvalidReference):
        parse_reference(text)


@settings(derandomize=True, max_examples=400)
@given(
    st.lists(
        st.sampled_from(["a", "B", "1", ".", "/", ":", "-", "_", "localhost", "docker.io/", "@" + DIGEST]), max_size=8
    )
)
def test_the_normalised_form_means_the_same_image(parts):
    if reference := reference_or_none("".join(parts)):
        assert parse_reference(str(reference)) == reference


def test_paths_are_normalised_like_references():
    assert parse_group("Index.Docker.io/library/") == "docker.io/library"
    assert parse_group("docker.io/bitnami") == "docker.io/bitnami"
    assert parse_repository("docker.io/nginx") == "docker.io/library/nginx"


@pytest.mark.parametrize(
    ("repository", "covering"),
    [
        ("r.io/a/b", ["exact", "a", "host"]),
        ("r.io/a/b/c/d", ["a", "host"]),
        ("r.io/a", ["host"]),
        ("r.io/ab/c", ["host"]),
        ("r.io:443/a/b", []),
    ],
)
def test_paths_cover_by_whole_segments_most_specific_first(repository, covering):
    index = PathIndex()
    index.add("r.io", "host", group=True)
    index.add("r.io/a", "a", group=True)
    index.add("r.io/a/b", "exact", group=False)
    assert list(index.covering(repository)) == covering
