"""Whether a newly trained model replaces the current one."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from shardline.errors import InputError
from shardline.spec import LOWER_IS_BETTER, METRICS, Gate

Figures = Mapping[str, Any]


class Decision(NamedTuple):
    outcome: Literal["promoted", "kept", "failed"]
    """`kept` is a candidate that passed the checks and did not win."""
    reason: str


def metric_of(gate: Gate | None, figures: Figures) -> str:
    named = gate.metric if gate else None
    return named or next(
        name for name in ("f1", "auc", "accuracy") if figures.get(name) is not None
    )


def decide(
    gate: Gate | None, candidate: Figures, current: Figures | None, drift: Mapping[str, float]
) -> Decision:
    """`candidate` and `current` are figures on the same `val` examples."""
    if gate is None:
        return Decision("promoted", "There is no gate.")
    metric = metric_of(gate, candidate)
    for name in (metric, *gate.floors):
        if candidate.get(name) is None:
            known = ", ".join(m for m in METRICS if candidate.get(m) is not None)
            raise InputError(
                f"The gate names {name}, which this data does not give. It gives: {known}."
            )
    faults = [
        f"{name} on val is {candidate[name]:.4g}, past its limit of {floor:g}."
        for name, floor in gate.floors.items()
        if _gain(name, candidate[name], floor) < 0
    ]
    if gate.max_drift is not None:
        faults += [
            f"The data's {name} shifted by {shift:.2f}, past the limit of {gate.max_drift:g}."
            for name, shift in drift.items()
            if shift > gate.max_drift
        ]
    if faults:
        return Decision("failed", " ".join(faults))
    if current is None:
        return Decision("promoted", "It is the first model to pass the gate.")
    scores = (
        f"{metric} on val is {candidate[metric]:.4f}, and the current model's {current[metric]:.4f}"
    )
    if _gain(metric, candidate[metric], current[metric]) > gate.margin:
        return Decision("promoted", f"{scores}.")
    return Decision(
        "kept", f"{scores}: not better{f' by more than {gate.margin:g}' if gate.margin else ''}."
    )


def _gain(metric: str, value: float, reference: float) -> float:
    return reference - value if metric in LOWER_IS_BETTER else value - reference
