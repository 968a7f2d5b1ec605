import json
import re
import subprocess

import pytest

from kuik.resources.copies import Unprotected
from mirror.reporting.metrics import label_of
from scripts.alerts import DEFAULT_ALERTS, OPTIONAL_ALERTS, alert_groups, alert_rules
from scripts.generate import CHART, ROOT
from scripts.reference_tables import exported_metrics, label_names
from tests.support.chart import render
from tests.support.programs import program

DEFAULT_RULES = alert_rules(DEFAULT_ALERTS)
OPTIONAL_RULES = alert_rules(OPTIONAL_ALERTS)
RULES = DEFAULT_RULES | OPTIONAL_RULES
QUERIES = [
    target["expr"].replace("$__rate_interval", "5m")
    for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    for target in panel.get("targets", ())
]
MINUTES = 480
REQUESTS = 'kuik_registry_requests_total{{registry="r", operation="{}", result="{}"}}'
RING = {
    'kuik_check_ring_images{registry="r"}': "10",
    'kuik_registry_interval_seconds{registry="r", operation="Check"}': "60",
}


def varies(series, firing, quiet, **others):
    """`5` is a constant and `0+5` grows by 5 a minute."""
    return others | {series: firing}, others | {series: quiet}


def lap(firing, quiet):
    return varies('kuik_check_cycle_started_timestamp_seconds{registry="r"}', f"-{firing}+60", f"-{quiet}+60", **RING)


def failing(result):
    return varies(REQUESTS.format("Check", result), "0+9", "0+1", **{REQUESTS.format("Check", "Ok"): "0+3"})


def identities(*pairs):
    return {
        f'kuik_cluster_info{{cluster_id="{name}", cluster_uid="{uid}", pod="{n}"}}': "1"
        for n, (name, uid) in enumerate(pairs)
    }


CASES = {
    "StoreFillingUp": varies('kuik_store_bytes{state="used"}', "90", "50", **{'kuik_store_bytes{state="free"}': "10"}),
    "StoreNotCollecting": varies('kuik_store_collections_total{result="Failed"}', "0+1", "3"),
    "ConfigReloadFailed": varies("kuik_config_last_reload_successful", "0", "1"),
    "ResourceNotReady": varies("kuik_resource_not_ready", "1", "1 1 stale"),
    "MirrorDestinationDown": varies("kuik_mirror_destination_up", "0", "1"),
    "ImagesUnprotected": varies("kuik_mirror_images_unprotected", "2", "0"),
    "NoLeader": varies(
        'kuik_leader{job="a", pod="1"}',
        "1 1 stale",
        "1",
        **{'kuik_leader{job="a", pod="2"}': "0", 'kuik_leader{job="b"}': "1"},
    ),
    "WebhookCertificateExpiring": varies("kuik_webhook_certificate_expiry_timestamp_seconds", "900000", "2000000"),
    "ClusterIDChanged": (identities("ax", "bx"), identities("ax", "ax", "by")),
    "ClusterIDShared": (identities("ax", "ay"), identities("ax", "ax", "by")),
    "PodsStuckOnPull": (
        # The pods of one image take over from those of another, as in a rollout during an outage.
        {
            'kuik_pull_stuck_pods{registry="r", image="a"}': f"1+0x{MINUTES - 3} stale",
            'kuik_pull_stuck_pods{registry="r", image="b"}': f"_x{MINUTES - 2} 1 1 1",
        },
        {'kuik_pull_stuck_pods{registry="r", image="a"}': f"_x{MINUTES - 2} 1 1 1"},
    ),
    "FallbackActive": varies('kuik_fallback_active_pods{registry="r"}', "2", "2+0x60 stale"),
    "AlternativesExhausted": varies("kuik_alternatives_exhausted_pods", "2", "2 2 stale"),
    "RewriteConceded": varies("kuik_rewrite_conceded_pods", "2", "2 2 stale"),
    "RewriteStale": varies("kuik_rewrite_stale_pods", "2", "2 2 stale"),
    "WebhookFailingOpen": varies('apiserver_admission_webhook_fail_open_count{name="pods.kuik.enix.io"}', "0+1", "7"),
    "ManyOriginsUnavailable": varies(
        'kuik_images_checked{reference="origin", state="unavailable"}',
        "5",
        "1",
        **{'kuik_images_checked{reference="origin", state="available"}': "10"},
    ),
    "AlternativeUnauthorized": (
        {'kuik_image_alternative_unavailable{reason="Unauthorized"}': "2"},
        {'kuik_image_alternative_unavailable{reason="Unreachable"}': "1"},
    ),
    "ImageUnrecoverable": (
        # The private image that has drifted may be another one.
        {
            'kuik_image_copy_failed{image="private", reason="SourceNotFound"}': "2",
            'kuik_image_drifted{image="private"}': "1",
        },
        {'kuik_image_copy_failed{image="i", reason="SourceNotFound"}': "1", 'kuik_image_drifted{image="i"}': "1"},
    ),
    "ImageCopyFailing": (
        {'kuik_image_copy_failed{reason="PushRejected"}': "2"},
        {'kuik_image_copy_failed{reason="SourceNotFound"}': "1"},
    ),
    "MirrorRecopying": varies('kuik_mirror_copies_total{reason="Recopy"}', "0+0.1", "0+0.001"),
    "MirrorSelfCheckStale": varies(
        "kuik_mirror_self_checked_timestamp_seconds",
        "0",
        "-3600+60",
        **{'kuik_registry_interval_seconds{operation="Scan"}': "3600"},
    ),
    "MirrorOrphanTagsGrowing": varies("kuik_mirror_tags_orphan", "0+0.1", "100"),
    "MirrorManyOrphanDeletions": varies('kuik_mirror_tags_deleted_total{reason="Orphan"}', "0+1", "0+0.1"),
    "MirrorReadOnly": (
        {'kuik_resource_condition{type="ReadOnly"}': "1"},
        {'kuik_resource_condition{type="FallbackActive"}': "1"},
    ),
    "PrivateImagesExposed": varies('kuik_resource_condition{type="PrivateImagesExposed"}', "1", "1 1 stale"),
    "MirrorDeletionBlocked": varies('kuik_resource_condition{type="DeletionBlocked"}', "1", "1 1 stale"),
    "CheckLapOverrunning": lap(2000, 700),
    "CheckLapStalled": lap(7000, 2000),
    "CopyBudgetSaturated": varies(
        REQUESTS.format("Copy", "Ok"),
        "0+0.333",
        "0+0.1",
        **{'kuik_registry_interval_seconds{registry="r", operation="Copy"}': "180"},
    ),
    "CopyBacklogStuck": (
        {'kuik_mirror_copy_backlog_seconds{registry="r", reason="QuotaReserve"}': "4000"},
        {'kuik_mirror_copy_backlog_seconds{registry="r", reason="Interval"}': "4000"},
    ),
    "RegistryQuotaExceeded": varies(REQUESTS.format("Check", "QuotaExceeded"), "0+1", "9"),
    "RegistryUnreachable": failing("Unreachable"),
    "RegistryUnauthorized": failing("Unauthorized"),
    "StatusListNearCapacity": varies("kuik_status_list_entries", "400", "399", kuik_status_list_capacity="500"),
    "StatusListDropping": varies("kuik_status_list_dropped_total", "0+1", "9"),
    "SecretApplyFailing": varies('kuik_secret_applies_total{result="Failed"}', "0+1", "9"),
    "SecretApplyFlapping": varies('kuik_secret_applies_total{result="Applied"}', "0+5", "0+1"),
    "WebhookLatencyHigh": varies(
        'kuik_admission_duration_seconds_bucket{le="5.0"}',
        "0+90",
        "0+100",
        **{f'kuik_admission_duration_seconds_bucket{{le="{le}"}}': "0+100" for le in ("10.0", "+Inf")},
    ),
    "ReconcileErrors": varies('kuik_reconcile_errors_total{loop="status"}', "0+1", "9"),
    "WorkqueueBacklog": varies(
        "kuik_work_queue_wait_seconds_sum", "0+4000", "0+2000", kuik_work_queue_wait_seconds_count="0+10"
    ),
}


def promtool(*arguments):
    result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def input_series(series):
    return [
        {
            "series": name,
            "values": values if " " in values else f"{values if '+' in values else values + '+0'}x{MINUTES}",
        }
        for name, values in series.items()
    ]


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_has_a_case_that_fires_and_one_that_does_not(alert, tmp_path):
    def case(series, firing):
        expression = {
            "expr": 'count(ALERTS{alertstate="firing"})',
            "eval_time": f"{MINUTES}m",
            "exp_samples": [{"labels": "{}", "value": 1}] * firing,
        }
        return {"interval": "1m", "input_series": input_series(series), "promql_expr_test": [expression]}

    (tmp_path / "rule.json").write_text(json.dumps({"groups": [{"name": "one", "rules": [RULES[alert]]}]}))
    tests = [case(series, firing) for series, firing in zip(CASES[alert.removeprefix("Kuik")], (1, 0), strict=True)]
    (tmp_path / "test.json").write_text(
        json.dumps({"rule_files": ["rule.json"], "evaluation_interval": "5m", "tests": tests})
    )
    promtool("test", "rules", tmp_path / "test.json")


DESTINATION_DOWN = {'kuik_mirror_destination_up{name="a"}': "0"}
COPY_FAILED = {'kuik_image_copy_failed{name="a", reason="PushRejected"}': "1"}
BACKLOG = {'kuik_mirror_copy_backlog_seconds{name="a", reason="QuotaReserve"}': "4000"}


def unprotected(reason, name="a"):
    return {f'kuik_mirror_images_unprotected{{name="{name}", reason="{reason}"}}': "1"}


def without_source(image, stuck):
    return {
        f'kuik_alternatives_exhausted_pods{{image="{image}"}}': "1",
        f'kuik_pull_stuck_pods{{image="{stuck}"}}': "1",
    }


# What happens, the series that it causes, and every alert that ever fires for it.
INCIDENTS = {
    "a destination is down": (
        DESTINATION_DOWN
        | COPY_FAILED
        | unprotected("DestinationDown")
        | {
            'kuik_resource_not_ready{name="a"}': "1",
            'kuik_mirror_self_checked_timestamp_seconds{name="a"}': "0",
            'kuik_registry_interval_seconds{operation="Scan"}': "3600",
        },
        ["MirrorDestinationDown"],
    ),
    "another mirror's is": (
        DESTINATION_DOWN | unprotected("Broken", "b"),
        ["MirrorDestinationDown", "ImagesUnprotected"],
    ),
    "a running image cannot be copied": (COPY_FAILED | unprotected("CopyFailed"), ["ImagesUnprotected"]),
    "a CronJob's cannot": (COPY_FAILED | unprotected("Outdated"), ["ImageCopyFailing", "ImagesUnprotected"]),
    "running images wait for a quota": (BACKLOG | unprotected("NotCopied"), ["ImagesUnprotected"]),
    "a CronJob's do": (BACKLOG, ["CopyBacklogStuck"]),
    "a stuck pod has no source": (without_source("i", stuck="i"), ["AlternativesExhausted"]),
    "another pod is stuck too": (without_source("i", stuck="j"), ["AlternativesExhausted", "PodsStuckOnPull"]),
    "or may be": (without_source("private", stuck="private"), ["AlternativesExhausted", "PodsStuckOnPull"]),
}


def test_one_cause_fires_one_alert_and_hides_no_other_cause(tmp_path):
    def case(name, series, alerts):
        ever_fired = {
            "expr": f'group by (alertname) (last_over_time(ALERTS{{alertstate="firing"}}[{MINUTES}m]))',
            "eval_time": f"{MINUTES}m",
            "exp_samples": [{"labels": f'{{alertname="Kuik{each}"}}', "value": 1} for each in alerts],
        }
        return {"name": name, "interval": "1m", "input_series": input_series(series), "promql_expr_test": [ever_fired]}

    suite = {
        "rule_files": [str(DEFAULT_ALERTS)],
        "evaluation_interval": "5m",
        "group_eval_order": [group["name"] for group in alert_groups(DEFAULT_ALERTS)],
        "tests": [case(name, *incident) for name, incident in INCIDENTS.items()],
    }
    (tmp_path / "test.json").write_text(json.dumps(suite))
    promtool("test", "rules", tmp_path / "test.json")


def test_the_summary_calls_a_reason_what_the_commands_do(tmp_path):
    rule = RULES["KuikImagesUnprotected"]
    expected = [
        {
            "exp_labels": {"kind": "K", "name": "a", "reason": label_of(reason), "severity": "warning"},
            "exp_annotations": rule["annotations"] | {"summary": f"Running images of K/a are not protected: {reason}"},
        }
        for reason in Unprotected
        if reason != Unprotected.NEEDED_TO_START
    ]
    series = {
        f'kuik_mirror_images_unprotected{{kind="K", name="a", reason="{label_of(each)}"}}': "1" for each in Unprotected
    }
    firing = {"alertname": rule["alert"], "eval_time": "1h", "exp_alerts": expected}
    case = {"interval": "1m", "input_series": input_series(series), "alert_rule_test": [firing]}
    suite = {"rule_files": [str(DEFAULT_ALERTS)], "evaluation_interval": "5m", "tests": [case]}
    (tmp_path / "test.json").write_text(json.dumps(suite))
    promtool("test", "rules", tmp_path / "test.json")


def test_promtool_parses_the_rule_files_and_the_dashboards_queries(tmp_path):
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (tmp_path / "dashboard.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", DEFAULT_ALERTS, OPTIONAL_ALERTS, tmp_path / "dashboard.json")


def test_every_series_and_label_in_use_is_exported():
    exported = exported_metrics()
    for query in (*QUERIES, *(rule["expr"] for rule in RULES.values())):
        for name, matchers in re.findall(r"(kuik_\w+)(\{.*?\})?", query):
            metric = exported.get(name) or exported[re.sub("_(bucket|count|sum)$", "", name)]
            assert set(re.findall(r"(\w+)!?=", matchers)) <= set(label_names(metric))


def test_each_alert_links_to_one_step_of_the_outage_guide():
    anchors = re.findall('<a id="(.*?)">', (ROOT / "docs/troubleshooting.md").read_text())
    links = [rule["annotations"]["runbook_url"] for rule in RULES.values()]
    assert sorted(links) == sorted(f"docs/troubleshooting.md#{anchor}" for anchor in anchors)


def rendered_rules(**alerts):
    (resource,) = render("PrometheusRule", monitoring={"alerts": {"enabled": True} | alerts})
    return {rule["alert"]: rule for group in resource["spec"]["groups"] for rule in group["rules"]}


def test_by_default_the_chart_renders_the_plain_file():
    assert rendered_rules() == {
        name: rule | {"expr": re.sub(r" # \w+", "", rule["expr"])} for name, rule in DEFAULT_RULES.items()
    }
    assert "#" not in "".join(rule["expr"] for rule in rendered_rules().values())


def test_the_optional_alerts_are_one_group_that_takes_the_labels_of_their_subjects():
    labels = {"mirror": {"team": "storage"}, "optional": {"route": "chat"}}
    alerts = {"enabled": True, "groups": {"optional": True}, "additionalRuleGroupLabels": labels}
    (resource,) = render("PrometheusRule", monitoring={"alerts": alerts})
    groups = {group["name"]: {rule["alert"]: rule for rule in group["rules"]} for group in resource["spec"]["groups"]}
    optional = groups["kuik.optional"]
    assert optional.keys() == OPTIONAL_RULES.keys()
    assert optional["KuikMirrorDeletionBlocked"]["labels"] == {
        "severity": "warning",
        "team": "storage",
        "route": "chat",
    }
    assert optional["KuikFallbackActive"]["labels"] == {"severity": "warning", "route": "chat"}
    assert groups["kuik.mirror"]["KuikMirrorReadOnly"]["labels"] == {"severity": "warning", "team": "storage"}


def test_an_optional_alert_that_the_values_name_is_on():
    rules = rendered_rules(
        disabled={"KuikFallbackActive": False, "KuikRewriteStale": True},
        customRules={"KuikWorkqueueBacklog": {"severity": "info"}},
    )
    assert rules.keys() - DEFAULT_RULES.keys() == {"KuikFallbackActive", "KuikWorkqueueBacklog"}


def test_values_tune_the_rules():
    rules = rendered_rules(
        groups={"pacing": False, "optional": True},
        disabled={"KuikRewriteStale": True},
        customRules={"KuikNoLeader": {"severity": "critical", "for": "1m"}},
        additionalRuleLabels={"team": "platform"},
        thresholds={"webhookLatencySeconds": 0.5},
    )
    assert RULES.keys() - rules.keys() == {
        "KuikRewriteStale",
        "KuikCheckLapOverrunning",
        "KuikCheckLapStalled",
        "KuikCopyBudgetSaturated",
        "KuikCopyBacklogStuck",
    }
    assert (rules["KuikNoLeader"]["for"], rules["KuikNoLeader"]["labels"]) == (
        "1m",
        {"severity": "critical", "team": "platform"},
    )
    assert rules["KuikWebhookLatencyHigh"]["expr"].endswith("> 0.5\n")
