"""`python -m tests.release` records a release, in a folder that has the name of its commit or tag."""

import logging

import click

from tests.release.documented import documented
from tests.release.folders import docs_path, sample_path, write_json
from tests.release.stores.samples import samples


@click.group()
def record():
    """Record the release NAME."""


@record.command()
@click.argument("name")
def docs(name):
    """Record what the docs of the commit or tag NAME tell users to write."""
    write_json(docs_path(name), documented(name))


@record.command()
@click.argument("name")
def stores(name):
    """Record what this checkout stores."""
    if sample_path(name, "objects").exists():
        raise click.UsageError(f"{name} is recorded already, and a release never changes: give a new name")
    logging.disable()  # The scene has its troubles on purpose.
    for title, sample in samples().items():
        write_json(sample_path(name, title), sample)


if __name__ == "__main__":
    record()
