"""ECR and ECR Public, through IRSA or Pod Identity."""

import asyncio
import base64
import re
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from kuik.credentials.clouds.hosts import ecr_location
from kuik.credentials.clouds.identity import (
    REQUEST_TIMEOUT,
    CloudError,
    Login,
    ServiceAccount,
    in_thread,
    without_tokens,
)
from kuik.registry.errors import RegistryError, Side

T = TypeVar("T")
ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"
LAST_STEP_TIMEOUT = 30.0


async def login(host: str, account: ServiceAccount | None) -> Login:
    def ask(client: Any) -> Login:
        data = client.get_authorization_token()["authorizationData"]
        data = data[0] if isinstance(data, list) else data
        username, _, password = base64.b64decode(data["authorizationToken"]).decode().partition(":")
        return Login(username, password, data["expiresAt"].timestamp())

    return await _call(host, account, ask)


async def create_repository(host: str, path: str, account: ServiceAccount | None) -> None:
    def create(client: Any) -> Any:
        return client.create_repository(**_repository(host, path))

    await _manage(host, path, account, create, ignored="RepositoryAlreadyExistsException")


async def delete_image(
    host: str,
    path: str,
    account: ServiceAccount | None,
    identifier: str,
    last_step: Callable[[], Coroutine[Any, Any, None]],
) -> None:
    """Deletes a tag or a manifest. `last_step` runs once the request is signed, and stops it by raising NotSent."""
    image = {"imageDigest" if ":" in identifier else "imageTag": identifier}
    loop = asyncio.get_running_loop()

    def before_send(**_: object) -> None:
        asyncio.run_coroutine_threadsafe(last_step(), loop).result(LAST_STEP_TIMEOUT)

    def delete(client: Any) -> Any:
        client.meta.events.register("before-send", before_send)
        return client.batch_delete_image(**_repository(host, path), imageIds=[image])

    answer = await _manage(host, path, account, delete, ignored="RepositoryNotFoundException")
    for failure in answer.get("failures", ()):
        if failure.get("failureCode") != "ImageNotFound":
            cause = without_tokens(f"{failure.get('failureCode')} {failure.get('failureReason')}")
            raise RegistryError(f"BatchDeleteImage {host}/{path}: {cause}").on(Side.DESTINATION)


def _repository(host: str, path: str) -> dict[str, str]:
    if registry_id := ecr_location(host)[0]:
        return {"registryId": registry_id, "repositoryName": path}
    # On ECR Public, the first segment is the account's alias.
    return {"repositoryName": path.partition("/")[2]}


async def _manage(
    host: str, path: str, account: ServiceAccount | None, action: Callable[[Any], Any], ignored: str
) -> Any:
    try:
        return await _call(host, account, action)
    except CloudError as error:
        response = getattr(error.__cause__, "response", None) or {}
        code = response.get("Error", {}).get("Code", "")
        if code == ignored:
            return {}
        status = 403 if "AccessDenied" in code else 0
        raise RegistryError(f"{host}/{path}: {error}", status=status).on(Side.DESTINATION) from error


async def _call(host: str, account: ServiceAccount | None, action: Callable[[Any], T]) -> T:
    role = account.annotation(ROLE_ANNOTATION) if account else ""
    token = await account.token("sts.amazonaws.com") if account else ""
    registry_id, region, fips = ecr_location(host)

    def run() -> T:
        import botocore.config
        import botocore.session

        session = botocore.session.get_session()
        settings = botocore.config.Config(
            region_name=region,
            connect_timeout=REQUEST_TIMEOUT,
            read_timeout=REQUEST_TIMEOUT,
            retries={"total_max_attempts": 1},
            use_fips_endpoint=fips or None,
        )
        # The client that trades the process's own token gets these too.
        session.set_default_client_config(settings)
        if account:
            sts = session.create_client("sts", config=botocore.config.Config(signature_version=botocore.UNSIGNED))
            name = re.sub(r"[^\w.@-]", "-", f"kuik-{account.name}")[:64]
            keys = sts.assume_role_with_web_identity(RoleArn=role, RoleSessionName=name, WebIdentityToken=token)[
                "Credentials"
            ]
            session.set_credentials(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
        return action(session.create_client("ecr" if registry_id else "ecr-public", region_name=region))

    return await in_thread("aws", run)
