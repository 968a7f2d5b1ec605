"""What a change of the spec, the pods or the copy means for the work on an image. No I/O happens here."""

from msgspec.structs import replace

from kuik.copies.bundled_access import with_reader_secrets
from kuik.copies.changes import with_completion
from kuik.copies.image import CopyState
from kuik.copies.left_behind import digests_to_look_for, with_left_behind
from kuik.copies.privacy import sharing_under, with_users
from kuik.copies.records import pull_secrets_in, with_refusals
from kuik.inventory.users import ImageUser
from kuik.registry.digest_match import DigestMatch
from kuik.resources.copies import Unprotected
from kuik.resources.model import Mirror
from mirror.imagemirror.actions import Action, EffectiveSpec, needed_copy
from mirror.imagemirror.image import Attempts, MirroredImage


def with_sharing(image: MirroredImage, users: tuple[ImageUser, ...], spec: EffectiveSpec) -> MirroredImage:
    """A private image with who may read it now. A refused copy is tried again once there is a new reader."""
    before = image.privacy
    image = with_users(image, users, spec.config, spec.mirror, image.copy)
    if image.privacy.readers != before.readers:
        image = to_be_tried_again(image)
    sharing = sharing_under(before.sharing, before.needs_login, spec.mirror)
    privacy = image.privacy._replace(sharing=sharing)
    if spec.mirror.is_bundled:
        privacy = with_reader_secrets(privacy, pull_secrets_in(image.usage.uses))
    return replace(image, privacy=privacy)


def to_be_tried_again(image: MirroredImage) -> MirroredImage:
    """The image without its backoff, if its copy was refused for being private."""
    is_refused = image.failure is not None and image.failure.reason == Unprotected.PRIVATE
    return replace(image, attempts=Attempts()) if is_refused else image


def without_earlier(image: MirroredImage, mirror: Mirror) -> MirroredImage:
    """The image after `copyFrom` has changed. A look-up asks the new entries."""
    image = with_left_behind(image, dict.fromkeys(each.digest for each in image.pod_digests))
    is_settled = image.is_stored and not digests_to_look_for(image)
    lookups = image.lookups if is_settled else image.lookups._replace(due_at=0.0)
    return replace(with_refusals(image, image.refusals, mirror), earlier=None, lookups=lookups)


def to_be_looked_for(old: MirroredImage | None, image: MirroredImage) -> MirroredImage:
    """The image with a look-up due, if its pods have come to run a digest that only an earlier mirror may have."""
    is_news = set(digests_to_look_for(image)).difference(digests_to_look_for(old) if old else ())
    return replace(image, lookups=image.lookups._replace(due_at=0.0)) if is_news else image


def to_be_judged_again(image: MirroredImage) -> MirroredImage:
    """Returns the image with its earlier copies due for another look-up, since pods now run another digest."""
    earlier = tuple(
        each._replace(match=DigestMatch.UNCONFIRMED) if each.match is DigestMatch.FALLBACK else each
        for each in image.earlier or ()
    )
    return replace(image, earlier=earlier, lookups=image.lookups._replace(due_at=0.0))


def tidied(image: MirroredImage, mirror: Mirror) -> MirroredImage:
    """The image without what the spec or a complete copy has made irrelevant."""
    if (copy := image.stored_copy) is None:
        return image
    if not copy.unserved and not copy.may_lack_platforms:
        image = with_completion(image, can_be_completed=False)
    if image.drift and not mirror.watches_drift:
        image = replace(image, drift=None)
    if needed_copy(image, mirror) is Action.NOTHING:
        image = replace(image, state=CopyState.STORED, failure=None, attempts=Attempts())
    return image
