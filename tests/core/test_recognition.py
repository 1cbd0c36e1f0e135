"""A model's examples are known again in other datasets, by evaluation and by `mix`."""

import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support import WHOLE, build, encoded, photo, put, scene

import shardline
from shardline.dataset import recognition
from shardline.dataset.convert import convert
from shardline.errors import InputError
from shardline.model.evaluation import edited_copies, seen_examples


def seen(trained_on, dataset, *, by_0_2_0=False):
    """Which of the dataset's examples a model of `trained_on` has met."""
    columns = trained_on.manifest.columns
    sightings, marks = seen_examples.of_training(trained_on, 0, columns, None)
    if by_0_2_0:
        marks = {k: v for k, v in marks.items() if k.endswith(("/hash", "/identity"))}
    return seen_examples.seen(
        sightings, marks, dataset, 0, dataset.index, seen_examples.ROLES, columns
    )


def used(dataset):
    return len(dataset.read_index(["id"], ["train", "val"]))


def rebuilt(dataset, folder, kind="csv", **settings):
    convert(dataset, str(folder / "converted"), kind)
    return build(folder / "converted", folder / "rebuilt", **settings)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Plain JPEGs, turned JPEGs and PNGs."""
    folder, exif = tmp_path_factory.mktemp("source"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for i in range(30):
        kind, options = [("jpeg", {}), ("jpeg", {"exif": exif}), ("png", {})][i % 3]
        put(folder / f"{'ab'[i % 2]}/{i}.{kind}", encoded(photo(i), kind, **options))
    return folder


@pytest.mark.parametrize(
    "settings", [{}, {"resize": 64}, {"encoding": "raw"}, {"encoding": "jpeg"}]
)
def test_stored_images_get_the_hash_that_a_build_gives_them(source, tmp_path, settings):
    first = build(source, tmp_path / "first", **settings)
    second = rebuilt(first, tmp_path)
    stored = recognition.content_keys(first, first.index)[:, 1]
    assert sorted(stored.tolist()) == sorted(second.index["hash"].to_pylist())
    assert seen(first, second).sum() == seen(first, second, by_0_2_0=True).sum() == used(first)
    assert seen(second, first).sum() == used(second)


def test_no_shard_is_read_for_images_that_are_stored_as_they_came(source, tmp_path):
    dataset = build(source, tmp_path / "out", exclude=[f"*/{i}.jpeg" for i in range(1, 30, 3)])
    for shard in (tmp_path / "out").rglob("*.tfrecord"):
        shard.unlink()
    assert recognition.content_keys(dataset, dataset.index).shape == (20, 2)


def test_blank_images_are_not_taken_for_each_other(tmp_path):
    for i, kind in enumerate(["jpg", "png"] * 2):
        put(tmp_path / f"source/{'ab'[i % 2]}/{i}.{kind}", Image.new("RGB", (96, 72)))
    dataset = build(tmp_path / "source", tmp_path / "out", split=WHOLE, resize=64)
    assert len(set(recognition.content_keys(dataset, dataset.index)[:, 1])) == 4


def test_generated_images_are_known_in_a_build_from_their_records(dots, tmp_path):
    again = build(dots.path, tmp_path / "again", split=WHOLE)
    assert seen(dots, again).sum() == used(dots)
    with pytest.raises(InputError, match="80 training examples .* would leak"):
        shardline.mix({dots.path: 1, again.path: 1})


def table(path, values, first_id=0):
    header = ",".join(["id", *"abcde"[: values.shape[1]], "label"])
    lines = (
        f"{first_id + i},{','.join(map(str, row))},{'xy'[i % 2]}".replace("nan", "")
        for i, row in enumerate(values)
    )
    return put(path, "\n".join([header, *lines]))


def test_rows_are_known_by_their_values_in_the_models_columns(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 5)).round(4)
    values[::7, 1] = np.nan
    first = build(table(tmp_path / "first.csv", values[:100, :4]), tmp_path / "first")
    wider = build(table(tmp_path / "wider.csv", values, 500), tmp_path / "wider")
    other = build(table(tmp_path / "other.csv", values[100:, :4]), tmp_path / "other")
    again = rebuilt(first, tmp_path, split=WHOLE)
    assert [seen(first, d).sum() for d in (wider, again, other)] == [used(first), used(first), 0]
    assert seen(first, wider, by_0_2_0=True).sum() == used(first)
    assert len(shardline.mix({first.path: 1, other.path: 1}, steps=1)) == 1
    with pytest.raises(InputError, match="would leak"):
        shardline.mix({first.path: 1, again.path: 1})


def test_equal_rows_of_coarse_tables_are_chance_unless_the_table_is_the_same(tmp_path):
    values = np.random.default_rng(0).integers(0, 3, (400, 2))
    first = build(table(tmp_path / "first.csv", values[:200]), tmp_path / "first")
    other = build(table(tmp_path / "other.csv", values[200:]), tmp_path / "other")
    copy = build(shutil.copy(tmp_path / "first.csv", tmp_path / "c.csv"), tmp_path / "c", seed=5)
    assert [seen(first, d).sum() for d in (other, copy)] == [0, used(first)]
    assert len(shardline.mix({first.path: 1, other.path: 1}, steps=1)) == 1


@pytest.mark.parametrize("size", [(160, 120), (32, 32)])
def test_edited_copies_are_known_through_the_models_dataset(tmp_path, size):
    for i in range(20):
        put(tmp_path / f"plain/{'ab'[i % 2]}/{i}.png", scene(i, size))
        put(tmp_path / f"edited/{'ab'[i % 2]}/{i + 10}.png", ImageOps.mirror(scene(i + 10, size)))
    plain = build(tmp_path / "plain", tmp_path / "first", split={"train": 0.9, "val": 0.1})
    edited = build(tmp_path / "edited", tmp_path / "second", split={"train": 0.3, "test": 0.7})
    model = seen_examples.of_training(plain, 0, (), None)

    def met(dataset):
        rows, notes = edited_copies.seen(*model, dataset, dataset.index, seen_examples.ROLES)
        return sorted(
            int(name[2:-4]) for name in dataset.index["name"].filter(rows).to_pylist()
        ), notes

    assert met(edited) == (list(range(10, 20)), [])
    with pytest.raises(InputError, match="edited copy.*would leak"):
        shardline.mix({plain.path: 1, edited.path: 1})
    shutil.rmtree(tmp_path / "first")
    found, (note,) = met(edited)
    assert (found, note[:17]) == ([], "Only exact copies")
