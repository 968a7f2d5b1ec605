"""What the bundled registry offers kuik beyond the distribution API: each image's readers, and its own state."""

import msgspec

EVERY_NAMESPACE = "*"
# Each follows the path of a repository, none of whose parts can start with `_`.
ACCESS_PATH = "_kuik/access"
STATE_PATH = "_kuik/state"
REPOSITORIES_PATH = "_kuik/repositories"


def namespace_of(secret: str) -> str:
    return secret.partition("/")[0]


def updated_secrets(old: frozenset[str], new: frozenset[str]) -> frozenset[str]:
    """Replaces the Secrets of each namespace that `new` mentions, and keeps those of the others."""
    mentioned = set(map(namespace_of, new))
    return new.union(name for name in old if namespace_of(name) not in mentioned)


class ImageAccess(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Who may read one image."""

    is_public: bool = False
    readers: frozenset[str] = frozenset()
    """Namespaces, or EVERY_NAMESPACE."""
    former_readers: frozenset[str] = frozenset()
    """The namespaces that the origin has refused since they were readers."""
    secrets: frozenset[str] = frozenset()
    """The pull Secrets of both, as NAMESPACE/NAME. A reader whose pods and record have gone is checked by these."""

    def admits(self, namespace: str) -> bool:
        """`namespace` is empty for a caller without a login."""
        return self.is_public or (bool(namespace) and not self.readers.isdisjoint((namespace, EVERY_NAMESPACE)))

    def applied_to(self, old: "ImageAccess | None") -> "ImageAccess":
        """This as an update of `old`. The namespaces that it does not mention keep their standing."""
        if self.is_public or old is None:
            return self
        return ImageAccess(
            secrets=updated_secrets(old.secrets, self.secrets),
            readers=(old.readers - {EVERY_NAMESPACE} - self.former_readers) | self.readers,
            former_readers=(old.former_readers - self.readers) | self.former_readers,
        )


class KnownAccess(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """What the registry knows of who may read an image under a tag."""

    access: ImageAccess = ImageAccess()
    is_of_tag: bool = False
    """If not, it is that of the other tags which lead to the same content, as for a pod that pins a copy's digest."""


class StoreState(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """How much room the registry has. Object storage has no figures."""

    used_bytes: int | None = None
    free_bytes: int | None = None
    """What copies can still take, without the reserve."""
