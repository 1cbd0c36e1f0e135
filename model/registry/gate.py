"""Whether a newly trained model replaces the current one."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from shardline.config.spec import Gate
from shardline.dataset.manifest import Frozen
from shardline.errors import InputError, plural
from shardline.tasks import METRICS

Figures = Mapping[str, Any]


class Pair(Frozen):
    """The figures of the new model and of a rival, on the same `val` examples."""

    new: dict[str, Any]
    other: dict[str, Any]
    intervals: dict[str, tuple[float, float]]
    """Of the new model's figure minus the other's. Empty for too few identities."""

    def has(self, metric: str) -> bool:
        return self.new.get(metric) is not None and self.other.get(metric) is not None

    def gain(self, metric: str) -> float:
        return _gain(metric, self.new[metric] - self.other[metric])

    def is_clear_win(self, metric: str) -> bool:
        """Whether the new model wins, and by more than the luck of the examples explains."""
        ends = self.intervals.get(metric, ())
        return self.gain(metric) > 0 and all(_gain(metric, end) >= 0 for end in ends)

    def describe(self, metric: str, rival: str) -> str:
        new, other = self.new[metric], self.other[metric]
        interval = "too few identities for an interval"
        if ends := self.intervals.get(metric):
            interval = f"95% interval {ends[0]:+.4f} to {ends[1]:+.4f}"
        return (
            f"{metric} on {plural(self.new['examples'], 'val example')} is {new:.4f} against "
            f"{other:.4f} for {rival}, a difference of {new - other:+.4f} ({interval})"
        )


class Evidence(Frozen):
    guesses: list[Pair]
    """One for each way to guess, on all of `val` that the new model did not train on."""
    current: Pair | None = None
    obstacle: str | None = None
    """Why the current model could not be scored."""

    @property
    def val(self) -> dict[str, Any]:
        return self.guesses[0].new


class Decision(NamedTuple):
    outcome: Literal["promoted", "kept", "failed"]
    """`kept` is a candidate that is within the gate's limits and did not win."""
    reason: str


NO_GATE = Decision("promoted", "There is no gate.")


def metric_of(gate: Gate | None, headlines: Sequence[str], figures: Figures) -> str:
    """The metric that the gate names, else the first of the data's `headlines` that is given."""
    if gate and gate.metric:
        return gate.metric
    for name in headlines:
        if figures.get(name) is not None:
            return name
    raise InputError(f"val has too few labels to give {' or '.join(headlines)}. Add examples.")


def check_given(metric: str, figures: Figures) -> None:
    if figures.get(metric) is None:
        known = ", ".join(name for name in METRICS if figures.get(name) is not None)
        raise InputError(f"The gate names {metric}, but this data only gives: {known}.")


def decide(
    gate: Gate, headlines: Sequence[str], evidence: Evidence, drift: Mapping[str, float]
) -> Decision:
    metric = metric_of(gate, headlines, evidence.val)
    if faults := _faults(gate, metric, evidence.val, drift):
        return Decision("failed", " ".join(faults))
    if pair := evidence.current:
        # The current model may lack the metric, as a model of three classes lacks auc.
        shared = next(filter(pair.has, (metric, *headlines)))
        standing = pair.describe(shared, "the current model")
        if pair.gain(shared) <= gate.margin:
            margin = f" by more than {gate.margin:g}" if gate.margin else ""
            return Decision("kept", f"{standing}: not better{margin}.")
        standing += "."
    elif evidence.obstacle:
        standing = f"The current model cannot be scored on this data. {evidence.obstacle}"
    else:
        standing = "It is the first model to pass the gate."
    # Nothing can beat a perfect guess, such as the count where each image has one object.
    perfect = 0 if METRICS[metric].lower_is_better else 1
    if any(guess.other[metric] == perfect for guess in evidence.guesses):
        metric = metric_of(None, headlines, evidence.val)
    hardest = min(evidence.guesses, key=lambda g: (g.is_clear_win(metric), g.gain(metric)))
    against_guessing = hardest.describe(metric, "guessing")
    if not hardest.is_clear_win(metric):
        return Decision("failed", f"{against_guessing}: not clearly better than guessing.")
    return Decision("promoted", f"{against_guessing}. {standing}")


def _faults(gate: Gate, metric: str, val: Figures, drift: Mapping[str, float]) -> list[str]:
    for name in (metric, *gate.floors):
        check_given(name, val)
    faults = [
        f"{name} on val is {val[name]:.4g}, past its limit of {floor:g}."
        for name, floor in gate.floors.items()
        if _gain(name, val[name] - floor) < 0
    ]
    if gate.max_drift is not None:
        faults += [
            f"The data's {name} shifted by {shift:.2f}, past the limit of {gate.max_drift:g}."
            for name, shift in drift.items()
            if shift > gate.max_drift
        ]
    return faults


def _gain(metric: str, difference: float) -> float:
    return -difference if METRICS[metric].lower_is_better else difference
