"""Finds the rights that the user lacks: by asking, or in the API server's refusals."""

import re
from collections.abc import Sequence

import msgspec

from kuik.cluster.api import Api, ApiError
from kuik.runtime.tasks import run_together

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_DENIED = re.compile(r'cannot (\w+) resource "([^"]+)" in API group "[^"]*"(?: in the namespace "([^"]+)")?')


def missing_right(error: ApiError) -> str:
    """Says which right is missing and what to do, or nothing if the error is about something else."""
    denied = _DENIED.search(str(error)) if error.status == 403 else None
    if denied is None:
        return ""
    verb, resource, namespace = denied.groups()
    where = f"in the namespace {namespace}" if namespace else "across the cluster"
    return f"you may not {verb} {resource} {where}: ask for that right, or use a --context that has it"


async def lacking_rights(api: Api, namespace: str, rights: Sequence[str]) -> list[str]:
    """Returns those of some rights that the user lacks in a namespace. Each is written like `get pods/exec`."""

    async def is_allowed(right: str) -> bool:
        verb, name = right.split()
        resource, _, subresource = name.partition("/")
        attributes = {"namespace": namespace, "verb": verb, "resource": resource, "subresource": subresource}
        review = await api.request("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return bool(msgspec.json.decode(review)["status"]["allowed"])

    answers = await run_together(map(is_allowed, rights))
    return [right for right, answer in zip(rights, answers, strict=True) if not answer]
