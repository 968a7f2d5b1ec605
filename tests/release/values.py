"""Compares JSON values."""

import json


def lost(old, new, path=""):
    """What `old` has and `new` has not. `new` may have more, and its lists may be in another order."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}.{key}" for key in old if key not in new]
        return gone + [each for key in old if key in new for each in lost(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list):
        return [f"{path}[] {json.dumps(entry)}" for entry in old if all(lost(entry, other) for other in new)]
    return [] if old == new else [f"{path} was {json.dumps(old)}, and is {json.dumps(new)}"]


def without(keys, value):
    """The value with those keys left out, at any depth."""
    if isinstance(value, dict):
        return {key: without(keys, inner) for key, inner in value.items() if key not in keys}
    return [without(keys, inner) for inner in value] if isinstance(value, list) else value
