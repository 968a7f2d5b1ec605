"""Which workloads hold up the deletion of a mirror, and what to tell the person who deleted it."""

import itertools
from collections.abc import Collection, Iterable
from functools import cache

from kuik.cluster.informer import Informer
from kuik.documents.text import some_of
from kuik.images.naming import repository_key
from kuik.inventory.facts import Run, named_images
from kuik.inventory.live_pods import LivePod, Workload
from mirror.templates import Templates

# An event's note ends at 1 KiB, so the advice comes before the lists.
WORKLOADS_SHOWN = 10
COPIES_SHOWN = 3

RunningCopy = tuple[str, Run]
"""A `repository_key`, and what pods run of that repository."""


class Dependents:
    """Finds the workloads whose pods or tracked templates name a copy."""

    def __init__(self, pods: Informer[LivePod], templates: Templates) -> None:
        self._pods = pods
        self._templates = templates

    def of(self, copies: Collection[RunningCopy]) -> set[str]:
        """Each as `namespace/Kind/name`."""

        @cache
        def names_one(workload: Workload) -> bool:
            return any((repository_key(image), run) in copies for image, run in named_images(workload))

        return {
            f"{pod.namespace}/{pod.controller or 'Pod/' + key.partition('/')[2]}"
            for key, pod in itertools.chain(self._pods.items.items(), self._templates.current())
            if names_one(pod.workload)
        }


def way_out(workloads: Iterable[str], copies: Iterable[RunningCopy]) -> str:
    images = {f"{name}:{run.tag}" if run.tag else f"{name}@{run.digest}" for name, run in copies}
    hosts = " ".join(f"--without {host}" for host in sorted({image.partition("/")[0] for image in images}))
    return (
        f"Workloads still use its copies. First run `kuik status {hosts}`: what it lists has no other source, "
        "and would not start again. Restart the others, or change their template if it names a copy. "
        f"Workloads: {some_of(sorted(workloads), WORKLOADS_SHOWN)}. Copies: {some_of(sorted(images), COPIES_SHOWN)}"
    )
