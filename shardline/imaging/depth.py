"""Deep images, which have more than 8 bits for a value, and the scale that brings them to 8."""

import math
from typing import NamedTuple

import numpy as np

_SAMPLED_VALUES = 1 << 14


class Levels(NamedTuple):
    """The values that become 0 and 255."""

    black: float
    white: float

    def __str__(self) -> str:
        return f"{self.black:.10g} to {self.white:.10g}"

    @property
    def option(self) -> str:
        return f"--levels={self.black:.10g},{self.white:.10g}"


SIXTEEN_BITS = Levels(0, 65535)


def levels_of(values: np.ndarray) -> Levels:
    """The whole range of the bits that an image uses: 0 to 4095 if its brightest value is 3000."""
    darkest, brightest = float(values.min()), float(values.max())
    black = -(2.0 ** math.ceil(math.log2(-darkest))) if darkest < 0 else 0
    if values.dtype.kind == "f" and brightest <= 64:
        return Levels(black, 2 ** math.ceil(math.log2(max(brightest, 1))))
    return Levels(black, 2.0 ** max(8, math.ceil(brightest).bit_length()) - 1)


def usual_range(values: np.ndarray) -> Levels:
    """Where the values lie, but for the odd dead or hot pixel."""
    some = np.sort(values.ravel()[:: values.size // _SAMPLED_VALUES | 1])
    odd = min(1 + len(some) // 1000, (len(some) - 1) // 2)
    return Levels(float(some[odd]), float(some[-1 - odd]))


def fitted(values: np.ndarray, levels: Levels) -> Levels:
    """Among images that count in whole steps, floats from 0 to 1 are still shares of white."""
    are_shares = values.dtype.kind == "f" and values.min() >= 0 and values.max() <= 1
    return Levels(0, 1) if are_shares and levels.white >= 255 else levels


def eight_bit(values: np.ndarray, levels: Levels) -> np.ndarray:
    black, white = fitted(values, levels)
    scaled = (values - np.float32(black)) * np.float32(255 / (white - black))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
