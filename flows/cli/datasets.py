"""The commands that make and examine datasets."""

import os
import sys
import tempfile
from functools import partial
from typing import Any

import click

from shardline.dataset import open_dataset
from shardline.dataset.convert import convert as write_out
from shardline.errors import plural
from shardline.flows import api
from shardline.flows.cli import display
from shardline.flows.cli.options import as_json, command
from shardline.flows.cli.terminal import say
from shardline.runtime import storage


def _scratch_file(name: str) -> str:
    """A place for something to look at, away from sources and immutable versions."""
    return os.path.join(tempfile.mkdtemp(prefix="shardline-"), name)


@command(api.BUILD)
@click.argument("source")
@click.argument("out")
def build(source: str, out: str, **settings: Any) -> None:
    """Make a dataset, or its next version, from a path, `dots`, file.py:name or SPEC.toml."""
    display.dataset(api.build(source, out, **settings))


@command()
@click.argument("path", metavar="DATASET")
@click.option("--sheet", metavar="FILE.png", help="Where to put the picture sheet.")
@as_json
def inspect(path: str, sheet: str | None, as_json: bool) -> None:
    """Show a dataset's counts, classes and statistics, and draw a picture sheet."""
    version = open_dataset(path)
    picture = version._repr_png_() if sheet or not as_json else None
    sheet = storage.absolute(sheet or _scratch_file("sheet.png")) if picture else None
    if picture and sheet:
        storage.write(sheet, picture)
    described = api.inspect(version) | {"sheet": sheet}
    display.show(described, partial(display.inspection, version), as_json)


@command(["runner"])
@click.argument("path", metavar="DATASET")
@click.option("--repair", is_flag=True, help="Rewrite damaged shards from the source.")
def verify(path: str, repair: bool, **settings: Any) -> None:
    """Check every checksum and count, and that no identity is in two splits."""
    version = open_dataset(path)
    for name in api.verify(version, repair=repair, **settings):
        say(f"Rewrote {name}.")
    leaks = "no identity is in two splits"
    if leaked := version.manifest.leaked_examples:
        leaks = f"{plural(leaked, 'example')} leak, as in the source's split"
    say(f"{version.path} is whole: {plural(len(version.shards()), 'shard')}, and {leaks}.")


@command(api.AUDIT)
@click.argument("source", metavar="SOURCE|DATASET")
@click.option("--labels", is_flag=True, help="Also train models to find wrong labels.")
@click.option("--page", metavar="FILE.html", help="Where to put the page.")
@as_json
def audit(source: str, labels: bool, page: str | None, as_json: bool, **settings: Any) -> None:
    """Report the leaks and label faults of an existing split. Exits 1 on a leak."""
    result = api.audit(source, labels=labels, page=page or _scratch_file("audit.html"), **settings)
    display.show(result, display.label_audit if labels else display.audit, as_json)
    sys.exit(1 if result["leaked_examples"] else 0)


@command()
@click.argument("path", metavar="DATASET")
@click.argument("out")
@click.option("--to", "kind", type=click.Choice(["csv", "coco", "yolo", "masks"]), required=True)
def convert(path: str, out: str, kind: str) -> None:
    """Write a dataset's images and split back out, for training elsewhere."""
    write_out(open_dataset(path), out, kind)
    say(out)


@command()
@click.argument("old", metavar="DATASET|OLD")
@click.argument("new", required=False)
@as_json
def diff(old: str, new: str | None, as_json: bool) -> None:
    """Show what changed between two versions; by default, a dataset's newest two."""
    display.show(api.diff(old, new), display.difference, as_json)


@command()
@click.argument("path", metavar="DATASET")
@click.option("--keep", type=click.IntRange(1), required=True, help="Keep this many, the newest.")
def prune(path: str, keep: int) -> None:
    """Drop old versions. Their identities keep their splits."""
    from shardline.beam_jobs.versions import prune as job

    removed = [f"Removed {version}." for version in job.prune(path, keep)]
    say("\n".join(removed) or "Nothing to remove.")
