"""Finds the rights that the user lacks: by asking, or in the API server's refusals."""

import contextlib
import re
from collections.abc import Iterator, Sequence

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


def is_about_the_user(error: ApiError) -> bool:
    """Whether a request has failed for want of a connection, a login or a right, whatever object it carried."""
    return bool(missing_right(error)) or error.status in (0, 401)


@contextlib.contextmanager
def unless_forbidden(notes: list[str] | None = None, note: str = "") -> Iterator[None]:
    """Goes on after the API server's refusal of a right, and then adds `note` to `notes`."""
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise
        if notes is not None:
            notes.append(note)


async def require_rights(api: Api, namespace: str, rights: Sequence[str], advice: str) -> None:
    """Raises ApiError with every right that the user lacks in a namespace. Each is written like `get pods/exec`."""

    async def is_allowed(right: str) -> bool:
        verb, name = right.split()
        resource, _, subresource = name.partition("/")
        attributes = {"namespace": namespace, "verb": verb, "resource": resource, "subresource": subresource}
        review = await api.request("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return bool(msgspec.json.decode(review)["status"]["allowed"])

    answers = await run_together(map(is_allowed, rights))
    if lacking := [right for right, answer in zip(rights, answers, strict=True) if not answer]:
        raise ApiError(403, f"you may not {', '.join(lacking)} in the namespace {namespace}: {advice}")
