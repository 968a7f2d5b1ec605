"""Has a node pull an image through a real pod, and says how that went."""

import asyncio
import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from kuik.cli.context.pull_errors import UNKNOWN, cause_of, fix_on_node, pull_error_in, summary_of
from kuik.cli.context.temporary_pods import TemporaryPods, admitted_or_refused
from kuik.cli.context.whole_pod import WholePod
from kuik.cli.drill.admission import OVER_QUOTA, PASSED, AdmittedImage, is_over_quota, no_room, not_rerouted, words_of
from kuik.cli.drill.pods import PULLER, DrillSetting, placed, pulling_pods, why_unfit
from kuik.cli.drill.report import StepVerdict
from kuik.cli.states import Word
from kuik.cluster.api import Api, ApiError
from kuik.documents.durations import format_duration
from kuik.inventory.live_pods import State
from kuik.registry.errors import CheckReason
from kuik.resources.model import PULL_SECRET_PREFIX
from kuik.resources.sandboxes import SANDBOX_FAILED, read_sandbox_failure
from kuik.resources.templates import dig
from kuik.runtime.redaction import without_secrets

POLL_INTERVAL = 0.5
QUOTA_DELAY = 10.0
"""How long a quota may go on counting a pod that is gone."""
# The kubelet's first tries may come before the syncer has filled the Secret, and it shows their error during the next.
_TRIES_WITH_NEW_SECRET = 3
_POLLS_FOR_EACH_READ_OF_EVENTS = 6
_MAY_LACK_SECRET = (CheckReason.UNAUTHORIZED, CheckReason.NOT_FOUND, UNKNOWN)
_LOGIN_FIX = "See the mirror's pull login, and that the syncer can write its Secret here: `kuik doctor`."


def verdict_on_pull(pod: WholePod) -> StepVerdict | None:
    """Reads a pulling pod's status. None while the pull goes on."""
    status = pod.pod.container_statuses.get(PULLER)
    if status and status.was_pulled:
        return PASSED
    if error := pull_error_in(status):
        cause = cause_of(error)
        host = pod.uses[PULLER].running.partition("/")[0]
        fix = _LOGIN_FIX if cause == CheckReason.UNAUTHORIZED else fix_on_node(cause, host)
        summary = f"{summary_of(cause, host)}. {fix}".rstrip()
        return StepVerdict(Word.NOT_PROTECTED, cause, summary, without_secrets(error.message or ""))
    if not pod.pod.is_live:
        return _not_tried("the node did not take the pod", dig(pod.item, "status", "message") or "")
    return None


def _not_tried(why: str, message: str = "") -> StepVerdict:
    return StepVerdict(Word.UNKNOWN, "NotTried", f"These pulls were not tried, since {why}.", message)


class Puller:
    """Makes one pod for each pull, and deletes it as soon as its result is known."""

    def __init__(
        self,
        api: Api,
        pods: TemporaryPods,
        setting: DrillSetting,
        eager_services: Mapping[str, Mapping[str, str]],
        timeout: float,
    ) -> None:
        """`eager_services` are the selectors of the Services that send traffic to pods which are not ready."""
        self._api = api
        self._pods = pods
        self._setting = setting
        self._eager_services = eager_services
        self._timeout = timeout
        self._numbers = itertools.count()
        self._quota_settles_at = 0.0

    async def pull(self, image: AdmittedImage, node: str) -> tuple[str, StepVerdict]:
        """Returns the source that the pod got, and the verdict."""
        assert image.container is not None
        name = f"kuik-drill-{self._setting.run_id}-{next(self._numbers)}"
        template = image.workload.template
        template = template | {"spec": template["spec"] | {"tolerations": image.spec.get("tolerations", [])}}
        setting = self._setting._replace(copies_first=image.copies_first)
        variants = pulling_pods(template, image.container, image.origin, setting)
        created = await self._create([placed(each, name, node) for each in variants])
        if isinstance(created, StepVerdict):
            return image.source, created
        try:
            if unfit := why_unfit(created.item, setting):
                return image.source, _not_tried(unfit)
            use = created.uses[PULLER]
            return use.running, await self._await_pull(created) if use.state is State.REWRITTEN else not_rerouted(use)
        finally:
            self._quota_settles_at = asyncio.get_running_loop().time() + QUOTA_DELAY
            await self._pods.delete(name)

    async def _create(self, variants: Sequence[dict[str, Any]]) -> WholePod | StepVerdict:
        """Creates the first pod that admission takes, and leaves fit."""
        for pod in variants:
            answer = await self._create_when_there_is_room(pod)
            # Quotas are checked last, so no policy needs more of the workload than a pod that they refuse has.
            if isinstance(answer, WholePod) or answer.cause == OVER_QUOTA:
                break
        return answer

    async def _create_when_there_is_room(self, pod: dict[str, Any]) -> WholePod | StepVerdict:
        """Tries a pod again while a quota may still count another one of the drill."""
        now = asyncio.get_running_loop().time
        while True:
            answer = await self._create_if_fit(pod)
            may_get_room = len(self._pods) or now() < self._quota_settles_at
            if isinstance(answer, WholePod) or answer.cause != OVER_QUOTA or not may_get_room:
                return answer
            await asyncio.sleep(POLL_INTERVAL)

    async def _create_if_fit(self, pod: dict[str, Any]) -> WholePod | StepVerdict:
        for service, selector in self._eager_services.items():
            if selector.items() <= pod["metadata"]["labels"].items():
                return _not_tried(f"the Service {service} would send traffic to a pod with the labels that kuik needs")
        answer = await admitted_or_refused(self._api, pod, self._setting.namespace)
        if isinstance(answer, WholePod):
            if unfit := why_unfit(answer.item, self._setting):
                return _not_tried(unfit)
            try:
                return WholePod(await self._pods.create(pod))
            except ApiError as error:
                await self._pods.delete(pod["metadata"]["name"])
                answer = error
        if is_over_quota(answer):
            return no_room(answer)
        return _not_tried("admission refuses the drill's own pod", words_of(answer))

    async def _await_pull(self, pod: WholePod) -> StepVerdict:
        now = asyncio.get_running_loop().time
        deadline = now() + self._timeout
        names = pod.pod.spec.pull_secret_names if pod.pod.spec else ()
        has_new_secret = any(name.startswith(PULL_SECRET_PREFIX) for name in names)
        failure = None
        events: list[msgspec.Raw] = []
        for polls in itertools.count(1):
            await asyncio.sleep(POLL_INTERVAL)
            if (body := await self._api.find(pod.path)) is None:
                return _not_tried("someone deleted the pod")
            if polls % _POLLS_FOR_EACH_READ_OF_EVENTS == 0:
                with contextlib.suppress(ApiError):
                    events = await self._pods.warnings_of(pod.uid)
            verdict = verdict_on_pull(WholePod(body)) or _verdict_on_sandbox(events)
            if verdict and not (has_new_secret and verdict.cause in _MAY_LACK_SECRET):
                return verdict
            # A back-off may no longer name the cause.
            if verdict and (failure is None or verdict.cause != UNKNOWN):
                failure = verdict
            if failure and _failed_tries(events) >= _TRIES_WITH_NEW_SECRET:
                return failure
            if now() > deadline:
                break
        summary = f"These pulls did not end in {format_duration(self._timeout)}: see --timeout."
        return StepVerdict(Word.UNKNOWN, "TimedOut", summary, failure.message if failure else "")


def _failed_tries(events: Sequence[msgspec.Raw]) -> int:
    items = map(msgspec.json.decode, events)
    return sum(each.get("count") or 1 for each in items if each.get("message", "").startswith("Failed to pull image"))


def _verdict_on_sandbox(events: Sequence[msgspec.Raw]) -> StepVerdict | None:
    for failure in map(read_sandbox_failure, events):
        if failure and failure.pause_image:
            summary = "These nodes cannot pull their pause image, and start no pod. See `kuik status`."
            return StepVerdict(Word.NOT_PROTECTED, SANDBOX_FAILED, summary, without_secrets(failure.message))
    return None
