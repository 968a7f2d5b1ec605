"""The result of a conversion, while it is being put together."""

import itertools
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import msgspec

from kuik.cli.migrate.formats import OldResource, OldSecret, OldSetup
from kuik.documents.durations import format_duration
from kuik.documents.nodes import DocumentError
from kuik.resources.kinds import API_VERSION, MIRROR, Kind
from kuik.resources.model import Metadata, policy_of

Json = dict[str, Any]
_MAX_NAME = 240


class Choices(NamedTuple):
    """What the user has decided with flags."""

    namespace: str = "kuik-system"
    destinations: Mapping[str, str] = {}
    """The new path for each old one. The key "" stands for any other."""
    push_secret: str = ""
    pull_secret: str = ""
    insecure_hosts: tuple[str, ...] = ()
    v1_registry: str = ""

    def destination_for(self, old_path: str) -> str:
        """The new path that was given for an old mirror, or an empty string."""
        return self.destinations.get(old_path) or self.destinations.get("", "")


class Difference(NamedTuple):
    """Something that could not be converted exactly, with what was done instead."""

    subject: str
    text: str
    needs_decision: bool


class Draft:
    """Collects the new resources, their Secrets, the values for the chart and the differences."""

    def __init__(self, setup: OldSetup, choices: Choices) -> None:
        self.setup = setup
        self.choices = choices
        self.resources: list[tuple[OldResource, Json]] = []
        """Each new resource, with the old one that it comes from."""
        self.differences: list[Difference] = []
        self.values: Json = {}
        self.secret_copies: dict[OldSecret, str] = {}
        """The name that each Secret of another namespace gets in kuik's."""
        self._names: dict[Kind, set[str]] = {}
        self._secret_names = {choices.push_secret, *_secrets_in(setup, choices.namespace)}

    @property
    def mirrors(self) -> list[tuple[OldResource, Json]]:
        """The spec of each new mirror, with the old resource that it comes from."""
        return [(old, new["spec"]) for old, new in self.resources if new["kind"] == MIRROR.name]

    def note(self, subject: str, text: str) -> None:
        self.differences.append(Difference(subject, text, needs_decision=False))

    def ask(self, subject: str, text: str) -> None:
        self.differences.append(Difference(subject, text, needs_decision=True))

    def set_value(self, path: tuple[str, ...], value: object) -> None:
        """Sets a value of kuik's chart."""
        parent = self.values
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = value

    def add(self, old: OldResource, kind: Kind, spec: Json, suffix: str = "") -> None:
        """Adds a resource, named after the old one. Raises DocumentError if kuik would refuse it."""
        taken = self._names.setdefault(kind, set())
        name = _free_name("-".join(filter(None, (old.namespace, old.name, suffix))), taken)
        taken.add(name)
        try:
            policy_of(kind, Metadata(name), msgspec.convert(spec, kind.spec))
        except (msgspec.ValidationError, ValueError) as error:
            raise DocumentError(f"its {kind.name} would be refused ({error}): change it", source=old.key) from error
        new = {"apiVersion": API_VERSION, "kind": kind.name, "metadata": {"name": name}, "spec": spec}
        self.resources.append((old, new))

    def secret_name(self, subject: str, secret: OldSecret | None, own_namespace: str = "") -> str:
        """Returns the name of an old Secret in kuik's namespace, or "" if there is none."""
        if secret is None or not secret.name:
            return ""
        # v2 lets a namespaced resource use only the Secrets of its own namespace, whatever it names.
        namespace = own_namespace or secret.namespace
        if not namespace:
            self.ask(subject, f"Secret {secret.name} has no namespace. Put it in {self.choices.namespace}.")
        if namespace in ("", self.choices.namespace):
            return secret.name
        source = OldSecret(name=secret.name, namespace=namespace)
        if source not in self.secret_copies:
            self.secret_copies[source] = _free_name(f"{namespace}-{secret.name}", self._secret_names)
            self._secret_names.add(self.secret_copies[source])
        return self.secret_copies[source]

    def transport(self, path: str) -> Json:
        """The fields that say how a path's host is reached."""
        return {"insecure": True} if path.partition("/")[0] in self.choices.insecure_hosts else {}


def _secrets_in(setup: OldSetup, namespace: str) -> set[str]:
    """The names of the Secrets that are already in kuik's namespace, which no copy may take."""
    named = [
        (each.namespace, place.credential_secret)
        for each in setup.resources
        for place in (*getattr(each.spec, "mirrors", ()), *getattr(each.spec, "upstreams", ()))
    ]
    if setup.config:
        registries = setup.config.registries
        named += [("", each.fallback_credential_secret) for each in (registries.default, *registries.items.values())]
    return {secret.name for own, secret in named if secret and (own or secret.namespace) in ("", namespace)}


def _free_name(wanted: str, taken: Container[str]) -> str:
    stem = wanted[:_MAX_NAME].rstrip("-.")
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def auth_of(secret: str) -> Json:
    return {"auth": {"secretRef": {"name": secret}}}


def duration_text(seconds: float) -> str:
    """Writes 720h, where Go writes 720h0m0s."""
    if seconds % 1:
        return f"{max(round(seconds * 1000), 1)}ms"
    return format_duration(seconds).replace("m0s", "m").replace("h0m", "h")
