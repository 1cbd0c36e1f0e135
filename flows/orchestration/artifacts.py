"""What the Prefect UI shows of a run. Pictures go as `data:` PNGs, the one form that it renders."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image
from prefect.artifacts import create_markdown_artifact

from shardline.dataset import Dataset, summary
from shardline.dataset.manifest import REJECTS
from shardline.flows.runs import Run
from shardline.imaging import drawing
from shardline.reports import pages
from shardline.runtime import storage
from shardline.tasks import METRICS

_MOST_ROWS = 100


def text(value: object) -> str:
    """Users' text as Markdown that shows just that text."""
    shown = pages.figure(value) if value is None or isinstance(value, int | float) else str(value)
    return re.sub(r"[^\w\s,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(shown.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _picture(image: Image.Image) -> str:
    # A palette makes a sheet of photos a third of the size, and the server limits a request's.
    return f"![]({drawing.data_uri(image.convert('RGB').quantize(256))})"


def _publish(key: str, description: str, *paragraphs: str) -> None:
    create_markdown_artifact("\n\n".join(paragraphs), key=key, description=description)


def of_dataset(dataset: Dataset, problems: list[str]) -> None:
    """The card, the rejects, and the audit of leaks that `problems` are the result of."""
    manifest, sheet = dataset.manifest, summary.picture_sheet(dataset)
    splits = (
        [name, i.examples, i.identities, i.objects, len(i.shards)]
        for name, i in manifest.splits.items()
    )
    _publish(
        "dataset",
        f"Version {manifest.version}: splits and pictures",
        f"{text(dataset.path)}: {manifest.task}, with the classes "
        f"{text(', '.join(manifest.classes[:50]))}.",
        table(["Split", "Examples", "Identities", "Objects", "Shards"], splits),
        *map(text, manifest.notes),
        _picture(sheet) if sheet else "",
    )
    header, *rows = csv.reader(io.StringIO(storage.read(f"{dataset.path}/{REJECTS}").decode()))
    rows.sort(key=lambda row: row[1], reverse=True)
    listed = (
        table(header, itertools.islice(rows, _MOST_ROWS))
        if rows
        else "Nothing was left out or repaired."
    )
    more = f"{REJECTS} has {len(rows) - _MOST_ROWS:,} more." * (len(rows) > _MOST_ROWS)
    _publish(
        "rejects", f"{manifest.rejected:,} rejected, {manifest.repaired:,} repaired", listed, more
    )
    kept = f"{manifest.leaked_examples:,} leaked examples, kept as the source has them."
    verdict = (
        "Problems found."
        if problems
        else kept
        if manifest.leaked_examples
        else "No identity is in two splits."
    )
    scope = (
        "identities and copies" if manifest.identified else "copies only, as no identity is given"
    )
    _publish("leak-audit", verdict, verdict, *map(text, problems), f"Checked: {scope}.")


def of_evaluation(folder: str) -> None:
    """The pictures that an evaluation left in `folder`, or in its first fold."""
    for key, description, name in (
        ("training-curves", "Training curves", "curves.png"),
        ("worst-predictions", "Worst predictions", "worst.png"),
    ):
        for path in filter(storage.stat, (f"{folder}/{name}", f"{folder}/fold0/{name}")):
            _publish(key, description, _picture(Image.open(io.BytesIO(storage.read(path)))))


def of_metrics(description: str, columns: dict[str, Any], *paragraphs: str) -> None:
    columns = {title: figures for title, figures in columns.items() if figures}
    names = [
        n for n in ("examples", *METRICS) if any(f.get(n) is not None for f in columns.values())
    ]
    rows = ([name, *(figures.get(name) for figures in columns.values())] for name in names)
    _publish("metrics", description, *map(text, paragraphs), table(["Metric", *columns], rows))


def of_decision(run: Run, previous: Run | None, source: str, folder: str) -> None:
    columns = {
        "New, val": run.val,
        "Current, same val": run.current_val,
        f"New, {run.metrics['split']}": run.metrics,
    }
    if previous:
        columns[f"Current, {previous.metrics['split']} of {previous.version}"] = previous.metrics
    lineage = f"Lineage: {source} → dataset {run.version} → {folder}/model"
    of_metrics(f"Run {run.name}: {run.outcome}", columns, run.reason, lineage)


def of_sweep(results: list[dict[str, Any]]) -> None:
    rows = ([rank, r["settings"], r["val"], r["model"]] for rank, r in enumerate(results, 1))
    _publish(
        "sweep",
        "Settings ranked on val",
        table(["Rank", "Settings", results[0]["metric"], "Model"], rows),
    )
