import json
import math
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from listed import write
from support import build, photo

from shardline.beam_jobs import sources
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.sources.annotations.coco import large_json
from shardline.config.spec import Data, Split
from shardline.errors import InputError
from shardline.runtime import storage

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["long", "", "a.b"]), inner),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(VALUES, VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]))
def test_a_file_reads_as_python_reads_it(tmp_path_factory, item, other, encoding):
    content = {"before": other, "long": [item, other], "after": item}
    path = tmp_path_factory.getbasetemp() / "large.json"
    path.write_text(json.dumps(content, ensure_ascii=False), encoding)
    read = large_json.read(storage.stat(str(path)), "long", lambda items: {"gathered": [*items]})
    assert json.dumps(read) == json.dumps(content | {"long": {"gathered": [item, other]}})


def coco(annotations, names=("cat",)):
    return {
        "annotations": annotations,
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(200)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
    }


def read(root, text):
    write(root / "source", {"labels.json": text} | {f"{n}.png": "" for n in range(200)})
    return sources.read(Data(source=str(root / "source")), Split(), str(root / "work")).listing


def test_the_driver_holds_a_small_part_of_a_coco_file(tmp_path):
    outline = [[n / 7 for n in range(60)]]
    one = {"category_id": 0, "bbox": [0, 1, 8, 8], "segmentation": outline}
    text = json.dumps(coco([one | {"image_id": n % 200} for n in range(6000)]))
    write(tmp_path / "source", {"labels.json": text} | {f"{n}.png": "" for n in range(200)})
    tracemalloc.start()
    sources.read(Data(source=str(tmp_path / "source")), Split(), str(tmp_path / "work"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(text) * 0.6


def test_a_category_that_only_rejected_images_have_is_no_class(tmp_path):
    boxes = [(0, 2, 4), (1, 1, math.nan), (2, 0, 4), (3, 3, math.nan), (4, 3, 4)]
    annotations = [{"image_id": i, "category_id": c, "bbox": [1, 1, 4, h]} for i, c, h in boxes]
    listing = read(tmp_path, json.dumps(coco(annotations, "abcde")))
    assert listing.classes == ["a", "c", "d"]


def test_an_unchanged_coco_source_starts_no_job(tmp_path, monkeypatch):
    labels = coco([{"image_id": n, "category_id": 0, "bbox": [1, 1, 9, 9]} for n in range(20)])
    labels["images"] = labels["images"][:20]
    files = {f"{n}.png": photo(n, (32, 32)) for n in range(20)}
    source = write(tmp_path / "source", files | {"labels.json": json.dumps(labels)})
    first = build(source, tmp_path / "out")
    monkeypatch.delattr(Executor, "__enter__")
    assert build(source, tmp_path / "out").path == first.path


@pytest.mark.parametrize(
    ("ending", "message"), [("[" * 100_000, "odd structure"), ("[]} x", "line 1 column")]
)
def test_a_damaged_coco_file_is_named(tmp_path, ending, message):
    with pytest.raises(InputError, match=f"labels.json: .*{message}"):
        read(tmp_path, f'{{"images": [], "annotations": {ending}')
