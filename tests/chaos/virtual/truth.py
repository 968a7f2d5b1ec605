"""What is true of an image, read off the registries and the nodes. It asks kuik nothing."""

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

    None where that is open to argument: pods run several versions, and a node's cache has upset their order.
    """
    copied = copied_version(world, origin)
    if copied is None or world.destination.breaks:
        return False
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
    """Whether the origin has the image's name, and all of that version."""
    host, path, tag = split(origin)
    registry = world.network[host]
    digest = world.published[origin][version].digest
    return tag in registry.tags[path] and all(registry.image_for(path, digest, each) for each in world.architectures)


def can_be_protected(world, origin):
    """Whether kuik must bring about protection by itself, once no fault is left."""
    newest = max(each.version for each in world.running[origin])
    copied = copied_version(world, origin)
    if not all(map(world.settings.copies, world.architectures)) or not origin_serves(world, origin, newest):
        return False
    if copied is None:
        # A copy that some node can pull is not given up for one of another version.
        stored = versions_under(world, origin, split(world.copy_of(origin))[2])
        return all(origin_serves(world, origin, version) for version in stored)
    return copied < newest and world.settings.drift_policy in ("FollowPods", "Sync")


def versions_under(world, origin, tag):
    """The versions of which some platform is whole under a tag of the copy's repository."""
    contents = (world.destination.image_for(world.copy_path(origin), tag, each) for each in ARCHITECTURES)
    return {world.version_of(origin, each) for each in contents} - {None}
