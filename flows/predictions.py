"""Predictions as JSON Lines, CSV or COCO."""

import json
import os
from collections.abc import Sequence
from typing import Any

from shardline import tasks
from shardline.config.spec import MAX_FPS
from shardline.errors import CheckError, InputError, plural
from shardline.imaging.videos import DEFAULT_FPS
from shardline.model import api as models
from shardline.model.registry import runs
from shardline.model.serving import card as cards
from shardline.progress import log
from shardline.reports import pages
from shardline.runtime import ownership, storage

_CONVERTED = {kind for task in tasks.ALL for kind in task.prediction_converters}
FORMATS = ("jsonl", "csv", *sorted(_CONVERTED))
_BY_SUFFIX = {"csv": "csv", "json": "coco"}


def predict(
    model: str,
    inputs: Sequence[Any],
    draw: str | None = None,
    min_confidence: float | None = None,
    fps: float = DEFAULT_FPS,
    previews: int | None = None,
) -> list[models.Result]:
    """A prediction for each image, frame of a video or table row."""
    file = cards.model_file(runs.find_model(model))
    if not inputs:
        raise InputError("There is nothing to predict. Give images, videos, folders or tables.")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise InputError(f"min_confidence is {min_confidence}. Give a number from 0 to 1.")
    if not 0 < fps <= MAX_FPS:
        raise InputError(f"fps is {fps}. Give a number above 0, up to {MAX_FPS:,}.")
    if not (columns := cards.read_card(file).design.columns):
        return models.predict_images(file, inputs, draw, min_confidence, fps, previews)
    if draw:
        raise InputError("This model takes table rows, so there is nothing to draw.")
    from shardline.beam_jobs.sources.tables.features import rows_to_predict

    names, joined = list[str | int](), {column: list[Any]() for column in columns}
    for given in inputs:
        if isinstance(given, str | os.PathLike):
            lines, values = rows_to_predict.of_file(storage.absolute(given), columns)
            names += lines
        else:
            values = rows_to_predict.in_memory(given, columns)
            names += range(len(names), len(names) + len(values[next(iter(columns))]))
        for column, cells in joined.items():
            cells += values[column]
    return models.predict_rows(file, names, joined, min_confidence)


def predict_to_file(
    model: str, inputs: Sequence[str], out: str | None, kind: str | None = None, **options: Any
) -> None:
    """Writes the predictions, and then raises if any input could not be read."""
    check_all_read(write(model, inputs, out, kind, **options))


def write(
    model: str, inputs: Sequence[str], out: str | None, kind: str | None = None, **options: Any
) -> list[models.Result]:
    """Writes to `out` or standard output. Without a single prediction, `out` stays as it was."""
    design = cards.read_card(cards.model_file(runs.find_model(model))).design
    kind = kind or _BY_SUFFIX.get((out or "").rpartition(".")[2].lower(), "jsonl")
    task = tasks.named(design.task)
    if kind not in (kinds := ("jsonl", "csv", *task.prediction_converters)):
        raise InputError(f"This model's predictions cannot be {kind}. Choose {' or '.join(kinds)}.")
    if out:
        for source in inputs:
            ownership.check_outside(storage.absolute(out), storage.absolute(source))
    results = predict(model, inputs, **options)
    if not results:
        raise InputError(f"{inputs[0]} has no rows to predict. Check the file.")
    good = [result for result in results if "error" not in result]
    if kind == "jsonl":
        text = "".join(json.dumps(result, ensure_ascii=False) + "\n" for result in results)
    elif kind == "csv":
        header, *rows = as_rows(good, task)
        text = pages.spreadsheet(header, rows)
    else:
        named = [r | {"input": f"{r['input']}#{r['frame']}"} if "frame" in r else r for r in good]
        text = task.prediction_converters[kind](named, design.classes)
    if not out:
        print(text, end="")
    elif good:
        storage.write(storage.absolute(out), text)
        log.info("Wrote %s to %s.", plural(len(good), "prediction"), out)
    return results


def check_all_read(results: list[models.Result]) -> None:
    if failed := [result for result in results if "error" in result]:
        listed = "".join(f"\n  {result['input']}: {result['error']}" for result in failed[:10])
        raise CheckError(
            f"{plural(len(failed), 'input')} of {len(results):,} could not be read:{listed}"
        )


def as_rows(results: list[models.Result], task: tasks.Task) -> list[list[Any]]:
    """A header, and the lines of a table."""
    has_frames = any("frame" in result for result in results)
    origin = ["input", "frame", "seconds"] if has_frames else ["input"]
    lines = [
        {name: result.get(name) for name in origin} | cells
        for result in results
        for cells in task.prediction_cells(result)
    ]
    header = list(lines[0]) if lines else ["input"]
    return [header, *([line[name] for name in header] for line in lines)]
