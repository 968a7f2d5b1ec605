"""A rendered cluster as a report, and as a folder."""

import re
from pathlib import Path

from kuik.cli.fleet.folder import FleetFolder, is_excluded
from kuik.cli.fleet.rendering import FILES, Rendered
from kuik.documents.nodes import DocumentError
from kuik.documents.writing import write_folders


def setters(rendered: Rendered) -> list[dict[str, object]]:
    """Lists the layer and the file that set each field. Values are left out, as one may contain a proxy's password."""
    return [
        {
            "of": key,
            "field": ".".join(path),
            "layer": each.layer.name,
            "precedence": each.layer.precedence,
            "file": f"{each.source}:{each.line}",
        }
        for key, field in rendered.fields.items()
        for path, each in field.walk()
        if path and not (isinstance(each.value, dict) and each.value)
    ]


def report_of(rendered: Rendered, explain: bool) -> dict[str, object]:
    return {
        "cluster": rendered.cluster.name,
        "digest": rendered.files()["digest"].strip(),
        "values": rendered.values,
        "resources": list(rendered.resources.values()),
        "configMap": rendered.config_map,
    } | ({"fields": setters(rendered)} if explain else {})


def refuse_inside(fleet: FleetFolder, root: Path, output: Path) -> None:
    if not output.resolve().is_relative_to(root.resolve()):
        return
    relative = output.resolve().relative_to(root.resolve())
    if not relative.parts or not is_excluded(relative / "cluster" / FILES[0], fleet.fleet.exclude):
        problem = f"{output} is inside the fleet, and would be read next time: exclude it, or write elsewhere"
        raise DocumentError(problem)


def write_clusters(output: Path, clusters: list[Rendered], *, prune: bool) -> list[str]:
    """Writes a folder for each cluster, and returns the clusters that were removed.

    A folder counts as written by this command if its `digest` file has the right form.
    """
    folders = {each.cluster.name: each.files() for each in clusters}
    digests = {path.parent.name: path.read_text(errors="replace") for path in output.glob("*/digest") if prune}
    gone = sorted(
        name for name, text in digests.items() if name not in folders and re.fullmatch(r"sha256:\w{64}\s*", text)
    )
    write_folders(output, folders | {name: {} for name in gone}, FILES)
    return gone
