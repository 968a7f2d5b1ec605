"""Asks an origin about each namespace's pull Secrets, to add readers of a private image and to take them away."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kuik.config.schema import Config
from kuik.copies.bundled_access import past_and_present_readers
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
    for_image: AskedSource
    answered: AskedSource | None
    """What one of kuik's logins has just got an answer to: `for_image`, or the list of tags if the image is gone."""

    async def of(self, privacy: Privacy, users: Sequence[ImageUser], other_secrets: Collection[str]) -> Privacy:
        """`other_secrets` are those that namespaces use for other images of the repository, as after a rotation."""
        route = self.for_image.route
        if self.answered is None and not await self._is_up():
            return privacy
        accepted = picked_by_fallback_auth(users, route.reference.repository, self.config)
        refused = set()
        # "Not found" is a refusal only where another login finds it.
        reasons = [CheckReason.UNAUTHORIZED, *([CheckReason.NOT_FOUND] if self.answered is self.for_image else [])]
        own = privacy.secrets.union(pull_secret_names(route.pods))
        asking = {each.namespace for each in by_namespace(own)}
        revocable = past_and_present_readers(privacy) - privacy.former_readers
        for secrets in by_namespace(sorted(own.union(other_secrets))):
            if secrets.namespace not in asking:
                continue
            logins = await self.access.order.for_node(WithoutAuth(route.reference), secrets)
            if await (self.answered or self.for_image).opens_for_any(logins):
                accepted.add(secrets.namespace)
            elif secrets.namespace in revocable and await self.for_image.refuses_all(logins, reasons):
                refused.add(secrets.namespace)
        if self.config.host(route.reference.host).node_credentials:
            refused.clear()  # The kubelet would go on to the node's own login.
        privacy = without_readers(privacy, refused - accepted)
        return with_readers(privacy._replace(former_readers=privacy.former_readers - accepted), accepted)

    async def _is_up(self) -> bool:
        """Whether a registry answers for the image at all. A firewall in front of one may refuse every request."""
        route = self.for_image.route
        endpoint = Endpoint(route.reference.host, route.insecure)
        with contextlib.suppress(RegistryError, TimeoutError):
            async with asyncio.timeout(self.config.host(endpoint.host).check_timeout):
                return await self.access.client.answers_strangers(endpoint, route.reference.path, self.for_image.digest)
        return False
