"""A damaged label file is read or refused with a message. It never crashes or hangs a reader.

SHARDLINE_FUZZ_SECONDS makes each reader go on for that many seconds, and is part of the seed.
"""

import json
import os
import pickle
import random
import re
import signal
import time

import pytest
from listed import listed, tar_of, write

from shardline.beam_jobs import sources
from shardline.beam_jobs.indexing import listing
from shardline.config.spec import Data, Split
from shardline.errors import InputError

QUICK_CASES, HANG_SECONDS = 100, 5
TOKEN = re.compile(rb'"[^"\n]*"|-?\d+\.?\d*|\w+|\[[^][]*\]|\{[^{}]*\}|<[^<>]*>')
ODD = [
    *b'0 -1 1 2 1e308 -1e308 1e999 1e-320 NaN Infinity null true [] {} [[]] [null] "" "a"'.split(),
    *rb'"\ud800" "\u0000" {"a":[]} [1,2] "../x" "http://[" &a *a !!x <a/> &#0; , ; : ? ..'.split(),
    *(b"", b"\0", b"\xff", b"\n", b"\r", b"\t", b'"', "²".encode(), b"\xef\xbb\xbf"),
    *(b"9" * 30, b"9" * 5000, b"[" * 3000, b"<a>" * 3000, b"a" * 5000, b"1 " * 3000),
]
SIZE = {"original_width": 40, "original_height": 32}
REGIONS = [
    {"x": 1, "y": 2, "width": 30, "height": 40, "rotation": 5, "rectanglelabels": ["cat"]},
    {"points": [[1, 2], [30, 4], [5, 60]], "polygonlabels": ["dog"]},
    {"x": 9, "y": 9, "radiusX": 3, "radiusY": 4, "ellipselabels": ["dog"]},
    {"rle": [0, 0, 0, 8, 57, 27, 252, 255, 255], "brushlabels": ["dog"]},
    {"choices": ["day"]},
]
SOURCES = {
    "yolo": {
        "data.yaml": "path: .\ntrain: [images]\nval: val.txt\nnames:\n  0: cat\n  1: dog\n",
        "pets.data": "classes = 2\nnames = labels/classes.txt\n",
        "val.txt": "images/b.png\n",
        "labels/classes.txt": "cat\ndog\n",
        "labels/a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.5 0.1 0.5 0.6 0.9\n",
        "labels/b.txt": "1 0.5 0.5 0.2 0.2 0.9\n",
    },
    "coco": {
        "train.json": {
            "images": [{"id": 1, "file_name": "a.png", "width": 40, "height": 32}],
            "annotations": [
                {"id": 1, "image_id": 1, "category_id": 1} | fields
                for fields in (
                    {"bbox": [1, 2, 9, 9], "area": 81, "attributes": {"rotation": 9}},
                    {"bbox": [1, 2, 9, 9], "bbox_mode": 1, "segmentation": [[1, 2, 9, 2, 9, 9]]},
                    {"segmentation": {"size": [32, 40], "counts": [9, 5, 1266]}, "iscrowd": 1},
                    {"segmentation": {"size": [32, 40], "counts": "95bW1"}},
                )
            ],
            "categories": [{"id": 1, "name": "cat"}],
        }
    },
    "voc": {
        "a.xml": "<annotation><filename>a.png</filename><size><width>40</width><height>32</height>"
        "</size><object><name>cat</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9</xmax>"
        "<ymax>9</ymax></bndbox><attributes><attribute><name>rotation</name><value>9</value>"
        "</attribute></attributes></object></annotation>",
        "c.xml": "<annotation><filename>b.png</filename><object><name>dog</name><polygon><x1>1</x1>"
        "<y1>2</y1><x2>9</x2><y2>9</y2></polygon></object></annotation>",
        "ImageSets/Main/train.txt": "a\nb 1\n",
    },
    "labelme": {
        f"{name}.json": {
            "flags": {"day": True},
            "shapes": [
                {"label": "cat", "points": [[1, 2], [9, 9]], "group_id": 1, "shape_type": kind}
                | {"flags": {"crowd": False}}
                for kind in ("rectangle", "circle", "mask")
            ],
            "imagePath": f"{name}.png",
            "imageData": "AAAA",
            "imageWidth": 40,
            "imageHeight": 32,
        }
        for name in "ac"
    },
    "cvat": {
        "images.xml": '<annotations><version>1.1</version><image name="a.png" width="40" height="9">'
        '<box label="cat" xtl="1" ytl="2" xbr="9" ybr="9" rotation="5"/><tag label="day"/>'
        '<polygon label="dog" points="1,2;9,2;9,9" group_id="1"/></image></annotations>',
        "tracks.xml": "<annotations><meta><task><mode>interpolation</mode><stop_frame>4</stop_frame>"
        '<frame_filter>step=2</frame_filter></task></meta><track label="cat">'
        '<ellipse frame="0" outside="0" cx="9" cy="9" rx="3" ry="4"/></track></annotations>',
        "images/frame_000000.png": "",
    },
    "labelstudio": {
        "export.json": [
            {
                "annotations": [
                    {"result": [{"from_name": "x", "value": one} | SIZE for one in REGIONS]},
                    {"result": [], "was_cancelled": True, "updated_at": "2024"},
                ],
                "data": {"image": "/data/upload/1/0a1b2c3d-a.png"},
            },
            {"image": "b.png", "annotation_id": 2, "label": [REGIONS[0] | SIZE]},
        ]
    },
    "via": {
        "via.json": {
            "a.png1": {
                "filename": "a.png",
                "regions": [
                    {"shape_attributes": shape, "region_attributes": {"pet": {"cat": True}}}
                    for shape in (
                        {"name": "rect", "x": 1, "y": 2, "width": 9, "height": 9},
                        {"name": "polygon", "all_points_x": [1, 9], "all_points_y": [2, 9]},
                        {"name": "ellipse", "cx": 9, "cy": 9, "rx": 3, "ry": 4, "theta": 1},
                    )
                ],
                "file_attributes": {"day": "yes"},
            }
        }
    },
    "kitti": {
        "labels/a.txt": "Car 0 0 -1.5 1 2 9 9 1 1 1 1 1 1 0\nDontCare 0 0 0 1 2 9 9 1 1 1 1 1 1 0\n",
        "ImageSets/train.txt": "a\n",
    },
    "webdataset": {
        "0.tar": tar_of({"1.jpg": b"1", "1.cls": b"0", "2.png": b"2", "2.json": b'{"label": 1}'}),
        "classes.txt": "cat\ndog\n",
    },
    "table of boxes": {
        "boxes.csv": "file,class,xmin,ymin,xmax,ymax,split\n"
        'a.png,cat,1,2,9.5,9,train\nb.png,"dog",1,2,9,9,val\n'
    },
    "table of lines": {
        "metadata.jsonl": '{"file_name": "images/a.png", "objects": {"bbox": [[1, 2, 9, 9]], '
        '"category": [0]}}\n{"file_name": "images/b.png", "objects": {"bbox": [], "category": []}}\n'
    },
    "table of features": {
        "rows.csv": "id;age;town;label\n"
        + "".join(f"{i};{i},5;t{i % 3};{i % 2}\n" for i in range(8))
    },
}


def as_bytes(content):
    text = json.dumps(content) if isinstance(content, dict | list) else content
    return text.encode() if isinstance(text, str) else text


def mutated(content, chance):
    """Mostly one token for another, so that many files stay well-formed and get far."""
    for _ in range(chance.choice([1, 1, 2, 4])):
        starts = [chance.randrange(len(content) + 1) for _ in range(2)]
        token, other = (TOKEN.search(content, start) for start in starts)
        start, stop = token.span() if token and chance.random() < 0.85 else sorted(starts)
        new = other[0] if other and chance.random() < 0.25 else chance.choice(ODD)
        content = content[:start] + new + content[stop:]
    return content


def read_all(source, work):
    contents = sources.read(Data(source=str(source)), Split(), str(work))
    json.dumps(contents.layout.guesses())
    for reader in contents.listing.readers:
        listing.list_piece(pickle.dumps(reader), f"{work}/spool", listing.Rules(None, None, False))


@pytest.fixture
def no_hangs():
    before = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("a reader hangs"))
    yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("reader", SOURCES)
def test_damaged_labels_never_crash_a_reader(tmp_path, no_hangs, reader):
    files = {name: as_bytes(content) for name, content in SOURCES[reader].items()}
    source = write(tmp_path / "source", files)
    if reader not in ("webdataset", "table of features"):
        write(source, {"images/a.png": "", "images/b.png": ""})
        assert listed(source)
    read_all(source, tmp_path)
    seconds = os.environ.get("SHARDLINE_FUZZ_SECONDS", "")
    chance, names = random.Random(reader + seconds), [name for name in files if files[name]]
    end = time.monotonic() + float(seconds or 0)
    cases = refused = 0
    while cases < QUICK_CASES or time.monotonic() < end:
        name, cases = chance.choice(names), cases + 1
        (source / name).write_bytes(content := mutated(files[name], chance))
        no_hangs()
        try:
            read_all(source, tmp_path)
        except InputError:
            refused += 1
        except BaseException as error:
            error.add_note(f"Case {cases}, {name}: {content[:1500]!r}")
            raise
        (source / name).write_bytes(files[name])
    print(f"{reader}: {cases} cases, {refused} refused")
    assert refused < cases
