"""One cluster as a command sees it, with the webhook's own router and prober to ask."""

import asyncio
import contextlib
from collections.abc import Awaitable, Container, Hashable, Iterator, Sequence

from kuik.cli.context.access import NoNetwork, SnapshotSecrets, UserOrder
from kuik.cli.context.bundled_reach import Reach, read_reach
from kuik.cli.context.concurrency import PROBES_AT_ONCE
from kuik.cli.context.inputs import InputObjects
from kuik.cli.context.pod_context import PodContextReader
from kuik.cli.context.records import ClusterRecords, OldVerdicts, entry_for
from kuik.cli.states import ImageState, Word, state_of_copy, state_of_source
from kuik.cluster.api import Api, ApiError
from kuik.cluster.hooks import Registration
from kuik.cluster.nodes import list_platforms
from kuik.config.live import LiveConfig
from kuik.config.schema import Config
from kuik.credentials.access import registry_access
from kuik.credentials.attempts import each_of
from kuik.credentials.injected import InjectedSecrets
from kuik.credentials.thrifty_access import ThriftyAccess
from kuik.images.cluster_id import ClusterIdentity
from kuik.images.platforms import Platform
from kuik.images.reference import Reference, reference_or_none
from kuik.registry.auth.session import RegistryClient
from kuik.registry.errors import CheckReason
from kuik.registry.pullable import CheckedBlobs, Depth, PullCheck
from kuik.resources.auth import CredentialRef
from kuik.resources.copies import MirrorEntry, Unprotected
from kuik.resources.model import Mirror, Resource
from kuik.resources.pods import PullSecrets
from kuik.resources.templates import dig
from kuik.routing.candidates import Candidate, Offer
from kuik.routing.catalog import Catalog
from kuik.routing.hints import hints_of
from kuik.routing.order import why_not_offered, why_wrong_platform
from kuik.routing.probing.probe import Probe, Verdict, run_probe
from kuik.routing.probing.prober import NODES_OWN
from kuik.routing.reports import KnownFailures
from kuik.routing.router import Router

PULL_CHECK_TIMEOUT = 20.0


class InvalidRequest(Exception):
    """The command was asked for something that does not exist, or cannot be done here."""


class ClusterSnapshot:
    """A cluster's resources, config and ID as one command read them, with the means to probe registries."""

    def __init__(
        self,
        resources: list[Resource],
        config: Config,
        identity: ClusterIdentity,
        inputs: InputObjects,
        api: Api | None,
        namespace: str,
        registration: Registration | None,
        notes: list[str],
    ) -> None:
        self.resources = resources
        self.config = config
        self.identity = identity
        self.inputs = inputs
        self.api = api
        self.namespace = namespace
        self.catalog = Catalog(
            [resource.policy for resource in resources if resource.policy], identity.id, config.fallback_selectors
        )
        self.secrets = SnapshotSecrets(inputs, api, namespace)
        self.registration = registration
        self.lacks_webhook = False
        """The cluster is known to have no registration."""
        self.records = ClusterRecords()
        self.records_are_read: Awaitable[None]
        """The API server takes a while to list thousands, which a command can use to read the pods."""
        self.failures = KnownFailures(resources)
        self.trusts_records = False
        self.old_verdicts: OldVerdicts | None = None
        self.notes = notes
        pod_contexts = PodContextReader(inputs, api, self.catalog, registration, notes)
        self.find = pod_contexts.find
        self.pull_secret_names = pod_contexts.pull_secret_names
        self.context_of = pod_contexts.context_of
        self.probe_seconds: dict[tuple[Candidate, PullSecrets], float] = {}
        self._verdicts: dict[tuple[Candidate, PullSecrets], Verdict] = {}
        self._pull_checks: dict[Hashable, asyncio.Future[Verdict]] = {}
        self.checked_blobs = CheckedBlobs()
        self._nodes: asyncio.Future[tuple[Platform, ...]] | None = None
        self._reach: asyncio.Future[Reach] | None = None
        self._probes = asyncio.Semaphore(PROBES_AT_ONCE)

    @property
    def cluster(self) -> Api:
        """The API server, for work that is never done on files."""
        assert self.api is not None
        return self.api

    def set_records(self, records: ClusterRecords) -> None:
        self.records = records
        for record in records.by_copy.values():
            self.failures.update_copy(None, hints_of(record))

    async def connect_registries(self, stack: contextlib.AsyncExitStack, *, asks: bool) -> None:
        config = LiveConfig(self.config)
        client = None if asks else RegistryClient(NoNetwork())
        access = await stack.enter_async_context(registry_access(config, self.secrets, self.namespace, client=client))
        self.cluster_access = ThriftyAccess(access.client, access.order)
        """Reaches registries with the credentials that the processes have, and no others."""
        clouds = self.cluster_access.order.clouds
        self.order = UserOrder(self.secrets, clouds, self.namespace, config, has_cluster=self.api is not None)
        self.user_access = ThriftyAccess(access.client, self.order, self.cluster_access.store)
        """Reaches registries with the user's own logins too, where `UserOrder` allows them."""
        self.source_access = self.cluster_access if self.api else self.user_access
        """Reads sources as the reconciler does. Without a cluster, the user's logins stand in for its own."""
        injected = None
        if self.api:
            injected = InjectedSecrets(self.order, self.api, self.namespace, self.catalog.uid_of, self._uid_of)
        self.router = Router(self.user_access, config, self.identity.id, self.failures, injected=injected)

    async def _uid_of(self, namespace: str) -> str:
        return str(dig(await self.find("Namespace", "", namespace), "metadata", "uid") or "")

    def stored_name(self, mirror: Mirror, origin: Reference) -> Reference:
        """The tag that an image's copy has at a mirror."""
        return mirror.copy_name(origin, self.identity.id).stored

    def entry_of(self, mirror: Mirror, origin: Reference) -> MirrorEntry | None:
        """What the record of an image's copy says for a mirror."""
        return entry_for(self.records.get(self.stored_name(mirror, origin)), mirror.name, str(origin))

    async def lacking_platform(self, candidate: Candidate, offer: Offer, secrets: PullSecrets) -> str:
        """Says which platform of a pod a source lacks. Empty if none, or if the origin has the very same image."""
        if why := why_wrong_platform(candidate, offer, self.failures):
            return f"{candidate.text} is {why}"
        if not self.router.prober.reads_platforms(candidate):
            return ""
        verdict = await self.probe(candidate, secrets)
        if not verdict.lacks_platform:
            return ""
        of_origins = [await self.probe(each, secrets) for each in offer.candidates if not each.by]
        is_the_same = (
            verdict.is_available and verdict.digest and any(each.digest == verdict.digest for each in of_origins)
        )
        return "" if is_the_same else verdict.message

    async def probe(self, candidate: Candidate, secrets: PullSecrets) -> Verdict:
        """Probes a candidate as the webhook would. It keeps its first verdict for the whole command."""
        if self.trusts_records and candidate.stored_tag:
            return self._recorded(candidate)
        key = (candidate, secrets)
        now = asyncio.get_running_loop().time
        async with self._probes:
            # A credential helper is slow, and must not use up the probe's time.
            await self.order.for_node(candidate, secrets)
            started = now()
            verdict = self._verdicts.get(key) or await self.router.prober.verdict(candidate, secrets)
            self.probe_seconds.setdefault(key, now() - started)
            return self._verdicts.setdefault(key, verdict)

    def corruption_of(self, candidate: Candidate) -> Verdict | None:
        """The reconciler's word on a copy that has a blob with other bytes, which only a download would show."""
        record = self.records.by_copy.get(candidate.stored_tag)
        return self._recorded(candidate) if record and record.corrupt_blobs else None

    def _recorded(self, candidate: Candidate) -> Verdict:
        """Whether a new pod could pull a copy, going by its record. One that is only outdated can be pulled."""
        record = self.records.by_copy.get(candidate.stored_tag)
        entry = entry_for(record, candidate.by.partition("/")[2], "")
        if record is None or entry is None or record.content is None:
            return Verdict(CheckReason.NOT_FOUND, f"{candidate.by} has no copy of it")
        verdict = entry.verdict
        if verdict.reason == Unprotected.DESTINATION_DOWN:
            return Verdict(CheckReason.UNREACHABLE, verdict.message)
        # The order leaves out a copy that lacks a platform which the pod may need.
        is_broken = verdict.reason == Unprotected.BROKEN and not verdict.is_only_about_platforms(record.content)
        return Verdict(CheckReason.BROKEN, verdict.message) if is_broken else Verdict(digest=record.content.digest)

    async def check_pull(
        self, candidate: Candidate, secrets: PullSecrets, platforms: Sequence[Platform] = ()
    ) -> Verdict:
        """Says whether a cold node could pull a candidate, where a probe only says whether the webhook would try.

        A manifest GET counts against a quota, so pods with the same credentials share one check.
        """
        credentials = await self.order.for_node(candidate, secrets)
        key = candidate.text, candidate.insecure, tuple(platforms), tuple(each.fingerprint for each in credentials)
        if key not in self._pull_checks:
            check = self.pull_check(platforms)
            probe = Probe(candidate.reference, candidate.insecure, PULL_CHECK_TIMEOUT, pull_check=check)
            self._pull_checks[key] = asyncio.ensure_future(run_probe(self.user_access, probe, each_of(credentials)))
        verdict = await self._pull_checks[key]
        if verdict.last_resort and self.api:
            message = f"{candidate.text} refuses kuik's login that a node would send"
            return Verdict(CheckReason.UNAUTHORIZED, message, had_credential=True)
        return verdict

    def pull_check(self, platforms: Sequence[Platform] = ()) -> PullCheck:
        """What commands check of an image before they say that a cold node could pull it."""
        return PullCheck(Depth.FIRST_BYTES, platforms, blobs=self.checked_blobs, nodes=self.node_platforms)

    async def node_platforms(self) -> tuple[Platform, ...]:
        self._nodes = self._nodes or asyncio.ensure_future(self._list_node_platforms())
        return await asyncio.shield(self._nodes)

    async def _list_node_platforms(self) -> tuple[Platform, ...]:
        try:
            return await list_platforms(self.api) if self.api else ()
        except ApiError as error:
            self.notes.append(f"The nodes cannot be listed, so an image must have every platform of its index: {error}")
            return ()

    def why_not_ready(self, keys: Container[str]) -> str:
        """Names the first of some resources that is not ready, with its reason. Empty if there is none."""
        for resource in self.resources:
            if resource.key in keys and (ready := resource.ready) and ready.status != "True":
                return f"{resource.key} is not ready ({ready.reason})"
        return ""

    async def reach_of(self, host: str) -> Reach:
        """What stands between a cold node and a host, if that is the bundled registry. Raises ApiError."""
        settings = self.config.bundled_registry
        if self.api is None or settings is None or host != settings.host:
            return Reach()
        self._reach = self._reach or asyncio.ensure_future(read_reach(self.api, self.namespace, settings))
        return await asyncio.shield(self._reach)

    async def pull_verdict(self, candidate: Candidate, secrets: PullSecrets) -> Verdict:
        """Probes a candidate, and follows a good probe with a pull check, unless only nodes can read it."""
        verdict = await self.probe(candidate, secrets)
        if verdict.credential == NODES_OWN and verdict.last_resort:
            return Verdict(CheckReason.NOT_FOUND, f"{candidate.by} does not list {candidate.text} as copied")
        if not verdict.is_available or verdict.has_other_content or (self.trusts_records and candidate.stored_tag):
            return verdict
        reach = await self.reach_of(candidate.reference.host)
        record = self.records.by_copy.get(candidate.stored_tag)
        origin = reference_or_none(record.origin) if record else None
        if obstacle := (origin and reach.needs.why_needed(origin)) or (reach.problem and reach.problem.cause):
            return Verdict(CheckReason.BROKEN, obstacle)
        # The reconciler knows of faults that no check from here would see, such as a blob with other bytes.
        if candidate.stored_tag and (recorded := self._recorded(candidate)).reason is CheckReason.BROKEN:
            return recorded
        if verdict.credential == NODES_OWN:
            return verdict
        return await self.check_pull(candidate, secrets)

    def state_of(self, candidate: Candidate, secrets: PullSecrets, verdict: Verdict) -> ImageState:
        """The word for a source's answer. A copy's record adds that it is outdated, lost, or out of reach."""
        recorded = self._recorded_state(candidate)
        if verdict.is_available and recorded.word is Word.OUTDATED:
            return recorded
        if verdict.reason is CheckReason.NOT_FOUND and recorded.word is Word.BROKEN:
            return recorded
        is_out_of_reach = recorded.reason in (Unprotected.NEEDED_TO_START, Unprotected.DESTINATION_DOWN)
        if verdict.reason is CheckReason.BROKEN and is_out_of_reach:
            return ImageState(Word.UNAVAILABLE, recorded.reason)
        return state_of_source(verdict, lacks_access=self.lacks_access(candidate, secrets, verdict))

    def withheld(self, offer: Offer, namespace: str) -> Iterator[tuple[Candidate, ImageState, str]]:
        """Yields each copy that a pod does not get, whatever a probe would say, with its state and the cause."""
        for candidate in offer.candidates:
            if why := why_not_offered(candidate, offer, self.failures, namespace):
                state = self._recorded_state(candidate)
                is_at_fault = state.word in (Word.OUTDATED, Word.BROKEN)
                yield candidate, state if is_at_fault else ImageState(Word.UNAVAILABLE, "NotOffered"), why

    def _recorded_state(self, candidate: Candidate) -> ImageState:
        entry = entry_for(self.records.by_copy.get(candidate.stored_tag), candidate.by.partition("/")[2], "")
        return state_of_copy(entry.verdict) if entry else ImageState(Word.UNKNOWN)

    def could_not_ask(self, candidate: Candidate, secrets: PullSecrets, verdict: Verdict) -> bool:
        """Whether a failure may be this machine's alone, so that a node could still pull the candidate."""
        is_silent = verdict.reason in (CheckReason.UNREACHABLE, CheckReason.QUOTA_EXCEEDED)
        return is_silent or self.lacks_access(candidate, secrets, verdict)

    def may_lack_login(self, auth: CredentialRef | None) -> bool:
        """Whether the cluster may have a login for a resource that this user cannot get."""
        return bool(self.secrets.unreadable) or bool(auth and (auth.provider or self.api is None))

    def lacks_access(self, candidate: Candidate, secrets: PullSecrets, verdict: Verdict) -> bool:
        """Whether a refusal may only show that this user does not have the credential that the cluster has."""
        auth = candidate.auth
        names = [(secrets.namespace, name) for name in secrets.names]
        if auth and auth.secret_ref:
            names.append((self.namespace, auth.secret_ref.name))
        is_missing = any(name in self.secrets.unreadable for name in names)
        is_missing |= bool(auth) and not verdict.had_credential and (self.api is None or bool(auth and auth.provider))
        return is_missing and verdict.reason in (CheckReason.UNAUTHORIZED, CheckReason.NOT_FOUND)
