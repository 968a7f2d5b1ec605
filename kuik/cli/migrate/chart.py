"""Turns the values of the old release itself into those of kuik's chart, and names the rest."""

from collections.abc import Sequence

from kuik.cli.migrate.draft import Draft
from kuik.cli.migrate.filters import requirements_of, selector_of
from kuik.cli.migrate.formats import ChartValues
from kuik.documents.text import printable, some_of
from kuik.images.hosts import normalise_host

_SUBJECT = "values"
_MAX_KEYS = 100


def convert_values(values: ChartValues, draft: Draft) -> None:
    if requirements := requirements_of(values.routed_namespaces):
        draft.set_value(("webhook", "namespaceSelector"), selector_of(requirements))
    skip_verification(_SUBJECT, values.insecure_registries, draft)
    if values.authorities_secret:
        ask_for_authorities(_SUBJECT, f"Secret {values.authorities_secret}", draft)
    if values.has_http_proxy:
        text = "The old release has an HTTP proxy in its env. That is not printed, since it may hold a password."
        draft.ask(_SUBJECT, f"{text} Put the same variables in kuik's env.")
    if values.has_account_annotations:
        text = "serviceAccount.annotations may have given the old release a cloud identity, which kuik does not get."
        draft.ask(_SUBJECT, f"{text} If it did, see docs/cloud-identity.md.")
    if values.unknown_keys:
        text = f"No chart of v1 or v2 is known to have {_listed(values.unknown_keys)}, so nothing is made of it."
        draft.ask(_SUBJECT, f"{text} If the old chart's values are below such a key, give them without it.")
    if values.other_keys:
        text = f"These are not carried over: {_listed(values.other_keys)}."
        draft.note(_SUBJECT, f"{text} The chart's values.yaml has those for kuik's own pods.")


def skip_verification(subject: str, hosts: Sequence[str], draft: Draft) -> None:
    for number, text in enumerate(hosts, 1):
        try:
            host = normalise_host(text)
        except ValueError:
            # It is not repeated, since a URL may have a login.
            draft.ask(subject, f"Entry {number} of insecureRegistries is no host. Name its host under config.tls.")
        else:
            draft.set_value(("config", "tls", host, "insecureSkipVerify"), True)
            text = f"insecureRegistries has {host}, so config.tls says not to verify its certificate."
            draft.ask(subject, f"{text} If it serves plain HTTP, remove that entry, and see docs/credentials.md.")


def ask_for_authorities(subject: str, source: str, draft: Draft) -> None:
    text = f"rootCertificateAuthorities trusted {source} for every host, and kuik trusts a CA for one host."
    draft.ask(subject, f"{text} Give each host that needs it a caSecretRef under config.tls.")


def _listed(keys: Sequence[str]) -> str:
    return some_of([printable(key, 80) for key in keys], shown=_MAX_KEYS)
