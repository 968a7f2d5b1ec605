"""Starts the control plane, the nodes' DNS, a registry with kuik's image and the nodes, and runs the suite on them."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from e2e import layers
from e2e.local import image, isolation, network
from e2e.local.node import PROXY_MODES, Node, NodeSettings
from e2e.local.replacement import ReplacementServer, await_registration
from kuik.cli.demo.control_plane import ControlPlane
from kuik.cli.demo.processes import Sandbox
from tests.support import programs
from tests.support.programs import program
from tests.support.registries import Distribution

# The nodes' DNS. Each name under `.test` is the host's, no other exists, and no query is passed on.
COREFILE = """
.:53 {{
  bind {address}
  template IN A test {{
    answer "{{{{ .Name }}}} 5 IN A {address}"
  }}
  template ANY ANY test {{
    rcode NOERROR
  }}
  template ANY ANY {{
    rcode NXDOMAIN
  }}
}}
"""


def run(node_count, suite):
    if not isolation.is_possible():
        sys.exit("A local cluster needs root and cgroup v1. With Docker and kind, run `make e2e CLUSTER=kind`.")
    proxy_mode = os.environ.get("KUBE_PROXY") or "nftables"
    if proxy_mode not in PROXY_MODES:
        sys.exit(f"KUBE_PROXY is {proxy_mode!r}: use one of {', '.join(PROXY_MODES)}")
    containerd = programs.fetch_for_nodes(os.environ.get("CONTAINERD") or "2")
    with tempfile.TemporaryDirectory(prefix="kuik-e2e-") as folder:
        release = _build_release(Path(folder, "release"), commit) if (commit := os.environ.get("RELEASE")) else {}
        with image.built(Path(folder)) as (layout, builder):
            inside = [sys.executable, "-m", "e2e.local.cluster", str(node_count), containerd, proxy_mode, layout]
            environment = os.environ | release | {"TMPDIR": folder, "E2E_BUILDER": str(builder)}
            return isolation.run([*inside, *suite], environment)


def _build_release(folder, commit):
    """Builds the image of an earlier commit, and returns the variables that lead to it and to its chart."""
    layout, source = image.build_commit(folder, commit)
    return {"RELEASE_LAYOUT": str(layout), "E2E_RELEASE_CHART": str(source / "charts/kube-image-keeper")}


class _ControlPlane(ControlPlane):
    """Its host has no kube-proxy, so the API server reaches webhooks by their endpoints."""

    address = network.HOST_ADDRESS
    other_names = (network.API_SERVICE_ADDRESS,)
    flags = ("--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP")


def _start_control_plane(sandbox):
    cluster = _ControlPlane(sandbox)
    cluster.start_controller_manager("--node-monitor-grace-period=20s")
    kubeconfig = f"--kubeconfig={cluster.kubeconfig}"
    sandbox.start("scheduler", "kube-scheduler", kubeconfig, "--leader-elect=false", "--secure-port=0")
    corefile = sandbox.write("Corefile", COREFILE.format(address=network.HOST_ADDRESS))
    sandbox.start("coredns", program("coredns"), "-conf", corefile)
    isolation.use_dns_server(sandbox, network.HOST_ADDRESS)
    return cluster


def _publish(sandbox, layout, certs):
    """Starts a registry with kuik's image and the pause image, and returns its host."""
    registry = Distribution(sandbox, address=network.HOST_ADDRESS)
    sandbox.write(f"{certs.name}/{registry.host}/hosts.toml", f'[host."{registry.url}"]\n')
    registry.remote.push("pause:1", layers.sleeper())
    sandbox.run("crane", "push", layout, f"{registry.host}/kuik:1")
    sandbox.run("crane", "mutate", f"{registry.host}/kuik:1", "-t", f"{registry.host}/kuik:2", "--env=KUIK_REVISION=2")
    if release := os.environ.get("RELEASE_LAYOUT"):
        sandbox.run("crane", "push", release, f"{registry.host}/kuik:release")
    return registry.host


def _show_what_died(sandbox):
    for child in sandbox.children:
        if child.popen.poll() is not None:
            log = child.log.read_text(errors="replace")
            crash = re.search("^(panic|fatal error):", log, re.MULTILINE)
            print(f"{child.name} ended with status {child.popen.returncode}:")
            print(log[crash.start() :][:4000] if crash else log[-4000:])


def _inside(node_count, containerd, proxy_mode, layout, suite):
    with Sandbox(program("kubelet").parent) as sandbox:
        isolation.hide_the_machines_cgroups()
        volumes = sandbox.folder / "volumes"
        volumes.mkdir()
        isolation.share_mounts_in(volumes)
        network.ip("link set lo up", *network.bridge_steps(network.BRIDGE, network.HOST_ADDRESS, 1))
        cluster = _start_control_plane(sandbox)
        certs = sandbox.write("certs.d/.keep", "").parent
        host = _publish(sandbox, layout, certs)
        settings = NodeSettings(node_count, cluster.kubeconfig, containerd, proxy_mode, f"{host}/pause:1", certs)
        nodes = [Node(sandbox, number, settings) for number in range(1, node_count + 1)]
        for node in nodes:
            node.boot()
        for node in nodes:
            await_registration(cluster, node)
        cluster.kubectl("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=120s")
        given = {
            "KUBECONFIG": str(cluster.kubeconfig),
            "E2E_IMAGE": f"{host}/kuik",
            "E2E_ADDRESS": network.HOST_ADDRESS,
            "E2E_CERTS_DIR": str(certs),
            "E2E_STATIC_PODS_DIR": str(nodes[0].static_pods),
            "E2E_LOSE_NODE": f"{program('busybox')} ip link set NODE nomaster",
            "E2E_REGAIN_NODE": f"{program('busybox')} ip link set NODE master {network.BRIDGE}",
            "E2E_VOLUMES_DIR": str(volumes),
            "E2E_CLUSTER_DNS": network.DNS_SERVICE_ADDRESS,
            "E2E_NODE_FILES_DIR": str(nodes[0].own_files.parent),
        }
        with ReplacementServer(cluster, nodes) as server:
            given["E2E_REPLACE_NODE"] = server.command
            exit_code = server.serve_during(subprocess.Popen(suite, env=sandbox.environment | given))
        _show_what_died(sandbox)
        return exit_code


if __name__ == "__main__":
    sys.exit(_inside(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4], sys.argv[5:]))
