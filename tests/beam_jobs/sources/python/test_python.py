"""Examples from the user's own code."""

import json

import pytest
from digits import DIGIT_CONTENT, content
from support import WHOLE, boxes, build, labels, photo, put

from shardline.errors import InputError
from shardline.fileformats import records

CODE = """
import os
import numpy as np

DIGITS = np.random.default_rng(0).integers(0, 256, (30, 6, 5), np.uint8)

class Digits:
    def __len__(self):
        return 30

    def __getitem__(self, i):
        return DIGITS[i], {"class": i % 3, "identity": i // 2, "notes": {"tags": ["a"], "process": os.getpid()}}

def floats():
    for i, digit in enumerate(DIGITS):
        yield {"image": digit / 255, "label": str(i % 3)}

def objects():
    yield DIGITS[0], [{"label": "a", "xmin": 1, "ymin": 2, "xmax": 3, "ymax": 4}]
    yield {"image": DIGITS[1], "name": "b.png", "boxes": [[0, 0, 0.5, 1]], "classes": ["b"]}

def broken():
    yield DIGITS[0], 0
    raise KeyError("oops")
"""


def test_python_sources(tmp_path):
    import os

    code = put(tmp_path / "code/model.py", CODE)
    sequence = build(f"{code}:Digits", tmp_path / "sequence")
    assert (
        content(sequence)
        == content(build(f"{code}:floats", tmp_path / "generator"))
        == DIGIT_CONTENT
    )
    assert sum(info.identities for info in sequence.manifest.splits.values()) == 15
    notes = json.loads(
        records.parse(sequence.record(sequence.index.to_pylist()[0]))["image/metadata"][0]
    )["notes"]
    assert notes["tags"] == ["a"]
    assert notes["process"] != os.getpid()
    found = boxes(build(f"{code}:objects", tmp_path / "objects", split=WHOLE))
    assert sorted(found.values()) == [[("a", 1, 2, 3, 4)], [("b", 0, 0, 5, 3)]]
    with pytest.raises(InputError, match=r"Item 1 .* KeyError: 'oops' \(.*model.py, line 24\)"):
        build(f"{code}:broken", tmp_path / "broken")
    assert os.listdir(code.parent) == ["model.py"]


SHUFFLED = """
import random, threading
import numpy as np

ORDER = random.sample(range(64), 64)

def item(i):
    return {"image": np.full((4, 4), i, np.uint8), "label": i % 2, "name": str(i)}

def listed():
    return [item(i) for i in random.sample(range(64), 64)]

class Global:
    def __len__(self):
        return 64

    def __getitem__(self, i):
        return item(ORDER[i])

class Locked(Global):
    def __init__(self):
        self.lock = threading.Lock()
"""


@pytest.mark.parametrize("name", ["listed", "Global", "Locked"])
def test_a_shuffled_python_source_is_read_once(tmp_path, name):
    code = put(tmp_path / "code/shuffled.py", SHUFFLED)
    dataset = build(f"{code}:{name}", tmp_path / "out", workers=2)
    assert labels(dataset) == {str(i): str(i % 2) for i in range(64)}


def test_an_images_name_does_not_say_where_its_folder_lies(tmp_path):
    image = put(tmp_path / "code/pictures/1.jpg", photo(1))
    code = put(tmp_path / "code/paths.py", f"items = [({str(image)!r}, 'cat')]")
    assert labels(build(f"{code}:items", tmp_path / "out", split=WHOLE)) == {
        "pictures/1.jpg": "cat"
    }
