"""The chart, rendered by Helm."""

import json
import subprocess
from functools import cache

import yaml

from scripts.generate import CHART
from tests.support.programs import program

RELEASE = "kube-image-keeper"


def helm(*arguments, values=None, version=4):
    command = [program(f"helm@{version}"), *arguments, "-n", "kuik-system", "-f", "-"]
    return subprocess.run(
        command,
        input=json.dumps(values or {}),
        capture_output=True,
        text=True,
        env={"KUBECONFIG": "/absent", "HOME": "/absent"},
    )


@cache
def _rendered(values, version):
    result = helm("template", RELEASE, CHART, values=json.loads(values), version=version)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.load_all(result.stdout, yaml.CSafeLoader) if each]


def render(*kinds, version=4, **values):
    return [each for each in _rendered(json.dumps(values), version) if not kinds or each["kind"] in kinds]


def as_list(items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


ACCESS_KINDS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


def kubeconfig_of(lab, process):
    return lab.write_kubeconfig(process, lab.token_for(f"{RELEASE}-{process}"))
