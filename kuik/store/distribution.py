"""Runs the program `docker-registry`: its server, on a unix socket that only the door knows, and its collector."""

import asyncio
import contextlib
import ctypes
import json
import os
import re
import signal
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kuik.documents.text import printable
from kuik.runtime.logs import Logger
from kuik.store.errors import Unavailable

PROGRAM = "docker-registry"
_MARKED_MANIFEST = re.compile(r"(\S+): marking manifest (\S+)")
# It takes any variable that starts with REGISTRY_ for a setting, and panics on AWS_CA_BUNDLE.
_PASSED_ON = re.compile(
    r"PATH|SSL_CERT_(FILE|DIR)|(HTTPS?|NO)_PROXY|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|EC2_METADATA_DISABLED)",
    re.IGNORECASE,
)
MAX_LINE_BYTES = 16 * 1024 * 1024
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)

log = Logger("distribution")


class Bucket(NamedTuple):
    """A bucket of S3, or of a service like it."""

    name: str
    region: str
    endpoint: str = ""


def settings_for(storage: Path | Bucket, socket: Path, *, is_writer: bool) -> dict[str, Any]:
    """Returns distribution's config. It has no cache of descriptors, which would outlive deleted blobs."""
    if isinstance(storage, Path):
        driver: dict[str, Any] = {"filesystem": {"rootdirectory": str(storage)}}
    else:
        is_plain = storage.endpoint.startswith("http://")
        place = {"bucket": storage.name, "region": storage.region, "regionendpoint": storage.endpoint}
        driver = {"s3": place | {"secure": not is_plain}}
    maintenance = {
        "readonly": {"enabled": not is_writer},
        "uploadpurging": {"enabled": is_writer, "age": "24h", "interval": "6h", "dryrun": False},
    }
    return {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        # A redirect would send nodes to storage that they may not reach.
        "storage": driver | {"delete": {"enabled": True}, "redirect": {"disable": True}, "maintenance": maintenance},
        "http": {"net": "unix", "addr": str(socket), "relativeurls": True},
        # This only lets layers name a URL. It still refuses a manifest whose parts it lacks.
        "validation": {"disabled": True},
    }


def _log_unless_routine(line: str) -> None:
    """distribution logs each 404 as an error. The door logs the answers that are one."""
    if line and "response completed with error" not in line:
        log.warning("distribution says", error=printable(line))


class Distribution:
    """Starts distribution's processes, none of which outlives this one."""

    def __init__(self, program: str, folder: Path, storage: Path | Bucket, *, is_writer: bool) -> None:
        """`folder` is for its config and its socket."""
        self.socket = folder / "socket"
        self.locks: Sequence[int] = ()
        """File descriptors that each process inherits, so that a lock lasts until the last of them has ended."""
        self._program = program
        self._config = folder / "config.json"
        self._config.write_text(json.dumps(settings_for(storage, self.socket, is_writer=is_writer)))

    async def serve(self) -> None:
        """Runs the server. Raises Unavailable when it ends."""
        self.socket.unlink(missing_ok=True)
        await self._run("serve", on_line=_log_unless_routine)
        raise Unavailable("distribution has stopped")

    async def list_manifests(self) -> dict[str, set[str]]:
        """Lists the manifests of each repository, tagged or not. Its API cannot."""
        manifests: dict[str, set[str]] = {}

        def note(line: str) -> None:
            if marked := _MARKED_MANIFEST.match(line):
                manifests.setdefault(marked[1], set()).add(marked[2])

        await self._run("garbage-collect", "--dry-run", on_line=note)
        return manifests

    async def delete_unused_blobs(self) -> None:
        # --delete-untagged would take the children of every index too.
        await self._run("garbage-collect", on_line=lambda _: None)

    async def _run(self, *arguments: str, on_line: Callable[[str], None]) -> None:
        last_lines: deque[str] = deque(maxlen=1)
        async with self._started(*arguments) as child:
            assert child.stdout is not None
            async for output in child.stdout:
                last_lines.append(output.decode(errors="replace").strip())
                on_line(last_lines[-1])
            if status := await child.wait():
                raise Unavailable(f"`{PROGRAM} {arguments[0]}` ended with {status}: {printable(''.join(last_lines))}")

    @contextlib.asynccontextmanager
    async def _started(self, *arguments: str) -> AsyncIterator[asyncio.subprocess.Process]:
        child = await asyncio.create_subprocess_exec(
            self._program,
            *arguments,
            self._config,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            limit=MAX_LINE_BYTES,
            env={name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)},
            pass_fds=self.locks,
            preexec_fn=lambda: _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
