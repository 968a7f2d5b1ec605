"""Says what a mirror's copies wait for, and for about how long."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from kuik.config.live import LiveConfig
from kuik.documents.durations import format_duration
from kuik.registry.errors import Account
from kuik.resources.status import BacklogReason, CopyBacklog
from mirror.imagemirror.copy_queue import CopyQueue
from mirror.pacing.budget import reserve_of
from mirror.pacing.quotas import Quotas
from mirror.pacing.windows import Pacer

MAX_HOSTS = 50


@dataclass(eq=False)
class Backlog:
    """Reads a mirror's `copyBacklog` off its queue."""

    _queue: CopyQueue
    _quotas: Quotas
    _pacer: Pacer
    _config: LiveConfig

    def entries(self) -> tuple[CopyBacklog, ...]:
        by_host: dict[str, Counter[Account | None]] = defaultdict(Counter)
        for place, size in self._queue.sizes().items():
            by_host[place.host][place.account] += size
        largest = sorted(by_host, key=lambda host: (-by_host[host].total(), host))[:MAX_HOSTS]
        return tuple(self._entry(host, by_host[host]) for host in sorted(largest))

    def _entry(self, host: str, sizes: Counter[Account | None]) -> CopyBacklog:
        images = sizes.total()
        seconds, reason, message = self._pace(host, images)
        if accounts := [account for account, _ in sizes.most_common() if account]:
            # Those that have not had a turn yet will most likely wait for the same account.
            held, reason, message = self._hold(accounts[0], sizes[accounts[0]] + sizes[None])
            seconds = max(seconds, held)
        estimate = format_duration(math.ceil(seconds))
        return CopyBacklog(registry=host, images=images, reason=reason.value, message=message, estimated_wait=estimate)

    def _pace(self, host: str, images: int) -> tuple[float, BacklogReason, str]:
        settings = self._config.current.host(host)
        seconds = settings.time_to_copy(images, self._queue.seconds_per_copy(host))
        if not settings.is_adaptive:
            return seconds, BacklogReason.INTERVAL, settings.pace
        if self._pacer.limit_of(host).is_backing_off:
            return seconds, BacklogReason.BACKOFF, f"{host} is failing or overloaded, so fewer copies are tried"
        if self._queue.destination_limit.is_backing_off:
            return seconds, BacklogReason.BACKOFF, "the destination is failing or overloaded, so fewer copies are tried"
        return seconds, BacklogReason.CONCURRENCY, settings.pace

    def _hold(self, account: Account, images: int) -> tuple[float, BacklogReason, str]:
        budget = self._quotas.budget_of(account)
        percent = self._quotas.reserve_percent(account.host)
        quota = budget.quota
        pause = budget.paused_until - self._quotas.now()
        if quota is None or (pause > 0 and not budget.is_spent(percent)):
            minutes = math.ceil(max(pause, 0) / 60)
            return minutes * 60, BacklogReason.RETRY_AFTER, f"{account.host} has asked {budget.credential} for a pause"
        message = (
            f"the quota of {budget.credential} is down to {quota.remaining} of {quota.limit} pulls, "
            f"and copy.quotaReserve keeps {reserve_of(quota, percent)} for the nodes"
        )
        return budget.time_for(images, percent), BacklogReason.QUOTA_RESERVE, message
