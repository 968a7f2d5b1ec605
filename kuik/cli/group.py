"""The `kuik` command. It loads only the subcommand that is called."""

import atexit
import gc
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

import click

from kuik import __version__
from kuik.documents.text import printable
from kuik.flags import cluster_uid_flag

ENTRY_POINT_GROUP = "kuik.commands"
# The summaries are kept here, since asking each command for its own would load them all.
SECTIONS = {
    "Every day": {
        "status": "Show what fails now, and what would if a registry died.",
        "drill": "Prove with real pods that an outage would be survived.",
        "explain": "Show how an image or a pod is routed, and why.",
        "doctor": "Check that kuik is installed and working.",
    },
    "During and after an outage": {
        "recover": "Copy an image that only nodes still have to its mirrors.",
        "failback": "Bring pods back to their origins after an outage.",
    },
    "The mirror's contents": {
        "images": "List what the mirrors hold.",
        "prune": "Delete last copies and orphans, or withdraw an image.",
        "copy": "Copy an image with all its platforms.",
    },
    "Before you deploy": {
        "preflight": "Check that a new node could pull the images in manifests.",
        "rewrite": "Route the images of rendered manifests.",
        "lint": "Check config files, Helm values and resources.",
        "fleet": "Render and check the settings of many clusters.",
    },
    "Setting up and moving in": {
        "demo": "Watch a pod survive its registry.",
        "migrate": "Convert the resources of Enix's v1 or v2.",
        "node-config": "Write containerd's registry settings for the nodes.",
        "crds": "Print the CustomResourceDefinitions.",
    },
    # Filled from the entry points.
    "From other packages": {},
    "Processes, which the chart runs": {
        "webhook": "Point each new pod at sources that have its images.",
        "reconciler": "Copy running images, and watch their origins.",
        "secret-syncer": "Put pull Secrets where rewritten pods need them.",
        "registry": "Serve the bundled registry.",
        "forwarder": "Pass a node's pulls on to the bundled registry.",
        "proxy": "Serve a node's pulls, as a mirror for containerd.",
    },
}
SUMMARIES = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


def tune_gc() -> None:
    """Makes the garbage collector run rarely, and skip its work at exit.

    Modules, pods and verdicts contain hardly any garbage, and the collector would keep walking them.
    """
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)


@cache
def registered_commands() -> EntryPoints:
    """Reads the entry points once, since that opens a file of every installed package."""
    return entry_points(group=ENTRY_POINT_GROUP)


class LazyGroup(click.Group):
    """A click group that finds its subcommands among the entry points, and imports only the one that is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(registered_commands().names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        tune_gc()
        for entry_point in registered_commands().select(name=cmd_name):
            command: click.Command = entry_point.load()
            return command
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        width = max(map(len, names))
        added = {name: "" for name in names if name not in SUMMARIES}
        for title, summaries in (SECTIONS | {"From other packages": added}).items():
            if summaries:
                with formatter.section(title):
                    formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            # click repeats what was typed.
            raise click.UsageError(printable(error.format_message(), 2000), error.ctx) from error


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="kuik %(version)s")
@cluster_uid_flag
def main(cluster_uid: str | None) -> None:
    """Keep Kubernetes pods starting when a registry is down, rate-limits, or has deleted a tag."""
