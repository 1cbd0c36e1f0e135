"""report.html and errors.csv."""

import posixpath
from typing import Any

import numpy as np
from PIL import Image

from shardline.dataset import Dataset
from shardline.imaging import drawing, images
from shardline.model.evaluation import charts, scoring
from shardline.model.evaluation.outcome import Outcome
from shardline.model.serving.card import Card
from shardline.model.tasks.objects import centres
from shardline.reports import pages
from shardline.runtime import storage, usercode
from shardline.tasks import METRICS

_PICTURES = 8
_RIGHT, _WRONG = "#3dff7a", "#ff4040"
_DISTANCES = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.5, 2])


def write(
    out: str, card: Card, dataset: Dataset, metrics: dict[str, Any], outcome: Outcome
) -> None:
    """Also writes curves.png and worst.png, which the Prefect UI shows."""
    storage.write(f"{out}/errors.csv", _errors(dataset, outcome))
    pictures = {"Training": charts.curves(card.history, card.best_epoch)}
    if outcome.objects:
        pictures["Accuracy against distance"] = _against_distance(
            outcome.objects, card, metrics["max_distance"]
        )
    names, confusion = outcome.shown_confusion()
    pictures["Confusion matrix"] = charts.confusion(confusion, [*names, "(nothing)"])
    ranked = np.argsort(-outcome.badness, kind="stable")
    count = min(_PICTURES, (len(ranked) + 1) // 2)
    worst, best = (
        [_picture(card, dataset, outcome, int(i)) for i in rows[:count]]
        for rows in (ranked, ranked[::-1])
    )
    galleries = {
        title: [
            (image and drawing.data_uri(image, "jpeg"), name, caption)
            for image, name, caption in tiles
        ]
        for title, tiles in (("Worst predictions", worst), ("Best predictions", best))
    }
    uris = {title: drawing.data_uri(image) for title, image in pictures.items()}
    page = pages.render(
        "report.html",
        card=card,
        dataset=dataset,
        metrics=metrics,
        headline=METRICS,
        charts=uris,
        galleries=galleries,
    )
    storage.write(f"{out}/report.html", page)
    storage.write(f"{out}/curves.png", images.encode(pictures["Training"], "png"))
    if tiles := [(image, caption) for image, _, caption in worst if image]:
        storage.write(f"{out}/worst.png", images.encode(drawing.sheet(tiles, columns=4), "png"))


def _errors(dataset: Dataset, outcome: Outcome) -> str:
    source = str(dataset.spec["data"]["source"])
    paths = outcome.rows["name"].to_pylist()
    if not dataset.manifest.generated:
        folder = (
            source
            if storage.names(source) and not usercode.is_reference(source)
            else posixpath.dirname(source)
        )
        paths = [posixpath.join(folder, name) for name in paths]
    columns = {
        "path": paths,
        **{
            name: [_cell(value) for value in values.tolist()]
            for name, values in outcome.errors.items()
        },
        "identity": outcome.rows["identity"].to_pylist(),
        "id": outcome.rows["id"].to_pylist(),
    }
    rows = list(zip(*columns.values(), strict=True))
    return pages.spreadsheet(
        list(columns),
        (rows[i] for i in np.lexsort((-outcome.badness, -outcome.errors["suspicion"]))),
    )


def _cell(value: object) -> object:
    return ("" if np.isnan(value) else round(value, 4)) if isinstance(value, float) else value


def _against_distance(scores: scoring.ObjectScores, card: Card, used: float) -> Image.Image:
    points = []
    for factor in _DISTANCES:
        tallies = scores.tallies(card.min_confidence, float(factor))
        with np.errstate(invalid="ignore"):
            points.append(
                centres.figures(
                    {name: values.sum(axis=0) for name, values in tallies.items()}, np.sum
                )
            )
    series = {
        name: np.array([point[name] for point in points])
        for name in ("position_color_accuracy", "f1")
    }
    return charts.against_distance(
        _DISTANCES * used, {n: v for n, v in series.items() if np.isfinite(v).all()}, used
    )


def _picture(
    card: Card, dataset: Dataset, outcome: Outcome, i: int
) -> tuple[Image.Image | None, str, str]:
    row = outcome.rows.slice(i, 1).to_pylist()[0]
    errors = {name: values[i] for name, values in outcome.errors.items()}
    if not (scores := outcome.objects):
        caption = f"{errors['label']}, predicted {errors['predicted']} ({errors['confidence']:.2f})"
        return drawing.tile(dataset.pixels(row)) if card.design.size else None, row["name"], caption
    marks, predicted = (
        dataset.manifest.asked.marks(row, dataset.manifest.classes, drawing.TRUTH),
        scores.predicted,
    )
    confident = np.flatnonzero(predicted["scores"][i] >= card.min_confidence)
    for k in confident:
        hit, box = scores.hit[i, k], predicted["boxes"][i, k] / np.tile(scores.truth["size"][i], 2)
        text = f"{outcome.classes[predicted['classes'][i, k]]} {predicted['scores'][i, k]:.2f}"
        marks.append(
            drawing.Mark(box, text if len(confident) <= 5 else "", _RIGHT if hit else _WRONG)
        )
    caption = (
        f"{errors['missed']} of {errors['objects']} missed, {errors['unlabelled_or_wrong']} wrong"
    )
    if np.isfinite(errors["error_px"]):
        caption += f", {errors['error_px']:.2f} px off"
    return drawing.tile(dataset.pixels(row), marks), row["name"], caption
