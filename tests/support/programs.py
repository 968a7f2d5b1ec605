"""The programs that the tests run. `python -m tests.support.programs` fetches them, without root where it can."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kuik.cli.demo import programs

CONDA = {
    programs.KUBERNETES: (
        "kube-apiserver",
        "kube-controller-manager",
        "kubelet",
        "kube-proxy",
        "kubectl",
        "etcd",
        "crane",
    ),
    ("kubernetes-server 1.30.*", "etcd 3.*"): ("kube-apiserver@1.30",),
    ("kubernetes-helm 4.*",): ("helm@4",),
    ("kubernetes-helm 3.*",): ("helm@3",),
    ("prometheus", "actionlint"): ("prometheus", "actionlint"),
    ("skopeo", "oras"): ("skopeo", "oras"),
    ("libfaketime",): ("faketime",),
    ("cosign",): ("cosign",),
    ("kustomize",): ("kustomize",),
    ("seaweedfs",): ("weed",),
}
# Only a local cluster of `make e2e` needs these, and fetches them itself.
NODE_CONDA = {("buildah",): ("buildah",), ("coredns",): ("coredns",)}
# conda-forge has none of these. They are unpacked into the cache, so no service is installed.
DEBIAN = {
    "docker-registry": "docker-registry",
    "tinyproxy": "tinyproxy-bin",
    "promtool": "prometheus",
    "ctr": "containerd",
}
NODE = {
    "nft": "nftables",
    "xtables-nft-multi": "iptables",
    "mmdebstrap": "mmdebstrap",
    "netavark": "netavark",
    "runc": "runc",
    "bridge": "containernetworking-plugins",
    "busybox": "busybox-static",
}
NFT_LIBRARIES = ("libnftables1", "libnftnl11", "libmnl0", "libxtables12", "libjansson4", "libedit2")
# The Debian release that has each version of containerd.
CONTAINERD_SUITES = {"2": "sid", "1.7": "trixie", "1.6": "bookworm"}
DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
UNPACKED = programs.cache_folder() / "debian"


def find(name):
    for packages, names in (CONDA | NODE_CONDA).items():
        if name in names:
            folder = programs.installed(packages)
            return folder / name.partition("@")[0] if folder else None
    folders = [f"{UNPACKED}/{each}" for each in ("usr/bin", "usr/sbin", "bin", "usr/lib/cni", "usr/lib/podman")]
    found = shutil.which(name, path=os.pathsep.join(folders if name in NODE else [*folders, os.environ["PATH"]]))
    return Path(found) if found else None


def program(name):
    if path := find(name):
        return path
    message = f"{name} is missing: run `make programs`"
    if name in DEBIAN:
        message += f", or install it as Debian's package {DEBIAN[name]} does"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def debian_libraries():
    """The LD_LIBRARY_PATH of the unpacked programs."""
    return os.pathsep.join(map(str, UNPACKED.glob("**/lib/*-linux-gnu")))


def iptables_extensions():
    """The XTABLES_LIBDIR of the unpacked iptables."""
    return str(next(UNPACKED.glob("usr/lib/*-linux-gnu/xtables")))


def fetch_from_debian(packages, target=UNPACKED, suite=""):
    """Unpacks packages of this machine's release, or of another one."""
    with tempfile.TemporaryDirectory() as folder:
        # Package lists of its own need no root, and exist on a machine that never ran `apt-get update`.
        Path(folder, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        apt += ["-o", "APT::Sandbox::User=root", "-o", "Acquire::Retries=3"]
        if suite:
            Path(folder, "sources.list").write_text(f"deb [signed-by={DEBIAN_KEYS}] {debian_archive()} {suite} main\n")
            apt += ["-o", f"Dir::Etc::SourceList={folder}/sources.list", "-o", "Dir::Etc::SourceParts=-"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", *packages], check=True, cwd=folder)
        target.mkdir(parents=True, exist_ok=True)
        for archive in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", archive, target], check=True)


def debian_archive():
    """The URL that this machine's apt gets Debian's packages from."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]
    return next(each for each in subprocess.check_output(listing, text=True).split() if each.endswith("/debian/"))


def fetch_for_nodes(containerd_version):
    """Fetches what a local cluster runs, and returns the path of its containerd."""
    if containerd_version not in CONTAINERD_SUITES:
        sys.exit(f"CONTAINERD is {containerd_version!r}: use one of {', '.join(CONTAINERD_SUITES)}")
    for packages in NODE_CONDA:
        programs.install(packages)
    if missing := [package for name, package in NODE.items() if not find(name)]:
        fetch_from_debian([*missing, *NFT_LIBRARIES])
    folder = programs.cache_folder() / f"containerd-{containerd_version}"
    if not (folder / "usr/bin/containerd").exists():
        fetch_from_debian(["containerd"], folder, CONTAINERD_SUITES[containerd_version])
    return folder / "usr/bin/containerd"


if __name__ == "__main__":
    for packages in CONDA:
        programs.install(packages)
    if missing := [package for name, package in DEBIAN.items() if not find(name)]:
        try:
            fetch_from_debian(missing)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"Could not fetch {', '.join(missing)} ({error}). Tests that need them are skipped.", file=sys.stderr)
