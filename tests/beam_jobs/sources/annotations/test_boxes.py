"""VOC, COCO, YOLO and tables of boxes, clean and as people really have them."""

import json
import shutil
import unicodedata

import pytest
from PIL import Image
from support import WHOLE, box_of, boxes, build, faults, findings, photo, put, splits, voc, voc_xml

from shardline.dataset.convert import convert
from shardline.errors import InputError

SEEDS = range(20)
EXPECTED = {str(seed): [box_of(seed)] for seed in SEEDS}


def images(root):
    for seed in SEEDS:
        put(root / f"{seed}.jpg", photo(seed))


def coco_of(seeds, first_id=0):
    entries = [
        {"id": first_id + 3 * i, "file_name": f"C:\\pics\\{s}.jpg", "width": 96, "height": 72}
        for i, s in enumerate(seeds)
    ]
    annotations = [
        {
            "image_id": entry["id"],
            "category_id": {"cat": 7, "dog": 2}[name],
            "bbox": [a, b, c - a, d - b],
        }
        for entry, (name, a, b, c, d) in zip(entries, map(box_of, seeds), strict=True)
    ]
    categories = [{"id": 0, "name": "pets"}, {"id": 7, "name": "cat"}, {"id": 2, "name": "dog"}]
    return {"images": entries, "annotations": annotations, "categories": categories}


def test_voc_with_its_lists(tmp_path):
    root = voc(tmp_path / "source/VOC2012")
    lists = {"train": range(12), "val": range(12, 16), "trainval": range(16), "test": range(16, 20)}
    for name, seeds in lists.items():
        put(
            root / f"ImageSets/Main/{name}.txt",
            "\ufeff" + "".join(f"{s}\r\n" for s in seeds) + "\r\n",
        )
    put(root / "ImageSets/Main/cat_train.txt", "19 -1\n")
    put(root / "SegmentationClass/3.png", photo(99))
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert boxes(dataset) == EXPECTED
    assert splits(dataset) == {
        f"VOC2012/JPEGImages/{s}.jpg": n for n in ("train", "val", "test") for s in lists[n]
    }


def test_label_faults_are_repaired_or_rejected_and_all_listed(tmp_path):
    root = voc(tmp_path / "source")
    labels = {
        0: voc_xml([("cat", 5, 8, 40, 50)], size=(0, 0)),
        1: voc_xml([("cat", "5.0994", 8, "40,5", 50)], "elsewhere.png", size=(500, 500)),
        2: voc_xml([("cat", -9, 8, 200, 50), ("dog", 7, 7, 7, 30)], "2"),
        3: voc_xml([(" Cat ", 40, 50, 5, 8)]),
        4: voc_xml([("cat", 5, 8, "abc", 50)]),
        5: '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>',
        6: "<annotation><object><bndbox><ymax>50</ymax><xmax>40</xmax><ymin>8</ymin><xmin>5</xmin></bndbox>"
        "<part><name>head</name></part><name>cat</name></object></annotation>",
        7: voc_xml([("cat", 20, 40, 160, 120)], size=(192, 144)),
    }
    for seed, text in labels.items():
        put(root / f"Annotations/{seed}.xml", text)
    (root / "Annotations/8.xml").unlink()
    (root / "JPEGImages/9.jpg").unlink()
    put(root / "JPEGImages/10.jpg", (root / "JPEGImages/10.jpg").read_bytes()[:700])
    (root / "JPEGImages/11.jpg").rename(
        root / "JPEGImages" / unicodedata.normalize("NFD", "été.JPG")
    )
    (root / "Annotations/11.xml").rename(root / "Annotations/été.xml")
    shutil.move(root / "JPEGImages/12.jpg", tmp_path / "12.jpg")
    (root / "JPEGImages/12.jpg").symlink_to(tmp_path / "12.jpg")
    (root / "JPEGImages/loop").symlink_to(root)
    put(root / "__MACOSX/JPEGImages/._0.jpg", b"junk")
    put(root / ".DS_Store", b"junk")

    with pytest.raises(
        InputError, match=r'Rejected 4 of 20(?s:.*)4.xml: <xmax> is "abc", not a number'
    ):
        build(root, tmp_path / "out")
    assert not list((tmp_path / "out").glob("v*"))

    dataset = build(root, tmp_path / "out", max_rejected=0.2)
    found, usual = boxes(dataset), [("cat", 5, 8, 40, 50)]
    assert dataset.manifest.classes == ["cat", "dog"]
    assert [found[name] for name in "036"] == [usual] * 3
    assert found["1"] == [("cat", 5.1, 8, 40.5, 50)]
    assert found["2"] == [("cat", 0, 8, 96, 50)]
    assert found["7"] == [("cat", 10, 20, 80, 60)]
    assert found["8"] == []
    assert (len(found), dataset.manifest.rejected) == (16, 4)
    assert faults(dataset) >= {
        ("JPEGImages/0.jpg", "repaired", "wrong size"),
        ("Annotations/1.xml", "repaired", "wrong file name"),
        ("JPEGImages/2.jpg", "repaired", "box past the edge"),
        ("JPEGImages/2.jpg", "repaired", "box without area"),
        ("JPEGImages/3.jpg", "repaired", "corners swapped"),
        ('class "Cat"', "repaired", "class spelt in several ways"),
        ("Annotations/5.xml", "rejected", "unreadable label"),
        ("JPEGImages/8.jpg", "repaired", "no label file"),
        ("Annotations/9.xml", "rejected", "label without image"),
        ("JPEGImages/10.jpg", "rejected", "unreadable image"),
        (".DS_Store", "ignored", "system file"),
    }


def test_boxes_end_up_on_their_pixels_whichever_way_the_labeller_saw_the_image(tmp_path):
    stored = Image.new("RGB", (96, 72))
    stored.paste("white", (8, 16, 40, 32))
    for turn in (5, 6, 7, 8):
        (exif := Image.Exif())[0x0112] = turn
        (tmp_path / "source").mkdir(exist_ok=True)
        stored.save(tmp_path / f"source/{turn}.jpg", exif=exif, quality=100)
        put(tmp_path / f"source/{turn}.xml", voc_xml([("spot", 8, 16, 40, 32)], size=(96, 72)))
    shutil.copy(tmp_path / "source/6.jpg", tmp_path / "source/upright.jpg")
    put(tmp_path / "source/upright.xml", voc_xml([("spot", 40, 8, 56, 40)], size=(72, 96)))
    dataset = build(tmp_path / "source", tmp_path / "out", split=WHOLE, resize=48)
    for row in dataset.index.to_pylist():
        bright = dataset.pixels(row).convert("L").point(lambda value: 255 * (value > 127)).getbbox()
        assert boxes(dataset)[row["name"][:-4]] == [("spot", *bright)]
        assert (row["height"], row["source_height"]) == (48, 96)


def test_coco_with_ids_that_restart_and_a_crowd(tmp_path):
    images(tmp_path / "source/images")
    parts = {"train2017": coco_of(range(14)), "val2017": coco_of(range(14, 20))}
    parts["val2017"]["annotations"][0]["iscrowd"] = 1
    for name, content in parts.items():
        put(
            tmp_path / f"source/annotations/instances_{name}.json",
            json.dumps(content).encode("utf-16"),
        )
    put(
        tmp_path / "source/annotations/captions_val2017.json",
        json.dumps({"images": [], "annotations": []}),
    )
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert boxes(dataset) == EXPECTED
    assert dataset.manifest.classes == ["dog", "cat"]
    assert [row["name"] for row in dataset.index.to_pylist() if any(row["crowd"])] == [
        "images/14.jpg"
    ]
    assert dataset.manifest.splits["val"].examples == 6
    assert "carved" in " ".join(dataset.manifest.notes)
    alone = build(tmp_path / "source/annotations/instances_val2017.json", tmp_path / "alone")
    assert len(alone.index) == 6


def test_yolo_boxes_and_polygons(tmp_path):
    root = tmp_path / "source"
    put(
        root / "data.yaml",
        "\ufeffpath: /somewhere/else\r\ntrain: ../a/images\r\nval: b\\images\r\nnames:\r\n  0: cat\r\n  1: dog\r\n  2: no\r\n",
    )
    for seed in SEEDS:
        _, a, b, c, d = box_of(seed)
        a, b, c, d = a / 96, b / 72, c / 96, d / 72
        values = (
            (a, b, c, b, (a + c) / 2, d) if seed % 3 else ((a + c) / 2, (b + d) / 2, c - a, d - b)
        )
        line = f"{seed % 2} {' '.join(map(str, values))}\r\n\r\n"
        folder = root / "ab"[seed >= 15]
        put(folder / f"images/{seed}.jpg", photo(seed))
        put(folder / f"labels/{seed}.txt", line.replace(".", ",") if seed == 4 else line)
    dataset = build(root, tmp_path / "out")
    assert boxes(dataset) == EXPECTED
    assert dataset.manifest.classes == ["cat", "dog", "no"]
    assert {name for name, split in splits(dataset).items() if split == "val"} == {
        f"b/images/{s}.jpg" for s in range(15, 20)
    }


CLEAN = "filename,class,xmin,ymin,xmax,ymax\n" + "".join(
    "{}.jpg,{},{}.0,{}.0,{}.0,{}.0\n".format(seed, *box_of(seed)) for seed in SEEDS
)
SAVED = {
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";").replace(".0", ",0"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title, case and gaps": "My labels,,,,,\n\n"
    + CLEAN.replace("filename,class,xmin", "File Name, CLASS ,X_Min").replace("\n", "\n,,,,,\n"),
    "no header": "".join(
        "{0}.jpg,{2},{3},{4},{5},{1}\n".format(seed, *box_of(seed)) for seed in SEEDS
    ),
    "corner and size": "image_id,label,x,y,w,h\n"
    + "".join(f"{s},{n},{a},{b},{c - a},{d - b}\n" for s in SEEDS for n, a, b, c, d in [box_of(s)]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_of_boxes_as_people_save_it(tmp_path, way):
    images(tmp_path / "source/images")
    put(tmp_path / "source/labels.csv", SAVED[way])
    assert boxes(build(tmp_path / "source", tmp_path / "out")) == EXPECTED


def test_an_unknown_column_is_not_silently_one_class(tmp_path):
    images(tmp_path / "source")
    put(tmp_path / "source/labels.csv", CLEAN.replace("class", "animal"))
    with pytest.raises(InputError, match="--columns label=animal"):
        build(tmp_path / "source", tmp_path / "out")
    assert (
        boxes(build(tmp_path / "source", tmp_path / "out", columns={"label": "animal"})) == EXPECTED
    )


def test_exclude_and_rename(tmp_path):
    dataset = build(
        voc(tmp_path / "source"),
        tmp_path / "out",
        exclude=["1?.jpg", "3.xml"],
        rename={"dog": "=pet", "Cat": "=pet"},
    )
    assert set(boxes(dataset)) == set("012456789")
    assert (dataset.manifest.classes, dataset.manifest.rejected) == (["=pet"], 0)
    with pytest.raises(InputError, match='no class "dgo". Did you mean "dog"'):
        build(tmp_path / "source", tmp_path / "other", rename={"dgo": "cat"})


def test_a_files_name_cannot_become_a_formula(tmp_path):
    put(voc(tmp_path / "source") / "=cmd().jpg", b"")
    assert [row["file"] for row in findings(build(tmp_path / "source", tmp_path / "out"))] == [
        "'=cmd().jpg"
    ]


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("convert")
    put(voc(folder / "source") / "Annotations/0.xml", voc_xml([]))
    return build(folder / "source", folder / "out")


@pytest.mark.parametrize("kind", ["csv", "coco", "yolo"])
def test_our_split_written_out_reads_back_the_same(ours, tmp_path, kind):
    convert(ours, str(tmp_path / "written"), kind)
    again = build(tmp_path / "written", tmp_path / "out", split="source")
    assert boxes(again) == boxes(ours)
    by_file = [
        {name.split("/")[-1]: split for name, split in splits(d).items()} for d in (ours, again)
    ]
    assert by_file[0] == by_file[1]
    with pytest.raises(InputError, match="not empty"):
        convert(ours, str(tmp_path / "written"), kind)


def test_a_missing_image_never_lends_its_labels_to_a_namesake(tmp_path):
    for split, seed in (("train", 0), ("val", 1)):
        put(tmp_path / f"voc/{split}/1.xml", voc_xml([box_of(seed)], "1.jpg"))
        put(tmp_path / f"yolo/{split}/labels/source.txt", f"{seed} 0.5 0.5 0.5 0.5")
    put(
        tmp_path / "table/labels.csv",
        "file,class,xmin,ymin,xmax,ymax\na/1.jpg,x,1,1,9,9\nb/1.jpg,y,2,2,8,8\n",
    )
    for image in (
        "voc/train/1.jpg",
        "yolo/train/images/source.jpg",
        "table/a/1.jpg",
        "table/b/2.jpg",
    ):
        put(tmp_path / image, photo(0))
    expected = {"voc": box_of(0), "yolo": ("0", 24, 18, 72, 54), "table": ("x", 1, 1, 9, 9)}
    for kind, box in expected.items():
        dataset = build(tmp_path / kind, tmp_path / f"{kind}-out", split=WHOLE, max_rejected=0.5)
        assert (list(boxes(dataset).values()), dataset.manifest.rejected) == ([[box]], 1)


def test_a_later_build_reads_few_label_files_and_sees_every_edit(tmp_path):
    root = voc(tmp_path / "source", range(1500))
    build(root, tmp_path / "out")
    before = set((tmp_path / "out/.shardline/listed").iterdir())
    put(root / "Annotations/7.xml", voc_xml([("cat", 1, 2, 3, 4)]))
    (root / "Annotations/8.xml").unlink()
    found = boxes(build(root, tmp_path / "out"))
    assert (found["7"], found["8"], found["9"]) == ([("cat", 1, 2, 3, 4)], [], [box_of(9)])
    assert before & set((tmp_path / "out/.shardline/listed").iterdir())
