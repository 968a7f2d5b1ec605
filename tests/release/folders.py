"""The folder of each release: an extract of its docs in `docs.json`, and what it stored in `stores/`."""

import json
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/stores"))


def docs_path(release):
    return HERE / release / "docs.json"


def read_docs(release):
    return json.loads(docs_path(release).read_text())


def sample_path(release, name):
    return HERE / release / "stores" / f"{name}.json"


def read_sample(release, name):
    return json.loads(sample_path(release, name).read_text())


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")
