"""Replaces nodes when the suite asks for it.

A node's programs end with the thread that started them, so a command of the suite cannot boot one. It sends the
node's name to the cluster's process instead.
"""

import os
import select
import traceback
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from kuik.cli.demo.processes import LOOPBACK
from tests.support.programs import program


def await_registration(cluster, node):
    node.kubelet.wait_until("has registered", lambda: cluster.answers(f"/api/v1/nodes/{node.name}"))


class ReplacementServer(HTTPServer):
    """Listens on loopback for the names of nodes, and answers once empty nodes have taken their place."""

    def __init__(self, cluster, nodes):
        super().__init__((LOOPBACK, 0), _Handler)
        self.cluster = cluster
        self.nodes = {node.name: node for node in nodes}
        self.command = f"{program('busybox')} wget -q -O - --post-data NODE http://{LOOPBACK}:{self.server_port}/"

    def serve_during(self, process):
        """Answers requests in the calling thread until a process ends, and returns its exit status."""
        with os.fdopen(os.pidfd_open(process.pid)) as ended:
            while ended not in select.select([self, ended], [], [])[0]:
                self.handle_request()
        return process.wait()

    def replace(self, nodes):
        for node in nodes:
            node.destroy()
        # The Nodes go first, so that the pods' successors are not scheduled to them.
        self.cluster.kubectl("delete", "node", *(node.name for node in nodes), "--ignore-not-found")
        for node in nodes:
            on_the_node = f"--field-selector=spec.nodeName={node.name}"
            self.cluster.kubectl("delete", "pods", "--all-namespaces", on_the_node, "--force", "--wait=false")
        for node in nodes:
            node.boot()
        for node in nodes:
            await_registration(self.cluster, node)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        names = self.rfile.read(int(self.headers["Content-Length"])).decode().split(",")
        if not self.server.nodes.keys() >= set(names):
            self.send_error(HTTPStatus.NOT_FOUND, f"The nodes are {', '.join(self.server.nodes)}")
            return
        try:
            self.server.replace([self.server.nodes[name] for name in names])
        except Exception:
            traceback.print_exc()
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, f"Could not replace {names}")
        else:
            self.send_response(HTTPStatus.OK)
            self.end_headers()

    def log_message(self, *_):
        """Keeps requests out of the suite's output."""
