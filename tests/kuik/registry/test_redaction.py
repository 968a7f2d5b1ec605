"""What a remote repeats of a credential never reaches a message."""

import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest
from aiohttp import web

from kuik.credentials.clouds.identity import without_tokens
from kuik.registry.auth.credential import Credential
from kuik.registry.errors import RegistryError, registry_message
from kuik.runtime.redaction import MAX_TEXT, without_secrets

PASSWORD = 'Zq7 x/+&<"é😀%41>wK9~longer?'
SIGNATURE = "c2ln/bmF0dXJl+T2ZUaGVVcmw0Mg=="
ENCODINGS = {
    "plain": str,
    "percent": lambda text: quote(text, safe=""),
    "percent but for slashes": quote,
    "form": quote_plus,
    "lower-case hex": lambda text: re.sub("%..", lambda found: found[0].lower(), quote(text)),
    "every byte": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "twice": lambda text: quote_plus(quote_plus(text)),
    "JSON": lambda text: json.dumps(text)[1:-1],
    "JSON of Go and PHP": lambda text: json.dumps(text)[1:-1].replace("<", r"\u003c").replace("/", r"\/"),
    "HTML": html.escape,
    "XML numbers": lambda text: "".join(f"&#x{ord(each):X};" for each in text),
    "HTML in JSON": lambda text: json.dumps(html.escape(text))[1:-1].replace("&", r"\u0026"),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("password", [PASSWORD, "a b/c"])
def test_a_password_is_hidden_in_any_encoding(encode, password):
    assert registry_message(f"bad login ({encode(password)})".encode(), [password]) == "bad login ([hidden])"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "u:", "me:", "you:"])
def test_a_password_is_hidden_in_base64(encode, before):
    shown = registry_message(encode(f"{before}{PASSWORD}".encode()), [PASSWORD])
    assert re.fullmatch(r".{0,6}\[hidden\].{0,4}", shown)


@pytest.mark.parametrize("length", [3, 7, 8, 11, 20])
def test_a_password_that_was_cut_is_hidden(length):
    assert without_secrets(f"got {quote(PASSWORD[:length])}... no", [PASSWORD]) == "got [hidden]... no"
    assert without_secrets(" " * (MAX_TEXT - length) + PASSWORD, [PASSWORD]).strip() == "[hidden]"


def test_a_storage_error_keeps_only_its_code_and_message():
    body = (
        '\ufeff<?xml version="1.0"?>\n<Error><Code>SignatureDoesNotMatch</Code><Message>It differs</Message>'
        "<AWSAccessKeyId>AKIA42</AWSAccessKeyId><StringToSignBytes>41 57 53</StringToSignBytes></Error>"
    )
    assert registry_message(body.encode(), []) == "SignatureDoesNotMatch: It differs"


@pytest.mark.parametrize(
    "text",
    [
        'failed to copy: Get "https://s3.test/blob?X-Amz-Expires=20&X-Amz-Signature=s3cret": EOF',
        "no such key: https%3A%2F%2Fcdn.test%2Fblob%3Fverify%3Ds3cret",
        "The canonical string was 'x-amz-security-token:Fw/s3cret/x'",
        "sv=2020&amp;sig=s3cret",
        '{"access_token": "s3cret"}',
        "Authorization: Bearer s3cretAndLonger",
        "proxy http://user:s3cret@proxy.test",
    ],
)
def test_what_looks_like_a_credential_is_hidden_whoever_it_belongs_to(text):
    assert "s3cret" not in without_secrets(text)
    assert "s3cret" not in without_tokens(text)


@pytest.mark.parametrize(
    "text",
    [
        "UNAUTHORIZED: Basic authentication required. Did you mean a/b? Ask for a token: see https://r.io/help",
        f"blob unknown: sha512:{'a' * 128}",
        "failed to fetch oauth token: 403 Forbidden",
    ],
)
def test_other_words_stay(text):
    assert without_secrets(text, [PASSWORD]) == text


async def test_a_token_servers_echo_is_hidden(kuik, front):
    async def echoing(request):
        if request.path == "/token":
            return web.Response(status=401, text=f"refused {quote(PASSWORD)}")
        return web.Response(status=401, headers={"WWW-Authenticate": f'Bearer realm="http://{request.host}/token"'})

    server = await front()
    server.on("GET", "/", echoing)
    server.on("POST", "/", echoing)
    with pytest.raises(RegistryError, match=r"401 refused \[hidden\]$"):
        await kuik.repository(server.host, credential=Credential("bad", "u", PASSWORD)).get_manifest("1")


@pytest.mark.parametrize("location", ["/store?x={}", "/store/{}/blob"])
async def test_the_signature_of_a_redirect_is_hidden(kuik, front, location):
    signature = quote(SIGNATURE * 2, safe="")

    async def redirecting(request):
        if request.path.startswith("/store"):
            return web.Response(status=403, text=f"expired: {SIGNATURE * 2}")
        return web.Response(status=307, headers={"Location": location.format(signature)})

    server = await front()
    server.on("GET", "/", redirecting)
    with pytest.raises(RegistryError, match=r"403 expired: \[hidden\]$") as failure:
        await kuik.repository(server.host).get_manifest("1")
    assert "bmF0dXJl" not in str(failure.value)
