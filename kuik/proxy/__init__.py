"""The mirroring proxy, which containerd uses as a registry mirror."""

DEFAULT_ADDRESS = "127.0.0.1:7439"
