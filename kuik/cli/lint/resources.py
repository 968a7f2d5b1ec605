"""Findings in a resource."""

from collections.abc import Iterator

import yaml

from kuik.cli.lint.findings import Finding, refusal
from kuik.cli.lint.patterns import can_match_an_image, can_match_labels
from kuik.cli.lint.shared_paths import SHARED_PATH_FIX, SharedPaths
from kuik.documents.nodes import DocumentError, line_at
from kuik.images.hosts import allows_few_levels, without_login
from kuik.resources.auth import Auth
from kuik.resources.model import Alternative, Mirror, Policy, attaches_to_all_pods, injects_ahead, rewrites_always
from kuik.resources.written import resource_in

_SpecPath = tuple[str | int, ...]
_Warning = tuple[_SpecPath, str, str]
"""Where it is, its rule and its message."""


def lint_resource(node: yaml.Node, shared_paths: SharedPaths) -> list[Finding]:
    """The findings in one object. There are none in an object that is not kuik's."""
    try:
        resource = resource_in(node)
    except DocumentError as error:
        return [refusal("unknown-kind" if error.path in ("kind", "apiVersion") else "invalid-resource", error)]
    found = _warnings(resource.policy, shared_paths) if resource and resource.policy else ()
    return [Finding(line_at(node, "spec", *path), rule, message) for path, rule, message in found]


def _warnings(policy: Policy, shared_paths: SharedPaths) -> Iterator[_Warning]:
    for field, selector in (("podSelector", policy.pod_selector), ("namespaceSelector", policy.namespace_selector)):
        if not can_match_labels(selector):
            yield (field,), "pattern-matches-nothing", f"{field} contradicts itself: remove one of its requirements"
    for path, auth, insecure, is_injected in _credentials(policy):
        if insecure:
            message = "this credential would cross the network in plain text: serve HTTPS, and name the CA under `tls`"
            yield path, "credentials-over-http", message
        is_shared = is_injected and auth.injects and not auth.is_bundled
        if is_shared and injects_ahead(policy) and not policy.namespace_selector.keys:
            changes = ["use rewritePolicy: OnFailure"] if rewrites_always(policy) else []
            if attaches_to_all_pods(policy):
                changes.append("turn off attachToAllPods")
            message = f"every namespace gets this credential: add a namespaceSelector, or {' and '.join(changes)}"
            yield path, "secret-in-every-namespace", message
    if isinstance(policy, Mirror):
        yield from _mirror_warnings(policy, shared_paths)


def _mirror_warnings(mirror: Mirror, shared_paths: SharedPaths) -> Iterator[_Warning]:
    spec = mirror.spec
    if spec.destination.layout == "Nested" and allows_few_levels(mirror.host):
        message = f"{mirror.host} allows too few levels of path for most copies: set destination.layout: Flat"
        yield ("destination", "path"), "layout-too-deep", message
    if conflict := shared_paths.conflict_of(mirror):
        yield ("destination", "path"), "shared-path-cleanup", f"{conflict}. {SHARED_PATH_FIX}"
    if spec.cleanup.enabled and spec.cleanup.delete_by_digest:
        problem = "this deletes every tag on a manifest, other clusters' too"
        fix = "remove it unless the destination is yours alone"
        yield ("cleanup", "deleteByDigest"), "delete-by-digest", f"{problem}: {fix}"
    platforms = spec.platforms
    if platforms and (platforms.list or platforms.mode == "Auto") and (platforms.mode == "All" or spec.copy_referrers):
        message = "every platform is copied: set mode: List or Auto, without copyReferrers"
        yield ("platforms",), "platforms-ignored", message
    for field, patterns in (("includeImages", spec.include_images), ("excludeImages", spec.exclude_images)):
        for index, pattern in enumerate(patterns):
            shown = repr(without_login(pattern))
            if not can_match_an_image(pattern):
                fix = "write the full name without a scheme or a digest, as docker.io/library/nginx or quay.io/team/**"
                yield (field, index), "pattern-matches-nothing", f"no image matches {shown}: {fix}"
            elif field == "includeImages" and not can_match_an_image(pattern, mirror.covers):
                problem = f"all that {shown} matches is in excludeImages, which wins, or in the destination"
                yield (field, index), "pattern-matches-nothing", f"{problem}: remove it, or exclude less"


def _credentials(policy: Policy) -> Iterator[tuple[_SpecPath, Auth, bool, bool]]:
    """A resource's credentials, each with its place, whether its host is plain HTTP, and whether pods may get it."""
    if isinstance(policy, Alternative):
        for index, (_, entry) in enumerate(policy.entries):
            if entry.auth and not entry.unavailable:
                yield ("alternatives", index, "auth"), entry.auth, entry.insecure, True
    elif isinstance(policy, Mirror):
        for role, auth in (("manage", policy.manage_auth), ("pull", policy.pull_auth)):
            if auth:
                yield ("destination", role, "auth"), auth, policy.spec.destination.insecure, role == "pull"
