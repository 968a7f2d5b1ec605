"""`kuik forwarder`. It runs on every node, so it imports little, and the kernel moves the bytes."""

import contextlib
import fcntl
import ipaddress
import os
import signal
import socket
import sys
import threading
import time

import click

from kuik.flags import read_address
from kuik.runtime.address import Address
from kuik.runtime.open_files import raise_file_limit

CONNECT_TIMEOUT = 10.0
# A registry pod that dies with its node closes no connection.
SILENCE_SECONDS = 30
PIPE_BYTES = 1024 * 1024
MAX_CONNECTIONS = 512
STACK_BYTES = 256 * 1024


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=30039, show_default=True, help="On 127.0.0.1.")
@click.option("--to", required=True, callback=read_address, metavar="IP:PORT", help="The registry's Service.")
def command(port: int, to: Address | None) -> None:
    """Pass a node's connections on to the bundled registry. It sees only TLS, and needs no token, Secret or DNS."""
    if to is None or not _is_ip(to.host or ""):
        # The kubelet leaves a variable as it is until it knows the Service, so the next start may work.
        raise click.BadParameter(
            f"{to} is no IP address and port: see that the registry's Service exists", param_hint="--to"
        )
    raise_file_limit()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        raise click.ClickException(f"cannot listen on 127.0.0.1:{port} ({error.strerror}): free that port") from error
    threading.stack_size(STACK_BYTES)
    slots = threading.Semaphore(MAX_CONNECTIONS)
    while slots.acquire():
        try:
            client, _ = listener.accept()
        except OSError:
            slots.release()
            time.sleep(0.1)
        else:
            threading.Thread(target=_forward, args=(client, to, slots), daemon=True).start()


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _forward(client: socket.socket, to: Address, slots: threading.Semaphore) -> None:
    try:
        with client, contextlib.suppress(OSError), socket.create_connection(to, CONNECT_TIMEOUT) as registry:
            registry.settimeout(None)
            for each in (client, registry):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _notice_silence(registry)
            requests = threading.Thread(target=_pass_on, args=(client, registry), daemon=True)
            requests.start()
            _pass_on(registry, client)
            requests.join()
    finally:
        slots.release()


def _notice_silence(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, SILENCE_SECONDS // 3)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, SILENCE_SECONDS // 6)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000)


def _pass_on(source: socket.socket, sink: socket.socket) -> None:
    """Moves bytes until one side ends, and then ends both: neither TLS nor HTTP goes on in one direction."""
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        for each in (source, sink):
            stack.callback(_shut_down, each)
        outlet, inlet = os.pipe()
        stack.callback(os.close, outlet)
        stack.callback(os.close, inlet)
        with contextlib.suppress(OSError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        while waiting := os.splice(source.fileno(), inlet, PIPE_BYTES):
            while waiting:
                waiting -= os.splice(outlet, sink.fileno(), waiting)


def _shut_down(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
