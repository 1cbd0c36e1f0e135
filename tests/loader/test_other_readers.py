import tensorflow as tf
from support import build, class_folders, put


def test_tensorflows_own_reader_parses_every_record_with_the_detection_keys(mixed_sizes):
    features = {
        **{
            f"image/{k}": tf.io.FixedLenFeature([], tf.string)
            for k in ("encoded", "format", "filename", "source_id")
        },
        **{f"image/{k}": tf.io.FixedLenFeature([], tf.int64) for k in ("height", "width")},
        **{
            f"image/object/bbox/{k}": tf.io.VarLenFeature(tf.float32)
            for k in ("xmin", "xmax", "ymin", "ymax")
        },
        "image/object/class/label": tf.io.VarLenFeature(tf.int64),
        "image/object/class/text": tf.io.VarLenFeature(tf.string),
    }
    files = [mixed_sizes.file(shard) for shard in mixed_sizes.shards()]
    for record, row in zip(
        tf.data.TFRecordDataset(files), mixed_sizes.index.to_pylist(), strict=True
    ):
        parsed = tf.io.parse_single_example(record, features)
        assert tf.io.decode_image(parsed["image/encoded"]).shape[:2] == (
            row["height"],
            row["width"],
        )
        assert int(parsed["image/source_id"].numpy()) == row["id"]
        assert parsed["image/object/class/label"].values.numpy().tolist() == [1]
        assert parsed["image/object/bbox/xmin"].values.numpy().tolist() == row["boxes"][1:2]


def test_tfds_reads_each_task(dots, mixed_sizes, tmp_path):
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    table = build(
        put(tmp_path / "t.csv", "x,y,label\n" + "".join(f"{i},u,{i % 2}\n" for i in range(40))),
        tmp_path / "table",
    )
    classes = build(class_folders(tmp_path / "source"), tmp_path / "classes")
    for dataset, key in (
        (dots, "image/raw"),
        (mixed_sizes, "image/encoded"),
        (classes, "image/encoded"),
        (table, "feature/x"),
    ):
        examples = list(
            tfds.builder_from_directory(dataset.path).as_dataset(split="train").as_numpy_iterator()
        )
        rows = {row["id"]: row for row in dataset.read_index(splits=["train"]).to_pylist()}
        assert len(examples) == len(rows)
        row = rows[int(examples[0].get("image/source_id") or examples[0]["id"])]
        assert examples[0][key].shape == (
            (row["height"], row["width"], 3) if "height" in row else ()
        )
    assert tfds.builder_from_directory(classes.path).info.features["image/class/label"].names == [
        "cat",
        "dog",
    ]
