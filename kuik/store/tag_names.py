"""Lets a rebuilt cluster find the copies under its own ID, although their tags end in that of the first cluster."""

from typing import NamedTuple

from kuik.images.naming import MAX_TAG_LENGTH, cluster_tag, is_cluster_tag


class TagNames(NamedTuple):
    """Translates between the tags that this cluster uses and those in the storage. Mostly, they are the same."""

    cluster_id: str
    stored_id: str

    def stored(self, tag: str) -> str:
        return _with_other_id(tag, self.cluster_id, self.stored_id)

    def shown(self, stored: str) -> str | None:
        """None for a tag that was shortened. Under another name it would pass for an orphan, and be deleted."""
        shown = _with_other_id(stored, self.stored_id, self.cluster_id)
        return None if shown != stored and MAX_TAG_LENGTH in (len(stored), len(shown)) else shown


def _with_other_id(tag: str, old: str, new: str) -> str:
    return cluster_tag(tag.removesuffix(f"_{old}"), new) if is_cluster_tag(tag, old) else tag
