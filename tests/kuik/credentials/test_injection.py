import pytest

from kuik.credentials.injection import docker_config, injected_entries, kubelet_key
from kuik.registry.auth.credential import Credential
from tests.kuik.credentials.test_keyring import keyring, passwords
from tests.support.objects import alternative, auth, mirror, read


@pytest.mark.parametrize(
    ("resource", "matched", "unmatched"),
    [
        (mirror(path="r.io/m", destination={"pull": auth("s")}), "r.io/m/app", "r.io/m-tools/app"),
        (mirror(path="r.io:5000", destination={"pull": auth("s")}), "r.io:5000/app", "r.io/app"),
        (mirror(path="r.io/v2", destination={"pull": auth("s")}), "r.io/v2/app", "r.io/app"),
        (mirror(path="r.io/v1/m", destination={"pull": auth("s")}), "r.io/v1/m/app", "r.io/m/app"),
        (alternative("a.io", {"repositoryGroup": "r.io/team"} | auth("s")), "r.io/team/app", "r.io/team"),
        (alternative({"repository": "a.io/app"}, {"repository": "r.io/app"} | auth("s")), "r.io/app", "r.io/ap"),
    ],
)
def test_the_kubelet_finds_a_login_only_where_it_is_meant(resource, matched, unmatched):
    policy = read(resource).policy
    logins = {kubelet_key(policy, path): Credential("", "u", "p") for path in injected_entries(policy)}
    injected = keyring(docker_config(logins).decode())
    assert passwords(matched, injected) == ["p"]
    assert passwords(unmatched, injected) == []
