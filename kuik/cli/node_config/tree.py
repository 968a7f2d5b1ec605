"""containerd's `certs.d` tree: the proxy for each origin that it serves, and each host's trust."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from kuik.config.schema import Config
from kuik.documents.nodes import DocumentError
from kuik.documents.writing import write_folders
from kuik.images.hosts import DOCKER_HUB
from kuik.proxy.policy import served_hosts
from kuik.resources.model import Alternative, Mirror
from kuik.routing.catalog import Catalog

MARK = "# Written by `kuik node-config`, which replaces or removes it."
HOSTS_FILE = "hosts.toml"
CA_FILE = "kuik-ca.pem"
CRIO_FILE = "kuik-registries.conf"


def _plain_hosts(catalog: Catalog) -> Iterator[str]:
    for policy in catalog.policies.values():
        if isinstance(policy, Mirror) and policy.spec.destination.insecure:
            yield policy.host
        elif isinstance(policy, Alternative):
            yield from (path.partition("/")[0] for path, entry in policy.entries if entry.insecure)


def node_config(
    catalog: Catalog, config: Config, bundles: Mapping[str, str], proxy: str | None
) -> dict[str, dict[str, str]]:
    """The files of each host's folder. `bundles` has the CAs of each host that names some."""
    bundled = {config.bundled_registry.host} if config.bundled_registry else set()
    proxied = served_hosts(catalog, config.proxy) - bundled if proxy else frozenset()
    trusted = {host for host in config.tls if config.tls_entry(host)} | bundled
    plain = set(_plain_hosts(catalog)) - trusted
    tree = {}
    for host in sorted({*proxied, *trusted, *plain}):
        scheme = "http" if host in plain else "https"
        # A JSON string is a TOML string too.
        server = json.dumps(f"{scheme}://{'registry-1.docker.io' if host == DOCKER_HUB else host}")
        trust = [] if host not in trusted else [f'ca = "{CA_FILE}"' if host in bundles else "skip_verify = true"]
        # containerd 1.6 refuses a file without a host table, so a host without the proxy names itself.
        mirror = [f"[host.{json.dumps(f'http://{proxy}')}]"] if host in proxied else [f"[host.{server}]", *trust]
        lines = [MARK, f"server = {server}", *trust, "", *mirror, 'capabilities = ["pull", "resolve"]']
        tree[host] = {HOSTS_FILE: "\n".join(lines) + "\n"}
        if host in bundles:
            tree[host][CA_FILE] = bundles[host] + "\n"
    for host in bundled:
        tree[host][CRIO_FILE] = f"{MARK}\n[[registry]]\nlocation = {json.dumps(host)}\ninsecure = true\n"
    return tree


def write_tree(output: Path, tree: dict[str, dict[str, str]]) -> None:
    present = {path.parent.name: path.read_text(errors="replace") for path in output.glob(f"*/{HOSTS_FILE}")}
    ours = {host for host, text in present.items() if text.startswith(MARK)}
    if foreign := sorted(tree.keys() & present.keys() - ours):
        problem = "this was not written by kuik: move it away, or merge by hand"
        raise DocumentError(problem, source=str(output / foreign[0] / HOSTS_FILE))
    write_folders(output, {host: {} for host in ours} | tree, (CA_FILE, CRIO_FILE, HOSTS_FILE))
