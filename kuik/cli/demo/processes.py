"""Child processes on loopback, none of which outlives the sandbox."""

import ctypes
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

from kuik.cli.demo.programs import SandboxError

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)
_reservations: list[socket.socket] = []
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    """Picks a free port below the range of outgoing connections, and reserves it against other sandboxes."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0kuik-port-{port}")
            with socket.socket() as listener:
                # A child that another thread starts just now holds this socket until its `exec`.
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port


def wait_until(what: str, condition: Callable[[], T | None], timeout: float = 60, pause: float = 0.05) -> T:
    started = time.monotonic()
    while not (result := condition()):
        if (waited := time.monotonic() - started) > timeout:
            raise SandboxError(f"gave up after {timeout:.0f}s of waiting until {what}")
        time.sleep(min(0.002 + waited / 4, pause))  # Most waits are short.
    return result


def is_listening(port: int, address: str = LOOPBACK) -> bool:
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0


def fetch(url: str) -> str | None:
    """Returns the body at a URL, or None unless the answer is a success."""
    try:
        with _direct.open(url, timeout=5) as response:
            return str(response.read().decode())
    except OSError:
        return None


class ChildProcess:
    """A program that runs in a sandbox, with the file that it logs to."""

    def __init__(self, name: str, popen: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.popen = popen
        self.log = log

    def wait_until(self, what: str, condition: Callable[[], T | None], timeout: float = 90) -> T:
        """Waits for a condition. If the process ends, it gives up at once, with the end of the log."""

        def while_running() -> T | None:
            if self.popen.poll() is not None:
                last = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
                raise SandboxError(f"{self.name} ended with status {self.popen.returncode}:\n{last}")
            return condition()

        return wait_until(f"{self.name} {what}", while_running, timeout)

    def stop(self, number: int = signal.SIGKILL) -> int:
        self.popen.send_signal(number)
        return self.popen.wait(60)


class Sandbox:
    """A temporary folder and the programs that run in it. Leaving the context kills them and removes it."""

    def __init__(self, programs: Path) -> None:
        self.programs = programs
        self.folder = Path(tempfile.mkdtemp(prefix="kuik-"))
        self.children: list[ChildProcess] = []
        # All traffic stays on loopback, and the user's own logins stay out of it.
        self.environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.environment["DOCKER_CONFIG"] = str(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children:
            child.popen.kill()
        for child in self.children:
            child.popen.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def write(self, name: str, content: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        return path

    def start(
        self, name: str, program: str | Path, *arguments: object, environment: Mapping[str, str] = {}
    ) -> ChildProcess:
        log = self.folder / f"{len(self.children)}-{name}.log"
        with log.open("wb") as output:
            popen = subprocess.Popen(
                [self.programs / program, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=self.environment | dict(environment),
                start_new_session=True,
                # Even a `kill -9` of the parent leaves nothing running.
                preexec_fn=lambda: _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        self.children.append(ChildProcess(name, popen, log))
        return self.children[-1]

    def run(self, program: str | Path, *arguments: object, stdin: str = "") -> str:
        command = [str(self.programs / program), *map(str, arguments)]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=self.environment, timeout=180)
        if result.returncode:
            raise SandboxError(f"{Path(program).name} failed: {result.stderr.strip()}")
        return result.stdout.strip()
