"""Results that cannot be right are not published."""

import pytest
from support import build, class_folders, faults, labels, photo, put, voc_xml

import shardline
from shardline.errors import InputError


@pytest.mark.parametrize(
    ("drawn", "message"),
    [
        ([], "no image has any object"),
        ([("cat", 0.1, 0.2, 0.5, 0.6)], "8 are smaller than a pixel"),
        ([("cat", 40, 30, 400, 300)], "8 reach far past its edge"),
        ([("cat", 400, 300, 500, 400)], "8 have no area"),
    ],
)
def test_boxes_in_the_wrong_units(tmp_path, drawn, message):
    for i in range(8):
        put(tmp_path / f"source/{i}.jpg", photo(i))
        put(tmp_path / f"source/{i}.xml", voc_xml(drawn))
    with pytest.raises(InputError, match=message):
        build(tmp_path / "source", tmp_path / "out")
    assert not shardline.dataset.versions(str(tmp_path / "out"))


def labelled(root, classes, split_of=lambda i: ""):
    for i in range(len(classes)):
        put(root / f"{i}.jpg", photo(i))
    rows = "".join(f"{i}.jpg;{name};{split_of(i)}\n" for i, name in enumerate(classes))
    return put(root / "labels.csv", f"file;label;split\n{rows}").parent


def last_four_in_test(i):
    return "train" if i < 8 else "test"


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ([f"pet{i}" for i in range(12)], "12 labels have 12 different classes"),
        (["{'a': 1}", "{'a': 2}"] * 6, "a structure and not a name"),
        (["0.5"] * 12, "all labels are the same number"),
        (["cat", "dog"] * 4 + ["0", "1"] * 2, 'test have classes that train lacks: "0", "1"'),
    ],
)
def test_labels_that_are_no_classes(tmp_path, classes, message):
    with pytest.raises(InputError, match=message):
        build(labelled(tmp_path / "source", classes, last_four_in_test), tmp_path / "out")


def test_what_was_trusted_once_can_grow(tmp_path):
    classes = [f"pet{i}" for i in range(12)]
    build(labelled(tmp_path / "source", classes[:10]), tmp_path / "out", trust=True)
    assert len(build(labelled(tmp_path / "source", classes), tmp_path / "out").index) == 12


@pytest.mark.parametrize("placeholder", ["-1", "unknown", ""])
def test_withheld_labels_are_listed_and_left_out(tmp_path, placeholder):
    root = labelled(tmp_path / "source", ["cat", "dog"] * 4 + [placeholder] * 4, last_four_in_test)
    dataset = build(root, tmp_path / "out")
    assert (dataset.manifest.classes, len(dataset.index)) == (["cat", "dog"], 8)
    assert faults(dataset) == {(f"{i}.jpg", "ignored", "unlabelled") for i in range(8, 12)}


def test_a_test_folder_of_images_is_unlabelled(tmp_path):
    class_folders(tmp_path / "source/train", range(10))
    class_folders(tmp_path / "source/test", range(10, 30), ["images"])
    assert set(labels(build(tmp_path / "source", tmp_path / "out")).values()) == {"cat", "dog"}


def test_minus_one_and_unknown_can_be_classes_and_width_makes_none(tmp_path):
    classes = ["-1", "\uff11", "1", "1"] * 2 + ["-1", "1", "1", "unknown"]
    dataset = build(labelled(tmp_path / "source", classes, last_four_in_test), tmp_path / "out")
    assert (sorted(dataset.manifest.classes), len(dataset.index)) == (["-1", "1", "unknown"], 12)
