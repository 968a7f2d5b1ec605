"""Runs the checks in order."""

import asyncio
from collections.abc import Sequence

from kuik.cli.context.loading import InputOptions, connect_inputs, open_snapshot
from kuik.cli.context.snapshot import ClusterSnapshot
from kuik.cli.doctor import bundled, dry_runs, installation, processes, resources
from kuik.cli.doctor.checks import Check, gather
from kuik.cli.doctor.cold_start import cold_start
from kuik.cli.doctor.copy_from import earlier_mirrors
from kuik.cli.doctor.dry_runs import DryRunOptions
from kuik.cli.doctor.rescue import rescue_in_place
from kuik.cli.lint.shared_paths import SHARED_PATH_FIX, SharedPaths
from kuik.cluster.api import Api, ApiError
from kuik.cluster.installation import find_namespace
from kuik.documents.nodes import DocumentError
from kuik.resources.model import Mirror
from kuik.runtime.errors import StartupError
from kuik.runtime.progress import ShowProgress, counting

RETRY_INTERVAL = 1.0


def is_healthy(checks: Sequence[Check]) -> bool:
    return not any(each.state in ("failed", "unknown") for each in checks)


async def examine(
    input_options: InputOptions, dry_run: DryRunOptions, wait: float, report: ShowProgress
) -> list[Check]:
    async with connect_inputs(input_options) as api:
        checks = [Check("installation", "skipped", "with -f, no cluster is asked")]
        if api:
            checks = await _until_installed(api, input_options, dry_run, wait)
        is_bundled_down = any(each.name.startswith(bundled.PREFIX) and each.state == "failed" for each in checks)
        try:
            async with open_snapshot(input_options, api) as snapshot:
                return checks + await _of_resources(snapshot, dry_run, report, is_bundled_down=is_bundled_down)
        except (ApiError, StartupError, DocumentError) as error:
            if is_healthy(checks):
                raise
            return [*checks, Check("resources", "skipped", str(error))]


async def _until_installed(api: Api, input_options: InputOptions, dry_run: DryRunOptions, wait: float) -> list[Check]:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + wait
    while True:
        is_last = loop.time() + RETRY_INTERVAL > deadline
        if is_last:
            await api.request("GET", "/version")  # One message says more than the same one from every check.
        namespace = await _namespace(api, input_options)
        checks = [
            *await gather("crds", installation.crds(api)),
            *await gather("old resources", installation.old_resources(api)),
            *await gather("processes", processes.processes(api, namespace)),
            *await gather("certificate", installation.certificate(api, namespace)),
            *await gather("cluster ID", installation.cluster_id(api, namespace)),
            *([] if input_options.config else await gather("config", installation.config(api, namespace))),
            *await gather("bundled registry", bundled.bundled_registry(api, namespace)),
            *await gather("admission", dry_runs.admission(api, namespace, dry_run)),
        ]
        if is_last or is_healthy(checks):
            return checks
        await asyncio.sleep(RETRY_INTERVAL)


async def _namespace(api: Api, input_options: InputOptions) -> str:
    try:
        return await find_namespace(api, input_options.target)
    except ApiError:
        # The checks report it, and `--wait` tries again.
        return input_options.target.namespace


async def _of_resources(
    snapshot: ClusterSnapshot, dry_run: DryRunOptions, report: ShowProgress, *, is_bundled_down: bool
) -> list[Check]:
    checks = await gather("config", resources.config_secrets(snapshot))
    step = counting(report, len(snapshot.resources))
    shared_paths = SharedPaths()
    for resource in snapshot.resources:
        if is_bundled_down and isinstance(resource.policy, Mirror) and resource.policy.is_bundled:
            checks.append(Check(resource.key, "skipped", "it protects nothing until the failure above is fixed"))
            continue
        checks += await gather(resource.key, resources.resource_checks(snapshot, resource))
        if isinstance(mirror := resource.policy, Mirror):
            checks += await gather(f"destination {mirror.key}", resources.destination(snapshot, resource, mirror))
            checks += resources.copies(snapshot, mirror)
            checks += resources.private_images(resource)
            checks += await gather(f"copyFrom {mirror.key}", earlier_mirrors(snapshot, resource, mirror))
            if conflict := shared_paths.conflict_of(mirror):
                checks.append(Check(f"cleanup {mirror.key}", "warning", conflict, SHARED_PATH_FIX))
            checks += await gather(f"rescue {mirror.key}", rescue_in_place(snapshot, mirror))
            if snapshot.api and mirror.spec.rewrite_policy != "None":
                checks += await gather(f"policy {mirror.key}", dry_runs.policies(snapshot, mirror, dry_run))
        step()
    checks += resources.backlogs(snapshot)
    checks += await gather("cold start", cold_start(snapshot))
    return checks + await gather("cloud hosts", resources.cloud_hosts(snapshot))
