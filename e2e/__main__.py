"""`python -m e2e [kind|one-node|given] [pytest arguments]` makes a cluster and runs the suite on it.

The suite itself needs only these variables, so `given` runs it on any cluster:

KUBECONFIG     an administrator's
E2E_IMAGE      a repository that the nodes can pull, with kuik's image under the tags `1` and `2`
E2E_ADDRESS    a private address of this machine that nodes and pods reach: the suite starts registries on it
E2E_CERTS_DIR  a folder that the nodes' containerd reads as its `config_path`
"""

import os
import shutil
import subprocess
import sys

from e2e import kind, one_node
from tests.support import programs


def docker_runs():
    return shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


arguments = sys.argv[1:]
way = (
    arguments.pop(0)
    if arguments and arguments[0] in ("kind", "one-node", "given")
    else "kind"
    if docker_runs()
    else "one-node"
)
if missing := [
    package
    for name, package in programs.NODE.items()
    if not programs.find(name) and (way == "one-node" or name == "busybox")
]:
    programs.fetch_from_debian(missing)
os.environ["CI"] = "true"  # A suite that skips has shown nothing.
suite = [sys.executable, "-m", "pytest", "e2e", "--timeout=600", *arguments]
sys.exit({"kind": kind.run, "one-node": one_node.run, "given": subprocess.call}[way](suite))
