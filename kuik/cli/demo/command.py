"""`kuik demo`."""

import contextlib
import importlib.util
import shlex
import signal
import sys

import click

from kuik.cli.demo import programs
from kuik.cli.demo.control_plane import ControlPlane
from kuik.cli.demo.processes import Sandbox
from kuik.cli.demo.scenario import Scenario, Steps
from kuik.cli.output import BadInput
from kuik.cluster.api import ApiError


@click.command()
@click.option("--keep", is_flag=True, help="Leave everything running until Ctrl-C, and print kubectl lines to try.")
def command(keep: bool) -> None:
    """Watch a pod survive its registry, on a real API server. It needs neither root nor Docker."""
    if not all(map(importlib.util.find_spec, ("rattler", "oras"))):
        raise BadInput("the demo needs its extra: install kuik again as `kuik[demo]`")
    if sys.platform != "linux":
        raise BadInput("the demo runs on Linux only: use a virtual machine or WSL")
    steps = Steps()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, steps.interrupt)
    try:
        if not programs.installed(programs.KUBERNETES):
            steps.step(f"Download the programs from conda-forge into {programs.cache_folder()}, once")
        with Sandbox(programs.install(programs.KUBERNETES)) as sandbox:
            cluster = Scenario(sandbox, steps).run()
            steps.step("The pod survived its registry")
            if keep:
                _keep_running(cluster, steps)
    except (programs.SandboxError, ApiError, OSError) as error:
        raise click.ClickException(str(error)) from error


def _keep_running(cluster: ControlPlane, steps: Steps) -> None:
    kubectl = shlex.quote(str(cluster.sandbox.programs / "kubectl"))
    steps.step("Everything keeps running until Ctrl-C. In another terminal:")
    steps.show(f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")
    for arguments in ("get kuik", "get imagemirror demo -o yaml", "get pod second -o yaml", "get events -A"):
        steps.show(f"{kubectl} {arguments}")
    steps.show(f"{shlex.quote(sys.executable)} -m kuik status")
    steps.show(f"tail -f {shlex.quote(str(cluster.sandbox.folder))}/*-reconciler.log")
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            signal.pause()
