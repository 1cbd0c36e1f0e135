"""report.html and errors.csv."""

import posixpath
from typing import Any

import numpy as np
from PIL import Image

from shardline.dataset import Dataset
from shardline.imaging import drawing, images
from shardline.model.evaluation import charts
from shardline.model.evaluation.outcome import Outcome
from shardline.model.serving.card import Card
from shardline.reports import pages
from shardline.runtime import storage, usercode
from shardline.tasks import METRICS

_PICTURES = 8


def write(
    out: str, card: Card, dataset: Dataset, metrics: dict[str, Any], outcome: Outcome
) -> None:
    """Also writes curves.png and worst.png, which the Prefect UI shows."""
    storage.write(f"{out}/errors.csv", _errors(dataset, outcome))
    pictures = {"Training": charts.curves(card.history, card.best_epoch)}
    pictures |= outcome.panels()
    ranked = np.argsort(-outcome.badness, kind="stable")
    count = min(_PICTURES, (len(ranked) + 1) // 2)
    worst, best = ([_tile(dataset, outcome, i) for i in r[:count]] for r in (ranked, ranked[::-1]))
    page = pages.render(
        "report.html",
        card=card,
        dataset=dataset,
        metrics=metrics,
        headline=METRICS,
        legend=outcome.legend(),
        charts=pictures,
        galleries={"Worst predictions": worst, "Best predictions": best},
        data_uri=drawing.data_uri,
    )
    storage.write(f"{out}/report.html", page)
    storage.write(f"{out}/curves.png", images.encode(pictures["Training"], "png"))
    if tiles := [(image, caption) for image, _, caption in worst if image]:
        storage.write(f"{out}/worst.png", images.encode(drawing.sheet(tiles, columns=4), "png"))


def _errors(dataset: Dataset, outcome: Outcome) -> str:
    source = str(dataset.spec["data"]["source"])
    paths = outcome.rows["name"].to_pylist()
    if not dataset.manifest.generated:
        is_folder = storage.names(source) and not usercode.is_reference(source)
        folder = source if is_folder else posixpath.dirname(source)
        paths = [posixpath.join(folder, name) for name in paths]
    errors = {name: list(map(_cell, values.tolist())) for name, values in outcome.errors.items()}
    columns = {"path": paths, **errors, **outcome.rows.select(["identity", "id"]).to_pydict()}
    rows = list(zip(*columns.values(), strict=True))
    order = np.lexsort((-outcome.badness, -outcome.errors["suspicion"]))
    return pages.spreadsheet(list(columns), (rows[i] for i in order))


def _cell(value: object) -> object:
    return ("" if np.isnan(value) else round(value, 4)) if isinstance(value, float) else value


def _tile(dataset: Dataset, outcome: Outcome, i: int) -> tuple[Image.Image | None, str, str]:
    """An example's image with its labels and prediction, its name, and a caption."""
    row, manifest = outcome.rows.slice(i, 1).to_pylist()[0], dataset.manifest
    marks, caption = outcome.picture(i)
    marks = [*manifest.asked.marks(row, manifest.classes, drawing.TRUTH), *marks]
    image = drawing.tile(dataset.pixels(row), marks) if manifest.images else None
    return image, row["name"], caption
