"""What users can set, and what their clusters are like. Each history draws its own."""

from typing import NamedTuple

from tests.support.objects import auth, mirror

RETENTION = 60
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

    @classmethod
    def draw(cls, dice):
        def sometimes(chance):
            return dice.random() < chance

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
        )

    def mirror(self):
        pull = auth("mirror") | {"attachToAllPods": self.attaches_to_all_pods}
        cleanup = {
            "retention": f"{RETENTION}s",
            "keepLastCopy": self.keeps_last_copy,
            "deleteByDigest": self.deletes_by_digest,
        }
        return mirror(
            destination={"manage": auth("mirror"), "pull": pull, "layout": self.layout},
            driftPolicy=self.drift_policy,
            rewritePolicy=self.rewrite_policy,
            platforms=self.platforms,
            trackWorkloads=self.tracks_workloads,
            copyReferrers=self.copies_referrers,
            cleanup=cleanup,
        )

    def copies(self, architecture):
        """Whether the mirror copies a platform once a node has it."""
        is_listed = f"linux/{architecture}" in self.platforms.get("list", ())
        return is_listed or self.platforms["mode"] != "List" or self.copies_referrers
