"""The report's charts, as Pillow images. No TensorFlow here."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from shardline.tasks import METRICS

_MOST_CLASSES, _MOST_POINTS = 30, 5000
# In inches: narrow enough to be read on a phone. Pages show a chart at two thirds of its pixels.
_PANEL, _DPI = (4.4, 3.0), 150


def _image(figure: Figure) -> Image.Image:
    figure.savefig(stream := io.BytesIO(), format="png", dpi=_DPI)
    return Image.open(stream)


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def _with_legend(figure: Figure) -> Image.Image:
    """The legend goes above the axes, where it covers no line."""
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return _image(figure)


def curves(
    history: Sequence[Mapping[str, float | None]], best_epoch: int
) -> dict[str, Image.Image]:
    """Charts by their titles. Scores, which reach 1, share one. Each error has its own units."""
    known = (name for name in history[0] if any(row[name] is not None for row in history))
    shown = {name: metric for name in known if (metric := name.removeprefix("val_")) in METRICS}
    errors = {name: own for name, own in shown.items() if METRICS[own].lower_is_better}
    panels = {
        "Scores on val while training": {n: own for n, own in shown.items() if n not in errors},
        **{f"{own} on val while training": {name: own} for name, own in errors.items()},
        "Loss while training": {"loss": "loss on train", "val_loss": "loss on val"},
    }
    return {title: _by_epoch(history, best_epoch, own) for title, own in panels.items() if own}


def _by_epoch(
    history: Sequence[Mapping[str, float | None]], best_epoch: int, labels: Mapping[str, str]
) -> Image.Image:
    figure = _figure(*_PANEL)
    axes = figure.subplots()
    for name, label in labels.items():
        values = np.array([row[name] for row in history], float)
        axes.plot(range(1, len(history) + 1), values, marker=".", label=label)
    axes.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _with_legend(figure)


def stacked(charts: Sequence[Image.Image]) -> Image.Image:
    """Charts of one width, each below the last."""
    return Image.fromarray(np.vstack([np.asarray(chart) for chart in charts]))


def against_distance(
    distances: np.ndarray, series: Mapping[str, list[float]], used: float
) -> Image.Image:
    figure = _figure(*_PANEL)
    axes = figure.subplots()
    for name, values in series.items():
        if np.isfinite(values).all():
            axes.plot(distances, values, marker=".", label=name)
    axes.axvline(used, color="grey", linestyle=":", label="max_distance")
    axes.set(xlabel="distance allowed, as a share of the longer side", ylim=(0, 1.03))
    return _with_legend(figure)


def lowest_scores(scores: Mapping[str, float], metric: str) -> Image.Image:
    """A bar for each name, the lowest at the top. Of many names, only the lowest."""
    known = (name for name, score in scores.items() if np.isfinite(score))
    shown = sorted(known, key=scores.__getitem__)[:_MOST_CLASSES][::-1]
    figure = _figure(_PANEL[0], 1 + 0.2 * len(shown))
    axes = figure.subplots()
    axes.barh(range(len(shown)), [scores[name] for name in shown])
    axes.set_yticks(range(len(shown)), [name[:24] for name in shown], parse_math=False)
    axes.set(xlabel=metric, xlim=(0, 1))
    return _image(figure)


def confusion(matrix: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Of many classes, those with the most errors."""
    errors = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    matrix, labels = matrix[np.ix_(shown, shown)], [names[i][:24] for i in shown]
    side = max(3.2, 1.8 + 0.25 * len(shown))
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
        count = _short(matrix[row, column])
        axes.text(column, row, count, ha="center", va="center", color=colour, size=8)
    return _image(figure)


def _short(count: int) -> str:
    """A count that fits a cell, even one of pixels."""
    if count < 1000:
        return str(count)
    return f"{count / 1e3:.3g}k" if count < 999_500 else f"{count / 1e6:.3g}M"


def against_truth(labels: np.ndarray, predicted: np.ndarray) -> Image.Image:
    figure = _figure(_PANEL[0], _PANEL[0])
    axes, step = figure.subplots(), len(labels) // _MOST_POINTS + 1
    axes.scatter(labels[::step], predicted[::step], s=14, alpha=0.5, linewidths=0, label="example")
    axes.axline((labels[0], labels[0]), slope=1, color="grey", linestyle=":", label="no error")
    axes.set(xlabel="label", ylabel="predicted")
    axes.set_aspect("equal", "datalim")
    return _with_legend(figure)


def precision_and_recall(curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Image.Image:
    """For each class, its recalls and its precisions there."""
    figure = _figure(_PANEL[0], _PANEL[1] + 0.12 * len(curves))
    axes = figure.subplots()
    for name, (recall, precision) in curves.items():
        # A class's name is text: Matplotlib reads dollars as formulas, and hides a leading _.
        label = " " + name[:22].replace("$", r"\$")
        axes.step([0, *recall], [precision[0], *precision], label=label)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.03))
    return _with_legend(figure)
