import signal
import socket
import sys

import psutil

from kuik.cli.demo.processes import free_port, is_listening, wait_until
from tests.support import images
from tests.support.bundled import pulls
from tests.support.commands import kuik
from tests.support.images import Remote


def test_it_passes_bytes_on_from_loopback_alone_and_outlives_the_registry(sandbox, distribution):
    port = free_port()
    flags = (f"--port={port}", f"--to=[127.0.0.1]:{distribution.port}")
    forwarder = sandbox.start("forwarder", sys.executable, "-m", "kuik", "forwarder", *flags)
    forwarder.wait_until("listens", lambda: is_listening(port))
    remote = Remote(f"http://127.0.0.1:{port}")
    built = remote.push("app:1", images.image(images.layer(5_000_000, compression=0)))
    assert pulls(remote, "app:1", built)
    assert not is_listening(port, "127.0.0.2")

    distribution.child.stop()
    with socket.create_connection(("127.0.0.1", port)) as client:
        assert client.recv(1) == b""
    wait_until("it has closed every connection", lambda: psutil.Process(forwarder.popen.pid).num_threads() == 1)
    assert psutil.Process(forwarder.popen.pid).num_fds() == 4
    distribution.start()
    assert pulls(remote, "app:1", built)
    assert forwarder.stop(signal.SIGTERM) == 0


def test_a_variable_that_the_kubelet_has_not_filled_in_is_named():
    result = kuik("forwarder", "--to=[$(KUIK_REGISTRY_SERVICE_HOST)]:5000")
    assert result.code == 2
    assert "see that the registry's Service exists" in result.err
