"""The reasons for not being ready that the kinds of resource have in common."""

from kuik.credentials.injection import injected_entries
from kuik.credentials.order import CredentialOrder
from kuik.resources.conditions import READY, Problem
from kuik.resources.model import Policy


async def secret_problems(order: CredentialOrder, policy: Policy) -> list[Problem]:
    """Why the credentials that a resource declares cannot be used or injected."""
    found = [await order.problem_with(auth, path.partition("/")[0]) for path, auth in policy.credentials]
    for path, auth in injected_entries(policy).items():
        _, problem = await order.for_injection(path, auth)
        found.append(problem)
    return [Problem(READY, problem.reason, problem.message) for problem in found if problem]


def listed_image_problems(policy: Policy) -> list[Problem]:
    """Why a mirror or a monitor cannot track all of its `spec.images`."""
    if bad := [text for text, image in policy.listed_images.items() if image is None]:
        return [Problem(READY, "InvalidConfig", f"spec.images has {bad[0]}, which is no image: it is skipped")]
    return []
