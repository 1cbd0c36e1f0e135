"""One contender at loading: `python -m bench.readers NAME DATASET EPOCHS`.

Each shuffles, and gives batches of 32 images with their labels.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import shardline
from bench import passes
from bench.passes import BATCH, CORES, SIDE

BUFFER = 2048
AUTO = tf.data.AUTOTUNE
_BOXES = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
_LABEL = "image/object/class/label"


def _records(dataset: Any) -> tf.data.Dataset:
    files = tf.data.Dataset.from_tensor_slices(
        [dataset.file(shard) for shard in dataset.shards(["train"])]
    )
    return files.shuffle(len(files)).interleave(
        tf.data.TFRecordDataset, num_parallel_calls=AUTO, deterministic=False
    )


def _small(image: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.image.resize_with_pad(image, SIDE, SIDE), tf.uint8)


def _parse(record: tf.Tensor, is_raw: bool) -> tuple[Any, Any]:
    one = tf.io.FixedLenFeature
    if is_raw:
        parsed = tf.io.parse_single_example(
            record,
            {"image/raw": one([], tf.string), _LABEL: one([1], tf.int64)}
            | {key: one([1], tf.float32) for key in _BOXES},
        )
        image = tf.reshape(tf.io.decode_raw(parsed["image/raw"], tf.uint8), [112, 112, 3])
        return image, {
            "boxes": tf.stack([parsed[key] for key in _BOXES], -1),
            "classes": parsed[_LABEL] - 1,
        }
    parsed = tf.io.parse_single_example(
        record, {"image/encoded": one([], tf.string), "image/class/label": one([], tf.int64)}
    )
    return _small(tf.io.decode_jpeg(parsed["image/encoded"], 3)), parsed["image/class/label"]


def _finish(examples: tf.data.Dataset, cached: bool) -> tf.data.Dataset:
    return (examples.cache() if cached else examples).shuffle(BUFFER).batch(BATCH).prefetch(AUTO)


def per_example(dataset: Any, is_raw: bool, cached: bool) -> Any:
    return _finish(_records(dataset).map(lambda record: _parse(record, is_raw), AUTO), cached)


def with_tfds(dataset: Any, is_raw: bool, cached: bool) -> Any:
    def pair(example: Any) -> Any:
        if is_raw:
            return example["image/raw"], {
                "boxes": tf.stack([example[key] for key in _BOXES], -1),
                "classes": example[_LABEL] - 1,
            }
        return _small(example["image/encoded"]), example["image/class/label"]

    config = tfds.ReadConfig(try_autocache=not is_raw)
    examples = tfds.builder_from_directory(dataset.path).as_dataset(
        split="train", shuffle_files=True, read_config=config
    )
    return _finish(examples.map(pair, AUTO), cached)


def with_grain(dataset: Any, is_raw: bool, cached: bool) -> Any:
    import io

    from PIL import Image, ImageOps

    def parse(record: bytes) -> Any:
        found = tf.train.Example.FromString(record).features.feature
        if is_raw:
            image = np.frombuffer(found["image/raw"].bytes_list.value[0], np.uint8).reshape(
                112, 112, 3
            )
            boxes = np.float32([found[key].float_list.value for key in _BOXES]).T
            return image, {"boxes": boxes, "classes": np.array(found[_LABEL].int64_list.value) - 1}
        image = Image.open(io.BytesIO(found["image/encoded"].bytes_list.value[0]))
        return np.asarray(ImageOps.pad(image, (SIDE, SIDE), Image.Resampling.BILINEAR)), found[
            "image/class/label"
        ].int64_list.value[0]

    files = grain.MapDataset.source(
        [dataset.file(shard) for shard in dataset.shards(["train"])]
    ).shuffle(0)
    parsed = files.map(lambda path: grain.experimental.TFRecordIterDataset(path).map(parse))
    mixed = grain.experimental.InterleaveIterDataset(parsed, cycle_length=2 * CORES)
    return grain.experimental.WindowShuffleIterDataset(mixed, window_size=BUFFER, seed=0).batch(
        BATCH
    )


def from_directory(dataset: Any, is_raw: bool, cached: bool) -> Any:
    folder = dataset.manifest.spec["data"]["source"]
    batches = keras.utils.image_dataset_from_directory(
        folder, image_size=(SIDE, SIDE), pad_to_aspect_ratio=True, verbose=False
    )
    return batches.cache().prefetch(AUTO) if cached else batches


def unparsed(dataset: Any, is_raw: bool, cached: bool) -> Any:
    """Reading and checksumming alone: no shuffle, and no thread between a record and its batch."""
    files = [dataset.file(shard) for shard in dataset.shards(["train"])]
    options = tf.data.Options()
    options.autotune.enabled = False
    batches = tf.data.Dataset.from_tensor_slices(files).interleave(
        lambda file: tf.data.TFRecordDataset(file).batch(BATCH), CORES, num_parallel_calls=CORES
    )
    return batches.map(lambda records: (tf.size(records), None)).with_options(options)


def files(dataset: Any, is_raw: bool, cached: bool) -> Any:
    """Reading alone, in long pieces, with a thread for each core."""

    def read(shard: Any) -> tuple[None, None]:
        with open(dataset.file(shard), "rb", buffering=0) as stream:
            piece = bytearray(4 << 20)
            while stream.readinto(piece):
                pass
        return None, None

    return ThreadPoolExecutor(CORES).map(read, dataset.shards(["train"]))


def shardline_load(dataset: Any, is_raw: bool, cached: bool) -> Any:
    return shardline.load(dataset, image_size=None if is_raw else SIDE)


def hold_the_gil(image: np.ndarray, label: Any) -> tuple[np.ndarray, Any]:
    """About two milliseconds of pure Python."""
    return image + np.uint8(sum(i * i for i in range(40_000)) % 2), label


def py_function(dataset: Any, is_raw: bool, cached: bool) -> Any:
    def apply(image: tf.Tensor, label: Any) -> Any:
        return tf.py_function(lambda x: hold_the_gil(x.numpy(), None)[0], [image], tf.uint8), label

    return _finish(_records(dataset).map(lambda record: apply(*_parse(record, True)), AUTO), False)


def py_dataset(dataset: Any, is_raw: bool, cached: bool) -> Any:
    from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

    rows = dataset.read_index(splits=["train"]).to_pylist()

    class Batches(keras.utils.PyDataset):
        def __len__(self) -> int:
            return -(-len(rows) // BATCH)

        def __getitem__(self, number: int) -> Any:
            own = rows[number * BATCH : (number + 1) * BATCH]
            images = [hold_the_gil(np.asarray(dataset.pixels(row)), None)[0] for row in own]
            return np.stack(images), {"classes": np.array([row["classes"] for row in own])}

    class Epochs:
        """What `fit` does with a PyDataset."""

        adapter = PyDatasetAdapter(Batches(workers=CORES, use_multiprocessing=True), shuffle=True)

        def __iter__(self) -> Any:
            self.adapter.on_epoch_begin()
            yield from self.adapter.get_numpy_iterator()
            self.adapter.on_epoch_end()

    return Epochs()


def shardline_transform(dataset: Any, is_raw: bool, cached: bool) -> Any:
    return shardline.load(dataset, transform=hold_the_gil)


if __name__ == "__main__":
    contender, path, epochs = sys.argv[1:]
    name, *flags = contender.split("+")
    # Imports are not part of the time.
    if "tfds" in name:
        import tensorflow_datasets as tfds

        tfds.core.utils.gcs_utils._is_gcs_disabled = True
    if "grain" in name:
        import grain
    opened, _ = shardline.open(path), shardline.load
    passes.time_them(
        lambda: globals()[name](opened, opened.manifest.generated, "cache" in flags),
        lambda batch: batch[1]["classes"] if isinstance(batch[1], dict) else batch[1],
        int(epochs),
        None if name in ("unparsed", "files") else opened.manifest.splits["train"].classes,
        [Path(opened.file(shard)) for shard in opened.shards(["train"])],
        is_cold="cold" in flags,
    )
