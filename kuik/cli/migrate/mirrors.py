"""Turns v2's mirrors into ImageMirrors, and its availability checks into ImageMonitors."""

from kuik.cli.migrate.draft import Draft, Json, auth_of, duration_text
from kuik.cli.migrate.filters import Selection, kept_from_others, quoted, selection_of
from kuik.cli.migrate.formats import (
    AvailabilitySpec,
    OldCleanup,
    OldFilter,
    OldMirror,
    OldResource,
    SetMirrorSpec,
    V2Config,
)
from kuik.cli.migrate.images import image_filters
from kuik.images.hosts import allows_few_levels
from kuik.resources.kinds import MIRROR, MONITOR

_TEN_YEARS = "87600h"


def convert_mirror(old: OldResource, spec: SetMirrorSpec, draft: Draft) -> None:
    """Adds one ImageMirror for each entry. Their names sort in the order in which v2 tried them."""
    if not spec.mirrors:
        draft.note(old.key, "It lists no mirror, so nothing is made of it.")
        return
    selection = selection_of(old, spec, draft)
    images = image_filters(old.key, selection.included_images, selection.excluded_images, draft)
    shared = selection.selectors | images | _platforms(draft)
    entries = sorted(spec.mirrors, key=lambda entry: entry.priority)
    for number, entry in enumerate(entries, 1):
        new = {"rewritePolicy": "Always" if spec.priority < 0 else "OnFailure"} | shared
        new |= _places(old, entry, selection, draft, is_always=spec.priority < 0)
        new["cleanup"] = _cleanup(old, entry.cleanup or spec.cleanup, draft)
        new |= sharing_of(old.key, draft)
        draft.add(old, MIRROR, new, str(number).zfill(len(str(len(entries)))) if len(entries) > 1 else "")
    if spec.filter == OldFilter() and spec.image_filter == OldFilter():
        draft.note(old.key, "It has no filter. Some releases of v2 then copy nothing, and the new mirror copies all.")


def convert_availability(old: OldResource, spec: AvailabilitySpec, draft: Draft) -> None:
    selection = selection_of(old, spec, draft)
    if images := selection.included_images + selection.excluded_images:
        draft.note(old.key, f"A monitor checks every image of its pods, so {quoted(images)} is left out.")
    if not spec.unused_image_expiry:
        draft.note(old.key, "It checked unused images for ever. The monitor does so for ten years.")
    retention = duration_text(spec.unused_image_expiry) if spec.unused_image_expiry else _TEN_YEARS
    draft.add(old, MONITOR, selection.selectors | {"unusedImageRetention": retention})


def _platforms(draft: Draft) -> Json:
    listed = (draft.setup.config or V2Config()).mirroring.platforms
    if not listed:
        return {}
    if not all(each.os for each in listed):
        draft.note("config", "A platform without os matched any. It is now taken for linux.")
    texts = ["/".join(filter(None, (each.os or "linux", each.architecture, each.variant))) for each in listed]
    return {"platforms": {"mode": "List", "list": list(dict.fromkeys(texts))}}


def _cleanup(old: OldResource, cleanup: OldCleanup, draft: Draft) -> Json:
    if not cleanup.enabled:
        return {"enabled": False}
    if not cleanup.retention:
        draft.note(old.key, "Its cleanup has no retention, so kuik's default applies, which is 168h.")
        return {"enabled": True}
    return {"enabled": True, "retention": duration_text(cleanup.retention)}


def _places(old: OldResource, entry: OldMirror, selection: Selection, draft: Draft, *, is_always: bool) -> Json:
    """The destination and the earlier mirror, with their credentials. No Secret is sent to a host that is new to it."""
    choices = draft.choices
    path = choices.destination_for(entry.location) or entry.location
    is_same_host = path.partition("/")[0] == entry.location.partition("/")[0]
    old_writer = draft.secret_name(old.key, entry.credential_secret, old.namespace)
    takes_flags = bool(old_writer) or path != entry.location
    writer = (choices.push_secret if takes_flags else "") or (old_writer if is_same_host else "")
    reader = choices.pull_secret if takes_flags else ""

    if old_writer and not writer:
        draft.ask(old.key, f"Secret {old_writer} is for another host, so {path} has no login. Give --push-secret.")
    if writer and not reader:
        text = f"Secret {writer} can push, so no pod gets it, and nodes cannot pull from {path} if that is private."
        fix = "Give --pull-secret with a read-only Secret, or with this one to share it as v2 did."
        draft.ask(old.key, f"{text} {fix}")
    if reader and selection.reaches_others:
        draft.ask(old.key, f"{kept_from_others(reader)} Add it as destination.pull.auth.")
        reader = ""
    if reader and reader in (writer, old_writer):
        draft.note(old.key, f"Secret {reader} can push. Whoever can create a pod in a selected namespace can read it.")
    if reader and is_always and not old.namespace:
        draft.note(old.key, f"With Always, every selected namespace gets Secret {reader}, even before it has a pod.")

    source: Json = {"path": entry.location, "layout": "EnixV2"} | draft.transport(entry.location)
    if old_writer and reader and path == entry.location:
        source |= auth_of(reader)
    elif old_writer:
        source["auth"] = auth_of(old_writer)["auth"] | {"injectPullSecret": False}
        draft.note(old.key, f"No pod gets the login of {entry.location}, so keep v2 until its images have moved.")
    return {"destination": destination_of(path, writer, reader, draft), "copyFrom": [source]}


def sharing_of(subject: str, draft: Draft) -> Json:
    """v1 and v2 copied private images for all who could read their registry, and the new mirror goes on doing so."""
    draft.note(
        subject,
        "It copied private images for everyone who can read the mirror, so the new one has privateImages: Share. "
        "Remove that if its readers are not all one team.",
    )
    return {"privateImages": "Share"}


def destination_of(path: str, writer: str, reader: str, draft: Draft) -> Json:
    logins = {role: auth_of(secret) for role, secret in (("manage", writer), ("pull", reader)) if secret}
    destination = {"path": path} | draft.transport(path) | logins
    if allows_few_levels(host := path.partition("/")[0]):
        draft.note(path, f"{host} allows few levels of path, so the new copies have the Flat layout.")
        destination["layout"] = "Flat"
    return destination
