"""Thirty people with two small pictures each."""

import numpy as np


def items():
    for i in range(60):
        image = np.full((4, 4), i, "u1") + np.eye(4, dtype="u1") * 9
        yield {"image": image, "label": ("cat", "dog")[i % 2], "identity": f"P{i // 2:02}"}
