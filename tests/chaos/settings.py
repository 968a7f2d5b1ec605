"""What users can set, as far as the checks of the real programs can tell what must follow. Each world draws its own."""

from typing import NamedTuple

_PLATFORMS = ({"mode": "All"}, {"mode": "Auto"}, {"mode": "List", "list": ["linux/amd64", "linux/arm64"]})


class Settings(NamedTuple):
    """Those of one cluster."""

    is_adaptive: bool
    drift_policy: str
    rewrite_policy: str
    platforms: dict
    layout: str
    keeps_last_copy: bool
    tracks_workloads: bool
    attaches_to_all_pods: bool
    private_images: str
    """Default, Share, or OneNamespace for an outside mirror that selects only their owner."""

    @classmethod
    def draw(cls, dice, *, is_adaptive, drift_policy, private_images):
        # Pods that always run the copy never show it that the tag has moved.
        may_be_always = drift_policy == "Sync"
        return cls(
            is_adaptive=is_adaptive,
            drift_policy=drift_policy,
            rewrite_policy="Always" if dice.random() < 0.7 and may_be_always else "OnFailure",
            platforms=dice.choice(_PLATFORMS),
            layout=dice.choice(("Nested", "Flat")),
            keeps_last_copy=dice.random() < 0.6,
            tracks_workloads=dice.random() < 0.5,
            attaches_to_all_pods=dice.random() < 0.6,
            private_images=private_images,
        )

    def spec(self, **destination):
        pull = destination.get("pull", {}) | {"attachToAllPods": self.attaches_to_all_pods}
        return {
            "destination": destination | {"pull": pull, "layout": self.layout},
            "driftPolicy": self.drift_policy,
            "rewritePolicy": self.rewrite_policy,
            "platforms": self.platforms,
            "trackWorkloads": self.tracks_workloads,
            "cleanup": {"retention": "10s", "keepLastCopy": self.keeps_last_copy},
        }

    @property
    def sharing(self):
        return {"privateImages": "Share"} if self.private_images == "Share" else {}


def of_two_clusters(dice):
    """They differ in the copy mode and in how a tag is followed, so that each round tries both."""
    modes = dice.sample((True, False), 2)
    policies = dice.sample(("FollowPods", "Sync"), 2)
    private_images = dice.choice(("Default", "Default", "OneNamespace", "OneNamespace", "Share"))
    return [
        Settings.draw(dice, is_adaptive=mode, drift_policy=policy, private_images=private_images)
        for mode, policy in zip(modes, policies, strict=True)
    ]


def of_a_bundled_cluster(dice):
    policy = dice.choice(("FollowPods", "FollowPods", "Sync"))
    private_images = "Share" if dice.random() < 0.15 else "Default"
    return Settings.draw(dice, is_adaptive=True, drift_policy=policy, private_images=private_images)
