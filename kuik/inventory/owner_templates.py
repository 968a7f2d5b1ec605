"""Finds the template that a live pod was made from. It names the origins that another webhook did not record."""

from collections.abc import Callable, Mapping
from functools import partial

from kuik.cluster.informer import Informer
from kuik.inventory.live_pods import LivePod


class OwnerTemplates:
    """Looks templates up in the informers of workloads and their revisions, while those are watched."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[str, str], None]] = []
        """Each gets the namespace and the `Kind/name` of an object whose template has come, changed or gone."""
        self._informers: dict[str, Informer[LivePod]] = {}

    def follow(self, kind: str, informer: Informer[LivePod]) -> None:
        self._informers[kind] = informer
        informer.listeners.append(partial(self._changed, kind))

    def follows(self, kind: str) -> bool:
        return kind in self._informers

    def forget(self) -> None:
        self._informers = {}

    def images_for(self, pod: LivePod) -> Mapping[str, str]:
        """Returns the images of a pod's template, by container. Empty if no template is known."""
        kind, _, name = pod.template_holder.partition("/")
        informer = self._informers.get(kind)
        template = informer.items.get(f"{pod.namespace}/{name}") if informer else None
        if template is None or template.may_be_edited:
            return {}
        containers = zip(template.slot_keys, template.workload.containers, strict=True)
        return {key: str(each.image) for key, each in containers if each.image}

    def _changed(self, kind: str, key: str, *_: LivePod | None) -> None:
        namespace, _slash, name = key.partition("/")
        for listener in self.listeners:
            listener(namespace, f"{kind}/{name}")
