"""What the resources and the config of Enix's v1 and v2 hold. An unknown key is refused, since it may matter."""

from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from msgspec import Meta

from kuik.cli.migrate.labels import parse_selector
from kuik.documents.durations import Duration
from kuik.images.hosts import normalise_host
from kuik.images.paths import parse_group
from kuik.images.reference import parse_reference
from kuik.resources.auth import NAME_PATTERN
from kuik.resources.rules import Validated
from kuik.resources.selectors import Selector

MAX_ENTRIES = 100
Subject = Literal["image", "label", "annotation", "namespace"]
Name = Annotated[str, Meta(pattern=f"^(?:{NAME_PATTERN})?$", max_length=253)]
SelectorText = Annotated[str, Meta(extra={"parse": parse_selector})]
T = TypeVar("T")
_Entries = Annotated[tuple[T, ...], Meta(max_length=MAX_ENTRIES)]
_Regexes = Annotated[tuple[str, ...], Meta(max_length=1000)]


class OldSecret(Validated, frozen=True, kw_only=True):
    """v2's `credentialSecret`."""

    name: Name = ""
    namespace: Name = ""


class FilterItem(Validated, frozen=True, kw_only=True):
    """One entry of a filter's `include` or `exclude`."""

    image: str | None = None
    label: SelectorText | None = None
    annotation: str | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.image, self.label, self.annotation, self.namespace)) != 1:
            raise ValueError("an item has one of image, label, annotation and namespace: keep exactly one")


class OldFilter(Validated, Generic[T], frozen=True, kw_only=True):
    """v2's `spec.filter`, or one of the filters of texts that came before it."""

    include: _Entries[T] = ()
    exclude: _Entries[T] = ()


class PodFilter(Validated, frozen=True, kw_only=True):
    """v2's `podFilter`."""

    labels: OldFilter[SelectorText] = OldFilter()
    annotations: OldFilter[str] = OldFilter()


class OldCleanup(Validated, frozen=True, kw_only=True):
    """v2's `cleanup`."""

    enabled: bool = False
    retention: Duration | None = None


class OldPlace(Validated, frozen=True, kw_only=True):
    """What an entry of `mirrors` and one of `upstreams` share."""

    registry: str
    path: str = ""
    priority: int = 0
    credential_secret: OldSecret | None = None

    def __post_init__(self) -> None:
        _ = self.location

    @property
    def location(self) -> str:
        return parse_group(f"{self.registry.rstrip('/')}/{self.path.strip('/')}")


class OldMirror(OldPlace, frozen=True, kw_only=True):
    """An entry of `mirrors`."""

    cleanup: OldCleanup | None = None


class OldUpstream(OldPlace, frozen=True, kw_only=True):
    """An entry of `upstreams`."""

    image_filter: OldFilter[str] = OldFilter()
    discard_alternative: bool = False


class FilteredSpec(Validated, frozen=True, kw_only=True):
    """What every spec of v2 has."""

    filter: OldFilter[FilterItem] = OldFilter()
    image_filter: OldFilter[str] = OldFilter()
    namespace_filter: OldFilter[str] = OldFilter()
    pod_filter: PodFilter = PodFilter()

    def expressions(self, side: Literal["include", "exclude"], subject: Subject) -> list[str]:
        """The expressions about one subject, from `filter` and from the field that came before it."""
        older = {
            "image": self.image_filter,
            "namespace": self.namespace_filter,
            "label": self.pod_filter.labels,
            "annotation": self.pod_filter.annotations,
        }
        texts = [getattr(item, subject) for item in getattr(self.filter, side)]
        return [*(text for text in texts if text is not None), *getattr(older[subject], side)]


class SetMirrorSpec(FilteredSpec, frozen=True, kw_only=True):
    """The spec of an ImageSetMirror or a ClusterImageSetMirror."""

    priority: int = 0
    mirrors: _Entries[OldMirror] = ()
    cleanup: OldCleanup = OldCleanup()


class ReplicatedSpec(FilteredSpec, frozen=True, kw_only=True):
    """The spec of a ReplicatedImageSet or a ClusterReplicatedImageSet."""

    priority: int = 0
    upstreams: _Entries[OldUpstream] = ()


class AvailabilitySpec(FilteredSpec, frozen=True, kw_only=True):
    """The spec of a ClusterImageSetAvailability."""

    unused_image_expiry: Duration | None = None


class CachedImageSpec(Validated, frozen=True, kw_only=True):
    """The spec of v1's CachedImage."""

    source_image: Annotated[str, Meta(extra={"parse": parse_reference})]
    retain: bool = False
    expires_at: Any = None
    pull_secret_names: tuple[str, ...] = ()
    pull_secrets_namespace: Any = None


class OldRepositorySpec(Validated, frozen=True, kw_only=True):
    """The spec of v1's Repository."""

    name: str = ""
    update_interval: Duration | None = None
    update_filters: Any = None
    pull_secret_names: tuple[str, ...] = ()
    pull_secrets_namespace: Any = None


SPECS: dict[str, type[Validated]] = {
    "ClusterImageSetMirror": SetMirrorSpec,
    "ImageSetMirror": SetMirrorSpec,
    "ClusterReplicatedImageSet": ReplicatedSpec,
    "ReplicatedImageSet": ReplicatedSpec,
    "ClusterImageSetAvailability": AvailabilitySpec,
    "CachedImage": CachedImageSpec,
    "Repository": OldRepositorySpec,
}


class OldResource(NamedTuple):
    """One object of v1 or v2. Only a namespaced kind has a namespace."""

    kind: str
    namespace: str
    name: str
    spec: Validated

    @property
    def key(self) -> str:
        return "/".join(filter(None, (self.namespace, self.kind, self.name)))


class ActiveCheck(Validated, frozen=True, kw_only=True):
    """`routing.activeCheck` in v2's config."""

    enabled: bool | None = None
    timeout: Duration | None = None
    resolve_digest: bool | None = None
    stale_mirror_cleanup: Any = None


class OldRouting(Validated, frozen=True, kw_only=True):
    """`routing` in v2's config."""

    active_check: ActiveCheck = ActiveCheck()
    rewrite_on_never_image_pull_policy: bool = False
    honor_priorities_on_always_image_pull_policy: bool = False
    strategies: Any = None


class OldPlatform(Validated, frozen=True, kw_only=True):
    """An entry of `mirroring.platforms` in v2's config."""

    os: str = ""
    architecture: str
    variant: str = ""


class OldMirroring(Validated, frozen=True, kw_only=True):
    """`mirroring` in v2's config."""

    platforms: tuple[OldPlatform, ...] = ()


class OldChecks(Validated, frozen=True, kw_only=True):
    """How v2 checks the images of one registry."""

    method: str = ""
    interval: Duration | None = None
    max_per_interval: int = 0
    timeout: Duration | None = None
    resolve_digest: bool | None = None
    fallback_credential_secret: OldSecret | None = None


class OldRegistries(Validated, frozen=True, kw_only=True):
    """`monitoring.registries` in v2's config."""

    default: OldChecks = OldChecks()
    items: dict[Annotated[str, Meta(extra={"parse": normalise_host})], OldChecks] = {}


class OldMonitoring(Validated, frozen=True, kw_only=True):
    """`monitoring` in v2's config."""

    enabled: bool | None = None
    registries: OldRegistries = OldRegistries()


class OldTls(Validated, frozen=True, kw_only=True):
    """`tls` in v2's config."""

    insecure_registries: tuple[str, ...] = ()
    root_certificate_authorities: tuple[str, ...] = ()


class V2Config(Validated, frozen=True, kw_only=True):
    """v2's config file."""

    skip_labels: tuple[SelectorText, ...] = ()
    skip_annotations: tuple[str, ...] = ()
    routing: OldRouting = OldRouting()
    mirroring: OldMirroring = OldMirroring()
    monitoring: OldMonitoring = OldMonitoring()
    registries_monitoring: OldRegistries | None = None
    tls: OldTls = OldTls()
    metrics: Any = None

    def __post_init__(self) -> None:
        if self.registries_monitoring and self.monitoring.registries != OldRegistries():
            raise ValueError("monitoring.registries took the place of registriesMonitoring: keep the one that v2 reads")

    @property
    def registries(self) -> OldRegistries:
        """How registries are checked, under either name that the section has had."""
        return self.registries_monitoring or self.monitoring.registries


class ChartValues(NamedTuple):
    """The values of v1's or v2's chart. A field that is read as it is written has its key in its annotation."""

    config: Annotated[V2Config, "configuration"] = V2Config()
    ignored_namespaces: Annotated[tuple[Name, ...], "controllers.webhook.ignoredNamespaces"] = ()
    object_selector: Annotated[Selector, "controllers.webhook.objectSelector"] = Selector()
    accepted_images: Annotated[_Regexes, "controllers.webhook.acceptedImages"] = ()
    ignored_images: Annotated[_Regexes, "controllers.webhook.ignoredImages"] = ()
    ignores_pull_policy_always: Annotated[bool, "controllers.webhook.ignorePullPolicyAlways"] = True
    expiry_days: Annotated[int, Meta(ge=0, le=36500), "cachedImagesExpiryDelay"] = 30
    architectures: Annotated[tuple[str, ...], "architectures"] = ()
    proxy_port: Annotated[int, "proxy.hostPort"] = 7439
    routed_namespaces: Annotated[Selector, "manager.webhook.namespaceSelector"] = Selector()
    insecure_registries: Annotated[tuple[str, ...], "insecureRegistries"] = ()
    authorities_secret: Annotated[Name, "rootCertificateAuthorities.secretName"] = ""
    has_http_proxy: bool = False
    has_account_annotations: bool = False
    other_keys: tuple[str, ...] = ()
    """The keys that are set, and that no field here stands for."""
    unknown_keys: tuple[str, ...] = ()
    """The top-level keys that neither chart has."""


class OldSetup(NamedTuple):
    """Everything that is known about the old installation."""

    resources: list[OldResource]
    namespaces: list[str]
    """Empty if they are not known."""
    v1_registries: list[str]
    """The hosts of the Services that look like v1's registry."""
    config: V2Config | None = None
    values: ChartValues | None = None
