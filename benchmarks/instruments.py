"""The load generator and the relay, which are in Go so that they are not what is measured."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

from kuik.cli.demo import programs
from kuik.cli.demo.processes import free_port, is_listening

ROUND_TRIP = 0.030


@cache
def go_tool():
    go, binary = programs.install(("go-nocgo >=1.25",)) / "go", programs.cache_folder() / "benchmark-tool"
    settings = {
        "CGO_ENABLED": "0",
        "GOTOOLCHAIN": "local",
        "GOTELEMETRY": "off",
        "GOCACHE": str(programs.cache_folder() / "go"),
    }
    subprocess.run(
        [go, "build", "-o", binary, Path(__file__).with_name("tools") / "main.go"],
        check=True,
        env=os.environ | settings,
    )
    return binary


def load(lab, requests, *, count=None, clients=16, expect="", token="", cpus=None, ca=""):
    """`requests` are (method, URL, body). Returns the rate, and each request's seconds."""
    job = {
        "Requests": [
            {"Method": method, "URL": url, "Body": json.dumps(body) if body else ""} for method, url, body in requests
        ],
        "CA": ca or lab.ca.certificate,
        "Token": token,
        "Expect": expect,
        "Count": count or len(requests),
        "Clients": clients,
    }
    pin = (lambda: os.sched_setaffinity(0, cpus)) if cpus else None
    result = json.loads(subprocess.check_output([go_tool(), "load"], input=json.dumps(job).encode(), preexec_fn=pin))
    return result["rate"], result["latencies"]


class Relay:
    """A server as if it were 30 ms away."""

    def __init__(self, sandbox, target, address="127.0.0.1"):
        port = self.port = free_port()
        self.host = f"{address}:{port}"
        self.child = sandbox.start("relay", go_tool(), "relay", self.host, target, round(ROUND_TRIP * 1000))
        self.child.wait_until("listens", lambda: is_listening(port, address))

    def connections(self):
        return len(self.child.log.read_text().splitlines())
