"""Takes credentials out of a remote's text, before it becomes part of a message.

A server may repeat what it was sent in any encoding, or only a part of it. So the text is decoded one layer at a time,
every layer is searched, and each find is hidden where it stands in the original.
"""

import base64
import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

HIDDEN = "[hidden]"
MAX_TEXT = 4096
_MAX_SECRET = 8192
_MAX_LAYERS = 4
# These many characters of a secret are hidden: any, its first ones, and its first ones where the text was cut.
_ANY_PART = 12
_START = 8
_START_BEFORE_CUT = 3

_CUT = re.compile(r"…|\.\.\.|(?:%\w?|\\\w{0,4}|&#?\w*)?\Z")
_ESCAPE = re.compile(
    r"(?P<percent>%[0-7][0-9a-f]|%[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})"
    r"|(?P<unicode>\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4})"
    r"|\\x(?P<byte>[0-9a-f]{2})"
    r"|\\(?P<quoted>[\\/\"'nrt])"
    r"|(?P<entity>&(?:#[0-9]{1,7}|#x[0-9a-f]{1,6}|[a-z]{2,8});)",
    re.IGNORECASE,
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
# A form writes a space as `+`, and base64 has a second alphabet for URLs.
_ALIKE = str.maketrans(" -_", "++/")
_NAMES = "signature|sig|credential|token|password|secret|accesskeyid|googleaccessid|key-pair-id|assertion"
# The first group of each is a credential, whoever it belongs to.
_SHAPES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"/[^\s\"'<>?/]{0,256}\?([\w.%-]{1,64}=[^\s\"'<>]*)",
        r"://([^/@\s]+)@",
        rf"(?:{_NAMES})(?:=|\":\s?\"|':\s?')([^\s&\"'<>,;]+)",
        r"(?:security-token|x-amz-signature|x-goog-signature): ?([^\s\"'<>]+)",
        r"\b(?:bearer|basic) (?=[\w+/.~-]{0,256}(?-i:[0-9=]|[a-z][A-Z]))([\w+/.~-]{12,}=*)",
        r"(?-i:(eyJ[\w.-]{8,}|ya29\.[\w.-]+))",
        # Only a token, a tag or a digest is that long without a space or a slash.
        r"(?<![\w+=.:-])([\w+=.-]{100,})",
    )
]
_OPAQUE_SEGMENT = re.compile(r"(?<=/)(?!sha\d+(?::|%3A))[^/]{40,}", re.IGNORECASE)

_Span = tuple[int, int]


class _DecodedText(NamedTuple):
    """A text with some of its escapes decoded."""

    text: str
    offsets: list[int]
    """Where each character starts in the original, and then where the original ends."""


def without_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Returns the start of a text, without the given secrets and without whatever has the shape of a credential."""
    text = text[:MAX_TEXT]
    forms = {form for secret in secrets if secret and text for form in _forms_of(secret[:_MAX_SECRET])}
    spans = sorted(
        (layer.offsets[start], layer.offsets[end])
        for layer in _layers_of(text)
        for start, end in (*_known_in(layer.text, forms), *_shapes_in(layer.text))
    )
    pieces: list[str] = []
    shown_from = 0
    for start, end in spans:
        if start > shown_from or not pieces:
            pieces += [text[shown_from:start], HIDDEN]
        shown_from = max(shown_from, end)
    return "".join(pieces) + text[shown_from:]


def without_opaque_segments(path: str) -> str:
    """Hides the long segments of a path that a registry chose. Some registries put a signature there."""
    return _OPAQUE_SEGMENT.sub(HIDDEN, path)


def _layers_of(text: str) -> Iterator[_DecodedText]:
    layer = _DecodedText(text, list(range(len(text) + 1)))
    yield layer
    for _ in range(_MAX_LAYERS):
        if (decoded := _decode_once(layer)).text == layer.text:
            return
        layer = decoded
        yield layer


def _decode_once(layer: _DecodedText) -> _DecodedText:
    pieces = []
    offsets = []
    position = 0
    for escape in _ESCAPE.finditer(layer.text):
        meaning = _meaning_of(escape)
        pieces += [layer.text[position : escape.start()], meaning]
        offsets += layer.offsets[position : escape.start()] + [layer.offsets[escape.start()]] * len(meaning)
        position = escape.end()
    return _DecodedText("".join(pieces) + layer.text[position:], offsets + layer.offsets[position:])


def _meaning_of(escape: re.Match[str]) -> str:
    if escape["percent"]:
        return bytes.fromhex(escape[0].replace("%", "")).decode(errors="replace")
    if escape["unicode"]:
        return bytes.fromhex(escape[0].lower().replace("\\u", "")).decode("utf-16-be", errors="replace")
    if escape["byte"]:
        return chr(int(escape["byte"], 16))
    if escape["quoted"]:
        return _CONTROLS.get(escape["quoted"], escape["quoted"])
    return html.unescape(escape[0])


def _forms_of(secret: str) -> Iterator[str]:
    """Yields what a secret can look like in a decoded text. One that has an escape in it is decoded along with that."""
    yield from (layer.text.translate(_ALIKE) for layer in _layers_of(secret))
    data = secret.encode(errors="replace")
    # In base64, it depends on where in a group of three bytes the secret starts.
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + data).decode()
        if len(own := encoded[(shift * 4 + 2) // 3 : (shift + len(data)) * 4 // 3]) >= 6:
            yield own


def _known_in(text: str, forms: set[str]) -> Iterator[_Span]:
    if not forms:
        return
    cuts = [cut.start() for cut in _CUT.finditer(text)]
    text = text.translate(_ALIKE)
    parts = {form[start : start + _ANY_PART] for form in forms for start in range(len(form) - _ANY_PART + 1)}
    yield from ((start, start + _ANY_PART) for start in range(len(text)) if text[start : start + _ANY_PART] in parts)
    for form in forms:
        start = text.find(form[:_START])
        while start >= 0:
            lengths = range(min(len(form), _ANY_PART), 0, -1)
            yield start, start + next(length for length in lengths if text.startswith(form[:length], start))
            start = text.find(form[:_START], start + 1)
        for length in range(_START_BEFORE_CUT, min(len(form), _START)):
            yield from ((cut - length, cut) for cut in cuts if text.endswith(form[:length], 0, cut))


def _shapes_in(text: str) -> Iterator[_Span]:
    return (found.span(1) for shape in _SHAPES for found in shape.finditer(text))
