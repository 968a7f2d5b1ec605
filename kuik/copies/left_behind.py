"""Finds the versions that pods run, and that would go with an earlier mirror since the copy has another one."""

from collections.abc import Mapping

from msgspec.structs import replace

from kuik.copies.image import ImageT, KnownImage, PodDigest
from kuik.registry.digest_match import digests_of
from kuik.registry.manifests import Manifest


def uncopied_digests(image: KnownImage) -> list[PodDigest]:
    """The digests that pods run of a stored image, and that neither the mirror nor the origin is known to have."""
    if image.stored_copy is None:
        return []
    return [
        each
        for each in image.pod_digests
        if each.is_running and not (each.answer and each.answer.has_digest)
        if not image.keeps(each.digest)
    ]


def digests_to_look_for(image: KnownImage) -> list[str]:
    """The uncopied digests that an earlier mirror has, or has not been asked for."""
    return [each.digest for each in uncopied_digests(image) if each.is_left_behind is not False]


def left_behind(image: KnownImage) -> list[str]:
    return [each.digest for each in uncopied_digests(image) if each.is_left_behind]


def is_other_version(image: KnownImage, manifest: Manifest) -> bool:
    """Whether the mirror has no part of an earlier mirror's image. That may have dropped platforms from an index."""
    return not any(image.keeps(digest) for digest in digests_of(manifest))


def with_left_behind(image: ImageT, answers: Mapping[str, bool | None]) -> ImageT:
    """The image with what the earlier mirrors have said about some of the digests that its pods run."""
    digests = (
        each._replace(is_left_behind=answers.get(each.digest, each.is_left_behind)) for each in image.pod_digests
    )
    return replace(image, pod_digests=tuple(digests))
