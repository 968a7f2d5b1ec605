"""The addresses of the local cluster, and the bridge that joins its nodes to the control plane's host."""

import subprocess

from tests.support.programs import program

HOST_ADDRESS = "10.0.0.1"
API_SERVICE_ADDRESS = "10.96.0.1"
DNS_SERVICE_ADDRESS = "10.96.0.10"
BRIDGE = "lan"


def node_address(number):
    return f"10.0.0.{10 + number}"


def mac_address(number):
    return f"02:00:00:00:00:{number:02x}"


def pod_subnet(number):
    return f"10.244.{number}.0/24"


def pod_gateway(number):
    return f"10.244.{number}.1"


def ip(*steps, inside=()):
    """Runs `ip` once for each step. `inside` is the command that enters a node."""
    for step in steps:
        subprocess.run([*inside, program("busybox"), "ip", *step.split()], check=True)


def bridge_steps(name, address, number):
    """The steps that make a bridge. Without a fixed MAC address it takes a port's, and loses it with that port."""
    return (
        f"link add name {name} type bridge",
        f"link set dev {name} address {mac_address(number)}",
        f"addr add {address}/24 dev {name}",
        f"link set {name} up",
    )
