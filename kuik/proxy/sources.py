"""Puts the sources of one request in order, and opens them."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from cachetools import TTLCache

from kuik.config.live import LiveConfig
from kuik.credentials.access import RegistryAccess
from kuik.images.reference import Reference
from kuik.proxy.policy import offer_to_a_node
from kuik.registry.auth.credential import ANONYMOUS
from kuik.registry.errors import CheckReason, NoAnswer, RegistryError
from kuik.registry.repository import Repository
from kuik.resources.pods import NO_PULL_SECRETS
from kuik.routing.candidates import Candidate
from kuik.routing.catalog import Catalog
from kuik.routing.probing.race import best, race
from kuik.routing.reports import KnownFailures
from kuik.routing.router import Router

CHOICE_DEADLINE = 10.0
PULL_LIFETIME = 600.0
FAILURE_LIFETIME = 30.0
_NO_ANSWER = (CheckReason.UNREACHABLE, CheckReason.QUOTA_EXCEEDED)


class PrivateOrigin(Exception):
    """The origin asks for a login, and only the kubelet knows whether the pod has one."""


class ProxySources:
    """Orders the sources for a manifest or a blob, and remembers which ones served or failed lately."""

    def __init__(
        self,
        access: RegistryAccess,
        config: LiveConfig,
        catalog: Callable[[], Catalog],
        failures: KnownFailures,
    ) -> None:
        self._access = access
        self._config = config
        self._catalog = catalog
        self._router = Router(access, config, catalog().cluster_id, failures, for_nodes=False)
        self._prober = self._router.prober
        self._now = asyncio.get_running_loop().time
        self._last_served: TTLCache[str, str] = TTLCache(10_000, PULL_LIFETIME, timer=self._now)
        """For each origin repository, the repository that served its last manifest."""
        self._failing: TTLCache[str, bool] = TTLCache(1000, FAILURE_LIFETIME, timer=self._now)
        """The hosts that failed lately, each with whether it hung."""

    def _ranked(self, image: Reference) -> list[Candidate]:
        offer = offer_to_a_node(self._catalog(), self._config.current.proxy, image)
        return list(self._router.ranked(offer, NO_PULL_SECRETS, original_answers=True)) if offer else []

    async def of_manifest(self, image: Reference) -> AsyncGenerator[Candidate, None]:
        """Yields the sources that have a manifest, each found only when the one before has failed.

        Raises PrivateOrigin.
        """
        left = self._ranked(image)
        origin = next((each for each in left if not each.by and not each.gone), None)
        if origin and (await self._prober.verdict(origin, NO_PULL_SECRETS)).reason is CheckReason.UNAUTHORIZED:
            self._last_served.pop(image.repository, None)
            raise PrivateOrigin
        if not image.digest:
            left.sort(key=lambda each: each is not origin)
        left.sort(key=lambda each: each.reference.host in self._failing and (bool(image.digest) or each is not origin))
        while left:
            deadline = self._now() + CHOICE_DEADLINE
            winner = best(await race(len(left), lambda n: self._prober.verdict(left[n], NO_PULL_SECRETS), deadline))
            if winner is None:
                return
            self._last_served[image.repository] = left[winner].reference.repository
            yield left.pop(winner)

    def of_blob(self, image: Reference) -> list[Candidate]:
        """Orders the sources for a blob.

        The one that served its manifest goes first. Without one the origin does, so that a refusal is heard.
        """
        known = self._last_served.get(image.repository)

        def sort_key(candidate: Candidate) -> tuple[bool, bool]:
            if not known and not candidate.by and not candidate.gone:
                return False, False
            return candidate.reference.host in self._failing, candidate.reference.repository != known

        # containerd should not wait again for a host that has just hung.
        return [
            each for each in sorted(self._ranked(image), key=sort_key) if not self._failing.get(each.reference.host)
        ]

    def is_origin_down(self, image: Reference) -> bool:
        """Whether an image's origin has just failed without saying if it has the image."""
        origin = next((each for each in self._ranked(image) if not each.by and not each.gone), None)
        if origin is None:
            return False
        verdict = self._prober.known(origin, NO_PULL_SECRETS)
        if verdict and not verdict.is_available:
            return verdict.reason in _NO_ANSWER
        return image.host in self._failing

    async def open(self, candidate: Candidate) -> Repository:
        credentials = await self._access.order.for_node(candidate, NO_PULL_SECRETS)
        return self._access.repository(candidate.reference, candidate.insecure, [*credentials, ANONYMOUS])

    def failed(self, candidate: Candidate, error: RegistryError) -> None:
        """Notes that a source failed. Raises PrivateOrigin if the origin refused access."""
        # The registry has let the request through to its CDN, so a refusal there says nothing about the image.
        is_cdn_fault = error.reason is CheckReason.UNAUTHORIZED and error.status == 403 and error.is_from_other_host
        if error.reason is CheckReason.UNAUTHORIZED and not candidate.by and not is_cdn_fault:
            raise PrivateOrigin
        if is_cdn_fault or error.reason in _NO_ANSWER:
            self._failing[candidate.reference.host] = isinstance(error, NoAnswer)
