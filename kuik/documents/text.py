"""Other people's text, made safe to show."""

import re
from collections.abc import Sequence

# As in `user:password@host`, and not as in `app:1@sha256:…`.
_LOGIN = re.compile(r"(?<![\w.+-])([\w.+-]{1,256}):[^\s'\"]{1,512}@(?!sha\d+:)(?=[\w\[])")
_SIZE_UNITS = ("KiB", "MiB", "GiB", "TiB")
QUANTITY_PATTERN = r"([0-9]{1,20}(?:\.[0-9]+)?)([kMGTP]|[KMGTP]i)?"


def without_controls(text: str) -> str:
    """Puts a space in the place of each character that could steer a terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def printable(text: str, limit: int = 300) -> str:
    """One bounded line without control characters, or a password that was written in front of a host."""
    line = " ".join(without_controls(text[: limit * 4]).split())
    line = _LOGIN.sub(r"\1:[hidden]@", line) if "@" in line else line
    return line if len(line) <= limit else line[: limit - 1] + "…"


def some_of(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_UNITS))
    return f"{size / 1024**power:.1f} {_SIZE_UNITS[power - 1]}" if power else f"{size} B"


def parse_size(text: str) -> int:
    """Reads a number of bytes as Kubernetes writes one, such as 50Gi. Raises ValueError."""
    if (match := re.fullmatch(QUANTITY_PATTERN, text)) is None:
        raise ValueError(f"{text!r} is no size: write one such as 50Gi")
    unit = match[2] or ""
    power = " KMGTP".index(unit[0].upper()) if unit else 0
    return int(float(match[1]) * (1024 if unit.endswith("i") else 1000) ** power)
