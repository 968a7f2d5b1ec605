"""Many clients of a server that a test has started, and a cap on that server's memory. All are on loopback."""

import asyncio
import contextlib
import resource
import socket
import ssl

import psutil

from kuik.runtime.open_files import raise_file_limit
from kuik.store.connections import MAX_HEADER_BYTES, MAX_HEADERS
from tests.chaos.gates import on_loop


def cap_memory(pid, mebibytes):
    """Past the cap, allocations fail in a process and its children. It counts what they reserve, which exceeds RSS."""
    for process in (psutil.Process(pid), *psutil.Process(pid).children()):
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (mebibytes * 2**20,) * 2)


def request_head(line, *headers):
    return "".join(f"{each}\r\n" for each in (f"{line} HTTP/1.1", "Host: registry", *headers, "")).encode()


def long_headers():
    """As many as the door takes beside `Host`, each as long as it may be."""
    return [f"X-{number}: {'a' * (MAX_HEADER_BYTES - 16)}" for number in range(MAX_HEADERS - 3)]


class Crowd(contextlib.AbstractContextManager):
    """Connections from one address that each send the same bytes, and then neither send nor read."""

    def __init__(self, port, count, message=b"", *, source="127.0.0.2", ca=None):
        """Without a CA, they do not even begin a TLS handshake."""
        raise_file_limit()
        self._tls = ca and ssl.create_default_context(cafile=ca)
        self._sockets = [self._connect(port, source) for _ in range(count)]
        self._streams = []
        self._tasks = on_loop(self._start(message)) if ca else []

    @staticmethod
    def _connect(port, source):
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.bind((source, 0))
        client.connect(("127.0.0.1", port))
        return client

    async def _start(self, message):
        return [asyncio.create_task(self._send(each.dup(), message)) for each in self._sockets]

    async def _send(self, client, message):
        with contextlib.suppress(OSError):
            options = {"ssl": self._tls, "server_hostname": "127.0.0.1", "ssl_handshake_timeout": 600, "limit": 1024}
            reader, writer = await asyncio.open_connection(sock=client, **options)
            writer.write(message)
            self._streams.append((reader, writer))

    @property
    def served(self):
        """How many have got through the handshake."""
        return len(self._streams)

    def first_answer(self, timeout):
        async def read():
            async with asyncio.timeout(timeout):
                return await self._streams[0][0].read(1024)

        return on_loop(read())

    def __exit__(self, *_):
        async def close():
            for task in self._tasks:
                task.cancel()
            for _, writer in self._streams:
                writer.transport.abort()

        on_loop(close())
        for each in self._sockets:
            each.close()


def connections_from(pid, source="127.0.0.2"):
    """How many connections from an address a process has open."""
    return sum(bool(each.raddr) and each.raddr.ip == source for each in psutil.Process(pid).net_connections("tcp"))
