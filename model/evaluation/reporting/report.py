"""report.html and errors.csv."""

import posixpath
from typing import Any

import numpy as np

from shardline.dataset import Dataset, split_check
from shardline.imaging import drawing, images
from shardline.model.evaluation.outcome import Outcome
from shardline.model.evaluation.reporting import charts, gallery, scorecard, verdict
from shardline.model.serving.card import Card
from shardline.reports import pages
from shardline.runtime import storage, usercode
from shardline.tasks import METRICS

Table = tuple[list[str], list[list[Any]]]


def write(
    out: str, card: Card, dataset: Dataset, metrics: dict[str, Any], outcome: Outcome
) -> None:
    """Also writes curves.png and worst.png, which the Prefect UI shows."""
    storage.write(f"{out}/errors.csv", _errors(dataset, outcome))
    curves, shown = charts.curves(card.history, card.best_epoch), gallery.of(dataset, outcome)
    classes = _classes(dataset.manifest.asked.class_noun, metrics["per_class"])
    meanings = {name: one.meaning for name, one in METRICS.items()} | outcome.column_meanings()
    page = pages.render(
        "report.html",
        **_scores(card, dataset, metrics),
        dataset=dataset,
        is_fold=posixpath.basename(out) == f"fold{card.fold}" and dataset.manifest.folds,
        legend=outcome.legend(),
        classes=classes,
        class_meanings={name: meanings[name] for name in classes[0] if name in meanings},
        splits=scorecard.splits(dataset.manifest),
        charts=outcome.panels() | curves,
        colours=outcome.colour_key(),
        gallery=shown,
        most_named=gallery.MOST_NAMED,
        most_pictured=gallery.MOST_PICTURED,
        data_uri=drawing.data_uri,
    )
    storage.write(f"{out}/report.html", page)
    storage.write(f"{out}/curves.png", images.encode(charts.stacked([*curves.values()]), "png"))
    if sheet := gallery.sheet(shown, outcome.colour_key()):
        storage.write(f"{out}/worst.png", images.encode(sheet, "png"))
    else:
        storage.remove(f"{out}/worst.png")


def write_for_folds(out: str, card: Card, dataset: Dataset, metrics: dict[str, Any]) -> None:
    """The page that leads to each fold's report."""
    names = ["examples", *scorecard.names(metrics)[:5]]
    rows = [[f"Fold {i}", *map(fold.get, names)] for i, fold in enumerate(metrics["folds"])]
    scores = _scores(card, dataset, metrics)
    page = pages.render("folds.html", **scores, by_fold=(["", *names], rows))
    storage.write(f"{out}/report.html", page)


def _scores(card: Card, dataset: Dataset, metrics: dict[str, Any]) -> dict[str, Any]:
    """What the template scores.html takes."""
    lines = scorecard.lines(metrics)
    return {
        "source": posixpath.basename(str(dataset.spec["data"]["source"]).rstrip("/")),
        "card": card,
        "metrics": metrics,
        "lines": lines,
        "bars": _bars(lines[0]) if lines else [],
        "is_poor": bool(lines) and _is_poor(lines[0]),
        "figures": scorecard.table(metrics),
        "notes": scorecard.notes(metrics),
        "split_check": split_check.of(dataset),
    }


def _is_poor(line: scorecard.Line) -> bool:
    if line.guessing is None:
        return False
    return verdict.is_like_guessing(line.name, line.value, line.guessing)


def _bars(line: scorecard.Line) -> list[tuple[str, float, float]]:
    """Whose figure, the figure, and its bar's length: out of 1, or out of the largest error."""
    sides = {"This model": line.value, "Previous model": line.previous, "Guessing": line.guessing}
    known = {who: value for who, value in sides.items() if value is not None}
    full = (max(known.values()) or 1) if METRICS[line.name].lower_is_better else 1
    return [(who, value, max(0, value / full)) for who, value in known.items()]


def _classes(noun: str, per_class: dict[str, dict[str, Any]]) -> Table:
    columns = list(next(iter(per_class.values()), ()))
    return [noun, *columns], [[name, *own.values()] for name, own in per_class.items()]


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
