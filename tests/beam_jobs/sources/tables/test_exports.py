"""Tables as particular tools and collections write them."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import boxes, build, encoded, faults, labels, photo, put

from shardline.errors import InputError

PETS = ["cat", "dog"] * 4
EXPECTED = {f"a{i}": [(name, 24, 18, 48, 54)] for i, name in enumerate(PETS)}


def label_studio(i, name):
    sizes = {"original_width": 96, "original_height": 72}
    region = {"x": 25, "y": 25, "width": 25, "height": 50, "rectanglelabels": [name], **sizes}
    csv.writer(text := io.StringIO()).writerow(
        [i, 1, f"/data/upload/1/0a1b2c3d-a{i}.jpg", json.dumps([region])]
    )
    return text.getvalue().strip()


def objects(i, name, **box):
    return json.dumps({"file_name": f"a{i}.jpg", "objects": [{"category": name, **box}]})


@pytest.mark.parametrize(
    ("file", "header", "row"),
    [
        ("a.csv", "", lambda i, n: f"UNASSIGNED,gs://b/a{i}.jpg,{n},.25,.25,,,.5,.75,,"),
        ("a.csv", "", lambda i, n: f"a{i}.jpg,{n},.25,.25,.5,.25,.5,.75,.25,.75"),
        ("_annotations.txt", "", lambda i, n: f"a{i}.jpg 24,18,48,54,{i % 2}"),
        ("a.csv", "annotation_id,annotator,image,label", label_studio),
        ("metadata.jsonl", "", lambda i, n: objects(i, n, bbox=[24, 18, 24, 36])),
        ("metadata.jsonl", "", lambda i, n: objects(i, n, bbox=[24, 18, 48, 54], area=864)),
        (
            "a.csv",
            "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf",
            lambda i, n: f"a{i},/m/0{i % 2},1,.25,.5,.25,.75,0\na{i},/m/01,0,0,1,0,1,0",
        ),
    ],
)
def test_boxes(tmp_path, file, header, row):
    for i in range(8):
        put(tmp_path / f"source/a{i}.jpg", photo(i))
    put(tmp_path / "source/_classes.txt", "cat\ndog\n")
    put(tmp_path / "source/class-descriptions.csv", "/m/00,cat\n/m/01,dog\n")
    rows = [*filter(None, [header]), *(row(*pair) for pair in enumerate(PETS))]
    put(tmp_path / "source" / file, "\n".join(rows))
    assert boxes(build(tmp_path / "source", tmp_path / "out")) == EXPECTED


@pytest.mark.parametrize("saved_to_disk", [False, True])
def test_hugging_face_names_and_withheld_labels(tmp_path, saved_to_disk):
    features = {"pet": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, seeds in (("train", range(8)), ("test", range(8, 11))):
        pictures = [{"bytes": encoded(photo(i)), "path": None} for i in seeds]
        pets = [i % 2 if i else -1 for i in seeds] if split == "train" else [-1] * 3
        rows = pa.table({"image": pictures, "pet": pets}, metadata=metadata)
        folder = put(tmp_path / "source" / split / "state.json", "{}").parent
        if saved_to_disk:
            with pa.ipc.new_stream(str(folder / "data-00000-of-00001.arrow"), rows.schema) as file:
                file.write_table(rows)
        else:
            pq.write_table(rows, folder / "0000.parquet")
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert dataset.manifest.classes == ["dog", "cat"]
    assert {int(n[-1]): c for n, c in labels(dataset).items()} == {
        i + 1: ("dog", "cat")[i % 2] for i in range(1, 8)
    }
    assert [fault for *_, fault in faults(dataset)] == ["unlabelled"] * 4


def test_a_workbook_with_units_and_full_width_digits_is_the_plain_table(tmp_path):
    rows = [[i + 0.5, 10 * i, PETS[i % 2]] for i in range(12)]
    text = "".join(f"{a},{b},{c}\n" for a, b, c in [["size", "weight", "label"], *rows])
    plain = build(put(tmp_path / "a.csv", text), tmp_path / "plain")
    book = openpyxl.Workbook()
    rows[1][:2] = "\uff11\uff0e\uff15", "\uff11\uff10"
    for row in (["Our pets"], ["size", "weight", "label"], ["cm", "(g)"], *rows):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    dataset = build(tmp_path / "a.xlsx", tmp_path / "out")
    assert dataset.manifest.columns == {"size": "number", "weight": "number"}
    assert dataset.manifest.rejected == 0
    assert set(dataset.index["hash"].to_pylist()) == set(plain.index["hash"].to_pylist())
    with pytest.raises(InputError, match="not a workbook"):
        build(put(tmp_path / "b.xlsx", "size,label"), tmp_path / "other")


def test_the_column_that_a_test_table_lacks_is_the_label(tmp_path):
    put(
        tmp_path / "source/train.csv",
        "won,age,port\n" + "".join(f"{i % 2},{i},{i % 3}\n" for i in range(30)),
    )
    put(tmp_path / "source/test.csv", "age,port\n1,2\n3,1\n")
    assert list(build(tmp_path / "source", tmp_path / "out").manifest.columns) == ["age", "port"]


def test_a_label_of_bytes_that_are_no_text_rejects_only_its_row(tmp_path):
    names = [f"a{i}.jpg" for i in range(9)]
    for i, name in enumerate(names):
        put(tmp_path / "source" / name, photo(i))
    tags = [[b"cat", b"dog"], [b"cat"]] * 4 + [[b"caf\xe9"]]
    pq.write_table(pa.table({"image": names, "labels": tags}), tmp_path / "source/a.parquet")
    made = build(tmp_path / "source", tmp_path / "out", max_rejected=0.2)
    assert made.manifest.classes == ["cat", "dog"]
    (finding,) = made.findings()
    assert finding.file == "a8.jpg"
    assert "is not UTF-8 text" in finding.reason
