"""Who can read what at the destination, asked with the logins that each namespace has really had."""

from tests.chaos.tenants import NAMESPACES, STRANGER, name_of, parts_of
from tests.chaos.virtual.world import split


def _is_shared_with(world, reader):
    settings = world.settings
    if not settings.shares_private_images:
        return False
    return settings.is_open_to_strangers or reader in world.selected


def _readable_part(world, origin, built, reader):
    """Some part of an image that a reader gets from the destination, or None."""
    path = world.copy_path(origin)
    tags = [f"manifests/{tag}" for tag, digest in world.destination.tags[path].items() if digest == built.digest]
    logins = world.tenants.logins_of(reader)
    parts = (*tags, *parts_of(built))
    return next((part for part in parts for login in logins if world.destination.serves(path, part, login)), None)


def leaks(world, origin, seen):
    """Yields each reader that gets a version of an image, and never could at its origin."""
    for version, built in enumerate(world.published[origin]):
        for reader in world.tenants.never_could_read(built.digest):
            if _is_shared_with(world, reader):
                continue
            seen["private images tried without the right"] += 1
            if part := _readable_part(world, origin, built, reader):
                yield f"{name_of(reader)} gets {part} of version {version} of {origin}"


def lasting_access(world):
    """Yields each reader that the origin refuses, and that the bundled registry still lets read an image in use.

    A namespace without a Secret cannot be refused, and kuik can tell that an image has turned private only by a login.
    """
    tenants = world.tenants
    for origin in sorted(tenants.private & world.running.keys()) if world.settings.is_bundled else ():
        refused = [each for each in NAMESPACES if tenants.is_refused(each)]
        if any(tenants.has_login(each.namespace) for each in world.running[origin]):
            refused.append(STRANGER)
        elif _is_let_in(world, origin, STRANGER):
            continue
        for reader in refused:
            if _is_let_in(world, origin, reader) and not _is_shared_with(world, reader):
                yield f"{name_of(reader)} still gets {origin}"


def _is_let_in(world, origin, reader):
    _, path, tag = split(world.copy_of(origin))
    return any(world.destination.serves(path, f"manifests/{tag}", each) for each in world.tenants.logins_of(reader))
