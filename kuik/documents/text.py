"""Other people's text, made safe to show."""


def printable(text: str, limit: int = 300) -> str:
    """One bounded line without control characters."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
