"""Overlaps that chain into a large group, and ties that earlier versions did not know."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps
from support import build, faults, put, scene, splits

from shardline.errors import InputError

SIDE, STEP = 10, 64


def tiles(root, folder=lambda y, x: "", rows=range(SIDE)):
    """Tiles of one map, which overlap their neighbours by half."""
    whole = scene(0, (STEP * (SIDE + 1),) * 2)
    for y in rows:
        for x in range(SIDE):
            tile = whole.crop((STEP * x, STEP * y, STEP * (x + 2), STEP * (y + 2)))
            put(root / folder(y, x) / "ab"[(x + y) % 2] / f"{y}_{x}.jpg", tile)
    return root


def check_apart(dataset, count=SIDE**2):
    """No two splits overlap, and every tile that is in none is listed."""
    placed = splits(dataset)
    places = np.array([Path(name).stem.split("_") for name in placed], int)
    names = np.array(list(placed.values()))
    assert not (
        (np.abs(places[:, None] - places).max(axis=2) < 2) & (names[:, None] != names)
    ).any()
    listed = {name for name, *fault in faults(dataset) if fault == ["ignored", "joins two splits"]}
    assert len(placed) + len(listed - placed.keys()) == count
    return Counter(placed.values())


@pytest.mark.parametrize("settings", [{}, {"folds": 3}, {"time": r"(\d+)_"}])
def test_a_map_is_cut_and_stays_so(tmp_path, settings):
    first = build(source := tiles(tmp_path / "source"), tmp_path / "out", **settings)
    counts = check_apart(first)
    assert len(counts) == 3
    assert counts.total() >= 75
    assert "it was cut" in first.manifest.notes[0]
    (source / "a/0_0.jpg").touch()
    assert build(source, tmp_path / "out", **settings).path == first.path


def test_a_map_that_grows_keeps_its_splits(tmp_path):
    first = splits(build(tiles(tmp_path / "source", rows=range(7)), tmp_path / "out"))
    check_apart(second := build(tiles(tmp_path / "source"), tmp_path / "out"))
    assert splits(second).items() >= first.items()


def test_the_sources_own_border_is_kept(tmp_path):
    source = tiles(tmp_path / "source", lambda y, x: "train" if y < 6 else ("val", "test")[x // 5])
    check_apart(dataset := build(source, tmp_path / "out"))
    assert all(name.startswith(split) for name, split in splits(dataset).items())
    assert dataset.manifest.splits["train"].examples == 60


def without_the_search(source, out):
    """A version whose build joined no edited copies, though its settings ask for that."""
    dataset = build(source, out, copies="exact")
    path = Path(dataset.path, "manifest.json")
    manifest = json.loads(path.read_text())
    manifest["spec"]["split"]["copies"] = "near"
    put(path, json.dumps(manifest))
    return splits(dataset)


@pytest.mark.parametrize("leaking", [3, 5])
def test_a_tie_that_is_found_later_costs_the_held_out_example(tmp_path, leaking):
    source, out = tmp_path / "source", tmp_path / "out"
    for i in range(20):
        put(source / ("train", "train", "val", "test")[i // 5] / f"{'ab'[i % 2]}/{i}.jpg", scene(i))
    leaks = {f"test/{'ab'[(15 + i) % 2]}/{15 + i}.jpg": i for i in range(leaking)}
    for name, original in leaks.items():
        put(source / name, ImageOps.mirror(scene(original)))
    before = without_the_search(source, out)
    if leaking == 5:
        with pytest.raises(InputError, match="test would be empty.*tied to.*--resplit"):
            build(source, out)
        return
    after = build(source, out)
    assert splits(after) == {name: split for name, split in before.items() if name not in leaks}
    assert faults(after) == {(name, "ignored", "joins two splits") for name in leaks}
    assert any(note.startswith("Left out 3 examples that earlier") for note in after.manifest.notes)
    assert any(note.startswith("Conflicting labels in 3 pairs") for note in after.manifest.notes)

    # A model may have learnt the originals, so deleting them does not bring their copies back.
    for original in leaks.values():
        (source / f"train/{'ab'[original % 2]}/{original}.jpg").unlink()
    assert not leaks.keys() & splits(build(source, out)).keys()
