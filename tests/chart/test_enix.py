"""The values of Enix's v3 chart, and upgrades from the releases of its charts."""

import json
import re
import subprocess

import pytest
import yaml

from kuik.cli.demo.processes import Sandbox
from scripts.generate import CHART
from tests.chart.test_alerts import QUERIES, promtool
from tests.support.chart import RELEASE, helm, render
from tests.support.commands import dump, kuik
from tests.support.lab import Lab
from tests.support.objects import mirror, monitor
from tests.support.old_kuik import old_definitions
from tests.support.programs import program

INHERITS = yaml.safe_load("""
replicas: null
verbosity: ""
image: {repository: "", tag: "", pullPolicy: ""}
serviceAccount: {create: null, name: "", annotations: {}}
priorityClassName: ""
resources: {requests: {cpu: null, memory: ""}}
tolerations: null
affinity: null
env: ""
deploymentStrategy: {}
readinessProbe: null
livenessProbe: {}
""")
ROOT = yaml.safe_load("""
replicas: 3
verbosity: debug
image: {repository: a.example/kuik, tag: v9, pullPolicy: Always}
priorityClassName: high
tolerations: [{operator: Exists}]
env: [{name: HTTPS_PROXY, value: "http://me:s3cret@proxy"}]
deploymentStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2}}
readinessProbe: {initialDelaySeconds: 5, httpGet: {port: 8081}}
livenessProbe: {periodSeconds: 20}
""")
VALUES = ROOT | yaml.safe_load("""
proxy: {enabled: true}
webhook:
  configuration: {annotations: {a: b}, extraLabels: {c: d}}
  nodeSelector: {node-role.kubernetes.io/infra: ""}
reconciler:
  deploymentStrategy: {type: Recreate}
  livenessProbe: {tcpSocket: {port: health}}
  readinessProbe: {tcpSocket: {port: health}}
monitoring:
  serviceMonitor: {enabled: true, interval: "", scrapeTimeout: ""}
  alerts:
    enabled: true
    groups: {optional: true}
    annotations: {e: f}
    additionalRuleLabels: {team: all}
    additionalRuleAnnotations: {dashboard: g}
    additionalRuleGroupLabels: {mirror: {team: storage}}
    targetLabels: [instance, pod]
    customRules: {KuikWorkqueueBacklog: {severity: info}}
    thresholds:
      manyOriginsUnavailable: 11
      orphanTagsGrowing: 51
      manyOrphanDeletions: 21
      mirrorSelfCheckStaleIntervals: 4
      webhookLatencyP99Seconds: 1.5
      workqueueBacklogSeconds: 301
  dashboard:
    enabled: true
    datasource: thanos
    extraMatchers: team=~"$team"
    extraVariables: [{name: team, query: "label_values(kuik_build_info, team)", multi: true}]
    adhocFilters: true
""")


def rendered(kind, suffix=""):
    return next(each for each in render(kind, **VALUES) if each["metadata"]["name"] == RELEASE + suffix)


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("version", [3, 4])
def test_null_and_the_empty_string_inherit(version):
    values = ROOT | dict.fromkeys(("webhook", "reconciler", "secretSyncer"), INHERITS)
    assert render(version=version, **values) == render(**ROOT)
    assert kuik("lint", "-", "--fail-on", "warning", stdin=dump(values)).code == 0


def test_the_strategy_and_the_probes():
    webhook = rendered("Deployment", "-webhook")
    reconciler = rendered("Deployment", "-reconciler")
    assert webhook["spec"]["strategy"] == ROOT["deploymentStrategy"]
    assert reconciler["spec"]["strategy"] == {"type": "Recreate"}
    assert container_of(webhook)["readinessProbe"] == {
        "httpGet": {"path": "/readyz", "port": 8081},
        "initialDelaySeconds": 5,
        "periodSeconds": 3,
        "timeoutSeconds": 3,
    }
    assert container_of(reconciler)["livenessProbe"] == {
        "tcpSocket": {"port": "health"},
        "periodSeconds": 20,
        "timeoutSeconds": 5,
        "failureThreshold": 6,
    }
    assert "httpGet" not in container_of(reconciler)["readinessProbe"]
    of_the_proxy = container_of(rendered("DaemonSet", "-proxy"))["readinessProbe"]
    assert of_the_proxy["httpGet"] == {"path": "/readyz", "port": "health", "host": "127.0.0.1"}


def test_labels_annotations_and_the_scrape_interval():
    assert rendered("MutatingWebhookConfiguration")["metadata"]["labels"]["c"] == "d"
    assert rendered("PrometheusRule")["metadata"]["annotations"] == {"e": "f"}
    assert rendered("ServiceMonitor")["spec"]["endpoints"][0].keys().isdisjoint({"interval", "scrapeTimeout"})
    pod = rendered("Deployment", "-webhook")["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == VALUES["webhook"]["nodeSelector"] | {"kubernetes.io/os": "linux"}


def test_the_alerts(tmp_path):
    spec = rendered("PrometheusRule")["spec"]
    rules = {rule["alert"].removeprefix("Kuik"): rule for group in spec["groups"] for rule in group["rules"]}
    limits = {
        "ManyOriginsUnavailable": "11",
        "MirrorOrphanTagsGrowing": "51",
        "MirrorManyOrphanDeletions": "21",
        "MirrorSelfCheckStale": "4",
        "WebhookLatencyHigh": "1.5",
        "WorkqueueBacklog": "301",
    }
    assert {name: rules[name]["expr"].split()[-1] for name in limits} == limits
    assert "/" not in rules["ManyOriginsUnavailable"]["expr"]
    assert rules["MirrorReadOnly"]["labels"]["team"] == "storage"
    assert rules["WorkqueueBacklog"]["labels"] == {"team": "all", "severity": "info"}
    assert rules["NoLeader"]["annotations"].keys() == {"summary", "description", "runbook_url", "dashboard"}
    # What targetLabels asks for: no aggregation keeps the labels of a target.
    assert [name for name, rule in rules.items() if re.search(r"without|by \([^)]*(instance|pod)", rule["expr"])] == []
    (tmp_path / "rules.json").write_text(json.dumps(spec))
    promtool("check", "rules", tmp_path / "rules.json")


def test_the_dashboard(tmp_path):
    dashboard = json.loads(rendered("ConfigMap", "-dashboard")["data"]["kuik.json"])
    source, team, filters = dashboard["templating"]["list"]
    assert source["current"]["value"] == "thanos"
    assert (team["type"], team["multi"], filters["type"]) == ("query", True, "adhoc")
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert [each.count('team=~"$team"') for each in queries] == [each.count("kuik_") for each in QUERIES]
    rules = [{"record": f"p:{n}", "expr": each.replace("$__rate_interval", "5m")} for n, each in enumerate(queries)]
    (tmp_path / "dashboard.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "dashboard.json")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": "quay.io/enix/kube-image-keeper"}}, "docs/migrating.md"),
        ({"manager": {"replicas": 2}}, "docs/migrating.md"),
        ({"controllers": {}, "proxy": {"hostPort": 7439}}, "docs/migrating.md"),
        ({"image": {"repository": ""}}, "repository"),
        ({"webhook": {"replicas": "two"}}, "replicas"),
    ],
)
def test_helm_and_lint_refuse_what_cannot_apply(values, message):
    result = helm("template", RELEASE, CHART, values=values)
    assert result.returncode == 1
    assert message in result.stderr
    ran = kuik("lint", "-", stdin=dump(values))
    assert ran.code == 1
    assert message in ran.out


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"env": [{"name": "A", "value": "b"}]}, "drops HTTPS_PROXY"),
        ({"env": []}, "drops HTTPS_PROXY"),
        ({"tolerations": []}, "reconciler.tolerations is empty"),
        ({"env": [{"name": "HTTPS_PROXY", "value": ""}], "tolerations": [{"key": "a"}], "imagePullSecrets": []}, ""),
    ],
)
def test_lint_warns_where_a_list_drops_the_roots_entries(own, message):
    ran = kuik("lint", "-", "-o", "json", stdin=dump(ROOT | {"reconciler": own}))
    assert ran.code == 0
    found = [(each["rule"], message in each["message"]) for each in ran.json["findings"]]
    assert found == ([("list-drops-entries", True)] if message else [])


def old_chart(folder, version, process, definitions):
    """A chart of the same name, with one Deployment, and its CRDs in `crds/`."""
    labels = {"app.kubernetes.io/name": RELEASE, "app.kubernetes.io/instance": "{{ .Release.Name }}"}
    labels["app.kubernetes.io/component"] = process
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "a.example/old"}]}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "{{ .Release.Name }}-" + process, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    }
    files = {
        "Chart.yaml": [{"apiVersion": "v2", "name": RELEASE, "version": version}],
        "templates/deployment.yaml": [deployment],
        "crds/crds.yaml": definitions,
    }
    for name, items in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dump(*items))
    return folder


def helm_on(lab, version, namespace, *arguments):
    command = [program(f"helm@{version}"), *arguments, "-n", namespace, f"--kubeconfig={lab.kubeconfig}"]
    environment = {"HOME": str(lab.sandbox.folder / f"helm-{namespace}")}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=100)


@pytest.fixture(scope="module")
def bare_lab():
    """It has a sandbox of its own, since two API servers in one would share etcd's files."""
    with Sandbox(program("crane").parent) as sandbox:
        yield Lab(sandbox, crds=False)


@pytest.mark.cluster
@pytest.mark.parametrize(("version", "chart", "process"), [(3, "1.14.0", "controllers"), (4, "2.3.0", "manager")])
def test_an_upgrade_from_v1_or_v2_is_refused_and_changes_nothing(bare_lab, tmp_path, version, chart, process):
    namespace = bare_lab.namespace()
    old = old_chart(tmp_path, chart, process, old_definitions(int(chart[0])))
    assert helm_on(bare_lab, version, namespace, "install", RELEASE, old).stderr == ""

    refused = helm_on(bare_lab, version, namespace, "upgrade", RELEASE, CHART)
    assert refused.returncode == 1
    assert "docs/migrating.md" in refused.stderr
    assert bare_lab.kubectl("get", "deployments", "-n", namespace, "-o", "name").split() == [
        f"deployment.apps/{RELEASE}-{process}"
    ]


@pytest.mark.cluster
@pytest.mark.parametrize("version", [3, 4])
def test_a_release_whose_crds_came_from_the_crds_folder_is_taken_over(bare_lab, tmp_path, version):
    lab = bare_lab
    namespace = lab.namespace()
    release = f"{RELEASE}-{version}"
    *definitions, _ = yaml.load_all(kuik("crds").out, yaml.CSafeLoader)  # Enix has no records.
    lab.kubectl("delete", "--ignore-not-found", "crd", "imagecopies.kuik.enix.io")
    for each in definitions:
        each["metadata"].pop("annotations", None)
        each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"].pop("images", None)
    # Someone who came to v3 from v2 still has v2's CRDs, and that is no reason to refuse.
    old = old_chart(tmp_path, "3.0.0", "reconciler", definitions + old_definitions(2))
    assert helm_on(lab, version, namespace, "install", release, old).stderr == ""
    uid = lab.create(mirror())["metadata"]["uid"]

    assert "cannot be imported" in helm_on(lab, version, namespace, "upgrade", release, CHART).stderr
    flags = ["--take-ownership", *(["--force-conflicts"] if version == 4 else [])]
    assert helm_on(lab, version, namespace, "upgrade", release, CHART, *flags).stderr == ""

    assert lab.get(mirror())["metadata"]["uid"] == uid
    definition = json.loads(lab.kubectl("get", "crd", "imagemirrors.kuik.enix.io", "-o", "json"))
    assert definition["metadata"]["annotations"]["meta.helm.sh/release-name"] == release
    spec = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert "images" in spec["properties"]
    lab.kubectl("delete", "crd", *(each["metadata"]["name"] for each in definitions))


@pytest.mark.cluster
def test_the_guides_lint_finds_a_stored_value_that_kuik_lacks(bare_lab, tmp_path):
    guide = (CHART.parents[1] / "docs/migrating.md").read_text()
    listing, file = re.search(r"^kubectl (get .*) > (\S+)\nkuik lint .*\2", guide, re.MULTILINE).groups()

    def lint():
        (tmp_path / file).write_text(bare_lab.kubectl(*listing.split()))
        return kuik("lint", tmp_path / file)

    # Enix's CRDs have neither kuik's category nor its rules.
    *definitions, _ = yaml.load_all(kuik("crds").out, yaml.CSafeLoader)
    any_fields = old_definitions(2)[0]["spec"]["versions"]
    for each in definitions:
        each["spec"]["versions"] = any_fields
        del each["spec"]["names"]["categories"]
    bare_lab.kubectl("create", "-f", "-", stdin=dump(*definitions))
    bare_lab.kubectl("wait", "--for=condition=Established", "-f", "-", stdin=dump(*definitions))
    assert lint().code == 0

    stored = mirror(rewritePolicy="Required"), monitor() | {"status": {"onlyEnixHasThis": 1}}
    bare_lab.kubectl("apply", "-f", "-", stdin=dump(*stored))
    refused = lint()
    assert refused.code == 1
    assert "spec.rewritePolicy: 'Required' is not allowed: write one of Always, None, OnFailure" in refused.out
    bare_lab.kubectl("apply", "-f", "-", stdin=dump(mirror(rewritePolicy="Always")))
    assert lint().code == 0
    bare_lab.kubectl("delete", "-f", "-", stdin=dump(*definitions))
