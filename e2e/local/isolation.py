"""Private network, mount, PID, UTS and cgroup namespaces: no packet leaves them, and no process outlives them."""

import contextlib
import os
import subprocess
from pathlib import Path

from kuik.cli.demo.processes import wait_until

CGROUPS = Path("/sys/fs/cgroup")
# `kubectl exec` needs the last.
CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids", "name=systemd")
# The kubelet would set these for the whole machine. It is shown files that have them already.
TUNABLES = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def _mount_point(controller):
    return CGROUPS / controller.removeprefix("name=")


def is_possible():
    return os.geteuid() == 0 and all(_mount_point(name).is_dir() for name in CONTROLLERS)


def run(command, environment):
    """Runs a command in new namespaces, and returns its exit status."""
    unshare = ["unshare", "--net", "--mount", "--pid", "--uts", "--cgroup", "--fork", "--kill-child", "--mount-proc"]
    # The shell is the first process inside, and so reaps the orphans that containers leave.
    shell = ["sh", "-c", '"$@"; exit $?', "-"]
    with _own_cgroups() as groups:

        def join():
            for group in groups:
                (group / "cgroup.procs").write_text("0")

        return subprocess.call([*unshare, *shell, *command], preexec_fn=join, env=environment)


@contextlib.contextmanager
def _own_cgroups():
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    current = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    groups = {(_mount_point(name) / current[name] / f"kuik-e2e-{os.getpid()}").resolve() for name in CONTROLLERS}
    for group in groups:
        group.mkdir()
        for inherited in ("cpuset.cpus", "cpuset.mems"):
            if (group / inherited).exists():
                (group / inherited).write_text((group.parent / inherited).read_text())

    def removed():
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    Path(folder).rmdir()
        return not any(group.exists() for group in groups)

    try:
        yield groups
    finally:
        wait_until("the cluster's cgroups are empty", removed)


def _mount(*arguments, inside=()):
    subprocess.run([*inside, "mount", *map(str, arguments)], check=True)


def hide_the_machines_cgroups():
    """Mounts the cluster's own cgroups over the machine's. Call it inside `run`."""
    _mount("-t", "tmpfs", "tmpfs", CGROUPS)
    for name in CONTROLLERS:
        _mount_point(name).mkdir()
        _mount("-t", "cgroup", "-o", name.replace("name=", "none,name="), "cgroup", _mount_point(name))


def hide_the_machines_tunables(sandbox, inside):
    """Mounts copies over the tunables in a node's /proc. `inside` is the command that enters the node."""
    for name, value in TUNABLES.items():
        _mount("--bind", sandbox.write(f"tunables/{name}", f"{value}\n"), f"/proc/sys/{name}", inside=inside)


def use_dns_server(sandbox, address):
    """Gives a DNS server to the suite, and to the nodes that boot from now on. Call it inside `run`."""
    _mount("--bind", sandbox.write("resolv.conf", f"nameserver {address}\n"), "/etc/resolv.conf")


def share_mounts_in(folder):
    """Lets the nodes that boot from now on see whatever is mounted in a folder later. Call it inside `run`."""
    _mount("--bind", "--make-shared", folder, folder)
