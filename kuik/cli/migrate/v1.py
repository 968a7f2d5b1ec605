"""Turns v1's cache into one ImageMirror."""

from kuik.cli.layout import counted
from kuik.cli.migrate.draft import Draft, Json
from kuik.cli.migrate.filters import selectors_of
from kuik.cli.migrate.formats import CachedImageSpec, OldRepositorySpec, OldResource, V1Values
from kuik.cli.migrate.mirrors import destination_of, sharing_of
from kuik.documents.nodes import DocumentError
from kuik.documents.text import some_of
from kuik.images.hosts import is_service_name
from kuik.images.reference import parse_reference
from kuik.resources.kinds import MIRROR
from kuik.resources.namespaces import NAMESPACE_NAME
from kuik.resources.selectors import Requirement

_SUBJECT = "v1"
_USUAL_REGISTRY = "kube-image-keeper-registry.kuik-system.svc:5000"
_NOT_OPTED_OUT = Requirement(key="kube-image-keeper.enix.io/image-caching-policy", operator="NotIn", values=("ignore",))
_MAX_IMAGES = 1000


def convert_v1(resources: list[OldResource], draft: Draft) -> None:
    choices = draft.choices
    registry = _registry(draft)
    if not (path := choices.destination_for(registry)):
        raise DocumentError("v1's registry goes with its release: name a registry of your own with --destination")
    if choices.push_secret and not choices.pull_secret:
        draft.ask(_SUBJECT, f"Nodes have no login for {path}. If it is private, give --pull-secret.")
    if choices.pull_secret:
        draft.note(_SUBJECT, f"With Always, every selected namespace gets Secret {choices.pull_secret}.")
    if draft.setup.v1_values is None:
        draft.note(
            _SUBJECT, "Without its values (--config), every namespace is selected, and unused copies stay 30 days."
        )
    values = draft.setup.v1_values or V1Values()
    for key in values.unconverted:
        draft.ask(_SUBJECT, f"The value {key} is not converted. See excludeImages, and tls in kuik's config.")

    # v1 served every pull from its cache.
    spec: Json = {"rewritePolicy": "Always"} | _selectors(values)
    spec["destination"] = destination_of(path, choices.push_secret, choices.pull_secret, draft)
    transport = {"insecure": True} if is_service_name(registry.partition("/")[0]) else draft.transport(registry)
    spec["copyFrom"] = [{"path": registry, "layout": "EnixV1"} | transport]
    spec["cleanup"] = {"enabled": True, "retention": f"{values.expiry_days * 24}h"}
    if values.architectures:
        spec["platforms"] = {"mode": "List", "list": [f"linux/{each}" for each in values.architectures]}
    spec |= _drift(resources, draft) | sharing_of(_SUBJECT, draft)

    retained = _retained(resources, draft)
    cache = OldResource(_SUBJECT, "", "cache", resources[0].spec)
    draft.add(cache, MIRROR, spec | ({"images": retained[:_MAX_IMAGES]} if retained else {}))
    for start in range(_MAX_IMAGES, len(retained), _MAX_IMAGES):
        draft.note(_SUBJECT, f"A mirror lists {_MAX_IMAGES} images at most, so several share the destination.")
        draft.add(cache, MIRROR, spec | {"images": retained[start : start + _MAX_IMAGES]})


def _registry(draft: Draft) -> str:
    found = draft.setup.v1_registries
    if draft.choices.v1_registry:
        return draft.choices.v1_registry
    if len(found) == 1:
        draft.note(_SUBJECT, f"Its copies are read from {found[0]}. If that is not its registry, give --v1-registry.")
        return found[0]
    draft.ask(
        _SUBJECT, f"No single Service looks like its registry, so {_USUAL_REGISTRY} is a guess. Give --v1-registry."
    )
    return _USUAL_REGISTRY


def _selectors(values: V1Values) -> Json:
    selector = values.object_selector
    labels = [Requirement(key=key, operator="In", values=(value,)) for key, value in selector.match_labels.items()]
    ignored = values.ignored_namespaces
    namespaces = [Requirement(key=NAMESPACE_NAME, operator="NotIn", values=ignored)] if ignored else []
    return selectors_of([_NOT_OPTED_OUT, *labels, *selector.match_expressions], namespaces)


def _drift(resources: list[OldResource], draft: Draft) -> Json:
    repositories = [(each.name, each.spec) for each in resources if isinstance(each.spec, OldRepositorySpec)]
    updated = [spec.name or name for name, spec in repositories if spec.update_interval]
    if not updated:
        draft.note(_SUBJECT, "v1 kept the first content of a tag. The mirror follows it, unless driftPolicy is Ignore.")
        return {}
    text = f"updateInterval renewed only {some_of(updated)}. driftPolicy: Sync renews every tag that moves"
    draft.ask(_SUBJECT, f"{text}, at the pace of check.interval. Keep it, or use FollowPods.")
    return {"driftPolicy": "Sync"}


def _retained(resources: list[OldResource], draft: Draft) -> list[str]:
    images = [each.spec for each in resources if isinstance(each.spec, CachedImageSpec)]
    retained = sorted({str(parse_reference(each.source_image)) for each in images if each.retain})
    if others := sum(not each.retain for each in images):
        text = f"Of {counted(others, 'CachedImage')} without retain, only those that workloads use are moved."
        draft.note(_SUBJECT, f"{text} Add any other that you need to spec.images.")
    if retained and any(getattr(each.spec, "pull_secret_names", ()) for each in resources):
        draft.note(_SUBJECT, "pullSecretNames is not converted. For a private image without a pod, see fallbackAuth.")
    return retained
