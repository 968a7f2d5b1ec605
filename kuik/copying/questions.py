"""Questions to a source that need no pull: a HEAD counts against no quota."""

import asyncio
import contextlib
from collections.abc import Awaitable, Mapping

from kuik.copying.reader import SourceReader
from kuik.credentials.route import Route
from kuik.registry.errors import CheckReason, NoAnswer, RegistryError
from kuik.registry.manifests import INDEX_TYPES, Manifest
from kuik.registry.pullable import Depth, ManifestCache, PullCheck
from kuik.registry.repository import Repository
from kuik.registry.trimming import is_assembled
from kuik.resources.copies import OriginAnswer, SourceAnswer

LONGEST_QUESTION = 300.0


async def ask_about_digest(reader: SourceReader, route: Route, digest: str) -> OriginAnswer:
    """Asks whether a source has a digest that pods run, and where its tag points. Raises RegistryError.

    Only for one platform of an index is a manifest read, to see whether the tag's index lists it.
    """

    async def question(source: Repository) -> OriginAnswer:
        identifier = route.reference.identifier
        tag = await source.find_head(identifier)
        tag_digest = (tag.digest or (await source.get_manifest(identifier)).digest) if tag else ""
        if not digest or digest == tag_digest:
            found = tag
        else:
            found = await (source.find_head(digest) if tag else source.head_manifest(digest))
        if tag is None and found is None:
            raise RegistryError(f"{route.reference} is not found", reason=CheckReason.NOT_FOUND)
        is_tagged = digest == tag_digest
        if not is_tagged and digest and tag and found and tag.media_type in INDEX_TYPES:
            is_tagged = (
                found.media_type not in INDEX_TYPES and digest in (await source.get_manifest(tag_digest)).digests
            )
        return OriginAnswer(has_digest=found is not None, tag_digest=tag_digest, is_tagged=is_tagged)

    try:
        return await reader.ask(route, question)
    except RegistryError as error:
        if error.reason is not CheckReason.NOT_FOUND:
            raise
        return OriginAnswer()


async def try_asking_about_digest(
    reader: SourceReader, route: Route, digest: str, timeout: float
) -> OriginAnswer | None:
    """Like `ask_about_digest`, with None for a source that could not tell in time."""
    with contextlib.suppress(RegistryError, TimeoutError):
        async with asyncio.timeout(timeout):
            return await ask_about_digest(reader, route, digest)
    return None


async def require_copy(
    reader: SourceReader, route: Route, digest: str, timeout: float, manifests: Mapping[str, Manifest] | None = None
) -> None:
    """Raises RegistryError unless a source serves both an image's name, and its copy's content under `digest`.

    With `manifests`, which are the copy's with the top one first, each part is asked for too, down to its first byte.
    """

    async def question(source: Repository) -> None:
        top = next(iter((manifests or {}).values()), None)
        async with asyncio.timeout(timeout):
            head = await source.head_manifest(route.reference.identifier)
            # No source has an index that kuik has put together.
            if head.digest != digest and not (top and is_assembled(top)):
                head = await source.head_manifest(digest)
        if manifests is None:
            return
        known = ManifestCache()
        for each in manifests.values():
            known.add(each)
        check = PullCheck(Depth.FIRST_BYTES, with_attestations=True, manifests=known)
        await (check.verify_parts(source, top) if top else check.follow(source, digest, head))

    try:
        async with asyncio.timeout(LONGEST_QUESTION):
            await reader.ask(route, question)
    except TimeoutError:
        raise NoAnswer(f"{route.reference} gave no answer in time", transient=True) from None


async def ask_for_copy(
    reader: SourceReader, route: Route, digest: str, timeout: float, manifests: Mapping[str, Manifest]
) -> SourceAnswer:
    """Like `require_copy`, with the answer in three values."""
    try:
        await require_copy(reader, route, digest, timeout, manifests)
    except RegistryError as error:
        is_certain = error.reason in (CheckReason.NOT_FOUND, CheckReason.BROKEN)
        return SourceAnswer.UNAVAILABLE if is_certain else SourceAnswer.UNKNOWN
    return SourceAnswer.AVAILABLE


async def lets_in(question: Awaitable[object], timeout: float) -> bool:
    """Whether a registry answers a question, or refuses it. Raises RegistryError if its answer is neither."""
    return await refusal_of(question, timeout) is None


async def refusal_of(question: Awaitable[object], timeout: float) -> CheckReason | None:
    """Like `lets_in`, with the kind of the refusal, or None for an answer.

    Some registries hide from strangers what they have, so "not found" is a refusal.
    """
    try:
        async with asyncio.timeout(timeout):
            await question
    except TimeoutError:
        raise NoAnswer("no answer in time", transient=True) from None
    except RegistryError as error:
        if error.reason not in (CheckReason.UNAUTHORIZED, CheckReason.NOT_FOUND):
            raise
        return error.reason
    return None
