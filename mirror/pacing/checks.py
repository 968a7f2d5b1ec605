"""Runs background checks of images, and shares their verdicts between resources."""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache

from kuik.config.live import LiveConfig
from kuik.credentials.route import Route
from kuik.registry.auth.credential import ANONYMOUS
from kuik.registry.errors import CheckReason
from kuik.registry.pullable import AskNodes, Depth, ManifestCache, PullCheck
from kuik.routing.probing.probe import Probe, Verdict
from mirror.pacing.sources import PacedSources


class ImageCheck(NamedTuple):
    """A check to run on one image, over each route by which a resource's pods reach it."""

    routes: list[Route]
    expected_digest: str = ""
    """With one, the check only asks where the tag points. Without, it follows the tag to its digest and children."""


class Checker:
    """Runs checks, and remembers their verdicts for the other resources that check the same image."""

    def __init__(self, sources: PacedSources, config: LiveConfig, manifests: ManifestCache, nodes: AskNodes) -> None:
        self._follow = PullCheck(Depth.MANIFESTS, manifests=manifests, nodes=nodes)
        self._sources = sources
        self._config = config
        self._verdicts: LRUCache[Hashable, tuple[float, Verdict]] = LRUCache(100_000)

    def shared(self, check: ImageCheck, newer_than: float) -> dict[Route, Verdict] | None:
        """Returns the cached verdicts from after `newer_than`, or None unless they answer the whole check."""
        found = {}
        for route in check.routes:
            entries = [self._verdicts.get(key) for key in (route, (route.reference, route.insecure))]
            checked_at, verdict = max(
                filter(None, entries), key=lambda entry: entry[0], default=(newer_than, Verdict())
            )
            is_answer = check.expected_digest == verdict.digest if check.expected_digest else bool(verdict.digests)
            if checked_at <= newer_than or (verdict.is_available and not is_answer):
                return None
            found[route] = verdict
        return found

    async def run(self, check: ImageCheck) -> dict[Route, Verdict]:
        return {route: await self._probe(route, check.expected_digest) for route in check.routes}

    async def _probe(self, route: Route, expected_digest: str) -> Verdict:
        image = route.reference
        timeout = self._config.current.host(image.host).check_timeout
        probe = Probe(
            image,
            route.insecure,
            timeout,
            expected_digest=expected_digest,
            timeout_per_credential=True,
            pull_check=None if expected_digest else self._follow,
        )
        verdict = await self._sources.probe(route, probe)
        if verdict.is_postponed:
            return verdict
        # A verdict that depends on credentials is shared only with checks that use the same ones.
        is_true_for_all = verdict.reason is CheckReason.UNREACHABLE or verdict.credential == ANONYMOUS.name
        key = (image, route.insecure) if is_true_for_all else route
        self._verdicts[key] = (asyncio.get_running_loop().time(), verdict)
        return verdict
