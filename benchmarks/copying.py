"""Copies between two distribution registries on loopback. Each run gets an empty destination."""

import shutil

from benchmarks.measuring import KUIK, run_measured
from tests.support import images
from tests.support.programs import program
from tests.support.registries import Distribution


def _compare(sandbox, title, layer_sizes, rounds):
    oras = program("oras")
    tools = {
        "kuik": lambda source, target: [KUIK, "copy", source, target],
        "crane": lambda source, target: [program("crane"), "copy", source, target],
        "skopeo": lambda source, target: [
            *(
                program("skopeo"),
                "--insecure-policy",
                "copy",
                "--all",
                "--src-tls-verify=false",
                "--dest-tls-verify=false",
            ),
            *(f"docker://{source}", f"docker://{target}"),
        ],
        "oras": lambda source, target: [oras, "cp", "--from-plain-http", "--to-plain-http", source, target],
    }
    source = Distribution(sandbox)
    expected = source.remote.push(
        "app:1", images.image(*(images.layer(size, compression=0) for size in layer_sizes))
    ).digest
    seconds, memory = {name: [] for name in tools}, {name: [] for name in tools}
    for _ in range(rounds):
        for name, command in tools.items():
            target = Distribution(sandbox)
            took, peak = run_measured(command(f"{source.host}/app:1", f"{target.host}/app:1"), sandbox.environment)
            assert target.remote.digest("app", "1") == expected
            seconds[name].append(took)
            memory[name].append(peak)
            target.child.stop()
            shutil.rmtree(target.config.parent)
    return [(f"{title}: seconds", seconds), (f"{title}: peak RSS in MB", memory)]


def large_image(sandbox, tiny):
    return _compare(sandbox, "Copy a 1 GiB image of 8 layers", [2**10 if tiny else 2**27] * 8, 1 if tiny else 3)


def large_layer(sandbox, tiny):
    return _compare(sandbox, "Copy one 2 GiB layer", [2**10 if tiny else 2**31], 1)
