"""One scale for all the deep images of a dataset, which it keeps as it grows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.config.spec import Data
from shardline.dataset import Dataset
from shardline.errors import plural
from shardline.imaging import depth
from shardline.imaging.depth import Levels

# The facts of a deep image. Each is a pair of levels.
FACTS = pa.schema(
    {
        "levels": pa.list_(pa.float64()),  # the scale on which its other facts were taken
        "own_levels": pa.list_(pa.float64()),
        "usual_range": pa.list_(pa.float64()),
    }
)
# An image is flat if it spans so few of the 255 steps, though its file has so many more.
_FEW_STEPS, _MANY_STEPS = 20, 64


class Scale(NamedTuple):
    levels: Levels | None = None
    """None if no image is deep."""
    notes: Sequence[str] = ()
    fault: str | None = None
    """Why no dataset should be published on it."""


def facts_of(values: np.ndarray, used: Levels) -> dict[str, Levels]:
    own, usual = depth.levels_of(values), depth.usual_range(values)
    return {"levels": used, "own_levels": own, "usual_range": usual}


def settled(data: Data, earlier: Dataset | None) -> Levels | None:
    """The levels that are known before any image is seen."""
    if data.levels:
        return Levels(*data.levels)
    return earlier.manifest.levels if earlier else None


def choose(facts: pa.Table, given: Levels | None) -> Scale:
    own, usual = _pairs(facts, "own_levels"), _pairs(facts, "usual_range")
    if not len(own):
        return Scale(given)
    levels = given or Levels(float(own[:, 0].min()), float(own[:, 1].max()))
    notes = [f"Scaled {plural(len(own), 'deep image')} from {levels} down to 8 bits."]
    spans, are_whole = usual[:, 1] - usual[:, 0], own[:, 1] >= 255
    is_flat = spans * 255 <= _FEW_STEPS * (levels.white - levels.black)
    is_flat &= np.where(are_whole, spans >= _MANY_STEPS, (spans > 0) & (levels.white < 255))
    if not is_flat.any():
        return Scale(levels, notes)
    better = Levels(float(usual[is_flat, 0].min()), float(usual[is_flat, 1].max()))
    said = (
        f"On the scale from {levels}, {is_flat.sum():,} of {plural(len(own), 'deep image')} would "
        f"be nearly all black, white or grey: their values lie from {better}. Give the values "
        f"that are to be black and white, such as {better.option}."
    )
    is_fault = not given and is_flat.mean() > 0.5
    return Scale(levels, [*notes, said], said if is_fault else None)


def are_stale(facts: pa.Table, levels: Levels | None) -> np.ndarray:
    """[N] which images' facts were taken on another scale."""
    stale = np.array(facts["levels"].is_valid(), bool)
    stale[stale] = (_pairs(facts, "levels") != levels).any(axis=1)
    return stale


def with_outliers_rejected(facts: pa.Table, levels: Levels) -> pa.Table:
    """Images that an earlier version's scale would clip get an error."""
    own, outside = _pairs(facts, "own_levels"), np.array(facts["levels"].is_valid(), bool)
    outside[outside] = (own[:, 0] < levels.black) | (own[:, 1] > levels.white)
    if not outside.any():
        return facts
    wider = Levels(min(levels.black, own[:, 0].min()), max(levels.white, own[:, 1].max()))
    reason = (
        f"its values leave the dataset's scale, from {levels}. Clip them with {levels.option}, or "
        f"rescale every image with {wider.option} and train again."
    )
    errors = pc.if_else(outside, reason, facts["error"])
    return facts.set_column(facts.schema.get_field_index("error"), "error", errors)


def _pairs(facts: pa.Table, name: str) -> np.ndarray:
    """[D,2] for the D deep images."""
    return pc.list_flatten(facts[name]).to_numpy().reshape(-1, 2)
