import pytest

from kuik.cluster.api import ApiError
from tests.support.lab import until
from tests.support.objects import auth, mirror


def test_a_resources_events_are_in_kube_system_where_kubectl_finds_them(lab):
    lab.create(mirror(path="127.0.0.1:1/m", destination={"manage": auth("absent")}))
    lab.reconciler()
    event = until(lambda: lab.events("ResourceNotReady"))[0]
    assert event["metadata"]["namespace"] == "kube-system"
    assert "ResourceNotReady" in lab.kubectl("describe", "imagemirror", "prod")
    assert "ResourceNotReady" in lab.kubectl("events", "-n", "kube-system", "--for", "imagemirror/prod")
    with pytest.raises(ApiError, match=r"does not match event\.namespace"):
        lab.request("POST", "/apis/events.k8s.io/v1/namespaces/kuik-system/events", event | {"metadata": {"name": "e"}})
