"""Asks sources and destinations what `kuik.copies.privacy` needs to know: who can read an image, here and there."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kuik.config.schema import Config
from kuik.copies.audience import Grant
from kuik.copies.bundled_access import describe_access
from kuik.copies.choice import first_route
from kuik.copies.content import content_of
from kuik.copies.image import KnownImage, Privacy
from kuik.copies.privacy import picked_by_fallback_auth, shares_all, with_readers, with_runs_of, with_users
from kuik.copies.records import pull_secrets_in
from kuik.copying.asked_source import AskedSource
from kuik.copying.destination_access import DestinationAccess
from kuik.copying.questions import lets_in
from kuik.copying.reader import SourceReader
from kuik.copying.reader_check import ReaderCheck
from kuik.credentials.order import WithoutAuth
from kuik.credentials.route import Route
from kuik.images.paths import without_default_port
from kuik.inventory.routes import copy_routes
from kuik.inventory.users import ImageUser
from kuik.registry.auth.credential import ANONYMOUS, Credential
from kuik.registry.bundled_api import namespace_of
from kuik.registry.copying import SourceImage
from kuik.registry.errors import CheckReason, RegistryError, Side, copy_reason
from kuik.registry.trimming import is_assembled
from kuik.resources.copies import CopyContent, Sharing, Unprotected


class PrivateImage(RegistryError):
    """A copy would let some read an image who cannot read it at its source."""

    def __init__(self, source: Route, privacy: Privacy, objection: str) -> None:
        super().__init__(f"{source.reference} is private, and {objection}", reason=CheckReason.UNAUTHORIZED)
        self.source = source
        self.privacy = privacy


class PrivacyCheck(NamedTuple):
    """Checks one image against one mirror's readers."""

    destination: DestinationAccess
    grants: Sequence[Grant]
    users: tuple[ImageUser, ...]
    reader: SourceReader
    config: Config
    repository_secrets: Collection[str] = ()
    """The pull Secrets that are recorded for any image of its repository."""

    async def before_copy(self, image: KnownImage, route: Route, opened: SourceImage) -> Privacy:
        """Raises PrivateImage if an image must not be copied from a source, and RegistryError until that is known."""
        login = opened.repository.credential
        if login.is_anonymous:
            return Privacy(needs_login=False)
        manifest = opened.manifest
        digest = manifest.children[0].digest if is_assembled(manifest) else manifest.digest
        source = self._asked(route, digest)
        source.refusals[login.fingerprint] = None
        doubt = None
        try:
            if await source.opens_for(ANONYMOUS):
                return Privacy(needs_login=False)
        except RegistryError as error:
            doubt = error
        origin = first_route(image)
        if route.reference != origin.reference:
            if await self._is_public_at(origin, digest):
                return Privacy(needs_login=False)
            if self.destination.mirror.is_bundled:
                # Another source may be open to more than the origin is.
                with contextlib.suppress(RegistryError):
                    at_origin = await self._source_that_answers(origin, digest)
                    source = source if await at_origin.opens_for(ANONYMOUS) else at_origin
            elif not shares_all(self.destination.mirror):
                await self._refuse_if_private_at(origin, image, digest)
        content = content_of(manifest, {}, ())
        if self.destination.mirror.is_bundled:
            return await self._with_each_reader_checked(self._with_users(image, content), source, digest)
        privacy, objection = await self._of_content(image, content, source, login)
        if not objection:
            return privacy if doubt is None else Privacy()
        if doubt is None:
            raise PrivateImage(route, privacy, objection)
        doubt.message = f"the copy waits, since it is not known whether the image needs a login: {doubt.message}"
        raise doubt.on(Side.SOURCE)

    async def _of_content(
        self, image: KnownImage, content: CopyContent, source: AskedSource, login: Credential
    ) -> tuple[Privacy, str]:
        """Returns who may read an image, and who could read a copy of `content` and not its source.

        A reader of the tag's earlier content may have lost its login since, so it must show its right again.
        """
        by_login = [namespace_of(login.secret_name)] if login.secret_name in pull_secrets_in(image.usage.uses) else []
        is_copied = image.copy is not None and image.copy.has(content.digest)
        readers = image.privacy.readers if is_copied else frozenset()
        anew = replace(image, privacy=with_readers(image.privacy._replace(readers=readers), by_login))
        check = self._replace(users=with_runs_of(content, self.users, self.config.host(image.origin.host)))
        privacy = await check.as_private(anew, source, only_granted=True)
        objection = privacy.sharing.objection if privacy.sharing else ""
        if objection and image.copy:
            # The copy that is there may be within the rule.
            known = replace(image, privacy=with_readers(image.privacy, privacy.readers))
            privacy = await self.as_private(known, source, only_granted=True)
        return privacy, objection

    async def _refuse_if_private_at(self, origin: Route, image: KnownImage, digest: str) -> None:
        """Applies the rule to the origin too, since another source may be open to more than the origin is."""
        privacy = image.privacy
        with contextlib.suppress(RegistryError):
            source = await self._source_that_answers(origin, digest)
            is_public = await source.opens_for(ANONYMOUS)
            privacy = Privacy() if is_public else await self.as_private(image, source, only_granted=False)
        if privacy.sharing and privacy.sharing.objection:
            raise PrivateImage(origin, privacy, privacy.sharing.objection)

    async def of_copy(self, image: KnownImage, copy: CopyContent) -> tuple[Privacy, bool]:
        """Checks an image that is stored, and says whether its source has answered. Raises RegistryError.

        Only an image that a login gets and a stranger does not is private: one that is deleted is refused to all.
        """
        route = first_route(image)
        # No origin has an index that kuik has put together.
        digest = copy.children[0] if copy.may_lack_platforms and copy.children else copy.source_digest
        try:
            source = await self._source_that_answers(route, digest)
            is_public = await source.opens_for(ANONYMOUS)
        except RegistryError:
            if not image.privacy.needs_login:
                raise
            return await self._of_private_copy(image, None, digest), False
        if is_public and not source.digest and image.privacy.needs_login:
            # An owner may delete a private image before making its repository public.
            return await self._of_private_copy(image, None, digest), True
        for other in copy_routes(image.usage.uses)[1:]:
            is_public = is_public or await self._is_public_at(other, digest)
        if is_public:
            return Privacy(needs_login=False), True
        return await self._of_private_copy(image, source, digest), True

    async def _of_private_copy(self, image: KnownImage, source: AskedSource | None, digest: str) -> Privacy:
        if self.destination.mirror.is_bundled:
            return await self._with_each_reader_checked(self._with_users(image, image.copy), source, digest)
        return await self.as_private(image, source, only_granted=False)

    async def _with_each_reader_checked(self, image: KnownImage, source: AskedSource | None, digest: str) -> Privacy:
        """Finds a private image's readers in the bundled registry, where a namespace can also lose its access."""
        privacy = image.privacy._replace(needs_login=True)
        route = source.route if source else first_route(image)
        for_image = source if source and source.digest else self._asked(route, digest)
        check = ReaderCheck(self.destination.access, self.config, for_image, source)
        checked = await check.of(privacy, self.users, self.repository_secrets)
        # Only the origin takes access away, or gives it back.
        is_origin = route.reference == first_route(image).reference
        return checked if is_origin else with_readers(privacy, checked.readers)

    async def readers_at_destination(self, image: KnownImage) -> list[str]:
        """Describes who can read an image's copy, or will. Raises RegistryError."""
        if self.destination.mirror.is_bundled:
            running = (user.namespace for user in self.users if user.digests_run and image.copy is None)
            privacy = with_readers(self._with_users(image, image.copy).privacy, running)
            return [describe_access(replace(image, privacy=privacy), self.destination.mirror)]
        if await self.destination.opens_for(ANONYMOUS, image.name.stored):
            return [f"anyone who can reach {self.destination.mirror.host}, with no login"]
        readers = [grant.holders for grant in self.grants if await self._opens_copy(grant, image)]
        return [*dict.fromkeys(readers), f"whoever else has a login for {self.destination.mirror.path}"]

    async def objection_if_private(self, image: KnownImage) -> str:
        """Says who could read a copy and not its source, for an image that no source has. Raises RegistryError."""
        if self.destination.mirror.is_bundled:
            return ""
        try:
            sharing = (await self.as_private(image, None, only_granted=False)).sharing
        except RegistryError as error:
            if error.side is Side.DESTINATION:
                raise
            return error.message
        return sharing.objection if sharing else ""

    async def _opens_copy(self, grant: Grant, image: KnownImage) -> bool:
        login = None if grant.is_meant_for(self.destination.mirror) else await self._login_of(grant)
        return login is None or await self.destination.opens_for(login, image.name.stored)

    def _with_users(self, image: KnownImage, content: CopyContent | None) -> KnownImage:
        return with_users(image, self.users, self.config, self.destination.mirror, content)

    def _asked(self, route: Route, digest: str) -> AskedSource:
        return AskedSource(self.reader, route, digest, self.config.host(route.reference.host).check_timeout)

    async def _source_that_answers(self, route: Route, digest: str) -> AskedSource:
        """Finds a question that the source answers for one of kuik's logins: for the content, or for any tag."""
        timeout = self.config.host(route.reference.host).check_timeout
        for source in (self._asked(route, digest), self._asked(route, "")):
            if await lets_in(self.reader.ask(route, source.ask), 3 * timeout):
                return source
        raise RegistryError(f"{route.reference.repository} is refused to every login", reason=CheckReason.UNAUTHORIZED)

    async def _is_public_at(self, route: Route, digest: str) -> bool:
        with contextlib.suppress(RegistryError):
            return await self._asked(route, digest).opens_for(ANONYMOUS)
        return False

    async def as_private(self, image: KnownImage, source: AskedSource | None, *, only_granted: bool) -> Privacy:
        """Finds a private image's readers, and whether its copy has any other. Without a source, none is added."""
        privacy = self._with_users(image, image.copy).privacy._replace(needs_login=True)
        if shares_all(self.destination.mirror):
            return privacy._replace(sharing=None)
        if source:
            granted = {each.namespace for each in self.grants}
            found = await self._readers_at(source, lambda name: name in granted or not only_granted, privacy)
            privacy = with_readers(privacy, found)
        objection = await self._objection(image, source, privacy)
        return privacy._replace(sharing=Sharing(audience=self.destination.mirror.audience, objection=objection))

    async def _readers_at(self, source: AskedSource, matters: Callable[[str], bool], known: Privacy) -> set[str]:
        route = source.route
        readers = picked_by_fallback_auth(self.users, route.reference.repository, self.config)
        for secrets in route.pods:
            if secrets.namespace not in readers | known.readers and matters(secrets.namespace):
                logins = await self.destination.access.order.for_node(WithoutAuth(route.reference), secrets)
                if await source.opens_for_any(logins):
                    readers.add(secrets.namespace)
        return readers

    async def _objection(self, image: KnownImage, source: AskedSource | None, privacy: Privacy) -> str:
        """Says who could read the copy and not the source. Empty if nobody could."""
        # The copy may have been cleared against another source, so an origin's silence does not overturn that.
        is_cleared = privacy.sharing is not None and privacy.sharing.cleared_for == self.destination.mirror.audience
        if source or not is_cleared:
            for grant in self.grants:
                if grant.namespace in privacy.readers or not await self._opens_copy(grant, image):
                    continue
                if not await self._opens_source(grant, first_route(image), source):
                    return f"{grant.holders} could read its copy"
        is_open = await self.destination.opens_for(ANONYMOUS, image.name.stored)
        return "the destination answers without a login" if is_open else ""

    async def _login_of(self, grant: Grant, path: str = "") -> Credential | None:
        order = self.destination.access.order
        if grant.auth is None:
            return None
        await order.problem_with(grant.auth, grant.path.partition("/")[0])  # This waits for a cloud's first answer.
        return (await order.for_injection(path or grant.path, grant.auth))[0]

    async def _opens_source(self, grant: Grant, first: Route, source: AskedSource | None) -> bool:
        """Whether a login reads the source anyway. It is sent only to a host that has been given it before."""
        if (login := await self._login_of(grant)) is None:
            return False
        route = source.route if source else first
        mirror = self.destination.mirror
        is_same_host = without_default_port(route.reference.host) == without_default_port(mirror.host)
        known = [each async for each in self.destination.access.credentials_for(route)]
        if grant.auth and grant.auth.secret_ref and (entry := await self._login_of(grant, route.reference.repository)):
            known.append(entry)
        may_be_sent = is_same_host and (mirror.spec.destination.insecure or not route.insecure)
        if not may_be_sent and login.fingerprint not in {each.fingerprint for each in known}:
            return False
        if source is None:
            raise RegistryError(f"{route.reference.host} cannot say whether the login of {grant.by} opens it")
        return await source.opens_for(login)


def reason_of(error: RegistryError) -> str:
    """Why a copy has failed, as a record names it."""
    return Unprotected.PRIVATE.value if isinstance(error, PrivateImage) else copy_reason(error)
