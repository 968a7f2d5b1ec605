"""`python -m e2e [kind|two-nodes|one-node|given] [pytest arguments]` makes a cluster and runs the suite on it.

The suite itself needs only these variables, so `given` runs it on any cluster:

KUBECONFIG     an administrator's
E2E_IMAGE      a repository that the nodes can pull, with kuik's image under the tags `1` and `2`
E2E_ADDRESS    a private address of this machine that nodes and pods reach: the suite starts registries on it
E2E_CERTS_DIR  a folder that the nodes' containerd reads as its `config_path`

A test that needs one of these is skipped without it:

E2E_STATIC_PODS_DIR             a folder that one kubelet reads static pods from
E2E_LOSE_NODE, E2E_REGAIN_NODE  commands that cut a node off and bring it back, with the word NODE for its name
E2E_REPLACE_NODE                a command that replaces the node NODE by an empty one of the same name. Its containers,
                                pods, images and Node are gone, and the command returns once the new kubelet has
                                registered, which may be before the node is ready. With commas, NODE is several at once
E2E_CLUSTER_DNS                 the kubelets' `clusterDNS`, which no Service has yet. The DNS of the nodes and of this
                                machine must then give E2E_ADDRESS for each name under `.test`
E2E_NODE_FILES_DIR              a folder with a subfolder for each node, which that node sees as the subfolder `own`
E2E_VOLUMES_DIR                 a folder for hostPath volumes that all nodes see at this path, with whatever the suite
                                mounts in it. It outlives a replaced node
E2E_BUILDER                     a BUILDER for make that can push to the registry of E2E_IMAGE
E2E_RELEASE_CHART               the chart of an earlier release, whose image has the tag `release`
"""

import functools
import os
import shutil
import subprocess
import sys

from e2e import kind
from e2e.local import cluster
from tests.support import programs

CLUSTERS = {
    "kind": kind.run,
    "two-nodes": functools.partial(cluster.run, 2),
    "one-node": functools.partial(cluster.run, 1),
    "given": subprocess.call,
}


def docker_runs():
    return shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


arguments = sys.argv[1:]
default = "kind" if docker_runs() else "two-nodes"
chosen = arguments.pop(0) if arguments and arguments[0] in CLUSTERS else default
if not programs.find("busybox"):
    programs.fetch_from_debian([programs.NODE["busybox"]])
for name in ("MAKEFLAGS", "ARGS"):  # These are for this program, and would reach the make that builds the image.
    os.environ.pop(name, None)
os.environ["CI"] = "true"  # A suite that skips has shown nothing.
sys.exit(CLUSTERS[chosen]([sys.executable, "-m", "pytest", "e2e", "--timeout=600", *arguments]))
