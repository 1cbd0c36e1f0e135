"""No example moves from train to a held-out split, however its source is edited."""

import json
import os
import shutil
from collections import Counter
from copy import copy
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps
from support import build, class_folders, encoded, faults, put, scene, splits, voc, voc_xml

import shardline
from shardline.beam_jobs import verify
from shardline.dataset.manifest import SPARE_MANIFEST
from shardline.errors import CheckError, InputError


class Table:
    """A table that remembers which row is which, whatever is done to its file."""

    def __init__(self, folder, seed, count=300, ids=None, coarse=False, **settings):
        self.folder, self.random, self.settings = folder, np.random.default_rng(seed), settings
        self.ids, self.coarse, self.decimals, self.scale = ids, coarse, 3, 1
        self.columns, self.rows, self.made, self.trained = ["a", "b", "c", "kind"], [], 0, set()
        self.append(count)

    def append(self, count=30):
        for _ in range(count):
            values = self.random.integers(0, 3, 4) if self.coarse else self.random.normal(50, 9, 4)
            row = dict(zip("abcd", values.tolist(), strict=True))
            row |= {"kind": self.random.choice(list("uv")), "label": self.random.integers(2)}
            self.rows.append(row | {"true": self.made, "day": self.made})
            self.made += 1

    def repeat(self, count=30):
        for place in self.random.integers(len(self.rows), size=count):
            self.rows.append(self.rows[place] | {"true": self.made, "day": self.made})
            self.made += 1

    def delete(self):
        self.rows = [row for row in self.rows if self.random.random() > 0.08]

    def shuffle(self):
        self.random.shuffle(self.rows)

    def correct(self):
        for place in self.random.choice(len(self.rows), 20, replace=False):
            row = self.rows[place]
            row |= {"label": 1 - row["label"]} if place % 2 else {"b": row["b"] + 7}

    def add_column(self):
        self.columns = [*dict.fromkeys([*self.columns, "d"])]

    def ignore_column(self):
        self.settings["ignore_columns"] = ["kind"]

    def round(self):
        self.decimals = 2

    def convert_units(self):
        self.scale *= 2.54

    def build(self):
        """Builds, checks that nothing has left train, and gives each row's split."""
        names = [*self.columns, *(["day"] if "time" in self.settings else []), "label"]
        lines = [",".join([*(["id"] if self.ids else []), *names])]
        for number, row in enumerate(self.rows):
            row = row | {"a": row["a"] * self.scale}
            cells = [row[name] for name in names]
            cells = [f"{c:.{self.decimals}f}" if isinstance(c, float) else str(c) for c in cells]
            own = {"lasting": [f"r{row['true']}"], "counting": [str(number)], None: []}[self.ids]
            lines.append(",".join(own + cells))
        source = put(self.folder / "source/rows.csv", "\n".join(lines))
        self.dataset = build(source, self.folder / "out", **self.settings)
        placed = {
            self.rows[int(name.rpartition(":")[2]) - 2]["true"]: split
            for name, split in splits(self.dataset).items()
        }
        assert not [row for row in self.trained if placed.get(row, "train") != "train"]
        self.trained |= {row for row, split in placed.items() if split == "train"}
        return placed


EDITS = (
    Table.append,
    Table.repeat,
    Table.delete,
    Table.shuffle,
    Table.correct,
    Table.add_column,
    Table.ignore_column,
    Table.round,
    Table.convert_units,
)
SEEDS = range(int(os.environ.get("SHARDLINE_TEST_SEEDS", 2)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("ids", "coarse"), [(None, False), ("counting", False), ("lasting", False), ("lasting", True)]
)
def test_no_row_leaves_train_under_random_edits(tmp_path, seed, ids, coarse):
    table = Table(tmp_path, seed, ids=ids, coarse=coarse)
    table.build()
    for edits in np.array_split(table.random.permutation(len(EDITS)), 4):
        for number in edits:
            EDITS[number](table)
        placed = table.build()
        assert len(placed) == len(table.rows)
    assert Counter(placed.values())["test"] >= 0.06 * len(placed)
    assert shardline.audit(table.dataset, workers=1)["leaked_examples"] == 0


def test_repeats_past_a_tenth_change_no_rule(tmp_path):
    table = Table(tmp_path, 0, count=1000)
    table.repeat(100)
    first = table.build()
    table.repeat(30)
    assert table.build().items() >= first.items()
    assert shardline.audit(table.dataset, workers=1)["leaked_examples"] == 0


def test_coarse_rows_without_ids_are_known_by_their_order(tmp_path):
    table = Table(tmp_path, 0, coarse=True)
    first = table.build()
    for edit in (Table.append, Table.correct, Table.add_column, Table.ignore_column):
        edit(table)
        assert table.build().items() >= first.items()
    table.columns.remove("c")
    table.shuffle()
    with pytest.raises(InputError, match="cannot be matched.*--resplit"):
        table.build()


def test_rows_that_cannot_be_matched_stop_the_build(tmp_path):
    table = Table(tmp_path, 0)
    table.build()
    for row in table.rows:
        row |= {name: np.log(row[name]) for name in "abc"}
    table.shuffle()
    with pytest.raises(InputError, match="cannot be matched.*--resplit"):
        table.build()


def test_a_sliding_window_keeps_its_shares(tmp_path):
    table = Table(tmp_path, 0, count=500)
    for _ in range(5):
        counts = Counter(table.build().values())
        assert abs(counts["train"] - 400) <= 6
        del table.rows[:100]
        table.append(100)


def test_the_boundaries_in_time_roll_forward(tmp_path):
    table = Table(tmp_path, 0, count=1000, time="day")
    for more, expected in ((0, [800, 100, 100]), (460, [1168, 146, 146]), (1460, [2336, 292, 292])):
        table.append(more)
        by_day = [split for _, split in sorted(table.build().items())]
        assert by_day == np.repeat(["train", "val", "test"], expected).tolist()
    table.append(2000)
    for row in table.rows[-2000:]:
        row["day"] -= 10_000
    placed = table.build()
    assert Counter(placed.values()) == {"train": 4336, "val": 292, "test": 292}


def test_a_patient_who_returns_brings_no_future_into_train(tmp_path):
    def grown(visits):
        text = "".join(f"p{who},{day},{who * 1000 + day},{day % 2}\n" for who, day in visits)
        source = put(tmp_path / "visits.csv", f"patient,day,x,label\n{text}")
        return build(source, tmp_path / "out", identity="patient", time="day")

    visits = [(day, day) for day in range(100)]
    grown(visits)
    visits += [(3, 104), *((day, day) for day in range(100, 110))]
    assert faults(grown(visits)) == {("visits.csv:102", "ignored", "too recent for its split")}
    visits += [(day, day) for day in range(110, 200)]
    assert splits(grown(visits))["visits.csv:102"] == "train"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("identity", "side"), [(None, 24), (r"(p\d+)_", 24), (None, 128)])
def test_no_image_leaves_train_under_random_edits(tmp_path, seed, identity, side):
    random, source = np.random.default_rng(seed), tmp_path / "source"
    files, trained = {}, set()

    def made(picture):
        """Under a new number, in any class and format, and edited if it is large enough."""
        image, kind = scene(picture, (side, side)), random.choice(["png", "jpeg"])
        if side > 48:
            image = random.choice([ImageOps.mirror, lambda image: ImageOps.crop(image, 8), copy])(
                image
            )
        name = f"{random.choice(['cat', 'dog'])}/p{picture // 3}_{random.integers(10**6)}.{kind}"
        return name, (picture, encoded(image, kind, quality=90))

    for step in range(4):
        pictures = {p for p, _ in files.values()} | {
            *random.integers(0, 90, 30 if step else 60).tolist()
        }
        kept = {name: file for name, file in files.items() if random.random() < 0.7}
        # The others are deleted, or come back.
        fresh = [p for p in pictures - {p for p, _ in kept.values()} if random.random() < 0.8]
        files = kept | dict(map(made, fresh))
        shutil.rmtree(source, ignore_errors=True)
        for name, (_, content) in files.items():
            put(source / name, content)
        placed = splits(build(source, tmp_path / "out", identity=identity))
        assert placed.keys() == files.keys()
        assert not [
            name for name in placed if files[name][0] in trained and placed[name] != "train"
        ]
        trained |= {files[name][0] for name, split in placed.items() if split == "train"}


def test_identities_from_python_have_no_case(tmp_path):
    code = (
        "import numpy as np\n"
        "items = [{'image': np.full((4, 4), i, 'u1') + np.eye(4, dtype='u1') * 9, 'label': i % 2,"
        " 'identity': f\"{'pP'[i % 2]}{i // 2}\"} for i in range(60)]"
    )
    dataset = build(f"{put(tmp_path / 'code/people.py', code)}:items", tmp_path / "out")
    assert set(dataset.index["identity"].to_pylist()) == {f"p{i}" for i in range(30)}


def test_the_training_table_decides_the_columns(tmp_path):
    rows = "".join(f"{i * 1.5},{i % 7 if i % 2 else 'x'},{i % 2}\n" for i in range(60))
    put(tmp_path / "source/train.csv", f"size,code,result\n{rows}")
    put(tmp_path / "source/test.csv", "result,code,size\n0,1,\n1,2,\n1,3,\n")
    manifest = build(tmp_path / "source", tmp_path / "out").manifest
    assert (manifest.columns, manifest.classes) == ({"size": "number", "code": "text"}, ["0", "1"])


def test_a_lost_manifest_loses_nothing(tmp_path):
    source, out = class_folders(tmp_path / "source"), tmp_path / "out"
    first = build(source, out)
    before = splits(first)
    os.unlink(f"{first.path}/manifest.json")
    class_folders(source, range(40, 80))
    second = build(source, out)
    assert splits(second).items() >= before.items()
    assert shardline.open(first.path).manifest == first.manifest

    for name in ("manifest.json", SPARE_MANIFEST):
        os.unlink(f"{second.path}/{name}")
    with pytest.raises(CheckError, match="lost its manifest.json.*--resplit"):
        build(source, out)
    assert build(source, out, resplit=True).manifest.version.startswith("v0003")
    assert os.path.exists(f"{second.path}/ledger.parquet")


def test_a_folder_named_like_a_version_is_left_alone(tmp_path):
    theirs = put(tmp_path / "out/v2024-20240101/train-00000-of-00001.tfrecord", "years of work")
    for examples in (60, 90):
        version = build("dots", tmp_path / "out", examples=examples, image_size=16).manifest.version
    assert (version[:5], theirs.read_text()) == ("v0002", "years of work")


def test_a_moved_source_is_no_change_and_still_repairs(tmp_path):
    first = build(class_folders(tmp_path / "here"), tmp_path / "out")
    (tmp_path / "here").rename(tmp_path / "there")
    assert build(tmp_path / "there", tmp_path / "out").path == first.path
    os.unlink(first.file(first.shards()[0]))
    assert len(shardline.verify(tmp_path / "out", repair=True, workers=1)) == 1


def test_renamed_classes_are_known_by_their_images(tmp_path):
    source, out = (
        class_folders(tmp_path / "source", classes=("cat", "dog", "dgo")),
        tmp_path / "out",
    )
    build(source, out)
    for file in list((source / "dgo").iterdir()):
        file.rename(source / "dog" / file.name)
    manifest = build(source, out).manifest
    assert (manifest.present_classes, manifest.renamed) == (["cat", "dog"], {"dgo": "dog"})
    for name in ("cat", "dog"):
        (source / name).rename(source / f"{name}s")
    manifest = build(source, out).manifest
    assert manifest.present_classes == ["cats", "dogs"]
    assert manifest.renamed == {"cat": "cats", "dog": "dogs", "dgo": "dogs"}


def test_classes_that_share_their_images_are_known_by_their_boxes(tmp_path):
    source = voc(tmp_path / "source")
    for red, white in (("RBC", "WBC"), ("red", "white")):
        boxes = [(red, 1, 1, 9, 9), (red, 11, 1, 19, 9), (white, 30, 30, 60, 60)]
        for file in source.glob("Annotations/*"):
            put(file, voc_xml(boxes))
        manifest = build(source, tmp_path / "out").manifest
    assert manifest.renamed == {"RBC": "red", "WBC": "white"}


def test_verify_finds_a_leak(tmp_path):
    for split in ("train", "test"):
        class_folders(tmp_path / "source" / split, range(4) if split == "test" else range(3, 20))
    dataset = build(tmp_path / "source", tmp_path / "out", split="source")
    assert verify.index_problems(dataset) == []
    path = Path(dataset.path, "manifest.json")
    put(path, json.dumps(json.loads(path.read_text()) | {"leaked_examples": 0}))
    with pytest.raises(CheckError, match='1 example share.*dog/3.jpg", with another split'):
        shardline.verify(tmp_path / "out", workers=1)
