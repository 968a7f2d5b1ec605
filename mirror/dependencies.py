"""What a leader is given."""

from dataclasses import dataclass

from kuik.cluster.api import Api
from kuik.cluster.informer import Informer
from kuik.config.live import LiveConfig
from kuik.credentials.access import RegistryAccess
from kuik.images.cluster_id import ClusterIdentity
from kuik.inventory.live_pods import LivePod
from kuik.routing.resource_cache import ResourceCache
from kuik.runtime.clock import Clock
from mirror.records.writer import StoredRecord


@dataclass(frozen=True)
class Dependencies:
    """The clients and caches that a reconciler has whether or not it leads, so that a standby is ready at once."""

    api: Api
    config: LiveConfig
    clock: Clock
    identity: ClusterIdentity
    access: RegistryAccess
    resources: ResourceCache
    pods: Informer[LivePod]
    secret_versions: Informer[str]
    records: Informer[StoredRecord]
    namespace: str
