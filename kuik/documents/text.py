"""Other people's text, made safe to show."""

import re
from collections.abc import Sequence

# As in `user:password@host`, and not as in `app:1@sha256:…`.
_LOGIN = re.compile(r"(?<![\w.+-])([\w.+-]{1,256}):[^\s'\"]{1,512}@(?!sha\d+:)(?=[\w\[])")
_SIZE_UNITS = ("KiB", "MiB", "GiB", "TiB")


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
