"""`python -m benchmarks.startup COMMIT...` compares their images with today's: the size, and what a start costs.

It needs root. Each process runs in the image's own files, as the image's user, against a real API server.
"""

import argparse
import json
import os
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from benchmarks.measuring import show
from e2e.local import image
from kuik.cli.demo.control_plane import ControlPlane
from kuik.cli.demo.kuik_processes import webhook_flags
from kuik.cli.demo.processes import LOOPBACK, Sandbox, fetch, free_port
from kuik.cli.demo.registries import Registry
from tests.support.programs import fetch_for_nodes, program

PROCESSES = ("webhook", "reconciler", "secret-syncer")


class UnpackedImage:
    """An image's files in a folder, with its sizes in MB."""

    def __init__(self, sandbox, layout, reference):
        self.sandbox = sandbox
        self.root = layout.with_name("root")
        self.root.mkdir()
        archive = layout.with_name("root.tar")
        sandbox.run("crane", "push", layout, reference)
        sandbox.run("crane", "export", reference, archive)
        subprocess.run(["tar", "-xf", archive, "-C", self.root], check=True)
        self.config = json.loads(sandbox.run("crane", "config", reference))["config"]
        layers = json.loads(sandbox.run("crane", "manifest", reference))["layers"]
        self.compressed = sum(layer["size"] for layer in layers) / 1e6
        self.unpacked = archive.stat().st_size / 1e6
        archive.unlink()

    def add(self, *paths):
        """Copies files and folders of this machine to the same paths in the image."""
        for path in paths:
            target = self.root / path.parent.relative_to("/")
            target.mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-r", "--no-preserve=mode", path, target], check=True)

    def cpu_until_ready(self, command, *flags):
        health = f"{LOOPBACK}:{free_port()}"
        user, group = self.config["User"].split(":")
        child = self.sandbox.start(
            command,
            shutil.which("unshare"),
            *(f"--root={self.root}", "--mount-proc", f"--setuid={user}", f"--setgid={group}"),
            # A runtime sets this home for a user that the image does not list.
            *("/usr/bin/env", "--ignore-environment", "HOME=/", *self.config["Env"], *self.config["Entrypoint"]),
            *(command, f"--health-probe-bind-address={health}", f"--metrics-bind-address={LOOPBACK}:{free_port()}"),
            *flags,
        )
        child.wait_until("is ready", lambda: fetch(f"http://{health}/readyz"))
        after_name = Path(f"/proc/{child.popen.pid}/stat").read_text().rpartition(")")[2].split()
        child.stop()
        return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")


def measure(sandbox, commits, runs):
    (sandbox.folder / "today").mkdir()
    layouts = {each: image.build_commit(sandbox.folder / str(n), each)[0] for n, each in enumerate(commits)}
    with image.built(sandbox.folder / "today") as (layout, _):
        layouts["today"] = layout
    registry = Registry(sandbox)
    images = {name: UnpackedImage(sandbox, layout, f"{registry.host}/kuik") for name, layout in layouts.items()}
    show("The image, compressed with gzip -1: MB", {name: [each.compressed] for name, each in images.items()})
    show("The image, unpacked: MB", {name: [each.unpacked] for name, each in images.items()})

    cluster = ControlPlane(sandbox)
    cluster.install_crds()
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": "kuik-system"}})
    identity = {"metadata": {"name": "kuik-cluster-id"}, "data": {"clusterID": "startup"}}
    cluster.request("POST", "/api/v1/namespaces/kuik-system/configmaps", identity)
    for each in images.values():
        each.add(cluster.kubeconfig, cluster.certificates)
    for command in PROCESSES:
        seconds = defaultdict(list)
        for _ in range(runs):
            for name, each in images.items():
                flags = webhook_flags(cluster.certificates, free_port()) if command == "webhook" else []
                seconds[name].append(each.cpu_until_ready(command, f"--kubeconfig={cluster.kubeconfig}", *flags))
        show(f"`kuik {command}` until it is ready: CPU seconds", seconds)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("commits", nargs="+", metavar="COMMIT")
parser.add_argument("--runs", type=int, default=7)
options = parser.parse_args()
fetch_for_nodes("2")  # The nodes' programs include buildah, which builds the images.
with Sandbox(program("crane").parent) as box:
    measure(box, options.commits, options.runs)
