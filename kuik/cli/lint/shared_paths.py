"""Finds mirrors that share a path and differ in cleanup, for `lint`, `fleet` and `doctor`."""

from kuik.documents.durations import format_duration
from kuik.resources.model import Mirror

SHARED_PATH_FIX = "Give them the same cleanup, or each a path of its own"


class SharedPaths:
    """Compares each mirror that it is shown with the earlier ones of the same path."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, Mirror]] = {}

    def conflict_of(self, mirror: Mirror) -> str:
        """What is unwise about a mirror's cleanup, given those before it. Empty if nothing is."""
        # Two files may hold two versions of one mirror, so they go by name.
        others = self._seen.setdefault(mirror.path_key, {})
        others[mirror.name] = mirror
        for other in others.values():
            if differences := _differences(mirror, other):
                return (
                    f"{mirror.key} and {other.key} share {mirror.path} and differ in {', '.join(differences)}. "
                    "If one is deleted, the other treats its tags by its own cleanup"
                )
        return ""


def _differences(mirror: Mirror, other: Mirror) -> list[str]:
    own = _settings(mirror)
    others = _settings(other)
    differing = [name for name in own if name in others and own[name] != others[name]]
    return [f"cleanup.{name} ({own[name]} and {others[name]})" for name in differing]


def _settings(mirror: Mirror) -> dict[str, str]:
    """The cleanup settings that have an effect."""
    cleanup = mirror.spec.cleanup
    if not cleanup.enabled:
        return {"enabled": "false"}
    return {
        "enabled": "true",
        "retention": format_duration(mirror.retention),
        "deleteByDigest": str(cleanup.delete_by_digest).lower(),
        "onDelete": cleanup.on_delete,
    }
