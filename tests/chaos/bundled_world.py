"""One cluster that copies from a public and a private origin to its bundled registry."""

import json

import yaml

from tests.chaos import bundled_faults, faults, settings
from tests.chaos.bundled_destination import BundledDestination
from tests.chaos.clusters import Cluster
from tests.chaos.registries import MeteredOrigin, PrivateOrigin
from tests.chaos.tenants import OWNER
from tests.chaos.world import World
from tests.support.lab import until
from tests.support.objects import mirror, pull_secret

PODS = {"podSelector": {"matchExpressions": [{"key": "mirror", "operator": "In", "values": ["busy", "team"]}]}}


class BundledCluster(Cluster):
    """Has its reconciler make the mirror. The pods of private images run in a namespace that has their Secret."""

    is_bundled = True
    mirror = mirror("bundled")

    def install(self):
        private = self.world.origins[1]
        self.lab.create(pull_secret("steady", {private.host: private.password}, OWNER))
        super().install()
        until(lambda: self.lab.get(self.mirror))

    def create_mirrors(self):
        """Leaves that to the reconciler."""

    def config_text(self, interval):
        spec = self.settings.spec() | self.settings.sharing | PODS
        section = {"port": self.world.destination.port, "claim": "store", "mirror": json.dumps(spec)}
        return super().config_text(interval) + yaml.safe_dump({"bundledRegistry": section})

    def is_private(self, origin):
        return origin.startswith(f"{self.world.origins[1].host}/")

    def node_secret(self):
        return until(lambda: self.lab.get(pull_secret("kuik-inject-imagemirror-bundled", {}, OWNER)))

    def pod_options(self, origin):
        return {"namespace": OWNER, "secrets": ["steady"]} if self.is_private(origin) else {}


class BundledWorld(World):
    """Plays a fault of a push, one of a collection, and one of the disk or the network in each round."""

    kind = "the bundled registry"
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
        self.clusters = [BundledCluster(self, self._new_sandbox(), "east", settings.of_a_bundled_cluster(self.random))]
        self.destination = BundledDestination(self, self.clusters[0])

    def warm_up(self):
        """Picks an image of each origin whose copy has to outlast every fault. The first round meets an empty disk."""
        self.steady = [f"{origin.host}/app0:1" for origin in self.origins]
        return []
