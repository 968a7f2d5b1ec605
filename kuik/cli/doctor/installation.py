"""Checks the CRDs, the processes and their leaders, the certificate, the cluster ID and the config."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from kuik.cli.context.loading import find_config
from kuik.cli.doctor.checks import Check, CheckState, check
from kuik.cluster.api import METADATA_ONLY_LIST, Api, ApiError
from kuik.cluster.hooks import find_registration
from kuik.cluster.identity import read_identity
from kuik.cluster.lease import find_holder
from kuik.cluster.listing import list_all
from kuik.cluster.old_kinds import served_old_kinds
from kuik.cluster.secrets import Secret
from kuik.documents.nodes import DocumentError
from kuik.images.cluster_id import CONFIG_MAP
from kuik.resources.bundled_pods import COMPONENT, REGISTRY
from kuik.resources.crds import definitions
from kuik.resources.templates import dig
from kuik.runtime.errors import StartupError
from kuik.runtime.pki import KeyPair, authorities_in, trusts

EXPIRY_WARNING = timedelta(days=14)
_APPLY_CRDS = "Upgrade the chart to this kuik's version, or run `kuik crds | kubectl apply --server-side -f -`"


async def crds(api: Api) -> AsyncIterator[Check]:
    problems = []
    for wanted in definitions():
        name = wanted["metadata"]["name"]
        body = await api.find(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")
        if body is None or msgspec.json.decode(body)["spec"]["versions"] != wanted["spec"]["versions"]:
            problems.append(f"{name} {'is missing' if body is None else 'is not the one of this kuik'}")
    yield check("crds", "failed", "; ".join(problems), _APPLY_CRDS) if problems else check("crds", "ok", "current")


async def old_resources(api: Api) -> AsyncIterator[Check]:
    """Warns of the resources of Enix's v1 and v2, which look like protection and are none of kuik's."""
    found = []
    for kind, path in (await served_old_kinds(api)).items():
        try:
            page = await api.request("GET", path, query={"limit": "1"}, accept=METADATA_ONLY_LIST)
        except ApiError as error:
            if error.status != 403:
                raise
            found.append(f"{kind} (you may not list them)")
            continue
        if msgspec.json.decode(page)["items"]:
            found.append(kind)
    if found:
        message = f"kuik does not act on these kinds of Enix's v1 or v2: {', '.join(found)}"
        yield check("old resources", "warning", message, "Run `kuik migrate`, and follow its steps")


async def deployed_processes(api: Api, namespace: str) -> dict[str, dict[str, Any]]:
    """Returns kuik's Deployments and DaemonSets, by the process that they run."""
    found = {}
    for plural in ("deployments", "daemonsets"):
        path = f"/apis/apps/v1/namespaces/{namespace}/{plural}"
        async for body in list_all(api, path, {"labelSelector": COMPONENT}):
            item = msgspec.json.decode(body) | {"plural": plural}
            arguments = dig(item, "spec", "template", "spec", "containers")[0].get("args", ())
            if any(each.startswith("--cluster-resource-namespace") for each in arguments):
                found[item["metadata"]["labels"][COMPONENT]] = item
    return found


async def processes(api: Api, namespace: str) -> AsyncIterator[Check]:
    workloads = await deployed_processes(api, namespace)
    if not workloads:
        fix = "If the chart is installed in another namespace, give --cluster-resource-namespace"
        yield check("processes", "warning", f"the chart has no Deployment in {namespace}", fix)
    workloads.pop(REGISTRY, None)  # It has checks of its own.
    for process, item in sorted(workloads.items()):
        status = item.get("status", {})
        where = f"-n {namespace} {item['plural']}/{item['metadata']['name']}"
        ready = status.get("readyReplicas", status.get("numberReady", 0))
        wanted = item["spec"].get("replicas", status.get("desiredNumberScheduled", 0))
        fix = f"See `kubectl describe {where}` and `kubectl logs {where}`" if wanted else f"Scale it up: {where}"
        state: CheckState = "failed" if not ready else "warning" if ready < wanted else "ok"
        yield check(f"process {process}", state, f"{ready} of {wanted} ready", "" if state == "ok" else fix)
    for process in ("reconciler", "secret-syncer"):
        yield await _leader(api, namespace, process, is_deployed=process in workloads)


async def _leader(api: Api, namespace: str, process: str, *, is_deployed: bool) -> Check:
    name = f"leader {process}"
    fix = f"See the log of the {process}"
    holder = await find_holder(api, namespace, f"{process}.kuik.enix.io")
    if holder is None and not is_deployed:
        return check(
            name, "warning", "there is no Lease", f"Run the {process}. With --leader-elect it can be seen here"
        )
    if holder is None or not holder.identity:
        return check(name, "failed", "nobody holds the Lease", fix)
    if not holder.is_alive:
        return check(name, "failed", f"{holder.identity} last renewed the Lease at {holder.renewed_at}", fix)
    return check(name, "ok", holder.identity)


async def certificate(api: Api, namespace: str) -> AsyncIterator[Check]:
    if (registration := await find_registration(api)) is None:
        return
    fix = "See the webhook's log, or cert-manager's. Deleting the certificate's Secret gets a new one"
    bundle = registration.webhook.client_config.ca_bundle.decode(errors="replace")
    try:
        ends = max(each.not_valid_after_utc for each in authorities_in(bundle))
    except ValueError:
        yield check("certificate", "failed", f"the caBundle of {registration.name} holds no certificate", fix)
        return
    for suffix in ("tls", "cert"):
        name = f"{registration.name}-webhook-{suffix}"
        if body := await api.find(f"/api/v1/namespaces/{namespace}/secrets/{name}"):
            pem = (msgspec.json.decode(body, type=Secret).data or {}).get("tls.crt", b"")
            if not trusts(bundle, served := KeyPair(pem.decode(errors="replace"), "")):
                yield check("certificate", "failed", f"the caBundle did not sign the certificate in {name}", fix)
                return
            ends = min(ends, served.parsed.not_valid_after_utc)
            break
    left = ends - datetime.now(UTC)
    state: CheckState = "failed" if left < timedelta() else "warning" if left < EXPIRY_WARNING else "ok"
    yield check("certificate", state, f"valid until {ends:%Y-%m-%d %H:%M} UTC", "" if state == "ok" else fix)


async def cluster_id(api: Api, namespace: str) -> AsyncIterator[Check]:
    try:
        identity = await read_identity(api, namespace)
    except (ApiError, StartupError) as error:
        if isinstance(error, ApiError) and error.status != 404:
            raise
        yield check("cluster ID", "failed", str(error), f"Run the reconciler, or restore the ConfigMap {CONFIG_MAP}")
        return
    if identity.is_foreign:
        fix = f"If that cluster is gone, set clusterUID to {identity.cluster_uid} in {CONFIG_MAP}. If not, delete it"
        yield check("cluster ID", "failed", f"{identity.id} is another cluster's, so mirrors are read-only", fix)
    else:
        yield check("cluster ID", "ok", identity.id)


async def config(api: Api, namespace: str) -> AsyncIterator[Check]:
    try:
        found = await find_config(api, namespace)
    except DocumentError as error:
        yield check("config", "failed", str(error), "Fix `config` in the chart's values. `kuik lint` checks them")
    else:
        yield check("config", "ok", "valid") if found else check("config", "skipped", f"none is in {namespace}")
