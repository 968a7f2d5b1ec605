"""What the replicas of a workload have in common, so that it is read once for all of them."""

import msgspec

from kuik.resources.affinity import AllowedPlatforms
from kuik.resources.enix_annotations import OLD_PREFIXES
from kuik.resources.kinds import GROUP
from kuik.resources.pods import (
    DRILL_LABEL,
    OWN_POD_LABEL,
    Container,
    ContainerState,
    ContainerStateStarted,
    ContainerStatus,
    ObjectMeta,
    Pod,
    PodSpec,
    PodStatus,
    SecretName,
    Volume,
)

_RECORDS = (f"{GROUP}/", *OLD_PREFIXES)
_STARTED = ContainerState(running=ContainerStateStarted("at some time"))


class Replica(msgspec.Struct, frozen=True, gc=False):
    """A pod's images and what has become of them, without its name, its node, its times and its other labels."""

    namespace: str
    is_kuik: bool
    is_drill: bool
    annotations: tuple[tuple[str, str], ...]
    is_unedited: bool
    init_containers: tuple[Container, ...]
    containers: tuple[Container, ...]
    ephemeral_containers: tuple[Container, ...]
    image_volumes: tuple[Volume, ...]
    pull_secrets: tuple[SecretName, ...]
    platforms: AllowedPlatforms
    phase: str | None
    statuses: tuple[ContainerStatus, ...]

    def as_pod(self) -> Pod:
        spec = PodSpec(
            list(self.init_containers),
            list(self.containers),
            list(self.ephemeral_containers),
            list(self.image_volumes),
            list(self.pull_secrets),
        )
        metadata = ObjectMeta(annotations=dict(self.annotations), generation=1 if self.is_unedited else None)
        return Pod(metadata, spec, PodStatus(self.phase, container_statuses=list(self.statuses)))


def replica_of(metadata: ObjectMeta, spec: PodSpec, status: PodStatus) -> Replica:
    labels = metadata.labels or ()
    annotations = metadata.annotations
    statuses = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    return Replica(
        namespace=metadata.namespace or "",
        is_kuik=OWN_POD_LABEL in labels,
        is_drill=DRILL_LABEL in labels,
        annotations=tuple([each for each in annotations.items() if each[0].startswith(_RECORDS)])
        if annotations
        else (),
        is_unedited=metadata.generation == 1,
        init_containers=tuple(spec.init_containers or ()),
        containers=tuple(spec.containers or ()),
        ephemeral_containers=tuple(spec.ephemeral_containers or ()),
        image_volumes=tuple([Volume(each.name, each.image) for each in spec.volumes if each.image])
        if spec.volumes
        else (),
        pull_secrets=tuple(spec.image_pull_secrets or ()),
        platforms=spec.platforms,
        phase=status.phase,
        statuses=tuple(map(_without_times, statuses)),
    )


def _without_times(status: ContainerStatus) -> ContainerStatus:
    waiting = status.state.waiting if status.state else None
    state = ContainerState(waiting) if waiting else None
    return ContainerStatus(status.name, status.image, status.image_id, state, _STARTED if status.started_at else None)
