"""Asks the sources of an image from the user's machine, with the credentials that the reconciler has."""

import contextlib
from functools import partial

from kuik.cli.context.host_failures import FailuresPerHost
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.copies.choice import first_route
from kuik.copies.deletion import combined_answer, sources_to_ask
from kuik.copies.image import KnownImage
from kuik.copying.questions import ask_about_digest, require_copy
from kuik.copying.reader import SourceReader
from kuik.credentials.route import Route
from kuik.inventory.routes import copy_routes
from kuik.registry.errors import CheckReason, RegistryError
from kuik.resources.copies import OriginAnswer, SourceAnswer

SOURCE_TIMEOUT = 10.0
# Without --verify, so that a command stays quick on a large cluster.
MAX_IMAGES_ASKED = 200


class SourceQuestions:
    """Sends HEADs, which count as no pull."""

    def __init__(self, snapshot: ClusterSnapshot, *, may_ask: bool = True) -> None:
        self._snapshot = snapshot
        self._reader = SourceReader(snapshot.source_access)
        self._hosts = FailuresPerHost(SOURCE_TIMEOUT)
        self._may_ask = may_ask
        self._asked = 0

    def take_turn(self) -> bool:
        """Whether the sources of one more image may be asked."""
        self._asked += 1
        is_limited = self._snapshot.trusts_records
        if self._may_ask and is_limited and self._asked == MAX_IMAGES_ASKED + 1:
            self._snapshot.notes.append(
                f"The origins were asked for only {MAX_IMAGES_ASKED} images: --verify asks for all"
            )
        return self._may_ask and (not is_limited or self._asked <= MAX_IMAGES_ASKED)

    async def about_digest(self, image: KnownImage, digest: str) -> OriginAnswer | None:
        """What the origin says about a digest and about its tag. None if it could not tell."""
        route = first_route(image)
        with contextlib.suppress(RegistryError):
            answer = await self._hosts.ask(route.reference.host, partial(ask_about_digest, self._reader, route, digest))
            return None if answer == OriginAnswer() and self._lacks_a_secret(route) else answer
        return None

    async def for_copy(self, image: KnownImage, digest: str) -> SourceAnswer:
        """Whether a source serves both the name and the content of a copy."""
        answers = []
        for route in sources_to_ask(copy_routes(image.usage.uses), image.name.stored, self._snapshot.catalog):
            try:
                await self._hosts.ask(
                    route.reference.host, partial(require_copy, self._reader, route, digest, SOURCE_TIMEOUT)
                )
            except RegistryError as error:
                if error.reason is CheckReason.NOT_FOUND and not self._lacks_a_secret(route):
                    answers.append(SourceAnswer.UNAVAILABLE)
                    continue
                answers.append(SourceAnswer.UNKNOWN)
                self._snapshot.notes.append(
                    f"{route.reference.host} could not be asked for some images, so they may be last copies"
                )
            else:
                return SourceAnswer.AVAILABLE
        return combined_answer(answers)

    def _lacks_a_secret(self, route: Route) -> bool:
        """Whether this user cannot read a pod's login. A registry hides a private image from a stranger."""
        return any(
            (pod.namespace, name) in self._snapshot.secrets.unreadable for pod in route.pods for name in pod.names
        )
