"""Turns v2's config into kuik's."""

from kuik.cli.migrate.chart import ask_for_authorities, skip_verification
from kuik.cli.migrate.draft import Draft, Json, duration_text
from kuik.cli.migrate.filters import no_annotations
from kuik.cli.migrate.formats import ActiveCheck, OldChecks, OldRegistries, OldRouting, V2Config
from kuik.images.hosts import DOCKER_HUB, is_qualified, normalise_host

DEMOTES_FOR_PULL_POLICY = ("config", "webhook", "demoteMirrorWithPullPolicyAlways")
_SUBJECT = "config"
_LEAST_INTERVAL = 5
# What v2 does where its config says nothing: so many checks in so many seconds.
_USUAL_PACE = (25, 3 * 3600)
_DOCKER_HUB_PACE = (6, 3600)


def convert_config(config: V2Config, draft: Draft) -> None:
    if config.skip_annotations:
        draft.ask(_SUBJECT, no_annotations(list(config.skip_annotations)))
    if config.metrics:
        draft.note(_SUBJECT, "metrics is left out: kuik has other series.")
    if config.monitoring.enabled is not None:
        draft.note(_SUBJECT, "monitoring.enabled is left out: kuik checks the images that an ImageMonitor selects.")
    if config.tls.root_certificate_authorities:
        ask_for_authorities(_SUBJECT, "the CAs in its files", draft)
    skip_verification(_SUBJECT, config.tls.insecure_registries, draft)
    _convert_probes(config.routing.active_check, draft)
    _convert_routing(config.routing, draft)
    if registries := _registries(config.registries, draft):
        draft.set_value(("config", "registries"), registries)
    if logins := _fallback_logins(config.registries, draft):
        draft.set_value(("config", "fallbackAuth"), logins)


def _convert_probes(check: ActiveCheck, draft: Draft) -> None:
    if check.timeout:
        draft.set_value(("config", "webhook", "availabilityCheck", "timeout"), duration_text(check.timeout))
    if check.enabled is not None:
        draft.note(_SUBJECT, "activeCheck.enabled is left out: kuik always probes a source before a pod gets it.")
    if check.resolve_digest is not None:
        text = "activeCheck.resolveDigest is left out: a probe asks for the tag alone."
        draft.note(_SUBJECT, f"{text} A pod whose pull then fails is rescued, and new pods try that source last.")
    if check.stale_mirror_cleanup:
        draft.note(_SUBJECT, "staleMirrorCleanup is left out: kuik's scans find lost copies.")


def _convert_routing(routing: OldRouting, draft: Draft) -> None:
    if routing.strategies:
        draft.ask(_SUBJECT, "routing.strategies is left out. Write an ImageAlternative for each of its paths.")
    if routing.honor_priorities_on_always_image_pull_policy:
        draft.set_value(DEMOTES_FOR_PULL_POLICY, False)
    if routing.rewrite_on_never_image_pull_policy:
        draft.ask(_SUBJECT, "kuik never routes a container whose pull policy is Never. Give those another policy.")


def _registries(registries: OldRegistries, draft: Draft) -> Json:
    blocks = {}
    for host, checks in {"default": registries.default, **_by_host(registries, draft)}.items():
        if checks.method.upper() == "GET":
            draft.note(_SUBJECT, f"The method GET for {host} is left out: kuik checks with HEAD.")
        if checks.resolve_digest is not None:
            draft.note(_SUBJECT, f"resolveDigest for {host} is left out: a monitor asks for the tag alone.")
        check = {"timeout": duration_text(checks.timeout)} if checks.timeout else {}
        if checks.interval or checks.max_per_interval > 0:
            check["interval"] = _interval(host, checks, registries.default, draft)
        if check:
            blocks[host] = {"check": check}
    if "interval" in blocks.get("default", {}).get("check", {}):
        # v2's own pace for Docker Hub stays, whatever the default.
        hub = blocks.setdefault(DOCKER_HUB, {"check": {}})["check"]
        hub.setdefault("interval", _interval(DOCKER_HUB, OldChecks(), OldChecks(), draft))
    return blocks


def _by_host(registries: OldRegistries, draft: Draft) -> dict[str, OldChecks]:
    if others := [host for host in registries.items if not is_qualified(host)]:
        draft.note(_SUBJECT, f"The settings of {', '.join(others)} are left out: no image can have such a host.")
    return {normalise_host(host): checks for host, checks in registries.items.items() if is_qualified(host)}


def _interval(host: str, checks: OldChecks, default: OldChecks, draft: Draft) -> str:
    """v2 spreads a number of checks over an interval. kuik's interval is the time between two."""
    count, seconds = _DOCKER_HUB_PACE
    if host != DOCKER_HUB:
        count = max(default.max_per_interval, 0) or _USUAL_PACE[0]
        seconds = round(default.interval or _USUAL_PACE[1])
    between = round((checks.interval or seconds) / (max(checks.max_per_interval, 0) or count))
    if between < _LEAST_INTERVAL:
        draft.note(_SUBJECT, f"{host} is checked every {_LEAST_INTERVAL}s, which is the fastest that kuik allows.")
    return duration_text(max(between, _LEAST_INTERVAL))


def _fallback_logins(registries: OldRegistries, draft: Draft) -> list[Json]:
    if secret := registries.default.fallback_credential_secret:
        text = f"Secret {secret.name} was a fallback for any host."
        draft.ask(_SUBJECT, f"{text} Add a fallbackAuth entry for each host.")
    entries = []
    for host, checks in _by_host(registries, draft).items():
        if name := draft.secret_name(_SUBJECT, checks.fallback_credential_secret):
            entries.append({"repositoryGroup": host, "secretRef": {"name": name}})
            text = f"v2 only checked images with Secret {name}. As fallbackAuth, mirrors also copy with it"
            draft.ask(_SUBJECT, f"{text}, for any pod. Narrow the entry with a namespaceSelector, or remove it.")
    return entries
