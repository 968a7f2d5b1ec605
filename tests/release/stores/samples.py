"""The samples of a release, by the name of their file."""

import yaml

from scripts.generate import CHART
from tests.release.stores import written
from tests.release.stores.scene import CONFIG, played


def samples():
    scene = played()
    return {
        "scene": {"config": CONFIG, "time": scene["time"]},
        "objects": [_without_a_random_uid(each) for each in scene["objects"]],
        "registries": scene["registries"],
        "written-resources": written.resources(),
        "written-config": written.CONFIG,
        "written-values": yaml.safe_load((CHART / "values.yaml").read_text()),
    }


def _without_a_random_uid(item):
    """Random ones would make two recordings of one checkout differ."""
    metadata = item["metadata"]
    if metadata["uid"].startswith("uid-"):
        return item
    return item | {"metadata": {key: value for key, value in metadata.items() if key != "uid"}}
