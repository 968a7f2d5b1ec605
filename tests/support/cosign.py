"""Real cosign with a local key, kept from Sigstore's services."""

import subprocess

from tests.support.programs import program


class Cosign:
    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.run("generate-key-pair")
        self.run("trusted-root", "create", "--out", "root.json")

    def run(self, *arguments):
        # Anything but a registry on a local address would go to a proxy that does not exist.
        environment = {"HOME": str(self.folder), "COSIGN_PASSWORD": "", "HTTPS_PROXY": "http://127.0.0.1:1"}
        environment["NO_PROXY"] = "10.0.0.0/8,172.16.0.0/12,192.168.0.0/16"
        return subprocess.run(
            [program("cosign"), *arguments], cwd=self.folder, env=environment, capture_output=True, text=True
        )

    def sign(self, image, *, as_tag):
        """`as_tag` writes the `.sig` tag, and otherwise a bundle becomes a referrer."""
        flags = ("--tlog-upload=false", "--use-signing-config=false", f"--new-bundle-format={str(not as_tag).lower()}")
        signed = self.run("sign", "--yes", "--key", "cosign.key", "--allow-http-registry", *flags, image)
        assert signed.returncode == 0, signed.stderr

    def verifies(self, image, *, as_tag):
        flags = ["--new-bundle-format=false"] if as_tag else ["--trusted-root", "root.json"]
        return (
            self.run(
                "verify", "--key", "cosign.pub", "--insecure-ignore-tlog", "--allow-http-registry", *flags, image
            ).returncode
            == 0
        )
