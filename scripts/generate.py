"""Writes the files, and the parts of the docs, that come from Python types. `make generate` runs it."""

import re
from pathlib import Path

from scripts.reference_tables import TABLES

ROOT = Path(__file__).parents[1]
_MARKED = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def generated() -> dict[Path, str]:
    pages = {page: page.read_text() for page in sorted((ROOT / "docs").glob("*.md"))}
    return {page: _MARKED.sub(lambda part: part[1] + TABLES[part[2]]() + part[3], text) for page, text in pages.items()}


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
