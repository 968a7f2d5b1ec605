"""How a resource or the config names a credential."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from kuik.resources.rules import Rule, Validated, exactly_one, matches

_NAME_PART = "[a-z0-9]+(?:-+[a-z0-9]+)*"
BUNDLED_SECRET = "kuik-bundled-registry"
"""The Secret of the bundled registry. As a `secretRef` it stands for kuik's own login, and for each namespace's."""
NAME_PATTERN = rf"{_NAME_PART}(?:\.{_NAME_PART})*"


class NameRef(Validated, frozen=True, kw_only=True):
    """Names a Secret or a ServiceAccount in the cluster resource namespace."""

    name: Annotated[str, Meta(description="Its name, in kuik's namespace.", max_length=253)]

    RULES: ClassVar[tuple[Rule, ...]] = (matches("name", NAME_PATTERN, "a Kubernetes name, without a namespace"),)


class Provider(Validated, frozen=True, kw_only=True):
    """A cloud's workload identity, which is used as a registry credential."""

    name: Annotated[Literal["aws", "gcp", "azure"], Meta(description="The cloud.")]
    service_account_ref: Annotated[
        NameRef | None, Meta(description="The ServiceAccount whose identity is used, in place of the process's own.")
    ] = None


class CredentialRef(Validated, frozen=True, kw_only=True):
    """Says where a credential comes from: a Secret, or a cloud provider."""

    secret_ref: Annotated[NameRef | None, Meta(description="A kubernetes.io/dockerconfigjson Secret.")] = None
    provider: Annotated[Provider | None, Meta(description="A workload identity, for that cloud's own registries.")] = (
        None
    )

    RULES: ClassVar[tuple[Rule, ...]] = (exactly_one("secretRef", "provider"),)

    @property
    def is_bundled(self) -> bool:
        return self.secret_ref is not None and self.secret_ref.name == BUNDLED_SECRET


class Auth(CredentialRef, frozen=True, kw_only=True):
    """A resource's credential, and whether rewritten pods get it as a pull Secret."""

    inject_pull_secret: Annotated[
        bool | None,
        Meta(description="Give this login to rewritten pods. True by default with secretRef, false with provider."),
    ] = None

    @property
    def injects(self) -> bool:
        return self.secret_ref is not None if self.inject_pull_secret is None else self.inject_pull_secret
