"""What the Prefect UI shows of a run. Pictures go as `data:` PNGs, the one form that it renders."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from PIL import Image
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from shardline.dataset import Dataset, split_check, summary
from shardline.dataset.manifest import REJECTS
from shardline.errors import plural
from shardline.flows.orchestration.forms import in_its_words
from shardline.imaging import drawing
from shardline.model.evaluation.reporting import scorecard
from shardline.model.registry.runs import Run, decision
from shardline.model.serving import card as cards
from shardline.reports import pages
from shardline.runtime import storage

MOST_ROWS = 100


def text(value: object) -> str:
    """Users' text as Markdown that shows just that text."""
    shown = pages.figure(value) if value is None or isinstance(value, int | float) else str(value)
    return re.sub(r"[^\w\s,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(shown.split()))


def bold(message: str) -> str:
    return f"**{_said(message)}**"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def paths(places: Mapping[str, str]) -> str:
    return "\n".join(f"- {what}: {text(path)}" for what, path in places.items() if path)


def publish(key: str, description: str, *paragraphs: str) -> None:
    """The description is all that a run's page shows before the artifact is opened."""
    content = "\n\n".join(filter(None, paragraphs))
    create_markdown_artifact(content, key=key, description=description)


def _scores(metrics: scorecard.Metrics) -> str:
    """A list and not a table, for which the UI's column is too narrow."""
    items = []
    for line in scorecard.lines(metrics):
        margin = line.margin if "spread" in metrics else f"95% interval {line.margin}"
        facts = [f"over {line.over}", *([margin] if line.margin else [])]
        others = {"guessing": line.guessing, "previous model": line.previous}
        facts += [f"{who} {pages.figure(v)}" for who, v in others.items() if v is not None]
        score = bold(f"{line.name} {pages.figure(line.value)}")
        items.append(f"- {score} ({text(line.meaning)}): {text('; '.join(facts))}")
    return "\n".join(items)


def _said(message: str) -> str:
    return text(in_its_words(message))


def picture(image: Image.Image) -> str:
    # The server limits the size of a request, and a palette shrinks photos to a third.
    return f"![]({drawing.data_uri(image.convert('RGB').quantize(256))})"


def of_dataset(dataset: Dataset, problems: Sequence[str] = (), *, is_new: bool) -> None:
    """The splits, the rejects, and the leak audit, which found `problems`. Pictures if `is_new`."""
    manifest = dataset.manifest
    sheet = summary.picture_sheet(dataset) if is_new else None
    classes = ", ".join(manifest.present_classes[:50])
    counted = plural(len(manifest.present_classes), manifest.asked.class_noun)
    publish(
        "dataset",
        f"Version {manifest.version}{'' if is_new else ', unchanged'}",
        paths({"Dataset": dataset.path, "Task": manifest.task, counted: classes}),
        table(*scorecard.splits(manifest)),
        *map(_said, manifest.notes),
        picture(sheet) if sheet else "",
    )
    header, *rows = csv.reader(io.StringIO(storage.read(f"{dataset.path}/{REJECTS}").decode()))
    rows.sort(key=lambda row: row[1], reverse=True)
    shown = ([*row[:-1], in_its_words(row[-1])] for row in rows[:MOST_ROWS])
    listed = table(header, shown) if rows else "Nothing was left out or repaired."
    if len(rows) > MOST_ROWS:
        listed += f"\n\n{REJECTS} has {len(rows) - MOST_ROWS:,} more."
    publish("rejects", f"{manifest.rejected:,} rejected, {manifest.repaired:,} repaired", listed)

    verdict = "Problems found." if problems else split_check.of(dataset).sentence
    publish("leak-audit", re.split("[:.]", verdict)[0], _said(verdict), *map(text, problems))


def of_pictures(folder: str) -> None:
    """The pictures that an evaluation left in `folder`, or in its first fold."""
    for name, title in {"curves.png": "Training curves", "worst.png": "Worst predictions"}.items():
        for path in filter(storage.stat, (f"{folder}/{name}", f"{folder}/fold0/{name}")):
            image = Image.open(io.BytesIO(storage.read(path)))
            rest = f"All mistakes and charts: {text(path.removesuffix(name))}report.html"
            publish(title.lower().replace(" ", "-"), title, picture(image), rest)


def of_metrics(folder: str, lineage: dict[str, str], run: Run | None = None) -> None:
    """How good the model is, from the evaluation in `folder`, and what the `run` made of that."""
    metrics = json.loads(storage.read(f"{folder}/metrics.json"))
    first, *rest = metrics["verdict"]
    places = {"Report": f"{folder}/report.html", **lineage}
    places["Previous model"] = metrics.get("previous", {}).get("model", "")
    publish(
        "metrics",
        first.partition(" (")[0] + (f". Run {run.name}: {run.outcome}" if run else ""),
        bold(first),
        _said(" ".join(rest)),
        _said(decision(run.name, run.outcome, run.reason)) if run else "",
        _said(metrics["split_check"]),
        *map(_said, scorecard.notes(metrics)),
        paths(places),
        "### All figures",
        _scores(metrics),
    )
    get_run_logger().info("%s Model: %s. Report: %s", first, places["Model"], places["Report"])


def of_training(model: str, dataset: Dataset) -> None:
    """The figures that chose the epoch, for the model or each of its folds."""
    figures = [cards.read_card(file).val_metrics for file in cards.model_files(model)]
    for own in figures:
        own["leading"] = [*own.get("leading", ()), *dataset.manifest.headlines]
    publish(
        "model",
        "The trained model, and its scores on val",
        "It is not the current model. Run the evaluate deployment to score it on test.",
        *(f"On val:\n\n{_scores(own)}" for own in figures),
        paths({"Model": model, "Dataset": dataset.path}),
    )


def of_sweep(results: list[dict[str, Any]]) -> None:
    rows = (
        [rank, ", ".join(f"{n}={v}" for n, v in r["settings"].items()), r["val"], r["model"]]
        for rank, r in enumerate(results, 1)
    )
    header = ["Rank", "Settings", f"{results[0]['metric']} on val", "Model"]
    publish("sweep", "Settings ranked on val", table(header, rows))
