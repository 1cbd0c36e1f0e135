"""A label lands on its own image, or is reported."""

import json

import pytest
from support import WHOLE, boxes, build, faults, photo, put, voc_xml

from shardline.beam_jobs.sources.discovery.pairing import Mention, pair


def own(path):
    return Mention(path, f"{path}.txt", is_own_name=True)


LAYOUTS = {
    "days": lambda day, n: (own(f"{day}/labels/{n}"), f"{day}/images/{n}.jpg"),
    "days below": lambda day, n: (own(f"anns/{day}/{n}"), f"pics/{day}/{n}.jpg"),
    "side by side": lambda day, n: (own(f"{day}/{n}"), f"{day}/{n}.jpg"),
    "a file in each": lambda day, n: (Mention(f"{n}.jpg", f"{day}/a.json"), f"{day}/{n}.jpg"),
    "a file for each": lambda day, n: (Mention(f"{n}.jpg", f"{day}.json"), f"{day}/{n}.jpg"),
    "paths": lambda day, n: (Mention(f"C:\\x\\{day}\\{n}.jpg", "a.csv"), f"{day}/{n}.jpg"),
    "splits": lambda day, n: (
        Mention(f"{n}.jpg", f"annotations/{day}.json", {"a": "train", "b": "val"}[day]),
        f"{ {'a': 'train2017', 'b': 'valid'}[day] }/{n}.jpg",
    ),
    "nested": lambda day, n: (
        own(f"{'more/' * (day == 'b')}labels/{n}"),
        f"{'more/' * (day == 'b')}images/{n}.jpg",
    ),
}


def found(mentions, images):
    return {m: image for m, image in pair(mentions, images).items() if isinstance(image, str)}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("second", [range(8), range(7, 15)])
def test_deleting_any_image_or_label_changes_no_other_pair(layout, second):
    days = {"a": range(8), "b": second}
    right = dict(LAYOUTS[layout](day, n) for day in days for n in days[day])
    assert found(right, right.values()) == right
    for mention, image in right.items():
        rest = {m: i for m, i in right.items() if m != mention}
        assert found(right, rest.values()) == rest, image
        assert found(rest, right.values()) == rest, image


def test_masks_and_shorter_names_take_no_labels():
    right = {own(f"Annotations/{n}"): f"JPEGImages/{n}.jpg" for n in ("cat", "b", "c")}
    masks = [f"SegmentationClass/{n}.png" for n in ("b", "c", "d")]
    orphans = [own("Annotations/d"), own("Annotations/cat.7"), Mention("cat.7", "a.csv")]
    assert found([*right, *orphans], [*right.values(), *masks]) == right


def test_a_file_may_move_images_with_unique_names_to_another_split():
    right = {
        Mention(f"{n}.jpg", f"{split}.json", split): f"{folder}/{n}.jpg"
        for n, (split, folder) in enumerate([("train", "train"), ("train", "val"), ("val", "val")])
    }
    assert found(right, right.values()) == right


def test_two_images_of_one_label_file_are_left_out(tmp_path):
    for seed, name in enumerate(["a.jpg", "a.png", "b.jpg", "c.png"]):
        put(tmp_path / "source" / name, photo(seed))
        put(tmp_path / f"source/{name[0]}.txt", "0 0.5 0.5 0.5 0.5")
    dataset = build(tmp_path / "source", tmp_path / "out", split=WHOLE)
    assert boxes(dataset) == {name: [("0", 24, 18, 72, 54)] for name in "bc"}
    assert {file for file, _, _ in faults(dataset)} == {"a.jpg", "a.png", "a.txt"}


def coco(objects):
    annotations = [
        {"image_id": 1, "category_id": name, "bbox": [a, b, c - a, d - b]}
        for name, a, b, c, d in objects
    ]
    categories = [{"id": name, "name": name} for name in ("cat", "dog")]
    entries = [{"id": 1, "file_name": "7.jpg"}]
    return json.dumps({"images": entries, "annotations": annotations, "categories": categories})


def table(objects):
    rows = (",".join(map(str, ("7.jpg", *box))) for box in objects)
    return "\n".join(["file,class,xmin,ymin,xmax,ymax", *rows])


@pytest.mark.parametrize(
    ("write", "first", "second"),
    [
        (coco, "train.json", "extra.json"),
        (table, "a.csv", "b.csv"),
        (voc_xml, "a/7.xml", "b/7.xml"),
    ],
)
def test_two_files_label_one_image(tmp_path, write, first, second):
    cat, dog, both = ("cat", 1, 2, 30, 40), ("dog", 50, 9, 80, 44), ("cat", 9, 9, 60, 60)
    put(tmp_path / "source/images/7.jpg", photo(7))
    put(tmp_path / "source" / first, write([cat, both]))
    put(tmp_path / "source" / second, write([("cat", 9.3, 9, 60, 60), dog]))
    (kept,) = boxes(build(tmp_path / "source", tmp_path / "out", split=WHOLE)).values()
    assert [(name, *map(round, corners)) for name, *corners in kept] == [cat, both, dog]
