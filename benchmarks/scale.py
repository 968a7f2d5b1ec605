"""The reconciler and the syncer with 15,000 pods on the real API server, and with 150,000 from a replay server."""

import collections
import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

from benchmarks import population
from benchmarks.instruments import load
from benchmarks.measuring import timed
from kuik.cli.demo.processes import fetch, free_port, is_listening, wait_until
from tests.support.lab import Lab, metric, path_of
from tests.support.objects import pull_secret
from tests.support.registries import Crane

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "fe57d7b"


def resident_kib(process):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.child.popen.pid}/status").read_text())[1])


def peak_mib(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.child.popen.pid}/status").read_text())[1]) / 1024


def cpu_seconds(process):
    fields = Path(f"/proc/{process.child.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def await_idle(processes):
    def is_idle():
        before = sum(map(cpu_seconds, processes))
        time.sleep(1)
        return sum(map(cpu_seconds, processes)) - before < 0.05

    wait_until("the processes are idle", is_idle, timeout=600)


def writes(lab):
    counts = collections.Counter()
    for line in lab.request("GET", "/metrics").decode().splitlines():
        found = re.match(
            r'apiserver_request_total.*resource="(image\w+|secrets|events)".*verb="(?:POST|PUT|PATCH|APPLY)".* (.*)',
            line,
        )
        if found:
            counts[found[1]] += int(float(found[2]))
    return counts


def await_no_secret_writes(lab):
    """A new leader of the syncer visits every namespace once."""

    def is_quiet():
        before = writes(lab)["secrets"]
        time.sleep(2)
        return writes(lab)["secrets"] == before

    wait_until("the syncer's sweep has ended", is_quiet, timeout=600)


class HealthWatch(threading.Thread):
    def __init__(self, processes):
        super().__init__(daemon=True)
        self.processes, self.slowest, self.done = processes, 0.0, threading.Event()

    def run(self):
        while not self.done.wait(0.1):
            for process in self.processes:
                self.slowest = max(self.slowest, timed(lambda process=process: fetch(f"{process.health_url}/healthz")))


def start(lab, kubeconfig, environment=None):
    return {
        name: lab.spawn(name, "--log-level=info", "--leader-elect", kubeconfig=kubeconfig, environment=environment)
        for name in ("reconciler", "secret-syncer")
    }


def stop(processes):
    for process in processes.values():
        process.child.stop(15)


def await_counted(processes, count):
    for process in processes.values():
        process.wait_until_ready()
    wait_until(
        "every pod is counted",
        lambda: all(
            metric(processes["reconciler"], "kuik_routing_pods_tracked", kind=kind) == count
            for kind in ("ImageAlternative", "ImageMirror")
        ),
        timeout=600,
        pause=0.25,
    )


def measure(lab, kubeconfig, count, empty, churn, relist, tiny):
    figures, started = {}, time.monotonic()
    processes = start(lab, kubeconfig)
    health = HealthWatch(processes.values())
    health.start()
    await_counted(processes, count)
    figures["Until every pod is counted: seconds", "both"] = time.monotonic() - started
    await_no_secret_writes(lab)
    await_idle(processes.values())
    before = {name: cpu_seconds(process) for name, process in processes.items()}
    events = churn()
    await_idle(processes.values())
    for name, process in processes.items():
        figures["CPU per pod event: milliseconds", name] = (cpu_seconds(process) - before[name]) * 1000 / events
    relist()
    await_idle(processes.values())
    before, written, seconds = (
        {name: cpu_seconds(process) for name, process in processes.items()},
        writes(lab),
        1 if tiny else 20,
    )
    time.sleep(seconds)
    print(
        f"\nAPI writes other than Leases in {seconds} quiet seconds, with {count} pods: {dict(writes(lab) - written)}"
    )
    for name, process in processes.items():
        figures["CPU when quiet: percent of a core", name] = (cpu_seconds(process) - before[name]) * 100 / seconds
        figures["RSS: MiB", name] = resident_kib(process) / 1024
        figures["RSS above that without pods: KiB per pod", name] = (resident_kib(process) - empty[name]) / count
    health.done.set()
    health.join()
    figures["Slowest /healthz: seconds", "both"] = health.slowest
    stop(processes)
    return figures


def send(lab, method, items):
    paths = [path_of(each) + (f"/{each['metadata']['name']}" if method == "DELETE" else "") for each in items]
    requests = [
        (method, lab.url + path, each if method == "POST" else None) for path, each in zip(paths, items, strict=True)
    ]
    load(lab, requests, token=lab.token)


def cluster_without_pods(sandbox):
    lab = Lab(sandbox)
    destination = Crane(sandbox)
    lab.config.write_text("registries: {default: {copy: {interval: 1h}}}")
    for number in range(population.NAMESPACES):
        lab.namespace(f"n{number}", team=str(number % population.TEAMS))
    send(lab, "POST", [*population.resources(destination.host), pull_secret("reader", {destination.host: "x"})])
    return lab


def start_replay(lab, count):
    """Starts the server that adds pods to the real one. Returns its URL."""
    marks = {name: f"zz-{name}-zz" for name in population.pod_fields(0)}
    marked = population.pod_of(marks)
    lab.namespace("zz-namespace-zz")
    template = lab.sandbox.write(
        "pod.json", json.dumps(population.with_status(lab.create(marked), marks), separators=(",", ":"))
    )
    lab.delete(marked)
    port = free_port()
    arguments = ("-m", "benchmarks.replay", port, lab.url, lab.certificates, template, count)
    replay = lab.sandbox.start("replay", sys.executable, *arguments, environment={"PYTHONPATH": str(ROOT)})
    replay.wait_until("listens", lambda: is_listening(port))
    return f"https://127.0.0.1:{port}"


def install_release(sandbox, commit):
    """Installs an earlier commit with the libraries that it pinned. Returns the variables that run it."""
    source = sandbox.folder / commit
    source.mkdir()
    subprocess.run(["tar", "-xC", source], input=subprocess.check_output(["git", "archive", commit]), check=True)
    install = (
        "install",
        "-q",
        "--disable-pip-version-check",
        "-t",
        source / "site",
        "-c",
        source / "requirements.lock",
    )
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True, capture_output=True)
    return {"PYTHONPATH": str(source / "site")}


def start_up(sandbox, tiny):
    """The earlier release is left out of a tiny run, which must work without Git's history."""
    lab = cluster_without_pods(sandbox)
    count = 200 if tiny else 150_000
    kubeconfig = lab.write_kubeconfig("replay", lab.token, start_replay(lab, count))
    versions = {"kuik": {}} if tiny else {FIRST_RELEASE: install_release(sandbox, FIRST_RELEASE), "kuik": {}}
    seconds = collections.defaultdict(list)
    cpu = {name: collections.defaultdict(list) for name in ("reconciler", "secret-syncer")}
    for version, environment in [*versions.items()] * (1 if tiny else 3):
        started = time.monotonic()
        processes = start(lab, kubeconfig, environment)
        await_counted(processes, count)
        seconds[version].append(time.monotonic() - started)
        for name, process in processes.items():
            cpu[name][version].append(cpu_seconds(process))
        stop(processes)
    yield f"From the start until {count} pods are counted: seconds", seconds
    for name, figures in cpu.items():
        yield f"The {name}'s CPU until then: seconds", figures


def many_pods(sandbox, tiny):
    lab = cluster_without_pods(sandbox)
    small, large, churned = (20, 200, 5) if tiny else (15_000, 150_000, 1500)

    def pods(numbers):
        return [population.pod_of(population.pod_fields(number)) for number in numbers]

    idle = {name: process.wait_until_ready() for name, process in start(lab, lab.kubeconfig).items()}
    empty = {name: resident_kib(process) for name, process in idle.items()}
    stop(idle)
    replay = start_replay(lab, large)

    def ask_replay(path):
        load(lab, [("GET", f"{replay}/{path}", None)])
        return 2 * churned

    def churn_for_real():
        for method in ("POST", "DELETE"):
            send(lab, method, pods(range(small, small + churned)))
        return 2 * churned

    kubeconfig = lab.write_kubeconfig("replay", lab.token, replay)
    replayed = measure(
        lab,
        kubeconfig,
        large,
        empty,
        lambda: ask_replay(f"churn?pods={churned}&rate=400"),
        lambda: ask_replay("expire"),
        tiny,
    )
    send(lab, "POST", pods(range(small)))
    runs = {small: measure(lab, lab.kubeconfig, small, empty, churn_for_real, lambda: None, tiny), large: replayed}
    for title in dict.fromkeys(title for title, _ in replayed):
        yield (
            title,
            {
                f"{who}, {count} pods": [figures[each, who]]
                for each, who in replayed
                if each == title
                for count, figures in runs.items()
            },
        )
