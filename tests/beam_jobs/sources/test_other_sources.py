"""Class folders, tables of features, binary records, TFRecords and users' Python."""

import gzip
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from support import WHOLE, boxes, build, class_folders, encoded, faults, labels, photo, put, splits

from shardline.errors import CheckError, InputError
from shardline.fileformats import record_keys, records

DIGITS = np.random.default_rng(0).integers(0, 256, (30, 6, 5), np.uint8)


def content(dataset):
    names = dataset.manifest.classes
    return sorted(
        (dataset.pixels(row).tobytes(), names[row["label"]]) for row in dataset.index.to_pylist()
    )


DIGIT_CONTENT = sorted((image.tobytes(), str(i % 3)) for i, image in enumerate(DIGITS))


def test_class_folders_under_splits_even_with_a_class_named_train(tmp_path):
    root = tmp_path / "source/vehicles"
    class_folders(root / "Training", range(20), ("car", "train"))
    class_folders(root / "valid", range(20, 26), ("Car ", "train"))
    put(root / "test/unlabelled.jpg", photo(50))
    put(root / "Training/car/no_extension", encoded(photo(51), "png"))
    put(root / "Training/car/notes.txt", "hello")
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert dataset.manifest.classes == ["car", "train"]
    assert len(dataset.index) == 27
    assert all((split == "val") == ("/valid/" in name) for name, split in splits(dataset).items())
    assert ("vehicles/test/unlabelled.jpg", "ignored", "outside the classes") in faults(dataset)


ROWS = [
    (i * 1.5, 1000 + i / 4, ("red", "blue", "")[i % 3], ("no", "yes")[i % 2]) for i in range(30)
]
CLEAN = "size,weight,colour,label\n" + "".join("{},{},{},{}\n".format(*row) for row in ROWS)
TABLES = {
    "clean.csv": CLEAN,
    "excel.csv": "\ufeffsep=;\r\nSurvey 2024;;;\r\n\r\n"
    + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").replace("label", "LABEL"),
    "grouped.csv": "size,weight,colour,label\n"
    + "".join('{},"{:,.2f}",{},{}\n'.format(*row) for row in ROWS),
    "indexed.tsv": "\tsize\tweight\tcolour\tlabel\n"
    + "".join("{}\t{}\t{}\t{}\t{}\n".format(i, *row) for i, row in enumerate(ROWS)),
    "headless.data": CLEAN.partition("\n")[2].rstrip(),
    "lines.jsonl": "\n\n".join(
        json.dumps(dict(zip(("size", "weight", "colour", "label"), row, strict=True)))
        for row in ROWS
    ),
}


def rows_of(dataset):
    columns = [
        dataset.index[record_keys.FEATURE + name].to_pylist() for name in dataset.manifest.columns
    ]
    return sorted(zip(*columns, labels(dataset).values(), strict=True))


@pytest.mark.parametrize("name", TABLES)
def test_features_as_people_save_them(tmp_path, name):
    assert rows_of(build(put(tmp_path / name, TABLES[name]), tmp_path / "out")) == ROWS


def test_features_zipped_with_their_labels(tmp_path):
    put(tmp_path / "source/X_train.txt", "".join(f"  {row[0]}   {row[1]}\n" for row in ROWS))
    put(tmp_path / "source/y_train.txt", "".join(f"{row[3]}\n" for row in ROWS))
    assert rows_of(build(tmp_path / "source", tmp_path / "out")) == [
        (a, b, d) for a, b, _, d in ROWS
    ]
    with pytest.raises(InputError, match="30 rows but .* 2 labels"):
        build(
            tmp_path / "source/X_train.txt",
            tmp_path / "short",
            labels_file=put(tmp_path / "short.txt", "a\nb\n"),
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a;label\n" + "".join(f"1,{i}00;x\n" for i in range(9)),
            "line .* decimal comma or a thousands",
        ),
        (CLEAN.replace("red", "rosé").encode("cp1252"), "line 2 is not UTF-8"),
        ("a,price\n" + "".join(f"1,{i}.5\n" for i in range(99)), '"price" has 99 different values'),
        (CLEAN.replace(",red,", ',"red,', 1), "quote"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_table_gets_a_message(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        build(put(tmp_path / "table.csv", text), tmp_path / "out")


def test_identity_and_time_from_columns(tmp_path):
    text = "Patient,seen,x,outcome\n" + "".join(
        f"{'pP'[i % 2]}{i // 4},2024/1/{1 + i // 4},{i},{i % 2}\n" for i in range(80)
    )
    dataset = build(
        put(tmp_path / "table.csv", text), tmp_path / "out", identity="patient", time="seen"
    )
    assert list(dataset.manifest.columns) == ["x"]
    by_x = dict(
        zip(dataset.index["feature/x"].to_pylist(), dataset.index["split"].to_pylist(), strict=True)
    )
    assert [by_x[i] for i in range(80)] == ["train"] * 64 + ["val"] * 8 + ["test"] * 8


def test_parquet_with_embedded_images(tmp_path):
    from PIL import Image

    cells = [{"bytes": encoded(Image.fromarray(digit), "png"), "path": None} for digit in DIGITS]
    pq.write_table(
        pa.table({"image": cells, "label": np.arange(30) % 3}),
        tmp_path / "d.parquet",
        row_group_size=7,
    )
    assert content(build(tmp_path / "d.parquet", tmp_path / "out")) == DIGIT_CONTENT


def test_idx(tmp_path):
    images = struct.pack(">4I", 0x803, 30, 6, 5) + DIGITS.tobytes()
    put(tmp_path / "source/t10k-images-idx3-ubyte.gz", gzip.compress(images))
    put(
        tmp_path / "source/t10k-labels.idx1-ubyte",
        struct.pack(">2I", 0x801, 30) + bytes([0, 1, 2] * 10),
    )
    assert content(build(tmp_path / "source", tmp_path / "out")) == DIGIT_CONTENT
    put(tmp_path / "source/t10k-images-idx3-ubyte.gz", gzip.compress(images[:-1]))
    with pytest.raises(InputError, match="header promises"):
        build(tmp_path / "source", tmp_path / "short")


def test_fixed_length_records_in_colour_planes(tmp_path):
    planes = np.random.default_rng(1).integers(0, 256, (30, 3, 4, 4), np.uint8)
    file = put(
        tmp_path / "data.bin",
        b"HEAD" + b"".join(bytes([i % 3]) + p.tobytes() for i, p in enumerate(planes)),
    )
    dataset = build(file, tmp_path / "out", header_bytes=4, record_bytes=49)
    assert content(dataset) == sorted(
        (p.transpose(1, 2, 0).tobytes(), str(i % 3)) for i, p in enumerate(planes)
    )
    with pytest.raises(InputError, match="whole records"):
        build(file, tmp_path / "wrong", record_bytes=49)


def write_records(path, examples, compression=""):
    def feature(values):
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        return tf.train.Feature(**{kind: {"value": values}})

    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for one in examples:
            writer.write(
                tf.train.Example(
                    features={"feature": {k: feature(v) for k, v in one.items()}}
                ).SerializeToString()
            )


def test_object_detection_records_gzipped(tmp_path):
    corners = {
        f"image/object/bbox/{k}": [v]
        for k, v in {"xmin": 0.25, "xmax": 0.5, "ymin": 0.5, "ymax": 1.0}.items()
    }
    examples = [
        {
            "image/encoded": [encoded(photo(i))],
            "image/filename": [b"%d.jpg" % i],
            "image/object/class/label": [2],
            **corners,
        }
        for i in range(5)
    ]
    write_records(tmp_path / "source/pets.record.gz", examples, "GZIP")
    put(tmp_path / "source/map.pbtxt", "item {\n id: 2\n name: 'dog'\n}\n")
    assert boxes(build(tmp_path / "source", tmp_path / "out")) == {
        str(i): [("dog", 24, 36, 48, 72)] for i in range(5)
    }


def test_records_with_an_absent_split_a_missing_shard_and_damage(tmp_path):
    examples = [
        {"image_raw": [d.tobytes()], "height": [6], "width": [5], "label": [i % 3]}
        for i, d in enumerate(DIGITS)
    ]
    write_records(file := tmp_path / "source/d-test.tfrecord-00000-of-00001", examples)
    put(
        tmp_path / "source/dataset_info.json",
        json.dumps({"splits": [{"name": "train"}, {"name": "test"}]}),
    )
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert content(dataset) == DIGIT_CONTENT
    assert '"train" that has no files' in dataset.manifest.notes[0]
    assert (
        content(build(tmp_path / "out", tmp_path / "resplit", split={"train": 0.5, "val": 0.5}))
        == DIGIT_CONTENT
    )

    put(file, file.read_bytes()[:-9])
    with pytest.raises(CheckError, match="cut short"):
        build(tmp_path / "source", tmp_path / "damaged")
    file.rename(tmp_path / "source/d-test.tfrecord-00000-of-00002")
    with pytest.raises(InputError, match="only 1 of 2 shards"):
        build(tmp_path / "source", tmp_path / "partial")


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
