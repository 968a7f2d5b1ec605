"""Asks an origin about each namespace's pull Secrets, to add readers of a private image and to take them away."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from kuik.config.schema import Config
from kuik.copies.image import Privacy
from kuik.copies.privacy import picked_by_fallback_auth, with_readers, without_readers
from kuik.copies.records import by_namespace, pull_secret_names
from kuik.copying.asked_source import AskedSource
from kuik.credentials.access import RegistryAccess
from kuik.credentials.order import WithoutAuth
from kuik.inventory.users import ImageUser
from kuik.registry.errors import CheckReason, RegistryError
from kuik.registry.http.messages import Endpoint


class ReaderCheck(NamedTuple):
    """One check of one image. Only a clear refusal takes access away: not an outage, and not a deleted image."""

    access: RegistryAccess
    config: Config
    answering: AskedSource | None
    """A question that the source answers for one of kuik's logins, if there is any."""
    content: AskedSource
    """The question for the image itself."""

    async def of(self, privacy: Privacy, users: Sequence[ImageUser]) -> Privacy:
        route = self.content.route
        if self.answering is None and not await self._is_up():
            return privacy
        accepted = picked_by_fallback_auth(users, route.reference.repository, self.config)
        refused = set()
        # "Not found" is a refusal only where another login finds it.
        reasons = [CheckReason.UNAUTHORIZED, *([CheckReason.NOT_FOUND] if self.answering is self.content else [])]
        for secrets in by_namespace(sorted(privacy.secrets.union(pull_secret_names(route.pods)))):
            logins = await self.access.order.for_node(WithoutAuth(route.reference), secrets)
            if await (self.answering or self.content).opens_for_any(logins):
                accepted.add(secrets.namespace)
            elif secrets.namespace in privacy.readers and await self.content.refuses_all(logins, reasons):
                refused.add(secrets.namespace)
        if self.config.host(route.reference.host).node_credentials:
            refused.clear()  # The kubelet would go on to the node's own login.
        privacy = without_readers(privacy, refused - accepted)
        return with_readers(privacy._replace(refused=privacy.refused - accepted), accepted)

    async def _is_up(self) -> bool:
        """Whether a registry answers at all. A firewall in front of one that is down may refuse every request."""
        route = self.content.route
        with contextlib.suppress(RegistryError, TimeoutError):
            async with asyncio.timeout(self.config.host(route.reference.host).check_timeout):
                return await self.access.client.is_registry(Endpoint(route.reference.host, route.insecure))
        return False
