"""A real etcd and kube-apiserver, without nodes."""

import json
import secrets
import ssl
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import yaml

from kuik.cli.demo.processes import LOOPBACK, ChildProcess, Sandbox, fetch, free_port, wait_until
from kuik.cluster.api import JSON, MERGE_PATCH, ApiError
from kuik.resources.copies import RECORDS_PATH
from kuik.resources.crds import definitions
from kuik.resources.kinds import KINDS
from kuik.runtime.pki import issue, make_ca


def validity() -> tuple[timedelta, datetime]:
    """Returns a certificate's lifetime and start: a month to either side of now.

    That serves a sandbox that is left running, or whose clock is moved.
    """
    return timedelta(days=60), datetime.now(UTC) - timedelta(days=30)


class ControlPlane:
    """Starts etcd and kube-apiserver in a sandbox, and sends them requests as an admin."""

    address = LOOPBACK
    other_names: tuple[str, ...] = ("localhost",)
    # Without nodes, nothing makes each namespace's default ServiceAccount or needs the API server's endpoints.
    flags: tuple[str, ...] = ("--disable-admission-plugins=ServiceAccount", "--endpoint-reconciler-type=none")

    def __init__(self, sandbox: Sandbox, port: int = 0) -> None:
        self.sandbox = sandbox
        self.port = port or free_port()
        self.token = secrets.token_hex(16)
        self.url = f"https://{self.address}:{self.port}"
        self.ca = make_ca("kuik sandbox", *validity())
        self.certificates = self.write_certificates("apiserver")
        self.kubeconfig = self.write_kubeconfig("admin", self.token)
        self.signing_key = sandbox.write("service-accounts.key", make_ca("tokens").key)
        trust = ssl.create_default_context(cadata=self.ca.certificate)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        self._etcd = self._start_etcd()
        self.start_apiserver()

    def write_certificates(self, name: str) -> Path:
        pair = issue(self.ca, [self.address, *self.other_names], *validity())
        self.sandbox.write(f"{name}/ca.crt", self.ca.certificate)
        self.sandbox.write(f"{name}/tls.key", pair.key)
        return self.sandbox.write(f"{name}/tls.crt", pair.certificate).parent

    def write_kubeconfig(self, user: str, token: str, url: str = "") -> Path:
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificates / "ca.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        return self.sandbox.write(f"{user}.kubeconfig", yaml.safe_dump(config))

    def _start_etcd(self) -> str:
        client = f"http://{LOOPBACK}:{free_port()}"
        peer = f"http://{LOOPBACK}:{free_port()}"
        etcd = self.sandbox.start(
            "etcd",
            "etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            environment={"ETCD_UNSUPPORTED_ARCH": "arm64"},
        )
        # It listens before it has set up its files, and the API server gives up on it after 20 s.
        etcd.wait_until("is healthy", lambda: fetch(f"{client}/health"))
        return client

    def start_apiserver(self) -> None:
        tokens = self.sandbox.write("tokens.csv", f"{self.token},admin,admin,system:masters\n")
        self.apiserver = self.sandbox.start(
            "kube-apiserver",
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificates / 'tls.crt'}",
            f"--tls-private-key-file={self.certificates / 'tls.key'}",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={self.signing_key}",
            f"--service-account-signing-key-file={self.signing_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            *self.flags,
        )
        self.apiserver.wait_until(
            "is ready", lambda: self.answers("/readyz") and self.answers("/api/v1/namespaces/default")
        )

    def start_controller_manager(self, *flags: str) -> ChildProcess:
        return self.sandbox.start(
            "kube-controller-manager",
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--service-account-private-key-file={self.signing_key}",
            f"--root-ca-file={self.certificates / 'ca.crt'}",
            f"--flex-volume-plugin-dir={self.sandbox.folder / 'volume-plugins'}",
            "--use-service-account-credentials",
            "--leader-elect=false",
            "--secure-port=0",
            *flags,
        )

    def request(self, method: str, path: str, body: object = None, content_type: str = "") -> Any:
        """Sends a request as the admin. Raises ApiError, or OSError when no answer comes."""
        content_type = content_type or (MERGE_PATCH if method == "PATCH" else JSON)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=60) as answer:
                return json.load(answer) if answer.headers.get_content_type() == JSON else answer.read()
        except urllib.error.HTTPError as error:
            with error:
                raise ApiError(error.code, error.read().decode()) from None

    def answers(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except (ApiError, OSError):
            return False
        return True

    def kubectl(self, *arguments: object, stdin: str = "") -> str:
        cache = f"--cache-dir={self.sandbox.folder / 'kubectl'}"
        return self.sandbox.run("kubectl", f"--kubeconfig={self.kubeconfig}", cache, *arguments, stdin=stdin)

    def install_crds(self) -> None:
        for definition in definitions():
            self.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        paths = (RECORDS_PATH, *(each.api_path for each in KINDS))
        wait_until("the CRDs are served", lambda: all(map(self.answers, paths)))
