"""Real registries: CNCF distribution in its several set-ups, and crane's."""

import base64
import http.server
import json
import threading
import time
from urllib.parse import parse_qs, urlsplit

import yaml
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from kuik.cli.demo.processes import free_port, is_listening
from kuik.cli.demo.registries import Registry
from kuik.runtime.pki import issue, make_ca
from tests.support.images import Remote
from tests.support.programs import program

USER, PASSWORD = "reader", "s3cret-of-the-reader"
TEAM_PASSWORD = "s3cret-of-the-team"
# bcrypt, at the lowest cost.
HASHES = {
    PASSWORD: "$2b$04$NE54d1NZQQnTHQ0PDn3qj.jNiB2r5ts7ZUyH97DRX6RqqQ2tgPQGu",
    TEAM_PASSWORD: "$2b$04$hBYC.ZVb9dYR/bpp.f5Hm./.1wBPUQwfhwCay/1bjc6eB/oOuMd62",
}


class Crane(Registry):
    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.url = f"http://{self.host}"
        self.remote = Remote(self.url)


class Distribution:
    def __init__(
        self,
        sandbox,
        *,
        htpasswd=False,
        password=PASSWORD,
        tokens=None,
        ca=None,
        names=(),
        delete=True,
        address="127.0.0.1",
    ):
        self.sandbox, self.port = sandbox, free_port()
        self.address = address
        self.host, folder = f"{address}:{self.port}", f"distribution-{self.port}"
        self.url = f"{'https' if ca else 'http'}://{self.host}"
        self.storage = sandbox.folder / folder
        config = {
            "version": 0.1,
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}, "delete": {"enabled": delete}},
            "http": {"addr": self.host, "relativeurls": True},
            "validation": {"disabled": True},
        }
        auth, verify = None, True
        if htpasswd:
            users = sandbox.write(f"{folder}/users", f"{USER}:{HASHES[password]}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(users)}}
            auth = (USER, password)
        if tokens:
            bundle = sandbox.write(f"{folder}/tokens.crt", tokens.ca.certificate)
            config["auth"] = {
                "token": {"realm": tokens.realm, "service": "test", "issuer": "test", "rootcertbundle": str(bundle)}
            }
            auth = tokens.as_owner
        if ca:
            pair = issue(ca, [address, "localhost", "registry.test", "index.docker.io", *names])
            config["http"]["tls"] = {
                "certificate": str(sandbox.write(f"{folder}/tls.crt", pair.certificate)),
                "key": str(sandbox.write(f"{folder}/tls.key", pair.key)),
            }
            verify = str(sandbox.write(f"{folder}/ca.crt", ca.certificate))
        self.config = sandbox.write(f"{folder}/config.yaml", yaml.safe_dump(config))
        self.remote = Remote(self.url, auth, verify)
        self.start()

    def start(self):
        self.child = self.sandbox.start("distribution", program("docker-registry"), "serve", self.config)
        self.child.wait_until("listens", lambda: is_listening(self.port, self.address))

    def collect_garbage(self):
        self.sandbox.run(program("docker-registry"), "garbage-collect", "--delete-untagged", self.config)

    def lose_blob(self, path, digest):
        assert self.remote.http.delete(f"{self.url}/v2/{path}/blobs/{digest}").status_code == 202

    def file_of_blob(self, digest):
        hexadecimal = digest.removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / hexadecimal[:2] / hexadecimal / "data"

    def has_blob(self, path, digest):
        return self.remote.http.head(f"{self.url}/v2/{path}/blobs/{digest}").status_code == 200

    def requests(self):
        """From the access log: `METHOD path` of each."""
        lines = self.child.log.read_text().splitlines()
        return [" ".join(line.split('"')[1].split()[:2]) for line in lines if ' HTTP/1.1" ' in line]


def _b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenServer:
    """Issues the JWTs that distribution verifies. `users` maps a password or identity token to its actions."""

    def __init__(self, address="127.0.0.1"):
        self.ca, self.port = make_ca("tokens"), free_port()
        self.realm = f"http://{address}:{self.port}/token?tenant=a%2Fb"
        self.users = {PASSWORD: {"pull"}, "writer-s3cret": {"pull", "push", "delete"}, "identity-s3cret": {"pull"}}
        self.asked, self.issued, self.lifetime, self.accepts_post = [], [], 300, True
        outer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                basic = self.headers.get("Authorization", "").removeprefix("Basic ")
                self.answer(base64.b64decode(basic).decode().partition(":")[2], parse_qs(urlsplit(self.path).query))

            def do_POST(self):
                form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
                if not outer.accepts_post or form["grant_type"] != ["refresh_token"]:
                    return self.send_error(404)
                return self.answer(form["refresh_token"][0], form | {"scope": form["scope"][0].split()})

            def answer(self, secret, query):
                outer.asked.append((self.command, self.path, secret, query.get("scope", [])))
                if secret and secret not in outer.users:
                    return self.send_error(401, f"bad password {secret}")
                outer.issued.append(token := outer.sign(query.get("scope", []), outer.users.get(secret, set())))
                self.send_response(200)
                self.end_headers()
                return self.wfile.write(json.dumps({"token": token, "expires_in": outer.lifetime}).encode())

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer((address, self.port), Handler)
        self.server.socket.listen(128)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def sign(self, scopes, allowed):
        access = [
            {"type": kind, "name": name, "actions": sorted(set(actions.split(",")) & allowed)}
            for kind, name, actions in (scope.split(":") for scope in scopes)
        ]
        der = self.ca.parsed.public_bytes(serialization.Encoding.DER)
        header = {"typ": "JWT", "alg": "ES256", "x5c": [base64.b64encode(der).decode()]}
        claims = {"iss": "test", "aud": "test", "sub": "x", "exp": int(time.time()) + 300, "nbf": 0, "access": access}
        signed = ".".join(_b64(json.dumps(part).encode()) for part in (header, claims))
        key = serialization.load_pem_private_key(self.ca.key.encode(), None)
        r, s = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
        return f"{signed}.{_b64(r.to_bytes(32) + s.to_bytes(32))}"

    def as_owner(self, request):
        path = urlsplit(request.url).path.removeprefix("/v2/")
        name = path.split("/blobs/")[0].split("/manifests/")[0].split("/tags/")[0]
        token = self.sign([f"repository:{name}:pull,push,delete"], {"pull", "push", "delete"})
        request.headers["Authorization"] = f"Bearer {token}"
        return request
