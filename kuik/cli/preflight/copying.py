"""Copies images to the mirrors that would want them, ahead of their pods."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal

from kuik.cli.context.pulls import ImagePull
from kuik.cli.context.pushing import MirrorReservation, refuse_foreign_id
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.preflight.copy_job import PreflightCopy
from kuik.cli.reports import JsonReport
from kuik.cluster.api import Api
from kuik.config.live import LiveConfig
from kuik.copies.content import trim_in
from kuik.copies.image import KnownImage
from kuik.copies.namesakes import Namesakes
from kuik.copies.privacy import WAYS_OUT
from kuik.copies.records import with_record
from kuik.copying.earlier_mirrors import EarlierSources
from kuik.copying.privacy import PrivateImage
from kuik.images.reference import Reference, reference_or_none
from kuik.inventory.facts import ImageUse
from kuik.inventory.retention import Usage
from kuik.inventory.users import ImageUser
from kuik.registry.copier import Copier
from kuik.registry.errors import RegistryError, Side, copy_reason
from kuik.registry.trimming import describe_unserved
from kuik.resources.copies import CopyRecord
from kuik.resources.model import Mirror
from kuik.routing.candidates import sources_of_copy
from kuik.runtime.clock import Clock
from kuik.runtime.progress import ShowProgress, counting
from kuik.runtime.tasks import for_each, run_together

COPIES_AT_ONCE = 4
_OUT_OF_TIME = "it was not copied within --timeout"


class CopyReport(JsonReport):
    """The result of copying one image to one mirror."""

    image: str
    mirror: str
    reference: str
    result: Literal["copied", "present", "missing", "failed"] = "failed"
    message: str = ""


async def copy_ahead(
    snapshot: ClusterSnapshot, pulls: Iterable[ImagePull], *, reserve_for: float, timeout: float, report: ShowProgress
) -> list[CopyReport]:
    assert snapshot.api is not None
    refuse_foreign_id(snapshot)
    wanted: dict[Mirror, dict[Reference, list[ImagePull]]] = defaultdict(lambda: defaultdict(list))
    for pull in pulls:
        for mirror in pull.scope.mirrors_of(pull.origin):
            if not mirror.deleting:
                wanted[mirror][pull.origin].append(pull)
    step = counting(report, sum(map(len, wanted.values())))
    jobs = [_MirrorCopyJob(snapshot, snapshot.api, mirror, pulls, step) for mirror, pulls in wanted.items()]
    # The reservations must outlast the copies, however long those take.
    await run_together(job.reservation.reserve(time.time() + timeout + reserve_for) for job in jobs)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await run_together(job.run() for job in jobs)
    # A reservation that changes makes the reconciler look at the destination again.
    await run_together(job.reservation.reserve(time.time() + timeout + reserve_for + 1) for job in jobs)
    return [each for job in jobs for each in job.reports.values()]


class _MirrorCopyJob:
    """Reserves some images on one mirror, copies them there, and keeps a report for each."""

    def __init__(
        self,
        snapshot: ClusterSnapshot,
        api: Api,
        mirror: Mirror,
        pulls: dict[Reference, list[ImagePull]],
        step: Callable[[], None],
    ) -> None:
        self._snapshot = snapshot
        self._mirror = mirror
        self._pulls = pulls
        self._step = step
        self.reservation = MirrorReservation(api, mirror, pulls)
        self._copier = Copier()
        self._earlier = EarlierSources(LiveConfig(snapshot.config), snapshot.identity.id, _recorded_namesakes(snapshot))
        self._names = {origin: mirror.copy_name(origin, snapshot.identity.id) for origin in pulls}
        self.reports = {
            origin: CopyReport(image=str(origin), mirror=mirror.key, reference=str(name.in_pod), message=_OUT_OF_TIME)
            for origin, name in self._names.items()
        }

    async def run(self) -> None:
        await for_each(self._pulls, self._copy_and_report, at_once=COPIES_AT_ONCE)

    async def _copy_and_report(self, origin: Reference) -> None:
        report = self.reports[origin]
        try:
            if not self._names[origin].is_pullable:
                raise RegistryError("the copy's name would pass 255 characters").on(Side.DESTINATION)
            report.message = "the reconciler did not record its copy within --timeout: see `kuik doctor`"
            record = await self.reservation.await_record(self._names[origin].stored)
            report.message = _OUT_OF_TIME
            job = PreflightCopy(self._snapshot, self._mirror, self._image(origin, record), self._copier, self._earlier)
            report.result = "copied" if await job.run() else "present"
            trim = trim_in(job.image.copy)
            report.message = describe_unserved(trim.unserved) if trim and trim.unserved else ""
        except RegistryError as error:
            report.result = "missing" if copy_reason(error) == "SourceNotFound" else "failed"
            report.message = f"{error}. {WAYS_OUT}" if isinstance(error, PrivateImage) else str(error)
        self._step()

    def _image(self, origin: Reference, record: CopyRecord) -> KnownImage:
        """An image with what the reconciler knows of it, such as the digests that pods run."""
        pulls = self._pulls[origin]
        uses = tuple(
            ImageUse(
                sources_of_copy(each.scope, self._mirror, origin), each.secrets, selectors_met=each.scope.selectors_met
            )
            for each in pulls
        )
        users = tuple(ImageUser(each.secrets.namespace, each.scope.selectors_met) for each in pulls)
        image = KnownImage(origin, self._names[origin], Usage(uses), users=users)
        return with_record(image, record, self._mirror, Clock().now())


def _recorded_namesakes(snapshot: ClusterSnapshot) -> Namesakes:
    """What the records say of the images that may share a name in Enix's v2."""
    namesakes = Namesakes()
    for mirror in snapshot.catalog.mirrors:
        for record, entry in snapshot.records.of_mirror(mirror):
            if entry.shared_names and (origin := reference_or_none(entry.origin)):
                image = KnownImage(origin, mirror.copy_name(origin, snapshot.identity.id), Usage(()))
                namesakes.note(with_record(image, record, mirror, Clock().now()), mirror)
    return namesakes
