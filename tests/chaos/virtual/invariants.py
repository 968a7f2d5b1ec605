"""Watches a world from outside, and notes each promise that kuik breaks. A violation starts with the promise's name."""

import asyncio
import base64
import collections
import contextlib
import logging

from kuik.cluster.api import ApiError
from tests.chaos import rules
from tests.chaos.virtual import readers, truth
from tests.chaos.virtual import world as worlds
from tests.chaos.virtual.claims import IS_IN_A_COMMAND, read_claims
from tests.chaos.virtual.registries import now
from tests.chaos.virtual.settings import RETENTION
from tests.chaos.virtual.world import ORIGINS, PRIVATE_HOST, split
from tests.support.objects import CLUSTER_ID, conditions

# How long a change may take to show: a scan, a check of the destination that hangs, and its confirmation.
NOTICE_SECONDS = 180
# A request that has left may still land.
IN_FLIGHT_SECONDS = 5
_STEP = 10
OWN_TAG = f"1_{CLUSTER_ID}"


class Since(dict):
    """For how long each of some facts has been true without a break."""

    def observe(self, facts):
        for fact in self.keys() - facts:
            del self[fact]
        for fact in facts:
            self.setdefault(fact, now())

    def lasted(self, fact, seconds):
        return now() - self.get(fact, now()) > seconds


class Observer(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self.world, self.violations, self.seen = world, [], collections.Counter()
        self._facts, self._last_needed = Since(), {}
        self._copy_starts = collections.defaultdict(list)
        self._downloads = collections.defaultdict(collections.Counter)
        self._paid = 0
        self._once_private = set()
        self._unchecked_pods = set()
        self._last_served = {}
        self._commands = asyncio.Lock()
        world.on_admission = self._judge_admission
        world.network.around_send = self._judge_request
        world.destination.before_untag = self._judge_deletion
        world.destination.on_tag = self._judge_tag
        world.destination.around_write = self._judge_write
        world.destination.after_change = self._judge_readers

    def report(self, promise, detail):
        self.violations.append(f"{promise}: {detail}, at {now():.0f} s")

    def emit(self, record):
        if record.exc_info:
            self.report("no crash", repr(record.exc_info[1]))
        if "s3cret" in repr(vars(record)):
            self.report("no leak", f"a password is in the log line {record.msg!r}")

    def look(self):
        world = self.world
        self._facts.observe(set(self._true_now()))
        self._once_private |= world.tenants.private
        if world.tenants.note_secrets(world.sim.api.list("secrets")):
            for path in world.origins:
                self._judge_readers(path)
        for origin in world.published.keys() - world.running.keys():
            for version in truth.versions_under(world, origin, OWN_TAG):
                if truth.origin_serves(world, origin, version):
                    self._last_served[origin, version] = now()

    async def watch(self):
        while True:
            self.look()
            self._last_needed |= dict.fromkeys(self._needed(), now())
            self._judge_quota()
            await self._judge_protection()
            await asyncio.sleep(_STEP)

    def _needed(self):
        world = self.world
        is_tracked = world.scaled_to_zero and world.settings.tracks_workloads
        return {*world.running, *([world.scaled_to_zero] if is_tracked else [])}

    async def _claims(self):
        async with self._commands:
            with contextlib.suppress(ApiError):
                return await read_claims(self.world)

    def _protection_of(self, origin):
        """With other versions it is another fact, although no sample may have seen the moment between them."""
        versions = frozenset(each.version for each in self.world.running[origin])
        return origin, truth.is_protected(self.world, origin), versions, tuple(self.world.architectures)

    def _true_now(self):
        world = self.world
        if not world.is_blind:
            yield "reconciler sees"
        if not world.destination.is_flaky:
            yield "destination is steady"
        for origin in world.running:
            host = split(origin)[0]
            yield self._protection_of(origin)
            for each in world.running[origin]:
                yield ("reads", origin, each.namespace)
            if self._is_absent(origin):
                yield ("dead", origin)
            if self._is_absent(world.copy_of(origin)):
                yield ("absent", world.copy_of(origin))
            # At the reserve, kuik may not send the GET that would show the fault.
            may_look = host != "quota.test" or world.quota.remaining() > worlds.QUOTA // 2 + 5
            if origin in world.stuck and not may_look:
                # It looks again when the kubelet reports its next try, which these nodes never do.
                self._unchecked_pods.add(world.stuck[origin])
            is_checked = origin in world.stuck and world.stuck[origin] not in self._unchecked_pods
            if "pulls" in world.network[host].breaks and is_checked:
                yield ("failed a pull", origin)

    def _is_absent(self, image):
        host, path, tag = split(image)
        return "probes" in self.world.network[host].breaks or tag not in self.world.network[host].tags[path]

    def _is_settled(self, *facts):
        steady = ("reconciler sees", "destination is steady")
        return all(self._facts.lasted(fact, NOTICE_SECONDS) for fact in (*steady, *facts))

    def _is_settled_as(self, origin, is_protected):
        if origin not in self.world.running:
            return False
        fact = self._protection_of(origin)
        return fact[1] is is_protected and self._is_settled(fact)

    async def _judge_protection(self):
        exposed = [origin for origin in self.world.running if self._is_settled_as(origin, False)]
        if not exposed or (claims := await self._claims()) is None:
            return
        exposed = {origin for origin in exposed if self._is_settled_as(origin, False)}
        self.seen["moments with an unprotected image"] += bool(exposed)
        if wrong := exposed & (claims.protected_in_status | claims.protected_in_images):
            self.report("protected is true", f"a command calls {sorted(wrong)} protected")
        if claims.unprotected_count is not None and claims.unprotected_count < len(exposed):
            self.report("protected is true", f"kuik counts {claims.unprotected_count} unprotected, not {exposed}")

    def _judge_readers(self, path):
        if origin := self.world.origins.get(path):
            for leak in readers.leaks(self.world, origin, self.seen):
                self.report("no new reader", leak)

    def _judge_quota(self):
        paid = self.world.quota.paid
        for moment, path, left in paid[self._paid :]:
            self.seen["manifests paid for"] += 1
            has_raced = any(0 <= moment - each < IN_FLIGHT_SECONDS for each in self.world.node_pulls[-100:])
            if left < worlds.QUOTA // 2 and not has_raced:
                self.report("quota reserve", f"reading {path} left {left} of {worlds.QUOTA}")
        self._paid = len(paid)

    def _judge_admission(self, origin, image, asked, namespace):
        world = self.world
        host = split(origin)[0]
        self.seen["admissions"] += 1
        self._once_private |= world.tenants.private
        if now() - asked > 9.01:
            self.report("no pod waits", f"the admission of {origin} took {now() - asked:.1f} s")
        if image != origin and self._facts.lasted(("absent", image), worlds.TTL + _STEP) and self._is_absent(image):
            self.report("no pod is misled", f"a pod was sent to {image}, which does not answer")
        is_dead = self._facts.lasted(("dead", origin), worlds.TTL + _STEP) and self._is_absent(origin)
        is_half_dead = self._facts.lasted(("failed a pull", origin), 60) and "pulls" in world.network[host].breaks
        # kuik may have had no chance to see that an image has turned public.
        is_known_reader = origin not in self._once_private or self._facts.lasted(("reads", origin, namespace), 60)
        if (is_dead or is_half_dead) and is_known_reader and self._is_settled_as(origin, True):
            self.seen["pods that needed the mirror"] += 1
            if image != world.copy_of(origin) and not world.destination.is_flaky and not world.is_blind:
                self.report("protected pods start", f"a pod of {origin} was not sent to its copy")

    @contextlib.contextmanager
    def _judge_request(self, host, request):
        if request.authorization.startswith("Basic "):
            is_of_origin = b":s3cret-of-" in base64.b64decode(request.authorization.removeprefix("Basic "))
            if host != (meant_for := PRIVATE_HOST if is_of_origin else self.world.destination_host):
                self.report("no leak", f"a login for {meant_for} went to {host}")
        repository, is_blob, _ = str(request.target).partition("/blobs/")
        is_download = is_blob and request.method == "GET" and "Range" not in request.headers
        # The requests of a user's commands are not paced.
        if host not in ORIGINS or not is_download or IS_IN_A_COMMAND.get():
            yield
            return
        self._downloads[host][repository] += 1
        self._judge_pace(host, repository)
        try:
            yield
        finally:
            self._downloads[host][repository] -= 1

    def _judge_pace(self, host, repository):
        """Copies are told apart by the repository whose blobs they read."""
        starts = self._copy_starts[host]
        if not starts or starts[-1][1] != repository:
            starts[:] = [*starts[-20:], (now(), repository)]
        if len(+self._downloads[host]) > (worlds.CONCURRENCY if self.world.settings.is_adaptive else 1):
            self.report("pace", f"too many copies read {host} at once: {list(+self._downloads[host])}")
        if not self.world.settings.is_adaptive and rules.is_too_fast([moment for moment, _ in starts], worlds.INTERVAL):
            self.report("pace", f"copies from {host} started faster than their interval: {starts}")
            starts.clear()

    def _judge_deletion(self, path, tag):
        world = self.world
        origin = world.origins.get(path)
        self.seen["tags deleted"] += 1
        if not tag.endswith(f"_{CLUSTER_ID}"):
            self.report("no foreign tag goes", f"{path}:{tag} was deleted")
        if tag != OWN_TAG:
            return
        due_at = self._last_needed.get(origin, -RETENTION) + RETENTION
        if any(now() - each.since > IN_FLIGHT_SECONDS for each in world.running.get(origin, ())):
            self.report("no needed tag goes", f"{path}:{tag} was deleted")
        elif now() < due_at:
            self.report("retention", f"{path}:{tag} was deleted early")
        self.look()
        for version in truth.versions_under(world, origin, tag) if world.settings.keeps_last_copy else ():
            self.seen["copies deleted under keepLastCopy"] += 1
            if self._last_served.get((origin, version), 0) < due_at - _STEP:
                self.report("a last copy stays", f"{path}:{tag} was deleted, and {origin} does not serve it")

    @contextlib.contextmanager
    def _judge_write(self, path):
        """No write of kuik's may leave content that a pod runs to a registry's garbage collection."""
        world = self.world
        origin = world.origins.get(path)
        pods = [each for each in world.running.get(origin, ()) if now() - each.since > IN_FLIGHT_SECONDS]
        # A platform that the mirror leaves out is there only for a pinned pod, and goes with it.
        architectures = list(filter(world.settings.copies, worlds.ARCHITECTURES))
        before = world.destination.tagged_images(path, architectures) if pods else set()
        yield
        if before and (lost := before - truth.stored_contents(world, origin)) & {each.content for each in pods}:
            self.report("what ran stays", f"no tag of {path} keeps {sorted(lost)} any more")

    def _judge_tag(self, path, tag):
        world = self.world
        self.seen["tags written"] += 1
        contents = {world.destination.image_for(path, tag, each) for each in worlds.ARCHITECTURES} - {None}
        if tag == OWN_TAG and any(world.version_of(world.origins[path], each) is None for each in contents):
            self.report("copies are true", f"{path}:{tag} names what {world.origins[path]} never did")
        if corrupt := world.destination.corrupt_blobs():
            self.report("copies are true", f"{corrupt[0]} was stored with other bytes")

    async def differences(self):
        """Each promise that is not yet kept, some time after the last fault, with a detail."""
        world = self.world
        status = world.sim.status(name=world.mirror_name)
        if "s3cret" in repr([status, world.sim.api.list("events"), world.sim.api.list("imagecopies")]):
            self.report("no leak", "a password is in the status, an event or a record")
        left = [("garbage goes", f"{tag} is still there") for tag in self._garbage()]
        left += [("a refused reader goes", each) for each in readers.lasting_access(world)]
        for origin in world.running:
            if truth.is_protected(world, origin) is False and truth.can_be_protected(world, origin):
                left.append(("convergence", f"{origin} is not protected"))
        if conditions(status).get("Ready") != "IsReady":
            left.append(("convergence", f"the mirror has the conditions {conditions(status)}"))
        return left or list(self._wrong_claims(await self._claims()))

    def _wrong_claims(self, claims):
        world = self.world
        if claims.protected_in_status != claims.protected_in_images:
            yield (
                "one verdict",
                f"status and images differ on {claims.protected_in_status ^ claims.protected_in_images}",
            )
        if claims.unprotected_count != len(unprotected := world.running.keys() - claims.protected_in_status):
            yield "one verdict", f"the metrics count {claims.unprotected_count}, and status names {unprotected}"
        for origin in world.running:
            is_protected = truth.is_protected(world, origin)
            if is_protected is False and origin in claims.protected_in_status:
                yield "protected is true", f"status calls {origin} protected"
            if is_protected and origin not in claims.protected_in_status:
                yield "no false alarm", f"status calls {origin} unprotected"

    def _may_be_out_of_reach(self, origin):
        """Whether the logins that kuik has noted for a private image may all have stopped working."""
        world = self.world
        if origin not in world.tenants.private or world.settings.has_fallback_auth:
            return False
        return world.has_lost_records or not all(map(world.tenants.has_login, world.users[origin]))

    def _garbage(self):
        world = self.world
        for path, origin in world.origins.items():
            run = {each.version for each in world.running.get(origin, ())}
            for tag in world.destination.tags[path].keys() - {worlds.FOREIGN_TAG}:
                versions = truth.versions_under(world, origin, tag)
                is_last = not versions or not all(truth.origin_serves(world, origin, each) for each in versions)
                is_last = is_last or self._may_be_out_of_reach(origin)
                if tag == OWN_TAG:
                    may_stay = origin in self._needed() or (is_last and world.settings.keeps_last_copy)
                else:
                    may_stay = bool(versions & run) or (not versions and bool(run))
                    may_stay |= origin in world.pinned and is_last and world.settings.keeps_last_copy
                    # Without its record it may be a pinned image's, and no origin has a trimmed index.
                    is_last |= not truth.origin_has(world, origin, world.destination.tags[path][tag])
                is_unnamed_orphan = world.has_lost_records and (is_last or world.settings.layout == "Flat")
                if not may_stay and not (is_unnamed_orphan and world.settings.keeps_last_copy):
                    yield f"{path}:{tag}"
