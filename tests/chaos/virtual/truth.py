"""What is true of an image, read off the registries and the nodes. It asks kuik nothing."""

from tests.chaos.tenants import OWNER
from tests.chaos.virtual.world import ARCHITECTURES, split


def copied_version(world, origin):
    """The version that every node could pull by the copy's tag, if the destination answered. Else None."""
    _, path, tag = split(world.copy_of(origin))
    contents = [world.destination.image_for(path, tag, each) for each in world.architectures]
    return None if None in contents else max(world.version_of(origin, each) for each in contents)


def stored_contents(world, origin):
    return world.destination.tagged_images(world.copy_path(origin), ARCHITECTURES)


def is_protected(world, origin):
    """Whether a cold node of any platform could pull from the mirror what the newest pods run.

    None where that is open to argument: pods run several versions, and a node's cache has upset their order. Or a
    namespace can still read the copy, and no longer its origin.
    """
    copied = copied_version(world, origin)
    if copied is None or world.destination.breaks:
        return False
    pods = world.running[origin]
    if not all(can_read_copy(world, origin, each.namespace) for each in pods):
        return False
    is_current = _is_current(world, origin, copied)
    is_in_doubt = _is_offer_in_doubt(world, origin) or _is_left_behind(world, origin, copied)
    return None if is_current and is_in_doubt else is_current


def can_read_copy(world, origin, namespace):
    _, path, tag = split(world.copy_of(origin))
    return world.destination.serves(path, f"manifests/{tag}", world.destination_login(namespace))


def _is_offer_in_doubt(world, origin):
    """Whether a namespace that uses a private image has no login for it, so kuik need not offer it the copy."""
    if origin not in world.tenants.private or world.settings.shares_private_images:
        return False
    users = {each.namespace for each in world.running[origin]}
    if world.settings.tracks_workloads and origin == world.scaled_to_zero:
        users.add(OWNER)
    return not all(map(world.tenants.has_login, users))


def _is_left_behind(world, origin, copied):
    """Whether the pods are back on the copy's version by a node's cache, after a later one that may not be copied."""
    return origin in world.tenants.private and not _may_be_copied(world, origin) and world.latest_run[origin] > copied


def _is_current(world, origin, copied):
    pods = world.running[origin]
    versions = [each.version for each in pods]
    if copied == max(versions) and (versions == sorted(versions) or len(set(versions)) == 1):
        return True
    if copied > max(versions):
        # A new pod would get a later version from the origin too.
        is_kept = pods[-1].content in stored_contents(world, origin)
        return None if is_kept or world.settings.drift_policy == "Sync" else False
    return None if copied == versions[-1] or copied == max(versions) else False


def origin_serves(world, origin, version):
    """Whether the origin has the image's name, and that version for each platform that the mirror copies."""
    host, path, tag = split(origin)
    registry = world.network[host]
    digest = world.published[origin][version].digest
    copied = filter(world.settings.copies, world.architectures)
    return tag in registry.tags[path] and all(registry.image_for(path, digest, each) for each in copied)


def origin_has(world, origin, digest):
    host, path, _ = split(origin)
    return digest in world.network[host].manifests[path]


def can_be_protected(world, origin):
    """Whether kuik must bring about protection by itself, once no fault is left."""
    newest = max(each.version for each in world.running[origin])
    copied = copied_version(world, origin)
    if not all(map(world.settings.copies, world.architectures)) or not origin_serves(world, origin, newest):
        return False
    if origin in world.tenants.private and not _may_be_copied(world, origin):
        return False
    if copied is not None and _is_current(world, origin, copied):
        return True  # Only the readers are missing.
    if copied is None:
        # A copy that some node can pull is not given up for one of another version.
        stored = versions_under(world, origin, split(world.copy_of(origin))[2])
        return all(origin_serves(world, origin, version) for version in stored)
    return copied < newest and world.settings.drift_policy in ("FollowPods", "Sync")


def _may_be_copied(world, origin):
    has_logins = all(world.tenants.has_login(each.namespace) for each in world.running[origin])
    return has_logins and world.settings.copies_private_images


def versions_under(world, origin, tag):
    """The versions of which some platform is whole under a tag of the copy's repository."""
    contents = (world.destination.image_for(world.copy_path(origin), tag, each) for each in ARCHITECTURES)
    return {world.version_of(origin, each) for each in contents} - {None}
