"""Requests to one registry under one identity: answers challenges and renews tokens."""

import asyncio
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

from cachetools import LRUCache
from msgspec.structs import replace
from yarl import URL

from kuik.registry.auth.challenges import OPEN, Challenge, parse_challenge
from kuik.registry.auth.credential import ANONYMOUS, Credential
from kuik.registry.auth.tokens import TokenCache, TokenKey
from kuik.registry.errors import Account, CheckReason, RegistryError
from kuik.registry.http.messages import Endpoint, Hooks, Request, Response, Transport, resolve
from kuik.registry.http.responses import drain, failure_of
from kuik.registry.throttle import Throttle


class RegistryClient:
    """What a process's registry requests share: the transport, the tokens, the challenges and the throttles."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.tokens = TokenCache(transport)
        self._challenges: LRUCache[tuple[Endpoint, str], Challenge] = LRUCache(10_000)
        """The challenge of each repository, and under "" the last one that the host gave."""
        self._throttles: LRUCache[Account, Throttle] = LRUCache(10_000)

    def throttle_of(self, account: Account) -> Throttle:
        if account not in self._throttles:
            self._throttles[account] = Throttle()
        return self._throttles[account]

    async def ping(self, endpoint: Endpoint, hooks: Hooks = ()) -> Challenge:
        """Asks `/v2/`, and returns the registry's challenge. Any answer counts."""
        response = await self.transport.send(endpoint, Request("GET", "/v2/", hooks=hooks))
        await drain(response)
        return challenge_of(response) or OPEN

    async def answers_strangers(self, endpoint: Endpoint, path: str, digest: str) -> bool:
        """Whether a request for a manifest with no login is answered as a registry would: mostly with a challenge."""
        response = await self.transport.send(endpoint, Request("HEAD", f"/v2/{path}/manifests/{digest}"))
        response.close()
        return response.status in (200, 404) or challenge_of(response) is not None

    def remember(self, endpoint: Endpoint, repository: str, challenge: Challenge) -> None:
        self._challenges[endpoint, repository] = self._challenges[endpoint, ""] = challenge._replace(scope="")

    def forget(self, endpoint: Endpoint, repository: str) -> None:
        for key in (repository, ""):
            self._challenges.pop((endpoint, key), None)

    def expected_challenge(self, endpoint: Endpoint, repository: str, credential: Credential) -> Challenge | None:
        """Returns the challenge to answer up front, if one is known.

        A host can have a token server per path, so a password goes to another host only once this path named it.
        """
        if own := self._challenges.get((endpoint, repository)):
            return own
        usual = self._challenges.get((endpoint, ""))
        is_elsewhere = usual and usual.realm and URL(usual.realm).raw_authority != endpoint.api_host
        return None if is_elsewhere and not credential.is_anonymous else usual


def challenge_of(response: Response) -> Challenge | None:
    if response.status != 401:
        return None
    header = ", ".join(value for name, value in response.headers.items() if name.lower() == "www-authenticate")
    challenge = parse_challenge(header)
    if challenge and challenge.scheme == "bearer":
        return challenge._replace(realm=str(resolve(response, challenge.realm)))
    return challenge


@dataclass
class _Authorization:
    """The value of an Authorization header, and whether it was obtained just now."""

    header: str = ""
    is_fresh: bool = True
    """False for a token from the cache, which may have been revoked."""
    token_key: TokenKey | None = None


class Session:
    """Sends requests to one registry, and logs in when it is challenged.

    Of several credentials, the first that is not refused is used from then on.
    """

    def __init__(
        self,
        client: RegistryClient,
        endpoint: Endpoint,
        credentials: Sequence[Credential] = (ANONYMOUS,),
        hooks: Hooks = (),
        max_token_age: float = math.inf,
    ) -> None:
        self._max_token_age = max_token_age
        self.endpoint = endpoint
        self._client = client
        self._credentials = list(credentials)
        self.hooks = hooks
        self.credential = self._credentials[0] if self._credentials else ANONYMOUS
        """The one that was tried last."""

    @property
    def account(self) -> Account:
        return Account(self.endpoint.host, self.credential.fingerprint)

    @property
    def throttle(self) -> Throttle:
        return self._client.throttle_of(self.account)

    def uses_tokens(self, path: str) -> bool:
        return _is_bearer(self._client.expected_challenge(self.endpoint, f"repository:{path}", ANONYMOUS))

    async def send(
        self, request: Request, scopes: Sequence[str], expected: Container[int], *, is_copy: bool = False
    ) -> Response:
        """Sends a request with each credential until one is accepted. Raises RegistryError for an unexpected status.

        A copy also logs in where it is refused without a challenge. A check must not, since containerd does not.
        """
        request = replace(request, hooks=self.hooks + request.hooks)
        refusals: list[RegistryError] = []
        for credential in tuple(self._credentials):
            self.credential = credential
            try:
                response = await self._send_as(credential, request, list(scopes), expected, is_copy)
            except RegistryError as error:
                hidden = refusals and credential.is_anonymous and error.status == 404
                if not hidden and (error.reason is not CheckReason.UNAUTHORIZED or not request.is_replayable):
                    raise
                refusals.append(error)
                continue
            if refusals and credential.is_anonymous and response.status >= 400:
                # Registries hide private repositories from anonymous callers, so this 404 says nothing.
                await drain(response)
                break
            if refusals and not credential.is_anonymous:
                self._credentials.sort(key=lambda each: each is not credential)
            return response
        raise refusals[0]

    async def _send_as(
        self, credential: Credential, request: Request, scopes: list[str], expected: Container[int], is_copy: bool
    ) -> Response:
        client = self._client
        endpoint = self.endpoint
        repository = scopes[0].rpartition(":")[0]
        known, login = await self._login_up_front(credential, request, repository, scopes)
        response = await self._send_with(login, request)
        try:
            challenge = challenge_of(response)
            # Harbor answers a token that it refuses with a Basic challenge, although a new token would do.
            has_lost_token = response.status == 401 and login.token_key and not _is_bearer(challenge)
            if has_lost_token and known and not login.is_fresh and response.from_registry and request.is_replayable:
                await drain(response)
                login = await self._login(credential, known, scopes)
                response = await self._send_with(login, request)
                challenge = challenge_of(response)
            if not response.from_registry:
                if challenge and challenge.scheme == "bearer" and request.is_replayable:
                    response = await self._anonymously_elsewhere(request, response, challenge)
            elif challenge or (known is None and _may_need_login(response.status, credential, is_copy)):
                # Some registries hide private repositories, and challenge only at /v2/.
                challenge = challenge or await client.ping(endpoint, self.hooks)
                if not has_lost_token:
                    client.remember(endpoint, repository, challenge)
                asked_in_vain = (
                    login.is_fresh and known == challenge._replace(scope="") and _granted(challenge.scope, scopes)
                )
                if not asked_in_vain:
                    renew = bool(login.header) or not _granted(challenge.scope, scopes)
                    login = await self._login(credential, challenge, scopes, renew=renew)
                if not asked_in_vain and login.header and request.is_replayable:
                    await drain(response)
                    response = await self._send_with(login, request)
                    scopes = [*challenge.scope.split(), *scopes]
            if response.from_registry and request.is_replayable:
                may_be_hidden = known is None and response.status == 404
                is_refused = response.status in (401, 403) or may_be_hidden
                if is_copy and is_refused and not login.header and not challenge_of(response):
                    response = await self._with_password(credential, request, response, repository)
                elif login.token_key and (wanted := _challenge_for_another_token(response, scopes)):
                    await drain(response)
                    login = await self._renewed(login.token_key, credential, wanted, scopes)
                    response = await self._send_with(login, request)
        except BaseException:
            response.close()
            raise
        if response.status not in expected:
            raise await failure_of(response, [*credential.secrets, login.header.partition(" ")[2]])
        return response

    async def _login_up_front(
        self, credential: Credential, request: Request, repository: str, scopes: list[str]
    ) -> tuple[Challenge | None, _Authorization]:
        """Answers the challenge that the registry gave last. Returns it, if one is known, with the login.

        After a failure it is forgotten: the token server may have moved, and only the registry can say where to.
        """
        known = self._client.expected_challenge(self.endpoint, repository, credential)
        try:
            return known, await self._login(credential, known or OPEN, scopes)
        except asyncio.CancelledError:
            self._client.forget(self.endpoint, repository)
            raise
        except RegistryError as error:
            if error.is_burst:
                raise
            self._client.forget(self.endpoint, repository)
            if error.reason is not CheckReason.UNREACHABLE or not request.is_replayable:
                raise
            return None, _Authorization()

    async def _send_with(self, login: _Authorization, request: Request) -> Response:
        response = await self._client.transport.send(self.endpoint, replace(request, authorization=login.header))
        if response.status == 401 and response.from_registry and login.token_key:
            self._client.tokens.drop(login.token_key, login.header.removeprefix("Bearer "))
        return response

    async def _login(
        self, credential: Credential, challenge: Challenge, scopes: list[str], renew: bool = False
    ) -> _Authorization:
        if challenge.scheme == "basic":
            return _Authorization(credential.basic)
        if challenge.scheme != "bearer":
            return _Authorization()
        if credential.registry_token:
            return _Authorization(f"Bearer {credential.registry_token}")
        key = TokenKey(self.endpoint, challenge.realm, challenge.service, frozenset(scopes), credential.fingerprint)
        if not renew and (token := self._client.tokens.cached(key, self._max_token_age)):
            return _Authorization(f"Bearer {token}", is_fresh=False, token_key=key)
        # Some token servers read only the first scope.
        asked = scopes if _granted(challenge.scope, scopes) else [*challenge.scope.split(), *scopes]
        token = await self._client.tokens.fetch(key, challenge, credential, asked, self.hooks)
        return _Authorization(f"Bearer {token}", token_key=key)

    async def _renewed(
        self, key: TokenKey, credential: Credential, challenge: Challenge, scopes: list[str]
    ) -> _Authorization:
        """Replaces a token that was refused with one that also has a challenge's scope."""
        asked = list(dict.fromkeys([*challenge.scope.split(), *scopes]))
        same_server = challenge._replace(realm=key.realm, service=key.service)
        token = await self._client.tokens.fetch(key, same_server, credential, asked, self.hooks)
        return _Authorization(f"Bearer {token}", token_key=key)

    async def _with_password(
        self, credential: Credential, request: Request, refusal: Response, repository: str
    ) -> Response:
        """Repeats a request that was refused without a challenge. Some proxies want a password and never say so."""
        if not credential.password:
            return refusal
        response = await self._send_with(_Authorization(credential.basic), request)
        if response.status == refusal.status or response.status in (401, 403):
            await drain(response)
            return refusal
        await drain(refusal)
        self._client.remember(self.endpoint, repository, Challenge("basic"))
        return response

    async def send_without_login(self, request: Request) -> Response:
        """Sends a request to a URL that a manifest names. It carries no credential, and answers no challenge."""
        return await self._client.transport.send(self.endpoint, replace(request, hooks=self.hooks))

    async def _anonymously_elsewhere(self, request: Request, refusal: Response, challenge: Challenge) -> Response:
        """Repeats a request that was redirected to another registry.

        That registry gets an anonymous token of its own, and none of this one's credentials.
        """
        await drain(refusal)
        scopes = challenge.scope.split()
        key = TokenKey(self.endpoint, challenge.realm, challenge.service, frozenset(scopes), "")
        tokens = self._client.tokens
        token = tokens.cached(key, self._max_token_age) or await tokens.fetch(
            key, challenge, ANONYMOUS, scopes, self.hooks
        )
        elsewhere = replace(request, target=refusal.url, authorization=f"Bearer {token}", is_realm=True)
        return await self._client.transport.send(self.endpoint, elsewhere)


def _may_need_login(status: int, credential: Credential, is_copy: bool) -> bool:
    if credential.is_anonymous:
        return is_copy and status in (401, 403)
    return status in (401, 403, 404)


def _challenge_for_another_token(response: Response, scopes: list[str]) -> Challenge | None:
    """Returns the challenge in the answer to a new token, if it calls the token invalid or asks for another scope."""
    challenge = challenge_of(response)
    if challenge is None or challenge.scheme != "bearer":
        return None
    is_invalid = "invalid_token" in response.headers.get("WWW-Authenticate", "")
    return challenge if is_invalid or not _granted(challenge.scope, scopes) else None


def _is_bearer(challenge: Challenge | None) -> bool:
    return challenge is not None and challenge.scheme == "bearer"


def _granted(demanded: str, scopes: list[str]) -> bool:
    """Whether the scopes already ask for every action that a challenge names."""

    def rights(scopes: list[str]) -> set[tuple[str, str]]:
        split = (scope.rpartition(":") for scope in scopes)
        return {(resource, action) for resource, _, actions in split for action in actions.split(",")}

    return rights(demanded.split()) <= rights(scopes)
