"""What a layout says about its source."""

import json
from typing import get_args

import pytest
from support import put

from shardline.beam_jobs import sources
from shardline.config.spec import Data, Format, Split
from shardline.errors import InputError

FILES = {
    "yolo": {"images/1.jpg": "", "labels/1.txt": "1 .5 .5 .2 .2", "data.yaml": "names: [a, b]"},
    "table": {"images/1.jpg": "", "boxes.csv": "file;class;x;y;w;h\n1.jpg;a;0,1;0,1;0,5;0,5"},
    "folders": {"train/a/1.jpg": "", "train/b/2.jpg": ""},
}


def layout_of(source, tmp_path, **settings):
    return sources.read(Data(source=str(source), **settings), Split(), str(tmp_path)).layout


def test_a_layout_has_its_guesses_as_json_and_the_files_that_it_explains(tmp_path):
    guesses = {}
    for name, files in FILES.items():
        for file, text in (files | {"notes.md": "", "sketch.png": ""}).items():
            put(tmp_path / name / file, text)
        layout = layout_of(tmp_path / name, tmp_path)
        assert (layout.format, set(layout.files)) == (name, set(files))
        guesses[name] = json.loads(json.dumps(layout.guesses()))
    assert guesses["yolo"]["classes"] == {"data.yaml": {"0": "a", "1": "b"}}
    assert guesses["folders"] == {"class_depths": [1]}
    columns = guesses["table"]["columns"]["boxes.csv"]
    assert (columns["roles"]["label"], columns["relative"]) == ("class", True)
    assert guesses["table"]["dialects"]["boxes.csv"]["separator"] == ";"
    assert layout_of("dots", tmp_path).format == "dots"


@pytest.mark.parametrize("name", sorted(set(get_args(Format)) - {"auto", "python"}))
def test_a_format_that_is_named_says_what_it_lacks(tmp_path, name):
    put(tmp_path / "source/notes.md", "Nothing here.")
    with pytest.raises(InputError, match="needs"):
        layout_of(tmp_path / "source", tmp_path, format=name)
