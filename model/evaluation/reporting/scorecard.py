"""A model's figures as the report, the terminal and the Prefect UI all show them. No TensorFlow."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardline.dataset.manifest import Manifest
from shardline.errors import plural
from shardline.reports.pages import figure
from shardline.tasks import METRICS

Metrics = Mapping[str, Any]
"""What metrics.json holds. That of release 0.2.0 has no `headline`, `covered` or `guessing`."""

# A figure that covers only some of the examples is not shown if they are fewer than this.
_LEAST_COVERED = 5


class Line(NamedTuple):
    name: str
    value: float
    margin: str
    """Its 95% interval, or its spread over folds. Empty if there is neither."""
    guessing: float | None
    previous: float | None
    over: str
    """How many examples it covers."""
    meaning: str


def names(metrics: Metrics) -> list[str]:
    """The metrics worth showing: the headline first, and last those that cover few examples."""
    first = [metrics.get("headline") or "", *metrics.get("leading", ())]
    covered, hidden = metrics.get("covered", {}), _too_thin(metrics)
    rest = sorted(METRICS, key=lambda name: (name in covered, not METRICS[name].is_main))
    given = (name for name in dict.fromkeys([*first, *rest]) if metrics.get(name) is not None)
    return [name for name in given if name not in hidden]


def lines(metrics: Metrics) -> list[Line]:
    return [
        Line(
            name,
            metrics[name],
            _margin(metrics, name),
            metrics.get("guessing", {}).get(name),
            metrics.get("previous", {}).get(name),
            _over(metrics, name),
            METRICS[name].meaning + ("; lower is better" if METRICS[name].lower_is_better else ""),
        )
        for name in names(metrics)
    ]


def table(metrics: Metrics) -> tuple[list[str], list[list[Any]]]:
    """A header and a row for each of the `lines`, without the columns that would be empty."""
    margin = "spread" if "spread" in metrics else "95% interval"
    header = [metrics["split"], "score", margin, "guessing", "previous", "over", "meaning"]
    rows = lines(metrics)
    kept = [i for i in range(len(header)) if any(row[i] not in (None, "") for row in rows)]
    return [header[i] for i in kept], [[row[i] for i in kept] for row in rows]


def splits(manifest: Manifest) -> tuple[list[str], list[list[Any]]]:
    """A header, and a row of counts for each split."""
    counts = ["examples", "identities"]
    if any(info.objects for info in manifest.splits.values()):
        counts.append("objects")
    rows = [[name, *(getattr(info, n) for n in counts)] for name, info in manifest.splits.items()]
    return ["split", *counts], rows


def notes(metrics: Metrics) -> list[str]:
    """The evaluation's own notes, and which figures are not shown."""
    if not (hidden := _too_thin(metrics)):
        return metrics["notes"]
    most = _over(metrics, max(hidden, key=metrics["covered"].get))
    return [*metrics["notes"], f"Not shown, for resting on only {most}: {', '.join(hidden)}."]


def _over(metrics: Metrics, name: str) -> str:
    return plural(metrics.get("covered", {}).get(name, metrics["examples"]), METRICS[name].unit)


def _too_thin(metrics: Metrics) -> list[str]:
    return [
        name
        for name, count in metrics.get("covered", {}).items()
        if count < min(_LEAST_COVERED, metrics["examples"] / 2)
        and metrics.get(name) is not None
        and name != metrics.get("headline")
    ]


def _margin(metrics: Metrics, name: str) -> str:
    if name in metrics.get("spread", ()):
        return f"± {figure(metrics['spread'][name])}"
    return " to ".join(map(figure, metrics.get("intervals", {}).get(name, ())))
