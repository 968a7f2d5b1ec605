"""Converts a whole installation."""

from collections import defaultdict

from kuik.cli.migrate.alternatives import convert_replicated
from kuik.cli.migrate.chart import convert_values
from kuik.cli.migrate.draft import Choices, Draft, Json, auth_of
from kuik.cli.migrate.formats import AvailabilitySpec, OldResource, OldSetup, ReplicatedSpec, SetMirrorSpec
from kuik.cli.migrate.mirrors import convert_availability, convert_mirror
from kuik.cli.migrate.settings import convert_config
from kuik.cli.migrate.v1 import convert_v1
from kuik.documents.nodes import DocumentError
from kuik.documents.text import some_of
from kuik.resources.kinds import ALTERNATIVE, MIRROR, MONITOR
from kuik.resources.old_kinds import OLD_KINDS
from kuik.resources.templates import dig

_BANDS = [
    ("Always", MIRROR.name),
    ("Always", ALTERNATIVE.name),
    ("OnFailure", ALTERNATIVE.name),
    ("OnFailure", MIRROR.name),
]


def convert(setup: OldSetup, choices: Choices) -> Draft:
    """Returns the new resources, and how they differ. Raises DocumentError for what cannot be converted at all."""
    if not setup.resources:
        raise DocumentError(
            "found no resource of Enix's v1 or v2: check the cluster or the files. v3's work as they are"
        )
    draft = Draft(setup, choices)
    # The cluster-wide ones come first, so that a tenant's resource never takes one's name.
    resources = sorted(setup.resources, key=lambda each: (each.namespace, each.name, each.kind))
    for old in resources:
        match old.spec:
            case SetMirrorSpec():
                convert_mirror(old, old.spec, draft)
            case ReplicatedSpec():
                convert_replicated(old, old.spec, draft)
            case AvailabilitySpec():
                convert_availability(old, old.spec, draft)
        if old.namespace:
            draft.note(old.key, "kuik's resources are cluster-wide, so the namespace's users can no longer edit it.")
    _compare_order(draft)
    if of_v1 := [each for each in resources if OLD_KINDS[each.kind].version == 1]:
        convert_v1(of_v1, draft)
    if setup.config:
        convert_config(setup.config, draft)
    elif len(of_v1) < len(resources):
        draft.note("config", "Without v2's config (--config), the pods of its skipLabels are selected too.")
    if setup.values:
        convert_values(setup.values, draft)
    if len(of_v1) < len(resources):
        _compare_defaults_of_v2(draft)
    _check_mirrors(draft)
    _check_shared_destinations(draft)
    _check_shared_secrets(draft)
    draft.differences = list(dict.fromkeys(draft.differences))
    return draft


def _compare_order(draft: Draft) -> None:
    def old_rank(old: OldResource) -> tuple[int, int]:
        return getattr(old.spec, "priority", 0), list(OLD_KINDS).index(old.kind)

    def new_rank(new: Json) -> tuple[int, str]:
        return _BANDS.index((new["spec"]["rewritePolicy"], new["kind"])), new["metadata"]["name"]

    routing = [(old, new) for old, new in draft.resources if "rewritePolicy" in new["spec"]]
    routing.sort(key=lambda pair: new_rank(pair[1]))
    ranks = [old_rank(old) for old, _ in routing]
    if ranks != sorted(ranks):
        names = some_of([f"{new['kind']}/{new['metadata']['name']}" for _, new in routing], shown=10)
        draft.note("priority", f"kuik goes by policy, kind and name, which gives another order than v2's: {names}.")


def _compare_defaults_of_v2(draft: Draft) -> None:
    kinds = {new["kind"] for _, new in draft.resources}
    if kinds - {MONITOR.name} and "webhook" not in draft.values:
        text = "kuik routes in every namespace but its own, kube-system too."
        draft.note("webhook", f"{text} If v2's webhook left some out, put its selector in webhook.namespaceSelector.")
    if MONITOR.name in kinds and not dig(draft.values, "config", "registries", "default", "check", "interval"):
        text = "By default v2 checked 25 images of a host in 3 hours, and 6 an hour on Docker Hub."
        draft.note("checks", f"{text} kuik goes faster, unless config.registries gives a check.interval.")


def _check_mirrors(draft: Draft) -> None:
    mirrors = [spec for _, spec in draft.mirrors]
    old_paths = {each["copyFrom"][0]["path"] for each in mirrors}
    if unknown := sorted(draft.choices.destinations.keys() - old_paths - {""}):
        known = some_of(sorted(old_paths), shown=10) or "none"
        raise DocumentError(f"--destination names {unknown[0]}, which is no old mirror. The old ones are: {known}")
    if any("platforms" not in each for each in mirrors):
        text = "By default the old copies have amd64 only."
        draft.note("platforms", f"{text} The new mirrors copy every platform, while the origin serves.")


def _check_shared_destinations(draft: Draft) -> None:
    """Asks where one `--destination` joins mirrors that were apart, unless each of them was named."""
    old_paths: dict[str, set[str]] = defaultdict(set)
    for _, spec in draft.mirrors:
        old_paths[spec["destination"]["path"]].add(spec["copyFrom"][0]["path"])
    for path, joined in old_paths.items():
        if len(joined) > 1 and not joined <= draft.choices.destinations.keys():
            text = f"{some_of(sorted(joined))} now share {path}, so whoever reads it can pull the images of all."
            draft.ask("--destination", f"{text} Give --destination OLD=NEW for each.")


def _check_shared_secrets(draft: Draft) -> None:
    """Asks where the Secret of a flag serves a namespace's own mirror, and mirrors at other paths too."""
    choices = draft.choices
    for flag, role, secret in (
        ("--push-secret", "manage", choices.push_secret),
        ("--pull-secret", "pull", choices.pull_secret),
    ):
        users = [(old, spec) for old, spec in draft.mirrors if spec["destination"].get(role) == auth_of(secret)]
        paths = sorted({spec["destination"]["path"] for _, spec in users})
        if len(paths) > 1:
            tell = draft.ask if any(old.namespace for old, _ in users) else draft.note
            tell(flag, f"Secret {secret} is the login for all of {some_of(paths)}. Edit the mirrors that need another.")
