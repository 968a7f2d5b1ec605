import socket

from kuik.cli.demo.processes import LOOPBACK, free_port


def test_a_port_is_free_although_a_process_that_starts_meanwhile_holds_the_probe(monkeypatch):
    def bind_and_inherit(probe, address):
        bind(probe, address)
        inherited.append(probe.dup())

    bind, inherited = socket.socket.bind, []
    with monkeypatch.context() as patched:
        patched.setattr(socket.socket, "bind", bind_and_inherit)
        port = free_port()
    with socket.create_server((LOOPBACK, port)) as server:
        assert server.getsockname() == inherited[-1].getsockname()
    for each in inherited:
        each.close()
