"""Which namespaces need which entry of an injected pull Secret."""

from collections.abc import Iterator

from kuik.credentials.injection import injected_entries, is_named_for_rescue, pull_path
from kuik.images.paths import is_below
from kuik.images.reference import Reference
from kuik.inventory.index import Fact, Table
from kuik.inventory.live_pods import LivePod, State, Workload
from kuik.resources.model import Mirror, Policy, attaches_to_all_pods
from kuik.routing.catalog import Scope, cached_per_catalog

NEEDS = Table[str, str]("needs")
"""The paths of the injected entries that pods need, by namespace."""
DRILLS = Table[str, str]("drills")
"""The same for the pods of a drill. Their logins get no grace period, since a drill leaves nothing behind."""
KEEPS = Table[str, str]("keeps")
"""The paths that pods pull from with a resource's Secret, whether or not kuik sent them there, by namespace.

They keep a login that a Secret already holds, as after `attachToAllPods` is turned off, and never add one.
"""


def needs_of(scope: Scope, pod: LivePod) -> tuple[Fact, ...]:
    return _needs_of(scope, pod.namespace, pod.workload)


@cached_per_catalog(8192)
def _needs_of(scope: Scope, namespace: str, workload: Workload) -> tuple[Fact, ...]:
    """Returns the injected entries that a pod uses.

    Records can be forged, so one counts only where its resource selects the pod and could have sent it there.
    """
    needs = set()
    for container in workload.containers:
        if container.state is State.REWRITTEN and container.rewrite and container.image:
            policy = scope.catalog.policies.get(container.rewrite.by)
            path = _entry_for(policy, container.image)
            if policy and path and scope.includes(policy) and _may_have_sent(policy, path, workload):
                needs.add((DRILLS if workload.is_drill else NEEDS).fact(policy.key, namespace, path))
    for mirror in scope.mirrors:
        path = pull_path(mirror) if mirror.pull_secret in workload.pull_secrets.names else ""
        if path and any(is_below(image.repository, path) for image in workload.images):
            needs.add(KEEPS.fact(mirror.key, namespace, path))
    for image in workload.images:
        for alternative, _, _ in scope.entries_of(image):
            if alternative.pull_secret in workload.pull_secrets.names and (path := _entry_for(alternative, image)):
                needs.add(KEEPS.fact(alternative.key, namespace, path))
    return tuple(needs)


def _may_have_sent(policy: Policy, path: str, workload: Workload) -> bool:
    """Whether a resource sends such a pod to the source that an entry is for."""
    if not isinstance(policy, Mirror):
        return True
    if policy.spec.rewrite_policy == "None":
        return False
    if path == pull_path(policy):
        return True
    # An earlier mirror's path may contain a destination that needs no Secret. Pods that go there do not name one.
    is_offered = any(each.serves_nodes and each.pull_path == path for each in policy.earlier_mirrors)
    return is_offered and policy.pull_secret in workload.pull_secrets.names


def starts_to_need(policy: Policy | None, old: LivePod | None, new: LivePod) -> bool:
    """Whether a pod that names a resource's Secret is about to pull with it, so that it must be there now.

    Where every pod gets the name, it says nothing, and a write for each new pod would load the API server.
    """
    if old is None or old.uid != new.uid:
        is_named_ahead = attaches_to_all_pods(policy) or is_named_for_rescue(policy)
        return not is_named_ahead or any(_images_read_with(policy, new.workload))
    if new.failed_pulls and not old.failed_pulls:
        return True  # A rescue may follow.
    if old.workload is new.workload:
        return False
    return not set(_images_read_with(policy, new.workload)) <= set(_images_read_with(policy, old.workload))


def _images_read_with(policy: Policy | None, workload: Workload) -> Iterator[Reference]:
    return (image for image in workload.images if _entry_for(policy, image))


def _entry_for(policy: Policy | None, image: Reference) -> str:
    """The path of the most specific injected entry that covers an image, or an empty string."""
    covering = (path for path in injected_entries(policy) if f"{image.repository}/".startswith(f"{path}/"))
    return max(covering, key=len, default="")
