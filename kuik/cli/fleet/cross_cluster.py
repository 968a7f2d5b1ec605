"""Checks across the clusters of a fleet: shared destinations, and their combined rate of requests."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kuik.cli.fleet.rendering import Rendered
from kuik.cli.lint.findings import Finding
from kuik.cli.reports import JsonReport
from kuik.config.schema import DEFAULT_REGISTRY
from kuik.documents.nodes import line_at
from kuik.resources.model import Alternative, Mirror, Monitor, Policy


class Rate(JsonReport):
    """The most checks and copies that a fleet makes on one host in an hour. Admissions and pulls come on top."""

    host: str
    checks_per_hour: float
    copies_per_hour: float
    """Of the clusters whose `copy.mode` is Fixed."""
    adaptive_copies_at_once: int
    """Of the other clusters, which have no hourly bound."""


def shared_destinations(clusters: Sequence[Rendered]) -> Iterator[Finding]:
    users: dict[str, list[tuple[Rendered, Mirror]]] = defaultdict(list)
    for rendered in clusters:
        for mirror in rendered.policies:
            if isinstance(mirror, Mirror):
                path = mirror.host.removesuffix(":443") + mirror.path.removeprefix(mirror.host)
                users[path].append((rendered, mirror))
    for path, sharing in sorted(users.items()):
        by_name = {rendered.cluster.name: rendered for rendered, _ in sharing}
        if len(by_name) < 2:
            continue
        for one, other in itertools.combinations(by_name.values(), 2):
            if one.cluster.cluster_id and one.cluster.cluster_id == other.cluster.cluster_id:
                names = f"{one.cluster.name} and {other.cluster.name}"
                message = f"{names} share one ID on {path}, so they would delete each other's tags"
                source, node = other.declared
                yield Finding(line_at(node, "clusterID"), "shared-cluster-id", message, source)
        for rendered, mirror in sharing:
            if mirror.spec.cleanup.enabled and mirror.spec.cleanup.delete_by_digest:
                field = dict(rendered.fields[mirror.key].walk())["spec", "cleanup", "deleteByDigest"]
                message = f"{', '.join(by_name)} share {path}, where this deletes the others' tags too: remove it"
                yield Finding(field.line, "shared-delete-by-digest", message, field.source)


def rates(clusters: Sequence[Rendered]) -> Iterator[Rate]:
    """Adds up the rates for each host that a config or a resource names, and under `default` for any one other."""
    hosts = {host for rendered in clusters for host in rendered.config.hosts}
    alternatives = (each for rendered in clusters for each in rendered.policies if isinstance(each, Alternative))
    hosts |= {path.partition("/")[0] for each in alternatives for path, _ in each.entries}
    checking = [each.config for each in clusters if any(map(_checks, each.policies))]
    copying = [each.config for each in clusters if any(isinstance(policy, Mirror) for policy in each.policies)]
    for host in sorted(hosts, key=lambda host: (host == DEFAULT_REGISTRY, host)):
        paces = [config.host(host) for config in copying]
        yield Rate(
            host=host,
            checks_per_hour=round(sum(3600 / config.host(host).check_interval for config in checking), 2),
            copies_per_hour=round(sum(3600 / pace.copy_interval for pace in paces if not pace.is_adaptive), 2),
            adaptive_copies_at_once=sum(pace.copy_concurrency for pace in paces if pace.is_adaptive),
        )


def _checks(policy: Policy) -> bool:
    is_watching_mirror = isinstance(policy, Mirror) and (policy.watches_drift or policy.spec.copy_referrers)
    return is_watching_mirror or isinstance(policy, Monitor)
