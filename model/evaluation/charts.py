"""The report's charts, as Pillow images. No TensorFlow here."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from shardline.tasks import METRICS

_MOST_CLASSES = 30


def _image(figure: Figure) -> Image.Image:
    figure.savefig(stream := io.BytesIO(), format="png", dpi=100)
    return Image.open(stream)


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def curves(history: Sequence[Mapping[str, float | None]], best_epoch: int) -> Image.Image:
    figure, epochs = _figure(10, 3.2), range(1, len(history) + 1)
    scores = [name for name in history[0] if name.removeprefix("val_") in METRICS]
    # Scores run from 0 to 1 and share a panel. Errors have units, and get another.
    errors = [name for name in scores if METRICS[name.removeprefix("val_")].lower_is_better]
    panels = [["loss", "val_loss"], [name for name in scores if name not in errors], errors]
    panels = [known for p in panels if (known := [n for n in p if history[0].get(n) is not None])]
    for axes, names in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for name in names:
            axes.plot(epochs, [row[name] for row in history], marker=".", label=name)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)
    return _image(figure)


def against_distance(
    distances: np.ndarray, series: Mapping[str, list[float]], used: float
) -> Image.Image:
    figure = _figure(6.5, 3.2)
    axes = figure.subplots()
    for name, values in series.items():
        if np.isfinite(values).all():
            axes.plot(distances, values, marker=".", label=name)
    axes.axvline(used, color="grey", linestyle=":", label="max_distance")
    axes.set(xlabel="distance allowed, as a share of the longer side", ylim=(0, 1.03))
    axes.legend(frameon=False)
    return _image(figure)


def confusion(matrix: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Of many classes, those with the most errors."""
    errors = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    matrix, labels = matrix[np.ix_(shown, shown)], [names[i][:24] for i in shown]
    side = 3 + 0.25 * len(shown)
    figure = _figure(side + 0.5, side)
    axes = figure.subplots()
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    # A class's name is text, even if it has dollar signs.
    axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(shown)), labels, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.5 else "black"
        count = str(matrix[row, column])
        axes.text(column, row, count, ha="center", va="center", color=colour, size=8)
    return _image(figure)
