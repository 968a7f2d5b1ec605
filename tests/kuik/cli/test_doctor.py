import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from kuik.cluster.api import ApiError
from kuik.cluster.hooks import CONFIGURATIONS
from kuik.runtime.pki import issue, make_ca
from tests.support.commands import dump, kuik
from tests.support.front import answer
from tests.support.lab import path_of, until
from tests.support.objects import attached, auth, b64, failing_to_pull, mirror, pod, record, secret, workload
from tests.support.registries import Distribution

DEPLOYMENTS = "/apis/apps/v1/namespaces/kuik-system/deployments"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


def results(lab, *flags):
    ran = lab.run("doctor", "-o", "json", *flags)
    checks = ran.json["checks"]
    assert all(each["fix"] for each in checks if each["state"] in ("failed", "warning", "unknown"))
    return ran.code, {each["name"]: each["state"] for each in checks}


def failed(lab):
    code, states = results(lab)
    assert code == 1
    return {name for name, state in states.items() if state == "failed"}


@pytest.fixture
def policy(lab):
    def install(expression):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        validation = {"expression": expression}
        spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
        lab.request("POST", f"{POLICIES}ies", {"metadata": {"name": "hosts"}, "spec": spec})
        binding = {"policyName": "hosts", "validationActions": ["Deny"]}
        lab.request("POST", f"{POLICIES}ybindings", {"metadata": {"name": "hosts"}, "spec": binding})

    def is_lifted():
        trial = pod("127.0.0.1:1/app:1", name="trial", secrets=["s"])
        with contextlib.suppress(ApiError):
            return lab.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", trial)

    yield install
    for plural in ("ybindings", "ies"):
        lab.request("DELETE", POLICIES + plural)
    until(is_lifted)


def test_waits_for_admission_and_then_finds_each_fault(lab, crane, policy):
    assert failed(lab) == {"cluster ID"}
    subject = lab.create(mirror(path=f"{crane.host}/m", excludeImages=["**/excluded"]))
    lab.create(pod("127.0.0.1:1/excluded:1", name="first"))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(results, lab, "--wait", "120s")
        reconciler, webhook = lab.reconciler("--leader-elect"), lab.webhook()
        assert waiting.result()[0] == 0
    until(lambda: lab.status(subject))
    states = results(lab)[1]
    good = ("crds", "leader reconciler", "certificate", "cluster ID", "admission", "ImageMirror/prod")
    assert {states[name] for name in (*good, "destination ImageMirror/prod", "policy ImageMirror/prod")} == {"ok"}

    policy(f"object.spec.containers.all(c, !c.image.startsWith('{crane.host}'))")
    until(lambda: results(lab)[0] == 1)
    assert failed(lab) == {"policy ImageMirror/prod"}
    lab.create(pod("127.0.0.1:1/app:1"))
    lab.create(mirror("bad", "127.0.0.1:1/m", {"pull": auth("absent")}))
    assert failed(lab) == {"policy ImageMirror/prod", "ImageMirror/bad", "destination ImageMirror/bad"}

    webhook.child.stop()
    reconciler.child.stop(15)
    assert failed(lab) >= {"admission", "leader reconciler"}


def test_a_policy_about_something_else_is_not_blamed_on_the_mirror_and_a_refused_push_is_found(lab, crane, policy):
    lab.choose_id()
    lab.webhook()
    lab.create(mirror(path=f"{crane.host}/m"))
    policy("has(object.metadata.labels) && 'team' in object.metadata.labels")
    until(lambda: results(lab)[0] == 3)
    assert results(lab)[1]["policy ImageMirror/prod"] == "unknown"
    assert results(lab, "-l", "team=a")[0] == 0
    lab.create(pod("127.0.0.1:1/app:1", labels={"team": "a"}))
    assert results(lab)[0] == 0

    refused = record("mirror.test/m/a.io/app:1_test-1", "a.io/app:1", {"reason": "CopyFailed"})
    refused["mirrors"][0]["failure"] = {"reason": "Unauthorized", "message": "POST: 401", "atDestination": True}
    lab.create(refused)
    assert failed(lab) == {"destination ImageMirror/prod"}


def test_finds_an_old_crd_a_wrong_bundle_and_a_process_that_is_not_ready(lab, chart_parts):
    chart_parts("Deployment", "ConfigMap", "MutatingWebhookConfiguration")
    assert failed(lab) == {"process reconciler", "process secret-syncer"}
    lab.choose_id()
    as_ready = {"status": {"replicas": 2, "readyReplicas": 2}}
    lab.request("PATCH", f"{DEPLOYMENTS}/kube-image-keeper-webhook/status", as_ready)
    assert "certificate" in failed(lab)
    change = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64(make_ca("a").certificate)}]
    lab.request("PATCH", f"{CONFIGURATIONS}/kube-image-keeper", change, "application/json-patch+json")
    assert results(lab)[1]["certificate"] == "warning"
    lab.create(secret("kube-image-keeper-webhook-tls", {"tls.crt": make_ca("another").certificate}))
    assert "certificate" in failed(lab)
    checks = kuik("doctor", "-o", "json", f"--kubeconfig={lab.kubeconfig}").json["checks"]
    assert next(each["state"] for each in checks if each["name"] == "config") == "ok"

    crd, field = "crd/imagemonitors.kuik.enix.io", "/spec/versions/0/schema/openAPIV3Schema/description"
    lab.kubectl("patch", crd, "--type=json", "-p", f'[{{"op":"replace","path":"{field}","value":"older"}}]')
    try:
        assert "crds" in failed(lab)
    finally:
        lab.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=kuik("crds").out)
    assert "crds" not in failed(lab)


async def test_suggests_node_credentials_for_a_cloud_host_that_refuses(front, monkeypatch, tmp_path):
    cloud = await front()
    cloud.on("*", "", answer(401, WWW_Authenticate='Basic realm="ecr"'))
    monkeypatch.setattr("kuik.cli.doctor.resources.cloud_of", lambda host: "aws" if host == cloud.host else None)
    objects = dump(mirror(path="127.0.0.1:1/m"), workload("Deployment", f"{cloud.host}/app:1"))
    (tmp_path / "config.yaml").write_text(f'registries: {{"{cloud.host}": {{nodeCredentials: true}}}}')
    for flags, suggests in (((), True), (("--config", tmp_path / "config.yaml"), False)):
        ran = await asyncio.to_thread(kuik, "doctor", "-f", "-", "--cluster-id", "c", *flags, stdin=objects)
        assert (f'registries."{cloud.host}".nodeCredentials: true' in ran.out) is suggests


def test_warns_of_mirrors_that_share_a_path_and_differ_in_cleanup(crane):
    mirrors = [
        mirror(name, f"{crane.host}/m", cleanup={"retention": time}) for name, time in (("a", "1h"), ("b", "2h"))
    ]
    ran = kuik("doctor", "-f", "-", "--cluster-id", "one", "-o", "json", stdin=dump(*mirrors))
    (warning,) = (each for each in ran.json["checks"] if each["state"] == "warning")
    assert "ImageMirror/b and ImageMirror/a" in warning["message"]
    assert "cleanup.retention" in warning["message"]
    assert ran.code == 0


@pytest.mark.parametrize(("images", "suggests"), [(20, False), (21, True)])
def test_a_backlog_of_over_an_hour_gets_the_advice_of_adaptive_mode(crane, images, suggests):
    backlog = {"registry": "a.io", "images": images, "reason": "Interval"}
    stdin = dump(mirror(path=f"{crane.host}/m") | {"status": {"copyBacklog": [backlog]}})
    checks = kuik("doctor", "-f", "-", "--cluster-id", "one", "-o", "json", stdin=stdin).json["checks"]
    assert any("copy.mode: Adaptive" in each["fix"] for each in checks if each["state"] == "warning") is suggests


def test_finds_a_policy_that_denies_every_pod_with_the_mirrors_secret(lab, crane, policy):
    lab.choose_id()
    lab.create(mirror(path=f"{crane.host}/m", destination={"pull": auth("r")}, excludeImages=["registry.k8s.io/**"]))
    policy("!has(object.spec.imagePullSecrets)")
    named = pod("127.0.0.1:1/app:1", secrets=["s"])

    def is_denied():
        try:
            lab.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", named)
        except ApiError:
            return True

    until(is_denied)
    (found,) = (each for each in lab.run("doctor", "-o", "json").json["checks"] if each["name"].startswith("policy"))
    assert found["state"] == "failed"
    assert "attachToAllPods: false" in found["fix"]


@pytest.mark.parametrize(
    ("pull", "is_on", "secrets", "state", "words"),
    [
        (auth("r") | {"attachToAllPods": False}, True, [], "warning", "Remove destination.pull.attachToAllPods: false"),
        (auth("r") | {"attachToAllPods": False}, False, [], "warning", "attachToAllPods: false, and rescue.enabled"),
        (auth("r"), False, [], "warning", "rescue is off"),
        (auth("r"), True, [], "warning", "default/Pod/p"),
        (auth("r"), True, ["kuik-inject-imagemirror-prod"], "ok", "in place"),
        (attached("r"), False, [], "warning", "rescue is off"),
        (attached("r"), True, [], "warning", "default/Pod/p"),
        (attached("r"), True, ["kuik-inject-imagemirror-prod"], "ok", "in place"),
    ],
)
def test_says_what_rescue_lacks_with_a_private_mirror(tmp_path, pull, is_on, secrets, state, words):
    (config := tmp_path / "config.yaml").write_text(f"rescue: {{enabled: {is_on}}}".lower())
    existing = pod("127.0.0.1:1/app:1", secrets=secrets)
    existing["metadata"]["uid"] = "u"
    objects = dump(mirror(path="127.0.0.1:1/m", destination={"pull": pull}), existing)
    ran = kuik("doctor", "-f", "-", "--cluster-id", "c", "--config", config, "-o", "json", stdin=objects)
    (found,) = (each for each in ran.json["checks"] if each["name"] == "rescue ImageMirror/prod")
    assert found["state"] == state
    assert words in found["message"] + found["fix"]


def rows(lab, *states, **environment):
    return [each for each in lab.run("doctor", "-o", "json", **environment).json["checks"] if each["state"] in states]


def test_a_missing_image_of_kuiks_is_one_failure(lab, chart_parts):
    chart_parts("Deployment", "ConfigMap", "MutatingWebhookConfiguration", image={"repository": "a.io/kuik"})
    for process, message in (("webhook", ""), ("reconciler", "not found"), ("secret-syncer", "")):
        own = pod("a.io/kuik:1", name=process, namespace="kuik-system", labels={"app.kubernetes.io/component": process})
        lab.create(own)
        lab.request("PATCH", f"{path_of(own)}/{process}/status", {"status": failing_to_pull(own, message)["status"]})
    (failure,) = rows(lab, "failed", "unknown", "warning")
    assert "ImagePullBackOff on a.io/kuik:1: a.io does not have the image" in failure["message"]
    assert "image.tag" in failure["fix"]


def test_a_name_that_only_this_machine_resolves_is_one_failure_and_no_credential_is_blamed(lab, crane):
    lab.choose_id()
    created = lab.create(mirror(path=f"{crane.host}/m"))
    failing = record("mirror.test/m/a.io/app:1_test-1", "a.io/app:1", {"reason": "CopyFailed"})
    failure = {"reason": "DestinationUnreachable", "message": "HEAD: cannot resolve it", "atDestination": True}
    failing["mirrors"][0]["failure"] = failure
    lab.create(failing)
    ready = {"type": "Ready", "status": "False", "reason": "DestinationUnreachable", "message": "Check the name. HEAD"}
    for conditions in ([], [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]):
        lab.request("PATCH", f"{path_of(created)}/prod/status", {"status": {"conditions": conditions}})
        (found,) = (each for each in rows(lab, "failed") if "prod" in each["name"])
        assert "hostAliases" in found["fix"]
        assert "credential" not in found["fix"]


def test_an_image_of_the_mirrors_own_registry_is_not_summed_up(lab, crane):
    lab.choose_id()
    lab.create(mirror(path=f"{crane.host}/m"))
    lab.create(record(f"{crane.host}/m/own/app:1_test-1", f"{crane.host}/app:1", {"reason": "CopyFailed"}))
    lab.create(record(f"{crane.host}/m/a.io/app:1_test-1", "a.io/app:1"))
    (found,) = (each for each in rows(lab, "ok", "warning") if each["name"] == "copies ImageMirror/prod")
    assert found["message"] == "1 of 1 protected"


def test_names_what_kuiks_own_pods_would_wait_for(lab, chart_parts):
    def circles():
        # The proxy keeps doctor's own request to the mirror on this machine.
        warnings = rows(lab, "warning", HTTPS_PROXY="http://127.0.0.1:1")
        return " ".join(each["message"] for each in warnings if each["name"] == "cold start")

    lab.choose_id()
    lab.create(mirror(path="mirror.test/m", namespaceSelector={"matchLabels": {"no": "namespace"}}))
    service = {
        "kind": "Service",
        "metadata": {"name": "squid", "namespace": "default"},
        "spec": {"ports": [{"port": 1}]},
    }
    lab.create(service)
    hook = {
        "name": "policy.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"name": "policy", "namespace": "default"}},
        "objectSelector": {"matchLabels": {"app.kubernetes.io/component": "reconciler"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["*"], "operations": ["*"], "resources": ["pods"]}],
    }
    lab.request("POST", CONFIGURATIONS, {"metadata": {"name": "policy"}, "webhooks": [hook]})
    proxy = [{"name": "HTTPS_PROXY", "value": "http://squid.default.svc:1"}]
    chart_parts("Deployment", "ConfigMap", webhook={"dnsPolicy": "ClusterFirst"}, env=proxy)
    found = circles()
    lab.delete(service)
    assert "webhook find registries through the cluster's DNS" in found
    assert "while these webhooks are down: policy.example.com" in found
    assert "through the Service squid.default.svc" in found


def test_a_webhook_that_waits_for_cert_manager_does_not_hide_that(lab, chart_parts):
    lab.choose_id()
    values = {"webhook": {"certificate": {"provider": "cert-manager"}}}
    chart_parts("Deployment", "ConfigMap", "MutatingWebhookConfiguration", **values)
    for process in ("reconciler", "secret-syncer"):
        lab.kubectl("delete", "deployment", "-n", "kuik-system", f"kube-image-keeper-{process}")
    assert failed(lab) == {"certificate"}


def test_a_volume_that_does_not_mount_is_one_failure(lab, chart_parts):
    chart_parts("Deployment", "ConfigMap", "MutatingWebhookConfiguration")
    creating = {"name": "c0", "image": "a.io/kuik:1", "state": {"waiting": {"reason": "ContainerCreating"}}}
    for process in ("webhook", "reconciler", "secret-syncer"):
        labels = {"app.kubernetes.io/component": process}
        own = lab.create(pod("a.io/kuik:1", name=process, namespace="kuik-system", labels=labels))
        lab.request("PATCH", f"{path_of(own)}/{process}/status", {"status": {"containerStatuses": [creating]}})
        metadata = {"name": process, "namespace": "kuik-system"}
        event = {"reason": "FailedMount", "message": 'configmap "ca" not found', "metadata": metadata}
        lab.create(event | {"kind": "Event", "involvedObject": metadata | {"uid": own["metadata"]["uid"]}})
    (failure,) = rows(lab, "failed", "unknown", "warning")
    assert 'FailedMount: configmap "ca" not found' in failure["message"]


def test_another_webhook_that_is_down_is_named_as_the_fix(lab, crane):
    lab.choose_id()
    lab.webhook()
    lab.create(mirror(path=f"{crane.host}/m"))
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods"]}
    hook = {"name": "down.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule]}
    hook["clientConfig"] = {"url": "https://127.0.0.1:1"}
    lab.request("POST", CONFIGURATIONS, {"metadata": {"name": "down"}, "webhooks": [hook]})
    found = until(lambda: len(unknown := rows(lab, "unknown")) == 2 and unknown)
    assert all("Bring back the webhook down.example.com" in each["fix"] for each in found)


@pytest.mark.parametrize(
    ("is_ready", "state", "words"), [(True, "skipped", "the reconciler reaches it"), (False, "failed", "Name its CA")]
)
def test_a_ca_that_only_this_machine_lacks_is_no_failure(lab, sandbox, is_ready, state, words):
    lab.choose_id()
    created = lab.create(mirror(path=f"{Distribution(sandbox, ca=make_ca('company')).host}/m"))
    ready = {"type": "Ready", "status": "True", "reason": "Ready", "message": ""}
    conditions = [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}] if is_ready else []
    lab.request("PATCH", f"{path_of(created)}/prod/status", {"status": {"conditions": conditions}})
    (found,) = (each for each in rows(lab, state) if each["name"] == "destination ImageMirror/prod")
    assert words in found["message"] + found["fix"]


def test_a_certificate_for_another_name_is_not_blamed_on_its_ca(lab, sandbox):
    ca = make_ca("company")
    registry = Distribution(sandbox, ca=ca)
    registry.child.stop()
    for suffix, text in zip(("crt", "key"), issue(ca, ["other.test"]), strict=True):
        sandbox.write(f"distribution-{registry.port}/tls.{suffix}", text)
    registry.start()
    trusted = str(sandbox.write("company.crt", ca.certificate))
    lab.choose_id()
    lab.create(mirror(path=f"{registry.host}/m"))
    assert any("Use a name" in each["fix"] for each in rows(lab, "failed", SSL_CERT_FILE=trusted))


def test_names_the_workloads_that_would_start_one_container_and_then_lack_the_secret(lab, crane, chart_parts):
    lab.choose_id()
    chart_parts("Deployment", "ConfigMap", "MutatingWebhookConfiguration")
    lab.create(mirror(path=f"{crane.host}/m", destination={"pull": auth("reader")}))
    mixed = f"{crane.host}/team/api:1", "a.io/sidecar:1"
    made = [
        workload("Deployment", *mixed, name="mixed"),
        workload("Deployment", *mixed, name="prepared", secrets=["kuik-inject-imagemirror-prod"]),
        workload("Deployment", "a.io/app:1", "b.io/sidecar:1", name="evictable"),
    ]
    for each in made:
        lab.create(each)
    (found,) = (each for each in rows(lab, "warning") if each["name"] == "cold start")
    for each in made:
        lab.delete(each)
    assert found["message"].endswith(": default/Deployment/mixed")
    assert "kuik-inject-imagemirror-prod" in found["fix"]
