"""Reads what Enix's v1 and v2 recorded on the pods that they rewrote. Anyone who creates a pod can forge it."""

import hashlib
from collections.abc import Mapping

import msgspec

from kuik.images.reference import MAX_REFERENCE_LENGTH

V2_ANNOTATION = "kuik.enix.io/original-images"
OLD_PREFIXES = (V2_ANNOTATION, "original-")
_MAX_KEY_LENGTH = 63
_decode_images = msgspec.json.Decoder(dict[str, str]).decode


def has_old_record(annotations: Mapping[str, str]) -> bool:
    return any(key.startswith(OLD_PREFIXES) for key in annotations)


class OldRecord:
    """The images that a pod's containers had before v1 or v2 rewrote them, going by its annotations."""

    def __init__(self, annotations: Mapping[str, str]) -> None:
        self._annotations = annotations
        try:
            self._of_v2 = _decode_images(annotations.get(V2_ANNOTATION, "{}"))
        except (msgspec.DecodeError, ValueError, RecursionError):
            self._of_v2 = {}

    def origins_of(self, container: str, image: str, *, is_init: bool) -> tuple[str, ...]:
        """Returns a container's recorded origins as they were written, other than its present image."""
        prefix = "original-init-image-" if is_init else "original-image-"
        key = prefix + container
        if len(key) > _MAX_KEY_LENGTH:
            key = prefix + hashlib.sha1(container.encode(), usedforsecurity=False).hexdigest()
        origins = self._of_v2.get(f"init:{container}" if is_init else container), self._annotations.get(key)
        return tuple(each for each in origins if each and each != image and len(each) <= MAX_REFERENCE_LENGTH)
