"""What must hold, as functions of what was seen from outside."""

import math
import statistics
from dataclasses import dataclass

# A pod this new may have been admitted while the tag's deletion was under way. Its tag must then come back.
RACE_SECONDS = 4.0
_RETRY_SECONDS = 4.5
_JITTER = 0.5


@dataclass
class Read:
    """The requests of one check or copy for an image's top manifest. From outside, the two begin alike."""

    start: float
    repository: str
    requests: int = 1
    is_copy: bool = False
    """Set once it has downloaded a whole blob, which no check does."""
    is_unused: bool = False
    """No pod names the image any more."""


def last_read(reads, repository):
    return next((each for each in reversed(reads) if each.repository == repository), None)


def note_read(reads, now, repository, most_requests, is_unused=False):
    """A few more requests to a repository, soon after a read has begun, are part of that read."""
    last = last_read(reads, repository)
    if last and last.requests < most_requests and now - last.start < _RETRY_SECONDS:
        last.requests += 1
    else:
        reads.append(Read(now, repository, is_unused=is_unused))


def paced_starts(reads):
    """When each read that needs a window began. The checks of last copies share one."""
    starts, shared_until = [], -math.inf
    for read in reads:
        if read.is_unused and not read.is_copy:
            if read.start < shared_until:
                continue
            shared_until = read.start + _RETRY_SECONDS
        starts.append(read.start)
    return starts


def is_too_fast(times, interval, at_once=1):
    """Whether more than `at_once` reads start in each interval. A read may start late in its own."""
    share = interval / at_once
    least_credit = math.inf
    for number, moment in enumerate(times):
        credit = number * share - moment
        if credit - least_credit > 2 * interval - share + _JITTER:
            return True
        least_credit = min(least_credit, credit)
    return False


def wrong_with_loss(reference, by_cluster, running_since, kept, now):
    """Why a tag should not have gone. `running_since` has the oldest live pod of each reference."""
    if not reference.endswith(f"_{by_cluster}"):
        return f"{by_cluster} removed {reference}, which is not its own"
    if now - running_since.get(reference, now) > RACE_SECONDS:
        return f"{reference} was removed while a pod needed it"
    return f"{reference} was removed before its retention ended" if reference in kept else None


def was_pullable(probes, digests, asked, answered, ttl):
    """`probes` has the time and the digest of each HEAD that was answered with 200."""
    return any(asked - ttl - 2 <= moment <= answered and seen in digests for moment, seen in probes)


def growth(samples):
    """The medians of the second quarter, when caches are warm, and of the last."""
    quarter = max(len(samples) // 4, 1)
    return statistics.median(samples[quarter : 2 * quarter] or samples), statistics.median(samples[-quarter:])
