"""Turns v1's cache into one ImageMirror."""

from kuik.cli.layout import counted
from kuik.cli.migrate.draft import Draft, Json
from kuik.cli.migrate.filters import quoted, selectors_of
from kuik.cli.migrate.formats import CachedImageSpec, ChartValues, OldRepositorySpec, OldResource
from kuik.cli.migrate.images import image_filters
from kuik.cli.migrate.mirrors import destination_of, sharing_of
from kuik.cli.migrate.regexes import anchored
from kuik.cli.migrate.settings import DEMOTES_FOR_PULL_POLICY
from kuik.documents.nodes import DocumentError
from kuik.documents.text import some_of
from kuik.images.hosts import DOCKER_HUB, is_qualified, is_service_name
from kuik.images.reference import parse_reference
from kuik.inventory.duties import SYSTEM_NAMESPACE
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
    if draft.setup.values is None:
        text = "Without its values (--config), the chart's defaults are assumed:"
        draft.note(_SUBJECT, f"{text} no further namespace or image is left out, and unused copies stay 30 days.")
    values = draft.setup.values or ChartValues()
    _convert_pull_policy(values, draft)
    text = "Unlike v1, the mirror also takes images that are pinned by digest, and those of workloads without a pod."
    draft.note(_SUBJECT, f"{text} A copy that no origin has any more stays after the retention.")

    # v1 served every pull from its cache.
    spec: Json = {"rewritePolicy": "Always"} | _selectors(values, registry, draft) | _images(values, draft)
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
    text = f"No single Service looks like its registry, so {_USUAL_REGISTRY} is a guess."
    draft.ask(_SUBJECT, f"{text} Give --v1-registry.")
    return _USUAL_REGISTRY


def _convert_pull_policy(values: ChartValues, draft: Draft) -> None:
    if values.ignores_pull_policy_always:
        text = "With ignorePullPolicyAlways, which is on by default, v1 left containers with that policy alone."
        draft.note(_SUBJECT, f"{text} kuik copies their images too, and uses such a copy only if the origin fails.")
    else:
        draft.set_value(DEMOTES_FOR_PULL_POLICY, False)


def _selectors(values: ChartValues, registry: str, draft: Draft) -> Json:
    if values.object_selector.match_labels:
        text = "v1's chart reads only the matchExpressions of objectSelector, so its matchLabels are left out."
        draft.ask(_SUBJECT, f"{text} If they are to count, add them to podSelector.")
    # v1's own namespace is that of its registry's Service. kuik's chart leaves out kuik's.
    host = registry.partition("/")[0]
    own = host.split(".")[1:2] if is_service_name(host) else []
    fixed = [SYSTEM_NAMESPACE, *(each for each in own if each != draft.choices.namespace)]
    text = f"v1's chart always left out {SYSTEM_NAMESPACE} and its own namespace. The mirror leaves out"
    draft.note(_SUBJECT, f"{text} {' and '.join(fixed)}. To protect the pods there, edit its namespaceSelector.")
    ignored = tuple(dict.fromkeys((*fixed, *values.ignored_namespaces)))
    namespaces = Requirement(key=NAMESPACE_NAME, operator="NotIn", values=ignored)
    return selectors_of([_NOT_OPTED_OUT, *values.object_selector.match_expressions], [namespaces])


def _images(values: ChartValues, draft: Draft) -> Json:
    """v1's expressions match any part of an image's name."""
    accepted = [anchored(regex) for regex in values.accepted_images]
    ignored = [anchored(regex) for regex in values.ignored_images]
    fields = {
        field: [each for pattern in patterns for each in _long_forms(pattern)]
        for field, patterns in image_filters(_SUBJECT, accepted, ignored, draft).items()
    }
    if doubtful := [pattern for patterns in fields.values() for pattern in patterns if _may_be_shortened(pattern)]:
        text = "Pods may write nginx for docker.io/library/nginx:latest, and a glob is compared with the long form."
        draft.ask(_SUBJECT, f"{text} Check what acceptedImages and ignoredImages became: {quoted(doubtful)}.")
    return fields


def _long_forms(pattern: str) -> list[str]:
    """The patterns for the images whose names, as pods write them, match this one."""
    first, slash, _ = pattern.partition("/")
    if pattern.startswith("*") or is_qualified(first.partition("*")[0]):
        return [pattern]
    on_docker_hub = f"{DOCKER_HUB}/{pattern}"
    if "*" not in first and slash:
        return [on_docker_hub]
    return [pattern, on_docker_hub, f"{DOCKER_HUB}/library/{pattern}"]


def _may_be_shortened(pattern: str) -> bool:
    """Whether a pattern may be about Docker Hub, whose images pods can write without their host."""
    host, slash, _ = pattern.lstrip("*").partition("/")
    return not slash or not is_qualified(host) or host == DOCKER_HUB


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
        draft.note(
            _SUBJECT, f"{text} `kuik status` withholds MOVED for any other that no source has: add it to spec.images."
        )
    if retained and any(getattr(each.spec, "pull_secret_names", ()) for each in resources):
        draft.note(_SUBJECT, "pullSecretNames is not converted. For a private image without a pod, see fallbackAuth.")
    return retained
