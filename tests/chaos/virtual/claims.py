"""What kuik says of the images that run: in `kuik status`, in `kuik images` and in its metrics."""

from contextvars import ContextVar
from typing import NamedTuple

from prometheus_client import REGISTRY

IS_IN_A_COMMAND = ContextVar("is_in_a_command", default=False)


class Claims(NamedTuple):
    protected_in_status: set
    protected_in_images: set
    unprotected_count: int | None
    """None while there is no such metric, as in the first second after a restart."""


async def read_claims(world):
    """Returns None if a pod came or went while the commands ran."""
    before = {origin: list(pods) for origin, pods in world.running.items()}
    outside = IS_IN_A_COMMAND.set(True)
    try:
        status = await world.sim.kuik_status()
        (listing,) = (await world.sim.kuik_images())["mirrors"]
    finally:
        IS_IN_A_COMMAND.reset(outside)
    families = (each for each in REGISTRY.collect() if each.name == "kuik_mirror_images_unprotected")
    counts = [int(each.value) for family in families for each in family.samples]
    if before != world.running:
        return None
    return Claims(
        before.keys() - {each["image"] for each in status["exposed"]},
        before.keys() & {each["origin"] for each in listing["images"] if each["protected"]},
        sum(counts) if counts else None,
    )
