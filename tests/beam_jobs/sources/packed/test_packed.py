"""IDX files, fixed-length records and TFRecords."""

import gzip
import json
import struct

import numpy as np
import pytest
import tensorflow as tf
from digits import DIGIT_CONTENT, DIGITS, content
from listed import listed
from support import boxes, build, encoded, photo, put

from shardline.errors import CheckError, InputError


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
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[
            type(next(iter(values), 0.0))
        ]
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


def test_tfds_names_come_from_the_file_of_the_label_itself(tmp_path):
    example = {"image": [b"1"], "label": [1], "coarse_label": [0]}
    write_records(tmp_path / "cifar100-train.tfrecord", [example])
    put(tmp_path / "coarse_label.labels.txt", "fish\nfruit\n")
    put(tmp_path / "label.labels.txt", "apple\ntrout\n")
    assert list(listed(tmp_path).values()) == ["trout"]


def test_imagenet_records_are_classes_with_or_without_boxes(tmp_path):
    def example(synset, count):
        corners = {
            f"image/object/bbox/{k}": [0.5] * count for k in ("xmin", "ymin", "xmax", "ymax")
        }
        named = {"image/class/synset": [synset], "image/class/text": [b"crane"]}
        return {"image/encoded": [b"1"], "image/class/label": [7], **named, **corners}

    write_records(tmp_path / "train-00000-of-00001", [example(b"n01", 1), example(b"n02", 0)])
    assert list(listed(tmp_path).values()) == ["n01 crane", "n02 crane"]
