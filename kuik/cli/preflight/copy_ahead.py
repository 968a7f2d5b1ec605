"""Copies images to the mirrors that would want them, ahead of their pods."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from kuik.cli.context.pulls import ImagePull
from kuik.cli.context.pushing import await_record, refuse_foreign_id, reserve
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.preflight.copy_job import PreflightCopy
from kuik.cli.reports import JsonReport
from kuik.config.live import LiveConfig
from kuik.copies.content import trim_in
from kuik.copies.image import KnownImage
from kuik.copies.namesakes import Namesakes
from kuik.copies.privacy import WAYS_OUT
from kuik.copies.records import with_record
from kuik.copying.earlier_mirrors import EarlierSources
from kuik.copying.privacy import PrivateImage
from kuik.images.naming import CopyName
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
    message: str = _OUT_OF_TIME


_WantedImages = dict[Reference, tuple[list[ImagePull], CopyReport]]
"""By origin: the pulls that make a mirror want it, and the report of its copy."""


async def copy_ahead(
    snapshot: ClusterSnapshot, pulls: Iterable[ImagePull], *, reserve_for: float, timeout: float, report: ShowProgress
) -> list[CopyReport]:
    refuse_foreign_id(snapshot)
    wanted: dict[Mirror, _WantedImages] = defaultdict(dict)
    for pull in pulls:
        for mirror in pull.scope.mirrors_of(pull.origin):
            if not mirror.deleting:
                name = mirror.copy_name(pull.origin, snapshot.identity.id).in_pod
                unfinished = CopyReport(str(pull.origin), mirror.key, str(name))
                its_pulls, _ = wanted[mirror].setdefault(pull.origin, ([], unfinished))
                its_pulls.append(pull)
    step = counting(report, sum(map(len, wanted.values())))

    async def reserve_all(seconds: float) -> None:
        await run_together(reserve(snapshot.cluster, *each, time.time() + seconds) for each in wanted.items())

    # The reservations must outlast the copies, however long those take.
    await reserve_all(timeout + reserve_for)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await run_together(_copy_to_mirror(snapshot, mirror, images, step) for mirror, images in wanted.items())
    # A reservation that changes makes the reconciler look at the destination again.
    await reserve_all(timeout + reserve_for + 1)
    return [each for images in wanted.values() for _, each in images.values()]


async def _copy_to_mirror(
    snapshot: ClusterSnapshot, mirror: Mirror, images: _WantedImages, step: Callable[[], None]
) -> None:
    copier = Copier()
    earlier = EarlierSources(LiveConfig(snapshot.config), snapshot.identity.id, _recorded_namesakes(snapshot))

    async def copy(origin: Reference) -> None:
        pulls, report = images[origin]
        name = mirror.copy_name(origin, snapshot.identity.id)
        try:
            if not name.is_pullable:
                raise RegistryError("the copy's name would pass 255 characters").on(Side.DESTINATION)
            report.message = "the reconciler did not record its copy within --timeout: see `kuik doctor`"
            record = await await_record(snapshot.cluster, mirror, name.stored)
            report.message = _OUT_OF_TIME
            job = PreflightCopy(snapshot, mirror, _known_image(mirror, origin, name, pulls, record), copier, earlier)
            report.result = "copied" if await job.run() else "present"
            trim = trim_in(job.image.copy)
            report.message = describe_unserved(trim.unserved) if trim and trim.unserved else ""
        except RegistryError as error:
            report.result = "missing" if copy_reason(error) == "SourceNotFound" else "failed"
            report.message = f"{error}. {WAYS_OUT}" if isinstance(error, PrivateImage) else str(error)
        step()

    await for_each(images, copy, at_once=COPIES_AT_ONCE)


def _known_image(
    mirror: Mirror, origin: Reference, name: CopyName, pulls: Sequence[ImagePull], record: CopyRecord
) -> KnownImage:
    """An image with what the reconciler knows of it, such as the digests that pods run."""
    uses = tuple(
        ImageUse(sources_of_copy(each.scope, mirror, origin), each.secrets, selectors_met=each.scope.selectors_met)
        for each in pulls
    )
    users = tuple(ImageUser(each.secrets.namespace, each.scope.selectors_met) for each in pulls)
    return with_record(KnownImage(origin, name, Usage(uses), users=users), record, mirror, Clock().now())


def _recorded_namesakes(snapshot: ClusterSnapshot) -> Namesakes:
    """What the records say of the images that may share a name in Enix's v2."""
    namesakes = Namesakes()
    for mirror in snapshot.catalog.mirrors:
        for record, entry in snapshot.records.of_mirror(mirror):
            if entry.shared_names and (origin := reference_or_none(entry.origin)):
                image = KnownImage(origin, mirror.copy_name(origin, snapshot.identity.id), Usage(()))
                namesakes.note(with_record(image, record, mirror, Clock().now()), mirror)
    return namesakes
