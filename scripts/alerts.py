"""Reads the chart's two files of Prometheus rules."""

from pathlib import Path
from typing import Any

import yaml

_FILES = Path(__file__).parents[1] / "charts/kube-image-keeper/files"
DEFAULT_ALERTS = _FILES / "alerts.yaml"
OPTIONAL_ALERTS = _FILES / "optional-alerts.yaml"


def alert_groups(file: Path) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = yaml.safe_load(file.read_text())["groups"]
    return groups


def alert_rules(file: Path) -> dict[str, dict[str, Any]]:
    """The rules of a file, by the alert's name."""
    return {rule["alert"]: rule for group in alert_groups(file) for rule in group["rules"]}
