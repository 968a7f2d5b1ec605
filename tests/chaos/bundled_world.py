"""One cluster that copies from a public and a private origin to its bundled registry."""

import json

import yaml

from tests.chaos import bundled_faults, faults
from tests.chaos.bundled_destination import OUTSIDER, READER, BundledDestination
from tests.chaos.clusters import Cluster
from tests.chaos.registries import MeteredOrigin, PrivateOrigin
from tests.chaos.world import World
from tests.support.lab import until
from tests.support.objects import mirror, pull_secret, selector

SPEC = {"podSelector": selector(mirror="busy"), "driftPolicy": "FollowPods", "cleanup": {"retention": "10s"}}


class BundledCluster(Cluster):
    """Has its reconciler make the mirror. The pods of private images run in a namespace that has their Secret."""

    is_adaptive = True
    mirror = mirror("bundled")

    def install(self):
        for namespace in (READER, OUTSIDER):
            self.lab.namespace(namespace)
        private = self.world.origins[1]
        self.lab.create(pull_secret("own", {private.host: private.password}, READER))
        super().install()
        until(lambda: self.lab.get(self.mirror))

    def create_mirrors(self):
        """Leaves that to the reconciler."""

    def config_text(self, interval):
        settings = {"port": self.world.destination.port, "claim": "store", "mirror": json.dumps(SPEC)}
        return super().config_text(interval) + yaml.safe_dump({"bundledRegistry": settings})

    def is_private(self, origin):
        return origin.startswith(f"{self.world.origins[1].host}/")

    def node_secret(self):
        return until(lambda: self.lab.get(pull_secret("kuik-inject-imagemirror-bundled", {}, READER)))

    def pod_options(self, origin):
        return {"namespace": READER, "secrets": ["own"]} if self.is_private(origin) else {}

    def copy_of(self, origin):
        return super().copy_of(origin, "").replace("//", "/")


class BundledWorld(World):
    """Plays a fault of a push, one of a collection, and one of the disk or the network in each round."""

    # The registry's certificate is as new as the run, so a clock that is set back refuses it.
    cluster_faults = {name: fault for name, fault in faults.OF_A_CLUSTER.items() if name != "clock jumps a week back"}
    destination_faults = (
        bundled_faults.OF_A_PUSH,
        bundled_faults.OF_A_COLLECTION,
        bundled_faults.OF_THE_DISK | bundled_faults.OF_THE_NETWORK,
    )
    faults_at_once = faults.AT_ONCE.union(
        bundled_faults.OF_A_PUSH, bundled_faults.OF_A_COLLECTION, bundled_faults.OF_THE_DISK
    )

    def _start_servers(self):
        self.origins = [MeteredOrigin(self, secure=False), PrivateOrigin(self, secure=True)]
        self.clusters = [BundledCluster(self, self._new_sandbox(), "east")]
        self.destination = BundledDestination(self, self.clusters[0])

    def warm_up(self):
        """Picks an image of each origin whose copy has to outlast every fault. The first round meets an empty disk."""
        self.steady = [f"{origin.host}/app0:1" for origin in self.origins]
        return []
