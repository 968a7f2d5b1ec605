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
    """Listens on loopback for the name of a node, and answers once an empty node has taken its place."""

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

    def replace(self, node):
        node.destroy()
        # The Node goes first, so that the pods' successors are not scheduled to it.
        self.cluster.kubectl("delete", "node", node.name, "--ignore-not-found")
        on_the_node = f"--field-selector=spec.nodeName={node.name}"
        self.cluster.kubectl("delete", "pods", "--all-namespaces", on_the_node, "--force", "--wait=false")
        node.boot()
        await_registration(self.cluster, node)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        name = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if name not in self.server.nodes:
            self.send_error(HTTPStatus.NOT_FOUND, f"The nodes are {', '.join(self.server.nodes)}")
            return
        try:
            self.server.replace(self.server.nodes[name])
        except Exception:
            traceback.print_exc()
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, f"Could not replace {name}")
        else:
            self.send_response(HTTPStatus.OK)
            self.end_headers()

    def log_message(self, *_):
        """Keeps requests out of the suite's output."""
