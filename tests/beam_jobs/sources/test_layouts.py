"""Layouts that people download, which a build could take for something else."""

import json

import pytest
from support import boxes, build, cli, faults, labels, photo, put, splits

import shardline
from shardline.errors import InputError

CLASSES = ("cat", "dog", "fox")


def test_labelme_in_folders_that_are_no_classes(tmp_path):
    shapes = [
        {"label": "cat", "shape_type": "rectangle", "points": [[40, 30], [10, 5]]},
        {"label": "dog", "shape_type": "polygon", "points": [[50, 9], [80, 20], [60, 44]]},
        {"label": "fox", "shape_type": "circle", "points": [[30, 50], [33, 54]]},
    ]
    for i in range(30):
        put(tmp_path / f"source/batch{i % 2}/{i}.jpg", photo(i))
        content = json.dumps({"shapes": shapes, "imageWidth": 96, "imageHeight": 72})
        put(tmp_path / f"source/batch{i % 2}/{i}.json", content if i else '{"shapes": [{}]}')
    dataset = build(tmp_path / "source", tmp_path / "out")
    expected = [("cat", 10, 5, 40, 30), ("dog", 50, 9, 80, 44), ("fox", 25, 45, 35, 55)]
    assert boxes(dataset) == {str(i): expected for i in range(1, 30)}
    assert faults(dataset) == {("batch0/0.json", "rejected", "unreadable label")}


def test_classes_in_file_names(tmp_path):
    wanted = {f"train/{CLASSES[i % 2]}.{i}.jpg": CLASSES[i % 2] for i in range(20)}
    for seed, name in enumerate([*wanted, "test1/1.jpg", "test1/2.jpg"]):
        put(tmp_path / "source" / name, photo(seed))
    with pytest.raises(InputError, match=r"22 \.jpg\.\n.*--class-from"):
        build(tmp_path / "source", tmp_path / "out")
    assert (
        labels(build(tmp_path / "source", tmp_path / "out", class_from=r"([a-z]+)\.\d")) == wanted
    )


@pytest.mark.parametrize("word", ["patient", "Subject ", "batch"])
def test_patients_above_the_classes(tmp_path, word):
    wanted = {f"{word}{i // 4}/{CLASSES[i % 2]}/{i}.jpg": CLASSES[i % 2] for i in range(40)}
    for seed, name in enumerate(wanted):
        put(tmp_path / "source" / name, photo(seed))
    settings = {}
    if word == "batch":
        with pytest.raises(InputError, match="are the classes cat, dog, or batch0"):
            build(tmp_path / "source", tmp_path / "out")
        settings = {"identity": r"batch\d+", "class_from": "folder"}
    dataset = build(tmp_path / "source", tmp_path / "out", **settings)
    assert labels(dataset) == wanted
    assert len({(name.split("/")[0], split) for name, split in splits(dataset).items()}) == 10


@pytest.mark.parametrize(
    "given", [[""], ["train.csv"], ["", "--columns", "image=id_code,label=grade"]]
)
def test_a_competitions_ids_without_endings(tmp_path, given):
    for i in range(24):
        put(tmp_path / f"source/{'train' if i < 20 else 'test'}_images/a{i}.png", photo(i))
    label = "grade" if given[1:] else "diagnosis"
    rows = "".join(f"a{i},{i % 3},{30 + i % 7}\n" for i in range(20))
    put(tmp_path / "source/train.csv", f"id_code,{label},age\n{rows}")
    put(tmp_path / "source/test.csv", "id_code,age\na20,31\na21,32\na22,33\na23,34\n")
    cli("build", tmp_path / "source" / given[0], tmp_path / "out", *given[1:], "--workers", 1)
    wanted = {f"train_images/a{i}.png": str(i % 3) for i in range(20)}
    assert labels(shardline.open(tmp_path / "out")) == wanted


def test_a_column_for_each_class(tmp_path):
    rows = ["filename, cat, dog, fox", "0.jpg, 1, 1, 0"]
    for i in range(30):
        put(tmp_path / f"source/{i}.jpg", photo(i))
        rows += [f"{i}.jpg, " + ", ".join(str(int(i % 3 == c)) for c in range(3))] * bool(i)
    put(tmp_path / "source/_classes.csv", "\n".join(rows))
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert labels(dataset) == {f"{i}.jpg": CLASSES[i % 3] for i in range(1, 30)}
    assert faults(dataset) == {("0.jpg", "rejected", "unreadable label")}


def test_lists_of_images_and_classes(tmp_path):
    for split, seeds in (("train", range(20)), ("val", range(20, 26))):
        for i in seeds:
            put(tmp_path / f"source/images/{i}.jpg", photo(i))
        put(tmp_path / f"source/{split}.txt", "".join(f"images/{i}.jpg {i % 2}\n" for i in seeds))
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert labels(dataset) == {f"images/{i}.jpg": str(i % 2) for i in range(26)}
    assert {n for n, s in splits(dataset).items() if s == "val"} == {
        f"images/{i}.jpg" for i in range(20, 26)
    }


@pytest.mark.parametrize("name", ["PassengerId", "RECORDID", "Row No"])
def test_serial_numbers_are_no_features(tmp_path, name):
    rows = "".join(
        f"{i},{7 * i + 900 if i else ''},{i * i},{3 * i},{i % 4},{i // 20}\n" for i in range(40)
    )
    source = put(tmp_path / "rows.csv", f"n,{name},paid,No of rooms,store_id,label\n{rows}")
    assert list(build(source, tmp_path / "out").manifest.columns) == [
        "paid",
        "No of rooms",
        "store_id",
    ]
    with pytest.raises(InputError, match='no column "shop_id". Did you mean "store_id"'):
        build(source, tmp_path / "other", identity="shop_id")


def test_an_audit_sees_copies_that_the_identity_rule_misses(tmp_path):
    for i in range(12):
        put(
            tmp_path / f"source/{'train' if i < 8 else 'test'}/{CLASSES[i % 2]}/p{i}_1.jpg",
            photo(i),
        )
    put(tmp_path / "source/test/cat/copy.jpg", photo(0))
    assert (
        shardline.audit(tmp_path / "source", identity=r"(p\d+)_", workers=1)["leaked_examples"] == 1
    )
