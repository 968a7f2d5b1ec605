"""What the reconciler has reported of candidates, in the records and the statuses, indexed for admissions."""

from collections.abc import Iterable, Iterator

from kuik.documents.timestamps import parse_time
from kuik.images.naming import copy_key, repository_of_copy
from kuik.images.platforms import Platform
from kuik.registry.errors import CheckReason
from kuik.resources.conditions import DESTINATION_UNREACHABLE, NODES_CANNOT_PULL, READY
from kuik.resources.copies import RunningContent
from kuik.resources.model import Resource
from kuik.resources.pods import PullSecrets
from kuik.resources.status import MirrorStatus, MonitorStatus, RoutingStatus
from kuik.routing.attaching import has_own_secret
from kuik.routing.candidates import Candidate, Offer
from kuik.routing.content import ExpectedContent
from kuik.routing.hints import CopyHints, MirrorHints

# A pod admitted now must still find the copy when the kubelet pulls it.
DELETION_MARGIN = 60.0

_ReportKey = tuple[str, str]


_NO_HINTS = MirrorHints("")
_ONLY_THE_COPY_IS_KNOWN = RunningContent()


class KnownFailures:
    """An index of what speaks against each candidate: it fails, is private or outdated, or is about to go.

    One look-up answers for any number of resources and records.
    """

    def __init__(self, resources: Iterable[Resource] = ()) -> None:
        self._by_resource: dict[str, list[_ReportKey]] = {}
        self._reports: dict[_ReportKey, dict[str, float]] = {}
        self._copies: dict[str, CopyHints] = {}
        self._private: dict[str, dict[str, CopyHints]] = {}
        """By repository and tag, the copies of private images."""
        self._shared_names: dict[str, dict[tuple[str, str], MirrorHints]] = {}
        """By a name in an earlier mirror, and then by copy and mirror: what is said of each image of that name."""
        for resource in resources:
            self.update(resource.key, resource)

    def update(self, key: str, resource: Resource | None) -> None:
        for report in self._by_resource.pop(key, ()):
            del self._reports[report][key]
            if not self._reports[report]:
                del self._reports[report]
        if resource and resource.policy and (reports := dict(_reports_of(resource))):
            self._by_resource[key] = list(reports)
            for report, moment in reports.items():
                self._reports.setdefault(report, {})[key] = moment

    def update_copy(self, old: CopyHints | None, new: CopyHints | None) -> None:
        if old:
            self._copies.pop(old.copy, None)
            private = self._private.get(repository_of_copy(old.copy), {})
            if private.pop(old.copy, None) and not private:
                del self._private[repository_of_copy(old.copy)]
            for name, hints in _by_shared_name(old):
                sharers = self._shared_names.get(name, {})
                if sharers.pop((old.copy, hints.mirror), None) and not sharers:
                    del self._shared_names[name]
        if new:
            self._copies[new.copy] = new
            if new.needs_login:
                self._private.setdefault(repository_of_copy(new.copy), {})[new.copy] = new
            for name, hints in _by_shared_name(new):
                self._shared_names.setdefault(name, {})[new.copy, hints.mirror] = hints

    def mentions(self, offer: Offer) -> bool:
        """Whether anything is reported that could change an offer. Usually nothing is, which this finds out fast."""
        for each in offer.candidates:
            hints = self._copies.get(each.stored_tag)
            if each.moves_to or (
                each.audience and self._private and repository_of_copy(each.stored_tag) in self._private
            ):
                return True
            if hints and hints.only_platforms and each.needed_platforms:
                return True
            if hints and (hints.delete_at or any(mirror.may_change_order for mirror in hints.mirrors)):
                return True
        return bool(self._reports)

    def failing_since(self, candidate: Candidate) -> float | None:
        """When a monitor first reported an origin or an alternative as failing."""
        reporters = self._reports.get(("alternative" if candidate.by else "origin", candidate.text))
        return max(reporters.values()) if reporters and not candidate.stored_tag else None

    def is_reported(self, candidate: Candidate, pod: PullSecrets) -> bool:
        """Whether a candidate is reported as failing. A monitor's spent or refused login is not the pod's."""
        if candidate.stored_tag:
            return self._hints(candidate).is_failing
        is_about_others = has_own_secret(pod) and ("login", candidate.text) in self._reports
        return self.failing_since(candidate) is not None and not is_about_others

    def pull_fails(self, candidate: Candidate, pod: PullSecrets) -> bool:
        """Whether pulling a candidate fails for a pod. A probe sends only a HEAD, so it may still pass."""
        if ("destination", candidate.by) in self._reports and not candidate.moves_to:
            return True
        logins = ("", *(f"{pod.namespace}/{name}" for name in pod.names))
        return any((f"pull {login}", candidate.text) in self._reports for login in logins)

    def missing_platforms(self, candidate: Candidate) -> tuple[Platform, ...]:
        """The platforms of nodes that could not pull a mirror's copy."""
        if candidate.moves_to:
            own = self._at_earlier_mirror(candidate)
            return tuple(each for hints in own.mirrors for each in hints.missing_platforms) if own else ()
        return self._hints(candidate).missing_platforms if candidate.stored_tag else ()

    def only_platforms(self, candidate: Candidate) -> tuple[Platform, ...]:
        """The platforms of a mirror's copy, if its origin may have more."""
        hints = self._copies.get(candidate.stored_tag)
        return hints.only_platforms if hints else ()

    def may_read(self, candidate: Candidate, offer: Offer, namespace: str) -> bool:
        """Whether a namespace may be offered a copy.

        Until its own record says whether it is private, those of its repository do, as in `privacy_of_repository`.
        For an earlier mirror's copy, so does what the offer's other mirrors have found, and that mirror's own record.
        """
        if not candidate.audience:
            return True
        key = candidate.stored_tag or candidate.moves_to
        own = self._copies.get(key)
        if own and own.needs_login is not None:
            telling = [own] if own.needs_login else []
        else:
            keys = [key]
            if candidate.moves_to:
                keys += [copy_key(candidate.reference), *(each.stored_tag for each in offer.candidates)]
            repositories = dict.fromkeys(map(repository_of_copy, keys))
            private = [each for name in repositories for each in self._private.get(name, {}).values()]
            telling = [each for each in private if each.has(candidate.reference.digest)] or private

        def allows(hints: CopyHints) -> bool:
            cleared_for = (each.cleared_for for each in hints.mirrors if each.mirror == candidate.by)
            return candidate.audience in cleared_for or namespace in hints.readers

        return not telling or any(map(allows, telling))

    def expected_content(self, copy: Candidate) -> ExpectedContent | None:
        """What the newest pods run, if a mirror's record says so."""
        hints = self._at_earlier_mirror(copy) if copy.moves_to else self._copies.get(copy.stored_tag)
        if hints is None or copy.reference.digest:
            return None
        judges = hints.mirrors if copy.moves_to else (self._hints(copy),)
        running = next((each.running for each in judges if each.running), _ONLY_THE_COPY_IS_KNOWN)
        expected = ExpectedContent(hints, running)
        return expected if expected.newest else None

    def is_withdrawn(self, candidate: Candidate, origin: str) -> bool:
        """Whether an earlier mirror's image has been copied, or may be another origin's.

        One mirror's refusal holds for all. Where origins share the name, a record must vouch for this one.
        """
        if not candidate.moves_to:
            return False
        if (hints := self._copies.get(candidate.moves_to)) and hints.is_stored:
            return True
        sharers = self._shared_names.get(candidate.text, {}).values()
        own = [self._hints(candidate), *(each for each in sharers if each.origin == origin)]
        if any(candidate.text in each.refused_copies for each in own):
            return True
        is_shared = any(each.origin != origin for each in sharers)
        return is_shared and not any(candidate.text in each.earlier_copies for each in own)

    def is_copied(self, candidate: Candidate) -> bool:
        """Whether a record vouches for a copy, or for an earlier mirror's."""
        if candidate.moves_to:
            return candidate.text in self._hints(candidate).earlier_copies
        hints = self._copies.get(candidate.stored_tag)
        return hints is not None and hints.is_stored

    def is_due_for_deletion(self, candidate: Candidate, now: float) -> bool:
        hints = self._copies.get(candidate.stored_tag)
        return hints is not None and hints.delete_at is not None and hints.delete_at - DELETION_MARGIN <= now

    def _at_earlier_mirror(self, candidate: Candidate) -> CopyHints | None:
        """The record of an earlier mirror's copy, which it has while it is still an ImageMirror of this cluster."""
        return None if candidate.reference.digest else self._copies.get(copy_key(candidate.reference))

    def _hints(self, candidate: Candidate) -> MirrorHints:
        hints = self._copies.get(candidate.stored_tag or candidate.moves_to)
        return next((each for each in hints.mirrors if each.mirror == candidate.by), _NO_HINTS) if hints else _NO_HINTS


def _by_shared_name(copy: CopyHints) -> Iterator[tuple[str, MirrorHints]]:
    return ((name, hints) for hints in copy.mirrors for name in hints.shared_names)


def _reports_of(resource: Resource) -> Iterator[tuple[_ReportKey, float]]:
    status = resource.status
    if isinstance(status, RoutingStatus):
        for failed in status.failed_pulls:
            yield (f"pull {failed.pull_secret}", failed.ref), 0.0
    if isinstance(status, MonitorStatus):
        for each in (*status.unavailable_images, *status.unavailable_alternatives):
            if each.reason == CheckReason.BROKEN:
                yield ("pull ", each.ref), 0.0
            elif each.reason in (CheckReason.QUOTA_EXCEEDED, CheckReason.UNAUTHORIZED):
                yield ("login", each.ref), 0.0
        for image in status.unavailable_images:
            yield ("origin", image.ref), parse_time(image.since) or 0.0
        for alternative in status.unavailable_alternatives:
            yield ("alternative", alternative.ref), 0.0
    # One condition says this at once, where thousands of records take a while.
    reasons = (DESTINATION_UNREACHABLE, NODES_CANNOT_PULL)
    is_down = any(each.type == READY and each.reason in reasons for each in status.conditions)
    if is_down and isinstance(status, MirrorStatus):
        yield ("destination", resource.key), 0.0
