"""Checks the CRDs, the certificate, the cluster ID and the config."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec

from kuik.cli.context.loading import find_config
from kuik.cli.context.objects import object_at
from kuik.cli.context.rights import unless_forbidden
from kuik.cli.doctor.checks import Check, CheckState
from kuik.cli.doctor.processes import NEEDS_PROCESS
from kuik.cluster.api import METADATA_ONLY_LIST, Api, ApiError
from kuik.cluster.hooks import find_registration
from kuik.cluster.identity import read_identity
from kuik.cluster.old_kinds import served_old_kinds
from kuik.cluster.secrets import Secret
from kuik.documents.nodes import DocumentError
from kuik.images.cluster_id import CONFIG_MAP
from kuik.resources.crds import definitions
from kuik.runtime.errors import StartupError
from kuik.runtime.pki import KeyPair, authorities_in, trusts

EXPIRY_WARNING = timedelta(days=14)
_ALL_THAT_RUNS = (
    *(f"process {process}" for process in NEEDS_PROCESS),
    *(name for names in NEEDS_PROCESS.values() for name in names),
)
_APPLY_CRDS = "Upgrade the chart to this kuik's version, or run `kuik crds | kubectl apply --server-side -f -`"


async def crds(api: Api) -> AsyncIterator[Check]:
    problems = []
    is_any_missing = False
    for wanted in definitions():
        name = wanted["metadata"]["name"]
        found = await object_at(api, f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")
        is_any_missing |= found is None
        if found is None or found["spec"]["versions"] != wanted["spec"]["versions"]:
            problems.append(f"{name} {'is missing' if found is None else 'is not the one of this kuik'}")
    if problems:
        yield Check("crds", "failed", "; ".join(problems), _APPLY_CRDS, _ALL_THAT_RUNS if is_any_missing else ())
    else:
        yield Check("crds", "ok", "current")


async def old_resources(api: Api) -> AsyncIterator[Check]:
    """Warns of the resources of Enix's v1 and v2, which look like protection and are none of kuik's."""
    found: list[str] = []
    for kind, path in (await served_old_kinds(api)).items():
        with unless_forbidden(found, f"{kind} (you may not list them)"):
            page = await api.request("GET", path, query={"limit": "1"}, accept=METADATA_ONLY_LIST)
            if msgspec.json.decode(page)["items"]:
                found.append(kind)
    if found:
        message = f"kuik does not act on these kinds of Enix's v1 or v2: {', '.join(found)}"
        yield Check("old resources", "warning", message, "Run `kuik migrate`, and follow its steps")


async def certificate(api: Api, namespace: str) -> AsyncIterator[Check]:
    if (registration := await find_registration(api)) is None:
        return
    fix = "See the webhook's log, or cert-manager's. Deleting the certificate's Secret gets a new one"
    # A webhook makes its own certificate, and waits for that of cert-manager.
    explains = ("admission", "process webhook") if registration.uses_cert_manager else ("admission",)
    failure = partial(
        Check, "certificate", "failed", fix=fix, explains=explains, has_own_cause=registration.uses_cert_manager
    )
    bundle = registration.webhook.client_config.ca_bundle.decode(errors="replace")
    try:
        ends = max(each.not_valid_after_utc for each in authorities_in(bundle))
    except ValueError:
        yield failure(f"the caBundle of {registration.name} holds no certificate")
        return
    for suffix in ("tls", "cert"):
        name = f"{registration.name}-webhook-{suffix}"
        if body := await api.find(f"/api/v1/namespaces/{namespace}/secrets/{name}"):
            pem = (msgspec.json.decode(body, type=Secret).data or {}).get("tls.crt", b"")
            if not trusts(bundle, served := KeyPair(pem.decode(errors="replace"), "")):
                yield failure(f"the caBundle did not sign the certificate in {name}")
                return
            ends = min(ends, served.parsed.not_valid_after_utc)
            break
    left = ends - datetime.now(UTC)
    state: CheckState = "failed" if left < timedelta() else "warning" if left < EXPIRY_WARNING else "ok"
    message = f"valid until {ends:%Y-%m-%d %H:%M} UTC"
    yield failure(message) if state == "failed" else Check("certificate", state, message, "" if state == "ok" else fix)


async def cluster_id(api: Api, namespace: str) -> AsyncIterator[Check]:
    try:
        identity = await read_identity(api, namespace)
    except StartupError as error:
        fix = f"Restore the ConfigMap {CONFIG_MAP}"
        yield Check("cluster ID", "failed", str(error), fix, _ALL_THAT_RUNS, has_own_cause=True)
        return
    except ApiError as error:
        if error.status != 404:
            raise
        fix = f"Run the reconciler, or restore the ConfigMap {CONFIG_MAP}"
        waiting = ("process webhook", "process proxy", "admission")
        yield Check("cluster ID", "failed", f"ConfigMap {namespace}/{CONFIG_MAP} does not exist", fix, waiting)
        return
    if identity.is_foreign:
        fix = f"If that cluster is gone, set clusterUID to {identity.cluster_uid} in {CONFIG_MAP}. If not, delete it"
        message = f"{identity.id} is another cluster's, so mirrors are read-only"
        yield Check("cluster ID", "failed", message, fix, has_own_cause=True)
    else:
        yield Check("cluster ID", "ok", identity.id)


async def config(api: Api, namespace: str) -> AsyncIterator[Check]:
    try:
        found = await find_config(api, namespace)
    except DocumentError as error:
        fix = "Fix `config` in the chart's values. `kuik lint` checks them"
        yield Check("config", "failed", str(error), fix, explains=_ALL_THAT_RUNS)
    else:
        yield Check("config", "ok", "valid") if found else Check("config", "skipped", f"none is in {namespace}")
