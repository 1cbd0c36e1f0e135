"""A predict run: its file, a copy that later runs leave alone, and what the UI shows of it."""

import datetime
import io
import posixpath
from collections import Counter
from collections.abc import Sequence

from PIL import Image

from shardline import tasks
from shardline.errors import plural
from shardline.flows import predictions
from shardline.flows.orchestration import artifacts
from shardline.imaging import drawing
from shardline.model.api import Result
from shardline.model.serving import card as cards
from shardline.runtime import storage

_PREVIEWS, _MOST_COLUMNS = 8, 10


def predict(model: str, inputs: Sequence[str], out: str) -> None:
    """Writes `out`, and keeps it with the first drawings in a folder of this run's own."""
    design = cards.read_card(cards.model_file(model)).design
    history, name = f"{posixpath.splitext(out)[0]}-runs", posixpath.basename(out)
    folder = f"{history}/{datetime.datetime.now(datetime.UTC):%Y-%m-%d-%H%M%S-%f}"
    if storage.stat(out) and not storage.names(history):
        storage.copy(out, f"{history}/earlier/{name}")
    draw = None if design.columns else f"{folder}/drawings"
    results = predictions.write(model, inputs, out, draw=draw, previews=_PREVIEWS)
    if good := [result for result in results if "error" not in result]:
        storage.copy(out, f"{folder}/{name}")
        places = {"Predictions": f"{folder}/{name}", "Newest predictions": out, "Model": model}
        _publish(good, len(results) - len(good), tasks.named(design.task), places, draw)
    predictions.check_all_read(results)


def _publish(
    good: list[Result], failed: int, task: tasks.Task, places: dict[str, str], draw: str | None
) -> None:
    count = f"Predicted for {plural(len(good), 'input')}"
    count += f"; {failed:,} could not be read." if failed else "."
    header, *rows = predictions.as_rows(good, task)
    classes = Counter(row[header.index("class")] for row in rows if "class" in header)
    found = ", ".join(f"{name} ({n:,})" for name, n in classes.most_common(_MOST_COLUMNS) if name)
    shared = posixpath.dirname(posixpath.commonprefix([str(one["input"]) for one in good]))
    shown = [
        [str(row[0]).removeprefix(f"{shared}/"), *row[1:_MOST_COLUMNS]]
        for row in rows[: artifacts.MOST_ROWS]
    ]
    tiles = [
        (Image.open(io.BytesIO(storage.read(file.path))), _stem(file.path))
        for file in (storage.walk(draw) if draw else [])
    ]
    artifacts.publish(
        "predictions",
        count,
        artifacts.bold(count),
        artifacts.text(f"Most found: {found}.") if found else "",
        artifacts.paths(places | {"Inputs": shared}),
        artifacts.picture(drawing.sheet(tiles, columns=2)) if tiles else "",
        artifacts.table(header[:_MOST_COLUMNS], shown),
        f"The first {len(shown)} of {len(rows):,} lines." if len(shown) < len(rows) else "",
    )


def _stem(path: str) -> str:
    return posixpath.basename(path).removesuffix(".predicted.png")
