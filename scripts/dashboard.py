"""The Grafana dashboard, in the classic JSON model."""

import itertools
import json
from typing import Any, NamedTuple


class Panel(NamedTuple):
    """One panel of the dashboard: a PromQL query, and how to display it."""

    title: str
    query: str
    legend: str = ""
    unit: str = "short"
    type: str = "timeseries"


def _stat(title: str, query: str) -> Panel:
    return Panel(title, query, type="stat")


def _table(title: str, query: str) -> Panel:
    return Panel(title, query, type="table")


def _images_of(series: str) -> str:
    """Counts each image once, however many resources report it. All private ones count as one."""
    return f"count(count by (image) ({series})) or vector(0)"


def _in_the_six_words(query: str) -> str:
    """Shows the two reasons that the metric has other names for as the commands do."""
    for label, word in (("NotCopied", "Waiting"), ("Unverified", "Unknown")):
        query = f'label_replace({query}, "reason", "{word}", "reason", "{label}")'
    return query


ROWS = {
    "Overview": [
        _stat("Pods stuck on a pull", "sum(kuik_pull_stuck_pods) or vector(0)"),
        _stat("Images on a fallback", _images_of("kuik_fallback_active_pods")),
        _stat("Images with no available source", _images_of("kuik_alternatives_exhausted_pods")),
        _stat("Running images that are not protected", "sum(kuik_mirror_images_unprotected) or vector(0)"),
        _stat(
            "Unavailable copies",
            'sum(kuik_images_checked{reference="copy", state="unavailable"}) or vector(0)',
        ),
        _stat(
            "Unavailable origins",
            "sum(max by (image) (sum by (name, image) (kuik_image_origin_unavailable))) or vector(0)",
        ),
        _stat("Resources not ready", "sum(kuik_resource_not_ready) or vector(0)"),
        _stat("Processes on an old config", "count(kuik_config_last_reload_successful == 0) or vector(0)"),
    ],
    "Outage": [
        Panel("Stuck pods by registry", "sum by (registry) (kuik_pull_stuck_pods)", "{{registry}}"),
        Panel("Fallbacks by origin", "sum by (registry) (kuik_fallback_active_pods)", "{{registry}}"),
        _table("Stuck pods", "sum by (pod_namespace, image) (kuik_pull_stuck_pods)"),
        _table("Pods on a fallback", "sum by (image, name) (kuik_fallback_active_pods)"),
    ],
    "Routing": [
        Panel(
            "Admissions",
            "sum by (result) (rate(kuik_admission_duration_seconds_count[$__rate_interval]))",
            "{{result}}",
            "reqps",
        ),
        Panel(
            "Admission time, p99",
            "histogram_quantile(0.99, sum by (le) (rate(kuik_admission_duration_seconds_bucket[$__rate_interval])))",
            "p99",
            "s",
        ),
        Panel(
            "Rewrites",
            "sum by (name, policy) (rate(kuik_routing_rewrites_total[$__rate_interval]))",
            "{{name}} {{policy}}",
            "ops",
        ),
        Panel("Containers", "sum by (name, state) (kuik_routing_containers)", "{{name}} {{state}}"),
    ],
    "Mirror": [
        Panel(
            "Copies, available or not",
            'sum by (name, state) (kuik_images_checked{reference="copy"})',
            "{{name}} {{state}}",
        ),
        Panel(
            "Running images that are not protected",
            _in_the_six_words("sum by (name, reason) (kuik_mirror_images_unprotected) > 0"),
            "{{name}} {{reason}}",
        ),
        Panel("Images in use", 'sum by (name) (kuik_images_in_use{reference="copy"})', "{{name}}"),
        Panel("Destination works", "min by (name) (kuik_mirror_destination_up)", "{{name}}"),
        Panel("Images copied per hour", "sum by (reason) (increase(kuik_mirror_copies_total[1h]))", "{{reason}}"),
        Panel("Tags deleted per hour", "sum by (reason) (increase(kuik_mirror_tags_deleted_total[1h]))", "{{reason}}"),
        _table("Failed copies", "max by (name, image, registry, reason) (kuik_image_copy_failed)"),
    ],
    "Monitor": [
        Panel(
            "Origins, available or not",
            'sum by (name, state) (kuik_images_checked{reference="origin"})',
            "{{name}} {{state}}",
        ),
        Panel(
            "Alternatives, available or not",
            'sum by (name, state) (kuik_images_checked{reference="alternatives"})',
            "{{name}} {{state}}",
        ),
        _table("Unavailable origins", "max by (image, reason) (kuik_image_origin_unavailable)"),
        _table("Unavailable alternatives", "max by (image, via, reason) (kuik_image_alternative_unavailable)"),
    ],
    "Pacing": [
        Panel(
            "Requests",
            "sum by (registry, result) (rate(kuik_registry_requests_total[$__rate_interval]))",
            "{{registry}} {{result}}",
            "reqps",
        ),
        Panel(
            "Intervals",
            "max by (registry, operation) (kuik_registry_interval_seconds)",
            "{{registry}} {{operation}}",
            "s",
        ),
        Panel(
            "Time to check all images",
            "max by (name, registry) (kuik_check_cycle_duration_seconds)",
            "{{name}} {{registry}}",
            "s",
        ),
        Panel("Images that are checked", "max by (name, registry) (kuik_check_ring_images)", "{{name}} {{registry}}"),
    ],
}


def _panel(panel: Panel, position: dict[str, int]) -> dict[str, Any]:
    target: dict[str, Any] = {"refId": "A", "expr": panel.query, "legendFormat": panel.legend}
    if panel.type == "table":
        target |= {"format": "table", "instant": True}
    return {
        "type": panel.type,
        "title": panel.title,
        "datasource": {"type": "prometheus", "uid": "${datasource}"},
        "gridPos": position,
        "fieldConfig": {"defaults": {"unit": panel.unit}, "overrides": []},
        "targets": [target],
    }


def render_dashboard() -> str:
    panels: list[dict[str, Any]] = []
    top = 0
    for title, row in ROWS.items():
        panels.append(
            {"type": "row", "title": title, "collapsed": False, "gridPos": {"x": 0, "y": top, "w": 24, "h": 1}}
        )
        width, height = (3, 4) if row[0].type == "stat" else (12, 8)
        for index, panel in enumerate(row):
            line, left = divmod(index * width, 24)
            panels.append(_panel(panel, {"x": left, "y": top + 1 + line * height, "w": width, "h": height}))
        top = panels[-1]["gridPos"]["y"] + height
    dashboard = {
        "uid": "kuik",
        "title": "kuik",
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "templating": {
            "list": [{"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"}]
        },
        "panels": [panel | {"id": number} for number, panel in zip(itertools.count(1), panels, strict=False)],
    }
    return json.dumps(dashboard, indent=1) + "\n"
