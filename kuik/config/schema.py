"""The keys of the global config file, with their defaults and limits."""

import math
from collections.abc import Container, Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal, NamedTuple, Self, TypeVar

import msgspec
from msgspec import Meta

from kuik.documents.durations import Duration, format_duration
from kuik.images.hosts import DOCKER_HUB, DOCKER_HUB_REGISTRY, is_qualified, normalise_host
from kuik.images.paths import PathIndex, parse_entry, parse_group, parse_repository
from kuik.resources.auth import CredentialRef, NameRef
from kuik.resources.rules import Validated, exactly_one, matches
from kuik.resources.selectors import Selector

DEFAULT_REGISTRY = "default"
# An image may name this host itself. Without a block of its own, it gets Docker Hub's.
_ALIASES = {DOCKER_HUB_REGISTRY: DOCKER_HUB}
MIN_INTERVAL = 5
MAX_CONCURRENCY = 20
USUAL_COPY_SECONDS = 10.0
T = TypeVar("T")


class Interval(Duration):
    """A duration between two repetitions, which must be at least MIN_INTERVAL seconds."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if (value := super().parse(text)) < MIN_INTERVAL:
            raise ValueError(f"{text!r} is too short: an interval is at least {MIN_INTERVAL}s")
        return value


class PositiveDuration(Duration):
    """A duration that must be above zero."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (value := super().parse(text)):
            raise ValueError(f"{text!r} is not positive: write a duration above 0, such as 10s")
        return value


class Host(str):
    """A registry host, normalised as it is read."""

    @classmethod
    def parse(cls, text: str) -> str:
        return normalise_host(text)


class RegistryKey(str):
    """A key of `registries`: a registry host, or `default`."""

    @classmethod
    def parse(cls, text: str) -> str:
        key = normalise_host(text)
        if key != DEFAULT_REGISTRY and not is_qualified(key):
            raise ValueError(f"{text!r} is no registry host: did you mean 'default'? A host has a dot or a port")
        return key


class RepositoryText(str):
    """A repository with its host, normalised as it is read."""

    parse = staticmethod(parse_repository)


class GroupText(str):
    """A path that covers the repositories below it, normalised as it is read."""

    parse = staticmethod(parse_group)


class Metrics(Validated, frozen=True, kw_only=True):
    """The `metrics` section, which turns on optional series."""

    copy_duration: Annotated[bool, Meta(description="Export a histogram of copy times. Read at start only.")] = False


class DestinationScan(Validated, frozen=True, kw_only=True):
    """The `mirror.destinationScan` section: how often a mirror goes over its destination."""

    interval: Annotated[Interval, Meta(description="Time between two checks of all of a mirror's copies.")] = Interval(
        3600
    )


class MirrorSettings(Validated, frozen=True, kw_only=True):
    """The `mirror` section, which applies to every ImageMirror."""

    destination_scan: DestinationScan = DestinationScan()


class SecretSyncer(Validated, frozen=True, kw_only=True):
    """The `secretSyncer` section: how long injected credentials stay."""

    on_failure_grace: Annotated[
        PositiveDuration,
        Meta(description="How long an OnFailure resource's login stays in a namespace after its last pod."),
    ] = PositiveDuration(900)


class ActiveCheckCache(Validated, frozen=True, kw_only=True):
    """The `webhook.availabilityCheck.activeCheckCache` section: how long verdicts are cached."""

    ttl: Annotated[PositiveDuration, Meta(description="How long each webhook replica caches a probe's result.")] = (
        PositiveDuration(10)
    )


class AvailabilityCheck(Validated, frozen=True, kw_only=True):
    """The `webhook.availabilityCheck` section: how candidates are probed."""

    timeout: Annotated[PositiveDuration, Meta(description="How long a probe may take.")] = PositiveDuration(2)
    active_check_cache: ActiveCheckCache = ActiveCheckCache()
    demote_known_failures: Annotated[
        bool, Meta(description="Try sources last that are known to fail, and skip hosts that do not answer.")
    ] = True


class WebhookSettings(Validated, frozen=True, kw_only=True):
    """The `webhook` section: how candidates are ordered and probed."""

    demote_mirror_with_pull_policy_always: Annotated[
        bool, Meta(description="Try an Always mirror last for a container whose pull policy is Always.")
    ] = True
    availability_check: AvailabilityCheck = AvailabilityCheck()


class CheckPace(Validated, frozen=True, kw_only=True):
    """How often background checks may ask one host, and how long each may take."""

    interval: Annotated[Interval | None, Meta(description="Time between two background checks of the host.")] = None
    timeout: Annotated[PositiveDuration | None, Meta(description="How long a check may take with one credential.")] = (
        None
    )


CopyMode = Literal["Fixed", "Adaptive"]


class CopyPace(Validated, frozen=True, kw_only=True):
    """How fast copies may read from one host, and how long each may take."""

    mode: Annotated[
        CopyMode | None,
        Meta(description="One copy in each interval (Fixed), or as fast as the host allows (Adaptive)."),
    ] = None
    interval: Annotated[
        Interval | None, Meta(description="Time between two copies from the host. Set without mode, it selects Fixed.")
    ] = None
    concurrency: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] | None,
        Meta(description="With Adaptive, the most copies from the host at once."),
    ] = None
    quota_reserve: Annotated[
        Annotated[int, Meta(ge=0, le=100)] | None,
        Meta(description="The percentage of the host's pull quota that is left to the nodes."),
    ] = None
    timeout: Annotated[Duration | None, Meta(description="How long a copy may take. 0 means no limit.")] = None


class RegistrySettings(Validated, frozen=True, kw_only=True):
    """One entry of `registries`, as it is written. A key that is left out is inherited."""

    check: CheckPace = CheckPace()
    copy: CopyPace = CopyPace()
    request_interval: Annotated[
        Duration | None, Meta(description="Least time between two background HTTP requests to the host.")
    ] = None
    demote: Annotated[bool | None, Meta(description="The webhook tries every candidate on the host last.")] = None
    node_credentials: Annotated[
        bool | None, Meta(description="Nodes have their own login, so the webhook treats 401 and 403 as available.")
    ] = None


class HostSettings(NamedTuple):
    """One host's settings, with all that it inherits."""

    check_interval: float = 60
    check_timeout: float = 10
    copy_interval: float = 180
    copy_timeout: float = 0
    request_interval: float = 0
    demote: bool = False
    node_credentials: bool = False
    copy_mode: CopyMode = "Fixed"
    copy_concurrency: int = 4
    copy_quota_reserve: int = 50

    @property
    def is_adaptive(self) -> bool:
        return self.copy_mode == "Adaptive"

    @property
    def copies_at_once(self) -> int:
        return self.copy_concurrency if self.is_adaptive else 1

    @property
    def pace(self) -> str:
        """How copies are paced, for people."""
        if self.is_adaptive:
            return f"copies run {self.copy_concurrency} at a time"
        return f"copy.interval allows one image in {format_duration(self.copy_interval)}"

    def time_to_copy(self, images: int, seconds_each: float = USUAL_COPY_SECONDS) -> float:
        """About how long some images take, if no quota holds them up."""
        if self.is_adaptive:
            return math.ceil(images / self.copy_concurrency) * seconds_each
        return images * self.copy_interval

    def overridden_by(self, block: RegistrySettings) -> "HostSettings":
        return HostSettings(
            _either(block.check.interval, self.check_interval),
            _either(block.check.timeout, self.check_timeout),
            _either(block.copy.interval, self.copy_interval),
            _either(block.copy.timeout, self.copy_timeout),
            _either(block.request_interval, self.request_interval),
            _either(block.demote, self.demote),
            _either(block.node_credentials, self.node_credentials),
            block.copy.mode or ("Fixed" if block.copy.interval else self.copy_mode),
            _either(block.copy.concurrency, self.copy_concurrency),
            _either(block.copy.quota_reserve, self.copy_quota_reserve),
        )


def _either(written: T | None, inherited: T) -> T:
    return inherited if written is None else written


class FallbackAuth(CredentialRef, frozen=True, kw_only=True):
    """One entry of `fallbackAuth`: a credential, and the repositories that it is for."""

    repository: Annotated[RepositoryText | None, Meta(description="The one repository that it covers.")] = None
    repository_group: Annotated[GroupText | None, Meta(description="It covers every repository below this.")] = None
    namespace_selector: Annotated[
        Selector | None, Meta(description="The namespaces whose images may be read with it. Empty selects all.")
    ] = None

    RULES = (*CredentialRef.RULES, exactly_one("repository", "repositoryGroup"))
    REFUSED_KEYS: ClassVar[Mapping[str, str]] = {"auth": "there is no auth wrapper here: write secretRef or provider"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.namespace_selector:
            self.namespace_selector.check_syntax()

    @property
    def restriction(self) -> str:
        """Its namespace selector as text, which serves as the selector's name. Empty when it selects all."""
        return str(self.namespace_selector or "")

    @property
    def host(self) -> str:
        return (self.repository or self.repository_group or "").partition("/")[0]


class CaSecretRef(NameRef, frozen=True, kw_only=True):
    """Names the Secret, and the key in it, that contains a CA bundle."""

    key: Annotated[str, Meta(description="The key that holds the PEM bundle.")] = "ca.crt"

    RULES = (*NameRef.RULES, matches("key", "[-._a-zA-Z0-9]+", "the name of a key in the Secret"))


class TlsEntry(Validated, frozen=True, kw_only=True):
    """One entry of `tls`: how a host's certificate is verified."""

    ca_secret_ref: Annotated[CaSecretRef | None, Meta(description="CAs that are trusted for this host too.")] = None
    insecure_skip_verify: Annotated[bool, Meta(description="Keep HTTPS without verifying the certificate.")] = False

    def __post_init__(self) -> None:
        if self.ca_secret_ref and self.insecure_skip_verify:
            raise ValueError("caSecretRef and insecureSkipVerify exclude each other: keep one")


class ProxySettings(Validated, frozen=True, kw_only=True):
    """The `proxy` section: which origins the node proxy serves, and with whose credentials."""

    registries: Annotated[
        tuple[Host, ...], Meta(description="The origins that the proxy serves, besides the hosts that resources name.")
    ] = ()
    private_sources: Annotated[
        tuple[str, ...],
        Meta(description="The resources, as name or Kind/name, whose pull credential the proxy may use."),
    ] = ()


class Rescue(Validated, frozen=True, kw_only=True):
    """The `rescue` section: whether kuik helps an existing pod that cannot pull."""

    enabled: Annotated[
        bool,
        Meta(
            description="Give an existing pod another image when it cannot pull its own. "
            "Evict it if it never started and lacks the pull Secret."
        ),
    ] = True


class BundledRegistry(Validated, frozen=True, kw_only=True):
    """The `bundledRegistry` section, which the chart writes to tell the processes and commands about its registry."""

    port: Annotated[int, Meta(ge=1, le=65535, description="Its port on each node's loopback.")] = 30039
    service: Annotated[str, Meta(description="Its Service. Without one, kuik dials the same address as a node.")] = ""
    claim: Annotated[str, Meta(description="The PersistentVolumeClaim that it stores on, if it has one.")] = ""
    s3_endpoint: Annotated[str | None, Meta(description="Set if it stores on S3. Empty for AWS's own.")] = None
    mirror: Annotated[str, Meta(description="What is merged into the spec of its mirror, as JSON.")] = "{}"

    @property
    def host(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def is_ephemeral(self) -> bool:
        return not self.claim and self.s3_endpoint is None


class Config(Validated, frozen=True, kw_only=True, dict=True):
    """The whole config file, with look-ups of what applies to a host or a repository."""

    metrics: Metrics = Metrics()
    mirror: MirrorSettings = MirrorSettings()
    secret_syncer: SecretSyncer = SecretSyncer()
    webhook: WebhookSettings = WebhookSettings()
    proxy: ProxySettings = ProxySettings()
    rescue: Rescue = Rescue()
    bundled_registry: Annotated[
        BundledRegistry | None, Meta(description="The chart writes it from its own bundledRegistry values.")
    ] = None
    registries: dict[RegistryKey, RegistrySettings] = msgspec.field(default_factory=dict)
    fallback_auth: tuple[FallbackAuth, ...] = ()
    tls: dict[Host, TlsEntry] = msgspec.field(default_factory=dict)

    REFUSED_KEYS: ClassVar[Mapping[str, str]] = {
        "clusterID": "the cluster ID is not a config key. To keep this one, run `kubectl create configmap "
        "kuik-cluster-id -n <namespace> --from-literal=clusterID=<this value>`, then remove the key"
    }

    @cached_property
    def hosts(self) -> dict[str, HostSettings]:
        """The settings of each host, and under `default` those of all others."""
        built_in = HostSettings(copy_mode="Adaptive") if self.bundled_registry else HostSettings()
        default = built_in.overridden_by(self.registries.get(RegistryKey(DEFAULT_REGISTRY), RegistrySettings()))
        return {DEFAULT_REGISTRY: default} | {host: default.overridden_by(own) for host, own in self.registries.items()}

    @cached_property
    def demotes_hosts(self) -> bool:
        return any(settings.demote for settings in self.hosts.values())

    def host(self, host: str) -> HostSettings:
        return self.hosts.get(host) or self.hosts.get(_ALIASES.get(host, host)) or self.hosts[DEFAULT_REGISTRY]

    def is_bundled(self, host: str) -> bool:
        return self.bundled_registry is not None and host == self.bundled_registry.host

    def tls_entry(self, host: str) -> TlsEntry | None:
        entry = self.tls.get(Host(host)) or self.tls.get(Host(_ALIASES.get(host, host)))
        return entry if entry and (entry.ca_secret_ref or entry.insecure_skip_verify) else None

    def fallback_for(self, repository: str, met: Container[str] = ()) -> FallbackAuth | None:
        """The most specific entry for a repository, of those whose selector is empty or among the `met` ones."""
        entries = self._fallbacks.covering(repository)
        return next((entry for entry in entries if not entry.restriction or entry.restriction in met), None)

    @cached_property
    def fallback_selectors(self) -> dict[str, Selector]:
        """The selectors of `fallbackAuth`, by their text."""
        selectors = (entry.namespace_selector for entry in self.fallback_auth)
        return {str(selector): selector for selector in selectors if selector and selector.keys}

    @cached_property
    def _fallbacks(self) -> PathIndex[FallbackAuth]:
        index: PathIndex[FallbackAuth] = PathIndex()
        for entry in self.fallback_auth:
            index.add(parse_entry(entry.repository, entry.repository_group), entry, group=entry.repository is None)
        return index
