"""Decides which copies the user means, and which of them may be deleted. These functions do no I/O."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kuik.cli.prune.report import CopyKind, ListedCopy, PruneState
from kuik.cli.states import Word
from kuik.copies.deletion import is_kept_as_last_copy
from kuik.documents.text import some_of
from kuik.documents.timestamps import parse_time
from kuik.images.naming import repository_key, repository_of_copy
from kuik.images.reference import Reference, parse_reference, reference_or_none
from kuik.resources.copies import CopyRecord, SourceAnswer
from kuik.resources.kinds import MIRROR
from kuik.resources.model import Mirror, Resource

_WORDS_OF_ANSWERS: dict[str, Word] = {
    SourceAnswer.AVAILABLE: Word.AVAILABLE,
    SourceAnswer.UNAVAILABLE: Word.UNAVAILABLE,
    SourceAnswer.UNKNOWN: Word.UNKNOWN,
}


class PruneChoice(NamedTuple):
    """What the user has asked for."""

    image: Reference | None = None
    """With neither tag nor digest, a whole repository."""
    older_than: float | None = None


class ChosenCopy(NamedTuple):
    """A copy that the user means, with its line of the report."""

    record: CopyRecord
    listed: ListedCopy
    mirror: str
    """The name of the mirror that can delete it."""


def parse_image(text: str) -> Reference:
    """Parses an image. A name alone stands for the whole repository, and not for its tag `latest`."""
    image = parse_reference(text)
    return image if ":" in text.rpartition("/")[2] else replace(image, tag="")


def chosen_records(
    choice: PruneChoice, records: Iterable[CopyRecord], mirrors: Sequence[Mirror], cluster_id: str, now: float
) -> list[CopyRecord]:
    # Without content, a record that a mirror wants stands for a copy that has yet to be made.
    stored = [each for each in records if each.content or (each.mirrors and not each.is_wanted_for_an_origin)]
    if image := choice.image:
        names = [image, *(mirror.copy_name(image, cluster_id).in_pod for mirror in mirrors)]
        chosen = [each for each in stored if _is_named(each, image, names)]
    else:
        chosen = [each for each in stored if kind_of(each) in (CopyKind.LAST_COPY, CopyKind.ORPHAN)]
    if choice.older_than is not None:
        chosen = [each for each in chosen if _has_been_unused_for(each, choice.older_than, now)]
    return sorted(chosen, key=lambda each: (each.origin or "~", each.copy))


def _has_been_unused_for(record: CopyRecord, seconds: float, now: float) -> bool:
    since = parse_time(record.unused_since)
    return since is not None and now - since >= seconds


def _is_named(record: CopyRecord, image: Reference, names: Collection[Reference]) -> bool:
    """Whether a record is of an image, or of its former content. `names` are the image's at each mirror."""
    repository, _, tag = record.copy.rpartition(":")
    origin = reference_or_none(record.origin)
    is_of_origin = origin is not None and repository_key(origin) == repository_key(image)
    tags = {each.tag for each in names if repository_key(each) == repository}
    if not tags and not is_of_origin:
        return False
    if image.digest:
        return record.content is not None and record.content.has(image.digest)
    if not image.tag or not tags.isdisjoint((tag, *record.anchor_of)):
        return True
    return is_of_origin and origin is not None and origin.tag == image.tag


def kind_of(record: CopyRecord) -> CopyKind:
    if not record.is_wanted_for_an_origin and not record.anchor_of:
        return CopyKind.ORPHAN
    if is_kept_as_last_copy(record):
        return CopyKind.LAST_COPY
    return CopyKind.COPY if record.is_wanted_for_an_origin else CopyKind.ANCHOR


def judge_copies(
    choice: PruneChoice,
    chosen: Iterable[CopyRecord],
    records: Iterable[CopyRecord],
    resources: Iterable[Resource],
    needed_by: Callable[[CopyRecord], list[str]],
) -> list[ChosenCopy]:
    """Says of each chosen copy whether to ask for its deletion. The reconciler's rule has the last word."""
    mirrors = {each.metadata.name: each for each in resources if each.kind is MIRROR}
    sharers: dict[str, set[str]] = defaultdict(set)
    for record in records:
        sharers[repository_of_copy(record.copy)].update(
            each.mirror for each in record.mirrors if each.mirror in mirrors
        )
    copies = []
    for record in chosen:
        listed = _listed(record)
        sharing = [mirrors[name] for name in sorted(sharers[repository_of_copy(record.copy)])]
        concerned = [each for each in sharing if each.metadata.name == record.owner] or sharing
        staying = (each.metadata.name for each in concerned if not each.metadata.deletion_timestamp)
        mirror = next((name for name in staying if record.entries_of(name)), "")
        if users := needed_by(record):
            listed.state = PruneState.NEEDED
            listed.needed_by = users
            listed.message = f"It is needed by {some_of(users, 10)}"
        elif obstacle := _obstacle(record, sharing, concerned, mirror):
            listed.state = PruneState.KEPT
            listed.message = obstacle
        copies.append(ChosenCopy(record, listed, mirror))
    if choice.image and any(each.listed.state is PruneState.NEEDED for each in copies):
        for each in copies:
            if each.listed.state is PruneState.PRUNABLE:
                each.listed.state = PruneState.KEPT
                each.listed.message = f"Other copies of {choice.image} are needed, so none of them is deleted"
    return copies


def _obstacle(record: CopyRecord, sharing: Iterable[Resource], concerned: Iterable[Resource], mirror: str) -> str:
    """Why the reconciler would not delete a copy that nothing needs. Empty if it would."""
    for resource in sharing:
        if resource.policy is None:
            return f"{resource.key} is invalid, so nothing is deleted in its repositories: fix it first"
    for resource in concerned:
        if isinstance(resource.policy, Mirror) and not resource.policy.spec.cleanup.enabled:
            return f"{resource.key} has cleanup.enabled: false, so it deletes nothing: enable cleanup first"
    if not mirror:
        return "Its mirror is being deleted, so cleanup.onDelete decides"
    if record.content is None:
        return "The reconciler could not read it, so its digest is not known: see `kuik images`"
    if not record.unused_since:
        return "The reconciler has not yet seen it unused: ask again later"
    return ""


def _listed(record: CopyRecord) -> ListedCopy:
    return ListedCopy(
        origin=record.origin or None,
        copy=record.copy,
        mirrors=sorted({f"{MIRROR.name}/{each.mirror}" for each in record.mirrors}),
        kind=kind_of(record),
        at_sources=_WORDS_OF_ANSWERS.get(record.source_answer),
        digest=record.content.digest if record.content else None,
        size=record.content.size if record.content else None,
        unused_since=record.unused_since or None,
    )
