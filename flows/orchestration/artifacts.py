"""What the Prefect UI shows of a run. Pictures go as `data:` PNGs, the one form that it renders."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image
from prefect.artifacts import create_markdown_artifact

from shardline.dataset import Dataset, summary
from shardline.dataset.manifest import REJECTS
from shardline.imaging import drawing
from shardline.model.registry.runs import Run, side_by_side
from shardline.reports import pages
from shardline.runtime import storage

_MOST_ROWS = 100


def text(value: object) -> str:
    """Users' text as Markdown that shows just that text."""
    shown = pages.figure(value) if value is None or isinstance(value, int | float) else str(value)
    return re.sub(r"[^\w\s,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(shown.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _picture(image: Image.Image) -> str:
    # The server limits the size of a request, and a palette shrinks photos to a third.
    return f"![]({drawing.data_uri(image.convert('RGB').quantize(256))})"


def _publish(key: str, description: str, *paragraphs: str) -> None:
    create_markdown_artifact("\n\n".join(paragraphs), key=key, description=description)


def of_dataset(dataset: Dataset, problems: list[str]) -> None:
    """The splits and pictures, the rejects, and the leak audit, which found `problems`."""
    manifest, sheet = dataset.manifest, summary.picture_sheet(dataset)
    splits = (
        [name, i.examples, i.identities, i.objects, len(i.shards)]
        for name, i in manifest.splits.items()
    )
    _publish(
        "dataset",
        f"Version {manifest.version}: splits and pictures",
        f"{text(dataset.path)}: {manifest.task}, with the classes "
        f"{text(', '.join(manifest.present_classes[:50]))}.",
        table(["Split", "Examples", "Identities", "Objects", "Shards"], splits),
        *map(text, manifest.notes),
        _picture(sheet) if sheet else "",
    )
    header, *rows = csv.reader(io.StringIO(storage.read(f"{dataset.path}/{REJECTS}").decode()))
    rows.sort(key=lambda row: row[1], reverse=True)
    listed = table(header, rows[:_MOST_ROWS]) if rows else "Nothing was left out or repaired."
    if len(rows) > _MOST_ROWS:
        listed += f"\n\n{REJECTS} has {len(rows) - _MOST_ROWS:,} more."
    _publish("rejects", f"{manifest.rejected:,} rejected, {manifest.repaired:,} repaired", listed)

    verdict, scope = "No identity is in two splits.", "identities and copies"
    if problems:
        verdict = "Problems found."
    elif manifest.leaked_examples:
        verdict = f"{manifest.leaked_examples:,} leaked examples, kept as the source has them."
    if not manifest.identified:
        scope = "copies only, as no identity is given"
    _publish("leak-audit", verdict, verdict, *map(text, problems), f"Checked: {scope}.")


def of_evaluation(folder: str) -> None:
    """The pictures that an evaluation left in `folder`, or in its first fold."""
    for name, title in {"curves.png": "Training curves", "worst.png": "Worst predictions"}.items():
        for path in filter(storage.stat, (f"{folder}/{name}", f"{folder}/fold0/{name}")):
            image = Image.open(io.BytesIO(storage.read(path)))
            _publish(title.lower().replace(" ", "-"), title, _picture(image))


def of_metrics(description: str, columns: dict[str, Any], *paragraphs: str) -> None:
    shown = table(*side_by_side("Metric", columns, also=["examples"]))
    _publish("metrics", description, *map(text, paragraphs), shown)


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
    header = ["Rank", "Settings", results[0]["metric"], "Model"]
    _publish("sweep", "Settings ranked on val", table(header, rows))
