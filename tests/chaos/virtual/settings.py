"""What users can set, and what their clusters are like. Each history draws its own."""

from typing import NamedTuple

from tests.chaos.tenants import OWNER
from tests.support.objects import auth, mirror, selector

RETENTION = 60
OWN_IMAGE = "own.test/kuik:1"
_PLATFORMS = (
    {"mode": "All"},
    {"mode": "Auto"},
    {"mode": "List", "list": ["linux/amd64"]},
    {"mode": "List", "list": ["linux/amd64", "linux/arm64"]},
)


class Settings(NamedTuple):
    is_adaptive: bool
    drift_policy: str
    rewrite_policy: str
    platforms: dict
    layout: str
    keeps_last_copy: bool
    deletes_by_digest: bool
    tracks_workloads: bool
    attaches_to_all_pods: bool
    copies_referrers: bool
    has_arm64_nodes: bool
    runs_cri_o: bool
    is_bundled: bool
    shares_private_images: bool
    is_for_one_namespace: bool
    is_open_to_strangers: bool
    """An outside destination that anyone can read."""
    has_fallback_auth: bool
    """kuik has a login of its own for the private images, which no namespace gets."""

    @classmethod
    def draw(cls, dice, destinations):
        def sometimes(chance):
            return dice.random() < chance

        is_bundled = destinations[int(dice.random() * len(destinations))] == "bundled"
        return cls(
            is_adaptive=sometimes(0.5),
            drift_policy=dice.choice(("FollowPods", "FollowPods", "Ignore", "Warn", "Sync")),
            rewrite_policy=dice.choice(("OnFailure", "OnFailure", "OnFailure", "Always")),
            platforms=dice.choice(_PLATFORMS),
            layout=dice.choice(("Nested", "Flat")),
            keeps_last_copy=sometimes(0.6),
            deletes_by_digest=sometimes(0.2),
            tracks_workloads=sometimes(0.5),
            attaches_to_all_pods=sometimes(0.5),
            copies_referrers=sometimes(0.15),
            has_arm64_nodes=sometimes(0.5),
            runs_cri_o=sometimes(0.25),
            is_bundled=is_bundled,
            shares_private_images=sometimes(0.2),
            is_for_one_namespace=sometimes(0.1 if is_bundled else 0.35),
            is_open_to_strangers=sometimes(0.2) and not is_bundled,
            has_fallback_auth=sometimes(0.4),
        )

    def mirror(self):
        """The mirror of an outside registry."""
        spec = self.spec()
        pull = auth("mirror") | spec["destination"]["pull"]
        return mirror(**spec | {"destination": spec["destination"] | {"manage": auth("mirror"), "pull": pull}})

    def spec(self):
        """What both kinds of mirror take."""
        cleanup = {
            "retention": f"{RETENTION}s",
            "keepLastCopy": self.keeps_last_copy,
            "deleteByDigest": self.deletes_by_digest,
        }
        spec = {
            "destination": {"pull": {"attachToAllPods": self.attaches_to_all_pods}, "layout": self.layout},
            "driftPolicy": self.drift_policy,
            "rewritePolicy": self.rewrite_policy,
            "platforms": self.platforms,
            "trackWorkloads": self.tracks_workloads,
            "copyReferrers": self.copies_referrers,
            "cleanup": cleanup,
            "excludeImages": [OWN_IMAGE],
        }
        if self.shares_private_images:
            spec["privateImages"] = "Share"
        if self.is_for_one_namespace:
            spec["namespaceSelector"] = selector(**{"kubernetes.io/metadata.name": OWNER})
        return spec

    @property
    def copies_private_images(self):
        return (
            self.is_bundled
            or self.shares_private_images
            or (self.is_for_one_namespace and not self.is_open_to_strangers)
        )

    def copies(self, architecture):
        """Whether the mirror copies a platform once a node has it."""
        is_listed = f"linux/{architecture}" in self.platforms.get("list", ())
        return is_listed or self.platforms["mode"] != "List" or self.copies_referrers
