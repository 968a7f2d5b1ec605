"""The mirrors' pull Secrets that a pod names before it needs them, so that rescue can move it in place."""

from collections.abc import Iterable, Iterator

from kuik.credentials.injection import is_named_for_rescue
from kuik.images.paths import is_below
from kuik.images.reference import reference_or_none
from kuik.resources.model import PULL_SECRET_PREFIX
from kuik.resources.pods import Pod, PullSecrets, image_slots
from kuik.routing.catalog import Scope, cached_per_catalog
from kuik.routing.records import read_records


def images_of(pod: Pod) -> Iterator[str]:
    """Yields the images that a pod names, and those that it named before they were rewritten."""
    if pod.spec:
        yield from (slot.image for slot in image_slots(pod.spec))
    yield from (rewrite.origin for rewrite in read_records(pod.annotations).rewrites.values())


def attached_secrets(scope: Scope, images: Iterable[str], *, rescue_is_on: bool) -> list[str]:
    """Lists the pull Secrets that a pod gets whichever candidates win. That of a deleted mirror is about to go."""
    names = [each.pull_secret for each in scope.mirrors if each.attaches_to_all_pods and not each.deleting]
    if rescue_is_on:
        names += [name for image in images for name in _secrets_for_rescue(scope, image)]
    return list(dict.fromkeys(names))


@cached_per_catalog(8192)
def _secrets_for_rescue(scope: Scope, text: str) -> tuple[str, ...]:
    image = reference_or_none(text)
    mirrors = scope.mirrors_of(image) if image else []
    return tuple(mirror.pull_secret for mirror in mirrors if is_named_for_rescue(mirror))


def has_own_secret(secrets: PullSecrets) -> bool:
    """Whether a pod names a pull Secret that kuik did not inject."""
    return any(not name.startswith(PULL_SECRET_PREFIX) for name in secrets.names)


def without_idle_secrets(secrets: PullSecrets, scope: Scope, images: Iterable[str]) -> PullSecrets:
    """Leaves out the Secrets that a pod names only for a rescue, so that nobody reads them to probe its images."""
    idle = [each for each in scope.mirrors if each.pull_secret in secrets.names and is_named_for_rescue(each)]
    if not idle:
        return secrets
    repositories = [image.repository for image in map(reference_or_none, images) if image]
    unused = {
        mirror.pull_secret
        for mirror in idle
        if not any(is_below(repository, path) for repository in repositories for path in mirror.injected)
    }
    names = tuple(name for name in secrets.names if name not in unused)
    return secrets._replace(names=names) if names else PullSecrets(secrets.namespace, ())
