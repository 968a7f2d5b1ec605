"""The clouds' own libraries against local endpoints, with real TokenRequests."""

import base64
import json

import pytest
import yaml

from tests.support import images
from tests.support.chart import ACCESS_KINDS, kubeconfig_of
from tests.support.clouds import ACR, ECR, ECR_PUBLIC, EMAIL, GAR, POOL, ROLE, Clouds
from tests.support.lab import FAST, until
from tests.support.objects import alternative, conditions, mirror, monitor, pod, pull_secret
from tests.support.registries import Crane

ACCOUNTS = {
    "ecr": (ECR, "aws", {"eks.amazonaws.com/role-arn": ROLE}),
    "ecr-public": (ECR_PUBLIC, "aws", {"eks.amazonaws.com/role-arn": ROLE}),
    "gke": (GAR, "gcp", {}),
    "gke-impersonating": (GAR, "gcp", {"iam.gke.io/gcp-service-account": EMAIL}),
    "federated": (GAR, "gcp", {"gcp.auth.fluxcd.io/workload-identity-provider": POOL}),
    "acr": (
        ACR,
        "azure",
        {"azure.workload.identity/client-id": "client", "azure.workload.identity/tenant-id": "tenant"},
    ),
}


@pytest.fixture
def clouds(lab, crane):
    for name, (_, _, annotations) in (ACCOUNTS | {"bare": (0, 0, {})}).items():
        lab.token_for(name)
        lab.request(
            "PATCH",
            f"/api/v1/namespaces/kuik-system/serviceaccounts/{name}",
            {"metadata": {"annotations": annotations}},
        )
    started = Clouds(lab, crane)
    yield started
    started.close()
    assert started.violations == []


def provider(cloud, account=None, **more):
    return {
        "auth": {"provider": {"name": cloud} | ({"serviceAccountRef": {"name": account}} if account else {})} | more
    }


def ready(lab, item):
    return next(iter(lab.status(item).get("conditions", ())), {})


def test_each_service_account_flow_serves_the_webhook_and_the_syncer(lab, chart_parts, clouds, crane):
    chart_parts(*ACCESS_KINDS, cloudIdentity={"serviceAccounts": list(ACCOUNTS)})
    lab.choose_id()
    crane.remote.push("team/app:1", images.image())
    for name, (host, cloud, _) in ACCOUNTS.items():
        entry = {"repositoryGroup": f"{host}/team"} | provider(cloud, name, injectPullSecret=True)
        lab.create(alternative(f"127.0.0.1:1/{name}", entry, name=name, rewritePolicy="Always"))
    lab.webhook(kubeconfig=kubeconfig_of(lab, "webhook"), environment=clouds.environment())
    lab.spawn("secret-syncer", kubeconfig=kubeconfig_of(lab, "secret-syncer"), environment=clouds.environment())
    for name, (host, _, _) in ACCOUNTS.items():
        until(lambda name=name, host=host: lab.image_for(f"127.0.0.1:1/{name}/app:1") == f"{host}/team/app:1")
        stored = until(lambda name=name: lab.get(pull_secret(f"kuik-inject-imagealternative-{name}", {}, "default")))
        assert (
            "Basic "
            + json.loads(base64.b64decode(stored["data"][".dockerconfigjson"]))["auths"][f"{host}/team/"]["auth"]
            in clouds.logins[host]
        )
    reviewed = {call for call in clouds.calls if isinstance(call[1], str)}
    assert reviewed == {
        *(("aws sts", name) for name in ("ecr", "ecr-public")),
        *(("gcp sts", name) for name in ("gke", "gke-impersonating", "federated")),
        *(("gcp impersonation", EMAIL), ("entra", "acr")),
    }


@pytest.mark.parametrize("aws_way", ["aws sts", "pod identity"])
def test_ambient_identity_serves_fallback_auth(lab, clouds, crane, aws_way):
    hosts = {ECR: "aws", GAR: "gcp", ACR: "azure"}
    crane.remote.push("team/app:1", images.image())
    lab.config.write_text(
        FAST
        + yaml.safe_dump(
            {"fallbackAuth": [{"repositoryGroup": host, "provider": {"name": cloud}} for host, cloud in hosts.items()]}
        )
    )
    identity = {
        "AZURE_CLIENT_ID": "client",
        "AZURE_TENANT_ID": "tenant",
        "AZURE_FEDERATED_TOKEN_FILE": clouds.token_file("api://AzureADTokenExchange"),
    }
    if aws_way == "aws sts":
        identity |= {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": clouds.token_file("sts.amazonaws.com")}
    else:
        identity |= {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{clouds.port}/pod-identity",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(lab.sandbox.write("agent", "agent-token")),
        }
    lab.create(monitor())
    lab.create(pod(*(f"{host}/team/app:1" for host in hosts)))
    lab.reconciler(environment=clouds.environment() | identity)
    until(lambda: lab.status(monitor()).get("images", {}).get("origin", {}).get("available") == 3)
    assert conditions(lab.status(monitor())) == {"Ready": "IsReady"}
    assert [call for call in sorted(clouds.calls, key=str) if call[1] == "ambient"] == sorted(
        (each, "ambient") for each in (aws_way, "gcp metadata", "entra")
    )


def test_an_ecr_destination_gets_its_repository_created_and_its_tags_deleted_through_the_api(
    lab, sandbox, clouds, crane
):
    origin = Crane(sandbox)
    built, path = origin.remote.push("app:1", images.image()), f"m/127.0.0.1_{origin.port}/app"
    lab.choose_id("one")
    lab.create(mirror(path=f"{ECR}/m", destination={"manage": provider("aws", "ecr")}, cleanup={"retention": "10s"}))
    lab.create(pod(f"{origin.host}/app:1"))
    lab.reconciler(environment=clouds.environment())
    until(lambda: crane.remote.digest(path, "1_one") == built.digest)
    clouds.ecr("PutImage", repositoryName=path, imageManifest=built.body.decode(), imageTag="1_one")
    assert clouds.ecr("ListImages", repositoryName=path)["imageIds"]
    lab.delete(pod())
    until(lambda: lab.events("ImageDeleted"))
    assert clouds.ecr("ListImages", repositoryName=path)["imageIds"] == []
    assert (
        "BatchDeleteImage",
        {"registryId": "123456789012", "repositoryName": path, "imageIds": [{"imageTag": "1_one"}]},
    ) in clouds.calls


def test_each_failure_names_its_cause_and_the_next_credential_is_tried(lab, clouds, crane):
    crane.remote.push("team/app:1", images.image())
    clouds.refusing.add("login.microsoftonline.com")
    clouds.hanging.add("sts.googleapis.com")
    clouds.logins[GAR].add("Basic " + base64.b64encode(b"reader:own-s3cret").decode())
    without_aws = lab.sandbox.write("without-aws/botocore/__init__.py", "raise ImportError(name='botocore')").parents[1]
    failures = {
        "no-extra": (ECR, provider("aws"), "install kuik as `kuik[aws]`"),
        "no-account": (ECR, provider("aws", "absent"), "ServiceAccount kuik-system/absent does not exist"),
        "no-annotation": (ACR, provider("azure", "bare"), "lacks the annotation azure.workload.identity/client-id"),
        "refused": (ACR, provider("azure", "acr"), "refused"),
        "hanging": (GAR, provider("gcp", "federated"), "timed out"),
        "other-cloud": (GAR, provider("aws"), "not one of this cloud's registries"),
    }
    for name, (host, entry, _) in failures.items():
        lab.create(alternative(f"127.0.0.1:1/{name}", {"repositoryGroup": f"{host}/team"} | entry, name=name))
    lab.create(pull_secret("own", {GAR: "own-s3cret"}, "default"))
    environment = clouds.environment() | {"PYTHONPATH": str(without_aws)}
    lab.reconciler(environment=environment)
    lab.webhook(environment=environment)
    until(lambda: lab.image_for("127.0.0.1:1/hanging/app:1", secrets=["own"]) == f"{GAR}/team/app:1")
    for name, (_, _, message) in failures.items():
        until(lambda name=name: ready(lab, alternative(name=name)).get("reason") == "TokenRequestFailed")
        assert message in ready(lab, alternative(name=name))["message"]
        assert "eyJ" not in ready(lab, alternative(name=name))["message"]
