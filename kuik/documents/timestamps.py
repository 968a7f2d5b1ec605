"""RFC 3339 times, as Kubernetes stores them."""

from datetime import UTC, datetime


def format_time(epoch: float, *, microseconds: bool = False) -> str:
    precision = "microseconds" if microseconds else "seconds"
    return datetime.fromtimestamp(epoch, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def parse_time(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.timestamp() if moment.tzinfo else None
    except (ValueError, OverflowError):
        return None
