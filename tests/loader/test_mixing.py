import shutil

import numpy as np
import pytest
from support import WHOLE, build, class_folders

import shardline
from shardline.errors import InputError


def test_mixing_by_weight_matches_classes_by_name(dots, tmp_path):
    other = build(
        "dots",
        tmp_path / "other",
        examples=50,
        image_size=16,
        colors=["white"],
        dots_per_image=2,
        dot_size=2,
        seed=9,
    )
    mixed = shardline.mix(
        {dots.path: 1, other.path: 3}, steps=20, augment=shardline.Augment(scale=0.01, shift=0)
    )
    assert (mixed.classes, len(mixed)) == (["red", "green", "blue", "white"], 20)
    first = np.concatenate([labels["classes"][:, 0] for _, labels in mixed])
    assert np.mean(first == 3) == pytest.approx(0.75, abs=0.06)
    leaky = build("dots", tmp_path / "leaky", examples=400, image_size=32, split=WHOLE)
    with pytest.raises(InputError, match="would leak"):
        shardline.mix({dots.path: 1, leaky.path: 1})


def test_a_mix_leaves_out_classes_without_examples(tmp_path):
    build(class_folders(tmp_path / "source", range(30), "abc"), tmp_path / "out", split=WHOLE)
    shutil.rmtree(tmp_path / "source/a")
    mixed = shardline.mix({build(tmp_path / "source", tmp_path / "out", split=WHOLE).path: 1})
    assert mixed.classes == ["b", "c"]
    assert set(next(iter(mixed))[1].numpy()) == {0, 1}
