"""Predictions as JSON Lines, CSV or COCO."""

import json
from collections.abc import Sequence

from shardline import tasks
from shardline.errors import CheckError, InputError, plural
from shardline.model import api as models
from shardline.model.registry import runs
from shardline.model.serving import card as cards
from shardline.reports import pages
from shardline.runtime import ownership, storage

FORMATS = ("jsonl", "csv", *{kind for task in tasks.ALL for kind in task.prediction_converters})
_BY_SUFFIX = {"csv": "csv", "json": "coco"}


def predict(model: str, inputs: Sequence[str], draw: str | None = None) -> list[models.Result]:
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
    task = tasks.named(design.task)
    if kind not in (kinds := ("jsonl", "csv", *task.prediction_converters)):
        raise InputError(f"This model's predictions cannot be {kind}. Choose {' or '.join(kinds)}.")
    for source in inputs if out else ():
        ownership.check_outside(storage.absolute(out or ""), storage.absolute(source))
    results = predict(model, inputs, draw)
    if not results:
        raise InputError(f"{inputs[0]} has no rows to predict. Check the file.")
    good = [result for result in results if "error" not in result]
    if kind == "jsonl":
        text = "".join(json.dumps(result, ensure_ascii=False) + "\n" for result in results)
    elif kind == "csv":
        text = _as_csv(good, task)
    else:
        text = task.prediction_converters[kind](good, design.classes)
    if not out:
        print(text, end="")
    elif good:
        storage.write(storage.absolute(out), text)
    if failed := [result for result in results if "error" in result]:
        listed = "".join(f"\n  {result['input']}: {result['error']}" for result in failed[:10])
        raise CheckError(
            f"{plural(len(failed), 'input')} of {len(results):,} could not be read:{listed}"
        )


def _as_csv(results: list[models.Result], task: tasks.Task) -> str:
    lines = [{"input": r["input"], **cells} for r in results for cells in task.prediction_cells(r)]
    header = list(lines[0]) if lines else ["input"]
    return pages.spreadsheet(header, ([line[name] for name in header] for line in lines))
