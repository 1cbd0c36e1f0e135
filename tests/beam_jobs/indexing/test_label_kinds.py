"""Labels that are numbers or several classes, from every kind of source."""

import json
import math

import numpy as np
import pyarrow as pa
import pytest
from support import WHOLE, build, faults, photo, put, splits, voc

import shardline
from shardline.beam_jobs.sources import label_texts
from shardline.dataset import convert, summary
from shardline.errors import InputError

SETS = [{"rust"}, {"scab"}, {"rust", "scab"}, {"mildew", "rust"}, {"mildew"}, {"scab"}] * 2
CLASSES = ("mildew", "rust", "scab")
AMOUNTS = [i / 4 - 1 for i in range(12)]


def pictured(root, name, text):
    for i in range(12):
        put(root / f"images/{i}.jpg", photo(i, (24, 24)))
    return put(root / name, text).parent


def lines(header, line, labels):
    return header + "".join(f"{line(i, label)}\n" for i, label in enumerate(labels))


def in_order(dataset):
    """Each example's label, in the order of the number in its name or of its feature `x`."""
    rows, names = dataset.index.to_pylist(), dataset.classes
    rows.sort(
        key=lambda r: r.get("feature/x") or int("0" + "".join(filter(str.isdigit, r["name"])))
    )
    if dataset.manifest.task == "multilabel":
        return [{names[n] for n in row["tags"]} for row in rows]
    return [row["targets"] if names[1:] else row["targets"][0] for row in rows]


def flags(label, yes="1", no="0"):
    return ",".join(yes if name in label else no for name in CLASSES)


SEVERAL = {
    "spaces.csv": lines("image,labels\n", lambda i, s: f"{i}.jpg,{' '.join(s)}", SETS),
    "bars.csv": lines("image,labels\n", lambda i, s: f"{i}.jpg,{' | '.join(s)}", SETS),
    "pandas.csv": lines("image,labels\n", lambda i, s: f'{i}.jpg,"{sorted(s)}"', SETS),
    "flags.csv": lines("file,mildew,rust,scab\n", lambda i, s: f"{i}.jpg,{flags(s)}", SETS),
    "words.csv": lines("id,mildew,rust,scab\n", lambda i, s: f"{i},{flags(s, 'TRUE', 'no')}", SETS),
    "rows.csv": lines("image,label\n", lambda i, s: "\n".join(f"{i}.jpg,{c}" for c in s), SETS),
    "lists.jsonl": lines("", lambda i, s: json.dumps({"file": f"{i}.jpg", "labels": [*s]}), SETS),
}
NUMBERS = {
    "plain.csv": lines("image,score\n", lambda i, v: f"{i}.jpg,{v}", AMOUNTS),
    "commas.csv": lines(
        "image;label\n", lambda i, v: f"{i}.jpg;{v:g}".replace(".", ","), AMOUNTS
    ).replace(",jpg", ".jpg"),
    "headless.csv": lines("", lambda i, v: f"images/{i}.jpg  {v}   mono", AMOUNTS),
}


@pytest.mark.parametrize("name", [*SEVERAL, *NUMBERS])
def test_labels_as_people_write_them(tmp_path, name):
    source = pictured(tmp_path / "source", name, (SEVERAL | NUMBERS)[name])
    assert in_order(build(source, tmp_path / "out")) == (SETS if name in SEVERAL else AMOUNTS)


def test_two_files_can_say_the_same_in_two_ways(tmp_path):
    source = pictured(tmp_path / "source", "flags.csv", SEVERAL["flags.csv"])
    put(source / "spaces.csv", SEVERAL["spaces.csv"])
    assert in_order(build(source, tmp_path / "out")) == SETS


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_list_of_0_and_1_has_a_flag_for_each_class(tmp_path, name):
    def line(i, label):
        row = {"file": f"{i}.jpg", "labels": json.loads(f"[{flags(label)}]")}
        return '{file},"{labels}"'.format(**row) if name == "t.csv" else json.dumps(row)

    source = pictured(tmp_path / "source", name, lines("", line, SETS))
    expected = [{str(CLASSES.index(one)) for one in label} for label in SETS]
    assert in_order(build(source, tmp_path / "out")) == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("red apple/red pear/green apple/green pear", False),
        ("tench, Tinca tinca/goldfish, Carassius auratus/stingray", False),
        ("animal|cat/animal|dog/plant|tree|oak", False),
        ("[1, 2, 9, 9]/[1, 3, 9, 8]", False),
        ("hot dog/dog/cat/bird/fish/cow", False),
        ("healthy/rust/scab/rust scab", True),
        ("No Finding/Mass|Pleural Thickening/Mass", True),
        ("[]/[1, 2]/[2]", True),
    ],
)
def test_only_clear_evidence_makes_lists(texts, expected):
    assert label_texts.are_lists(pa.array(texts.split("/"))) == expected


@pytest.mark.parametrize(
    ("values", "column", "expected"),
    [
        (["0", "0.5", "1"], "label", True),
        (range(3, 10), "quality", False),
        (range(100, 900, 7), "price", True),
        (range(100, 900, 7), "species_id", False),
        (range(200), "label", False),
        ([f"{n:04}" for n in range(100, 900, 7)], "label", False),
        (["1.1", "1.2", "other"], "label", False),
    ],
)
def test_which_numbers_are_amounts(values, column, expected):
    texts = pa.array(map(str, values))
    assert label_texts.are_amounts(texts, np.full(len(texts), 2), column, None) == expected


def test_the_option_decides_and_a_dataset_keeps_its_task(tmp_path):
    def table(labels):
        return put(tmp_path / "t.csv", lines("x,y\n", lambda i, v: f"{i + 0.5},{v}", labels))

    build(table([1, 2] * 6), tmp_path / "classes")
    build(table([1, 2] * 6), tmp_path / "numbers", task="regression")
    assert in_order(build(table([1, 2] * 7), tmp_path / "numbers")) == [1, 2] * 7
    assert build(table([1, 2] * 6 + [2.5] * 3), tmp_path / "classes").classes == ["1", "2", "2.5"]
    with pytest.raises(InputError, match="several classes at once"):
        build(table([1, 2] * 6 + [2.5] * 3 + ["1 2"] * 3), tmp_path / "classes")
    assert (
        len(build(table([1, 2, "1 2"] * 4), tmp_path / "one", task="classification").classes) == 3
    )
    with pytest.raises(InputError, match="one number or several classes"):
        build(table([1, 2, '"1,2"'] * 4), tmp_path / "unclear")


def test_boxes_give_their_classes_and_a_table_of_sizes_is_no_rival(tmp_path):
    source = voc(tmp_path / "source", range(6))
    put(source / "sharpness.csv", lines("file,blur\n", lambda i, v: f"{i}.jpg,{v}", AMOUNTS[:6]))
    assert build(source, tmp_path / "boxes").manifest.task == "objects"
    assert in_order(build(source, tmp_path / "tags", task="multilabel")) == [{"cat"}, {"dog"}] * 3
    assert (
        in_order(build(source, tmp_path / "blur", task="regression", format="table")) == AMOUNTS[:6]
    )


def test_faulty_numbers_are_named_and_corrections_mend_them(tmp_path):
    cells = ["1.5,2", "NA,3", ",", "abc,1", "1e99,1", "2,5"]
    source = put(tmp_path / "t.csv", lines("x,a,b\n", lambda i, c: f"{i + 0.5},{c}", cells))
    options = {"targets": ["b", "a"], "max_rejected": 1, "split": WHOLE}
    old = build(source, tmp_path / "out", **options)
    np.testing.assert_equal(in_order(old), [[2, 1.5], [3, math.nan], [5, 2]])
    found = {file: action for file, action, _ in faults(old)}
    assert found == {"t.csv:4": "ignored", "t.csv:5": "rejected", "t.csv:6": "rejected"}
    fixes = put(tmp_path / "fixes.csv", "example,label\nt.csv:3,a=7; b=0.25\n")
    new = build(source, tmp_path / "out", corrections=fixes, **options)
    assert in_order(new)[1] == [0.25, 7]
    assert summary.difference(old, new)["changes"]["relabelled"]["some"] == ["t.csv:3"]


def test_corrections_add_and_remove_classes(tmp_path):
    source = pictured(tmp_path / "source", "rows.csv", SEVERAL["rows.csv"])
    text = "example,action,label\n0.jpg,add,scab\n1.jpg,remove,scab\n2.jpg,label,mildew\n"
    dataset = build(source, tmp_path / "out", corrections=put(tmp_path / "fixes.csv", text))
    assert in_order(dataset)[:3] == [{"rust", "scab"}, set(), {"mildew"}]


def test_quantiles_are_spread_over_the_splits_which_last_as_the_table_grows(tmp_path):
    values = np.random.default_rng(0).lognormal(size=700).round(4)

    def built(count):
        text = lines("x,y\n", lambda i, v: f"{i + 0.5},{v}", values[:count])
        return build(put(tmp_path / "t.csv", text), tmp_path / "out", folds=5, stratify=True)

    before = splits(old := built(500))
    for tenth in np.argsort(values[:500]).reshape(10, -1):
        folds = [before[f"t.csv:{row + 2}"] for row in tenth]
        assert {folds.count(name) for name in old.manifest.splits} == {10}
    assert before.items() <= splits(built(700)).items()


ITEMS = """
import numpy as np
def items():
    for i, label in enumerate({}):
        yield {{"image": np.random.default_rng(i).integers(0, 255, (8, 8, 3), np.uint8),
               "name": str(i), {!r}: label}}
"""
PAIRS = [[value, 2 * value] for value in AMOUNTS]


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("label", AMOUNTS, AMOUNTS),
        ("label", PAIRS, PAIRS),
        ("label", [sorted(s) for s in SETS], SETS),
        ("label", [[1.0, 1.0], [0.0, 1.0], [0.0, 0.0]], [{"0", "1"}, {"1"}, set()]),
        ("labels", [[0, 1], [1], []], [{"0", "1"}, {"1"}, set()]),
    ],
)
def test_python_items(tmp_path, key, given, expected):
    source = put(tmp_path / "items.py", ITEMS.format(given, key))
    assert in_order(build(f"{source}:items", tmp_path / "out", split=WHOLE)) == expected


@pytest.mark.parametrize("first", ["image", "x"])
@pytest.mark.parametrize("labels", [[*SETS[:-1], set()], PAIRS])
def test_what_we_write_we_read_back(tmp_path, first, labels):
    names = ("a", "b") if labels is PAIRS else CLASSES

    def line(i, label):
        cells = ",".join(map(str, label)) if labels is PAIRS else flags(label)
        return f"{i}.{'jpg' if first == 'image' else 5},{cells}"

    text = lines(f"{first},{','.join(names)}\n", line, labels)
    source = pictured(tmp_path / "source", "t.csv", text) / "t.csv"
    dataset = build(source, tmp_path / "out", targets=list(names) if first == "x" else [])
    convert.convert(dataset, str(tmp_path / "csv"), "csv")
    for again in (dataset.path, tmp_path / "csv"):
        copy = build(again, tmp_path / f"copy{len(str(again))}")
        assert (copy.classes, in_order(copy)) == (list(names), labels)
    shard = dataset.file(dataset.shards()[0])
    put(tmp_path / shard, b"damaged")
    shardline.verify(dataset.path, repair=True, workers=1)
    assert dataset.is_in_place(dataset.shards()[0])
