"""Predictions as JSON Lines, CSV or COCO."""

import json
from collections.abc import Sequence
from typing import Any

from shardline.errors import CheckError, InputError, plural
from shardline.fileformats import coco
from shardline.model import api as models
from shardline.model.registry import runs
from shardline.model.serving import card as cards
from shardline.model.serving.card import Design
from shardline.reports import pages
from shardline.runtime import ownership, storage
from shardline.tasks.objects import CORNERS

FORMATS = ("jsonl", "csv", "coco")
_BY_SUFFIX = {"csv": "csv", "json": "coco"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OBJECT_COLUMNS = ("class", "score", "x", "y", *_CORNERS)


def predict(model: str, inputs: Sequence[str], draw: str | None = None) -> list[dict[str, Any]]:
    """A prediction for each image or table row."""
    file = cards.model_file(runs.find_model(model))
    if not inputs:
        raise InputError("There is nothing to predict. Give images, folders or tables as inputs.")
    if not (columns := cards.read_card(file).design.columns):
        return models.predict_images(file, inputs, draw)
    if draw:
        raise InputError("This model takes table rows, so there is nothing to draw.")
    from shardline.beam_jobs.sources.tables import feature_rows

    read = (feature_rows.rows_to_predict(path, columns) for path in inputs)
    names, values = zip(*read, strict=True)
    joined = {column: [cell for part in values for cell in part[column]] for column in columns}
    return models.predict_rows(file, [name for part in names for name in part], joined)


def predict_to_file(
    model: str,
    inputs: Sequence[str],
    out: str | None,
    kind: str | None = None,
    draw: str | None = None,
) -> None:
    """Writes to `out` or standard output. Unreadable inputs fail it once the rest are written.

    Without a single prediction, `out` stays as it was.
    """
    design = cards.read_card(cards.model_file(runs.find_model(model))).design
    kind = kind or _BY_SUFFIX.get((out or "").rpartition(".")[2].lower(), "jsonl")
    if kind == "coco" and design.task != "objects":
        raise InputError("COCO is for located objects. Choose jsonl or csv.")
    for source in inputs if out else ():
        ownership.check_outside(storage.absolute(out or ""), storage.absolute(source))
    results = predict(model, inputs, draw)
    if not results:
        raise InputError(f"{inputs[0]} has no rows to predict. Check the file.")
    good = [result for result in results if "error" not in result]
    if kind == "jsonl":
        text = "".join(json.dumps(result, ensure_ascii=False) + "\n" for result in results)
    else:
        text = {"csv": as_csv, "coco": as_coco}[kind](good, design)
    if not out:
        print(text, end="")
    elif good:
        storage.write(storage.absolute(out), text)
    if failed := [result for result in results if "error" in result]:
        listed = "".join(f"\n  {result['input']}: {result['error']}" for result in failed[:10])
        raise CheckError(
            f"{plural(len(failed), 'input')} of {len(results):,} could not be read:{listed}"
        )


def as_csv(results: list[dict[str, Any]], design: Design) -> str:
    if design.task != "objects":
        rows = ([r["input"], r["class"], r["score"], *r["probabilities"].values()] for r in results)
        return pages.spreadsheet(
            ["input", "class", "score", *(f"p({name})" for name in design.classes)], rows
        )
    # An image in which nothing was found still has its row.
    rows = (
        [r["input"], *map(one.get, _OBJECT_COLUMNS)]
        for r in results
        for one in r["objects"] or [{}]
    )
    return pages.spreadsheet(["input", *_OBJECT_COLUMNS], rows)


def as_coco(results: list[dict[str, Any]], design: Design) -> str:
    def annotation(one: dict[str, Any]) -> coco.Annotation:
        corners = [one[name] for name in CORNERS]
        return coco.Annotation(design.classes.index(one["class"]), corners, score=one["score"])

    def image(result: dict[str, Any]) -> dict[str, Any]:
        return {"file_name": result["input"], "width": result["width"], "height": result["height"]}

    return coco.as_json(
        ((image(r), map(annotation, r["objects"])) for r in results), design.classes
    )
