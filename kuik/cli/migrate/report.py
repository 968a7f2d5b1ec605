"""The steps of a migration in a safe order, and the differences, as lines for people."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kuik.cli.layout import command_lines, paragraph
from kuik.cli.migrate.draft import Draft
from kuik.cli.migrate.formats import ChartValues
from kuik.documents.dumping import dump
from kuik.resources.kinds import GROUP
from kuik.resources.old_kinds import OLD_KINDS

_INDENT = 5
_LEAD = " " * (_INDENT + 2)
_FINALIZERS = {
    1: f"cachedimage.{GROUP}/finalizer, repository.{GROUP}/finalizer",
    2: f"{GROUP}/mirror-cleanup, {GROUP}/secret-cleanup",
}


class MigrationStep(NamedTuple):
    """One thing to do, with the lines to paste."""

    text: str
    lines: Sequence[str] = ()


def report_lines(draft: Draft, kubectl: Sequence[str]) -> Iterator[str]:
    """`kubectl` is that command, with the flags that pick the cluster."""
    yield "Steps, in this order:"
    for number, step in enumerate(_steps(draft, kubectl), 1):
        yield from _item(f"{number}.", step.text)
        yield from step.lines
    for title, needs_decision in (("Converted with a difference:", False), ("Decide these before step 1:", True)):
        if differences := [each for each in draft.differences if each.needs_decision is needs_decision]:
            yield ""
            yield title
        for each in differences:
            yield from _item("-", f"{each.subject}: {each.text}")


def _item(mark: str, text: str) -> list[str]:
    first, *rest = paragraph(text, _INDENT)
    return [f"{mark:>{_INDENT - 1}} {first.lstrip()}", *rest]


def _pipe(*commands: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for command in commands:
        if lines:
            lines[-1] += " |"
        lines += command_lines(command, _LEAD)
    return lines


def _steps(draft: Draft, kubectl: Sequence[str]) -> Iterator[MigrationStep]:
    kinds = [OLD_KINDS[name] for name in sorted({each.kind for each in draft.setup.resources})]
    versions = sorted({kind.version for kind in kinds})
    plurals = [f"{kind.plural}.{GROUP}" for kind in kinds]
    has_mirrors = bool(draft.mirrors)

    text = f"Install kuik in {draft.choices.namespace} as a new Helm release, and leave the old one running."
    if 1 in versions:
        port = (draft.setup.values or ChartValues()).proxy_port
        text += f" v1's proxy has the node's port {port}, so until it is gone, kuik's proxy.port must be another."
    if draft.values:
        yield MigrationStep(f"{text} Add these values:", [_LEAD + line for line in dump(draft.values).splitlines()])
    else:
        yield MigrationStep(text)
    yield from _secret_steps(draft, kubectl)
    yield MigrationStep(
        "Create the resources, from this command's output in kuik.yaml. Unlike apply, create overwrites none:",
        _pipe([*kubectl, "create", "--save-config", "-f", "kuik.yaml"]),
    )
    if has_mirrors:
        yield MigrationStep(
            "If you need an image that no workload uses, list it in its mirror's spec.images. Then wait until "
            "`kuik status` says MOVED for each mirror, and lists no unprotected image that the old release covered."
        )
    managers = " and ".join("controllers" if each == 1 else "manager" for each in versions)
    yield MigrationStep(
        f"Delete the old release's MutatingWebhookConfiguration, and scale its {managers} to 0. "
        "Delete no old resource before that: a running manager would delete its copies."
    )
    text = "Restart the workloads that the old release rewrote, so that they leave its registry and its pull Secrets."
    if has_mirrors:
        text += " `kuik status` names those that still run from an old mirror."
    yield MigrationStep(text + (" Keep v1's proxy and registry until then." if 1 in versions else ""))
    finalizers = ", ".join(_FINALIZERS[each] for each in versions)
    patch = [*kubectl, "patch", "-f", "-", "--type=merge", "-p", '{"metadata":{"finalizers":null}}']
    yield MigrationStep(
        f"Remove the old finalizers ({finalizers}). Without their manager, a deletion would hang on them:",
        [line for plural in plurals for line in _pipe([*kubectl, "get", plural, "-A", "-o", "yaml"], patch)],
    )
    yield MigrationStep(
        "Delete the old kinds. That deletes all their resources, also any that this command was not given:",
        _pipe([*kubectl, "delete", "crd", *plurals]),
    )
    text = "Uninstall the old release."
    if 1 in versions:
        text += " That removes v1's registry too."
    if 2 in versions:
        text += " Delete the pull Secrets that v2 copied into namespaces."
    if has_mirrors:
        text += " Remove copyFrom from the mirrors. The old copies are then yours to delete: kuik never does."
    yield MigrationStep(text)


def _secret_steps(draft: Draft, kubectl: Sequence[str]) -> Iterator[MigrationStep]:
    namespace = draft.choices.namespace
    lines = []
    for source, name in draft.secret_copies.items():
        read = ["get", "secret", source.name, "-n", source.namespace]
        template = 'go-template={{index .data ".dockerconfigjson" | base64decode}}'
        write = ["create", "secret", "generic", name, "-n", namespace, "--type=kubernetes.io/dockerconfigjson"]
        lines += _pipe(
            [*kubectl, *read, "-o", template], [*kubectl, *write, "--from-file=.dockerconfigjson=/dev/stdin"]
        )
    if lines:
        yield MigrationStep(f"Copy the Secrets to {namespace}:", lines)
    named = {draft.choices.push_secret, draft.choices.pull_secret} - {"", *draft.secret_copies.values()}
    if named:
        yield MigrationStep(f"See that these Secrets are in {namespace}: {', '.join(sorted(named))}.")
