"""Builds the Dockerfile with buildah, through `make image`.

No public registry is asked, so the base image is a stand-in of the same name: conda-forge's Python on a
minimal Debian.
"""

import contextlib
import hashlib
import inspect
import io
import os
import re
import resource
import shlex
import ssl
import subprocess
import tarfile
from pathlib import Path

from kuik.cli.demo import programs
from tests.support.programs import DEBIAN_KEYS, debian_archive, program

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
LIMITS = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
# The release that the real base image is made of.
DEBIAN_SUITE = "trixie"
VARIABLES = (
    "PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
    f"SSL_CERT_FILE={CERTIFICATES}",
    f"PIP_CERT={CERTIFICATES}",
)
SCRIPTS = {
    # conda's own `pip` names the folder that it was installed in.
    "usr/local/bin/pip": b'#!/bin/sh\nexec python -m pip "$@"\n',
    # As in the real base, a package must not start its service when it is installed.
    "usr/sbin/policy-rc.d": b"#!/bin/sh\nexit 101\n",
}


@contextlib.contextmanager
def built(folder, source=Path()):
    """Gives the folder of the image, in the OCI layout, and a BUILDER for make, which has it cached meanwhile."""
    dockerfile = (source / "Dockerfile").read_text()
    base, version = re.search(r"^FROM (\S+:(3\.\d+)\S*)", dockerfile, re.MULTILINE).groups()
    # A stand-in that was made in another way has the same name, so each recipe gets a store of its own.
    recipe = repr((base, DEBIAN_SUITE, VARIABLES, SCRIPTS, *map(inspect.getsource, (_stand_in, _without_bytecode))))
    storage = programs.cache_folder() / f"images-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    builder = _write_builder(folder / "builder", storage)

    def buildah(*arguments):
        return subprocess.check_output([builder, *map(str, arguments)], text=True).strip()

    if base not in buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        container = buildah("from", "scratch")
        buildah("add", "--quiet", container, _stand_in(folder / "base.tar", version), "/")
        buildah("config", *(f"--env={each}" for each in VARIABLES), container)
        buildah("commit", "--rm", container, base)
    name = f"localhost/kuik:{os.getpid()}"
    make = ["make", "-s", "-C", source, "-f", Path("Makefile").absolute(), "image"]
    subprocess.run([*make, f"BUILDER={builder}", f"IMAGE={name}"], check=True)
    buildah("push", name, f"oci:{folder / 'image'}")
    image_id = buildah("images", "--quiet", name)
    try:
        yield folder / "image", builder
    finally:
        buildah("rmi", "--force", image_id)


def build_commit(folder, commit):
    """Builds the image of a commit of this repository. Returns the folders of the image and of its source."""
    source = folder / "source"
    source.mkdir(parents=True)
    subprocess.run(["tar", "-xC", source], input=subprocess.check_output(["git", "archive", commit]), check=True)
    with built(folder, source) as (layout, _):
        return layout, source


def _write_builder(script, storage):
    """Writes a script that runs buildah with the flags that each of its commands needs here, and returns its path."""
    prefix = program("buildah").parents[1]
    common = [f"--signature-policy={prefix}/etc/containers/policy.json", "--quiet"]
    # buildah would raise these limits, which a container or a small machine does not allow.
    limits = [f"--ulimit={each}={resource.getrlimit(limit)[1]}" for each, limit in LIMITS.items()]
    flags = {
        "build": [*common, *limits, "--layers", "--pull=never", "--isolation=chroot"],
        "commit": common,
        "push": [*common, "--compression-level=1", "--tls-verify=false"],
    }
    buildah = [
        str(program("buildah")),
        f"--root={storage}/root",
        f"--runroot={storage}/run",
        "--storage-driver=overlay",
    ]
    lines = [
        "#!/bin/sh",
        # A build in a chroot sets up no network, but buildah does not start without the program that would.
        f"export CONTAINERS_HELPER_BINARY_DIR={shlex.quote(str(program('netavark').parent))}",
        "command=$1; shift",
        *(f'[ "$command" = {command} ] && set -- {shlex.join(each)} "$@"' for command, each in flags.items()),
        f'exec {shlex.join(buildah)} "$command" "$@"',
    ]
    script.write_text("\n".join(lines))
    script.chmod(0o755)
    return script


def _without_bytecode(member):
    """The real base image has none."""
    return None if member.name.endswith(("/__pycache__", ".pyc")) else member


def _stand_in(target, version):
    """Writes the base image's files to a tar archive, and returns its path."""
    # In a namespace of its own, a run that is interrupted leaves no mounts behind.
    bootstrap = ["unshare", "--mount", program("mmdebstrap"), "--quiet", "--mode=root", "--variant=apt"]
    options = [f"--keyring={DEBIAN_KEYS}", '--aptopt=Acquire::Retries "3"', '--aptopt=Acquire::Languages "none"']
    source = f"deb {debian_archive()} {DEBIAN_SUITE} main"
    subprocess.run([*bootstrap, *options, DEBIAN_SUITE, target, source], check=True)
    python = programs.install((f"python {version}.*", "pip", "libstdcxx")).parent
    with tarfile.open(target, "a") as archive:
        for part in ("bin", "lib"):
            archive.add(python / part, f"usr/local/{part}", filter=_without_bytecode)
        archive.add(Path(ssl.get_default_verify_paths().cafile or CERTIFICATES).resolve(), CERTIFICATES)
        for path, content in SCRIPTS.items():
            script = tarfile.TarInfo(path)
            script.size = len(content)
            script.mode = 0o755
            archive.addfile(script, io.BytesIO(content))
    return target
