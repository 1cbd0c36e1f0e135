"""The peers at writing: `python -m bench.writers PEER DOT_COUNT|VOC_FOLDER OUT`.

They write the keys that we write, and draw dots with our own renderer. None is asked to split,
shuffle, checksum, or wait for the disk.
"""

import functools
import io
import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import simplejpeg
from PIL import Image

from bench.inputs import CLASSES
from shardline.beam_jobs.sources.dots.source import Recipe
from shardline.config.spec import Dots

RECIPE = Recipe(Dots(), 0, ())
CORES = len(os.sched_getaffinity(0))
_PIECES = 16
Fields = dict[str, Any]


def _fields(
    number: int, name: str, size: tuple[int, int], boxes: np.ndarray, labels: list[int], names: Any
) -> Fields:
    corners = dict(
        zip(("ymin", "xmin", "ymax", "xmax"), (boxes / (size * 2)).T.tolist(), strict=True)
    )
    return {
        "image/source_id": str(number),
        "image/identity": str(number // 10),
        "image/filename": name,
        "image/metadata": "",
        "image/height": size[0],
        "image/width": size[1],
        "image/channels": 3,
        **{f"image/object/bbox/{corner}": values for corner, values in corners.items()},
        "image/object/class/label": [label + 1 for label in labels],
        "image/object/class/text": [names[label] for label in labels],
        "image/object/is_crowd": [0] * len(labels),
    }


def examples(source: str, decode: bool, piece: int = 0, pieces: int = 1) -> Iterator[Fields]:
    if source.isdigit():
        share = np.array_split(np.arange(int(source)), pieces)[piece]
        for numbers in np.array_split(share, len(share) // 100 + 1):
            corners, colours, _ = RECIPE.dots(numbers)
            boxes = np.concatenate([corners, corners + 5], axis=-1)
            for i, pixels, box, colour in zip(
                numbers.tolist(), RECIPE.render(numbers), boxes, colours.tolist(), strict=True
            ):
                fields = _fields(i, f"dots/{i}", (112, 112), box, colour, RECIPE.settings.colors)
                yield fields | {"image/format": "raw", "image/raw": pixels.tobytes()}
        return
    for file in sorted(os.listdir(f"{source}/labels"))[piece::pieces]:
        root = ElementTree.parse(f"{source}/labels/{file}")
        labels = [CLASSES.index(name.text) for name in root.iterfind("object/name")]
        boxes = [
            [float(box.findtext(c)) for c in ("ymin", "xmin", "ymax", "xmax")]
            for box in root.iter("bndbox")
        ]
        name = f"images/{CLASSES[labels[0]]}/{root.findtext('filename')}"
        content = Path(source, name).read_bytes()
        if decode:
            Image.open(io.BytesIO(content)).load()
        size = int(root.findtext("size/height")), int(root.findtext("size/width"))
        yield _fields(int(file[:-4]), name, size, np.array(boxes), labels, CLASSES) | {
            "image/format": "jpeg",
            "image/encoded": content,
        }


def _serialized(fields: Fields) -> bytes:
    import tensorflow as tf

    def feature(value: Any) -> Any:
        values = value if isinstance(value, list) else [value]
        if isinstance(values[0], int):
            return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
        if isinstance(values[0], float):
            return tf.train.Feature(float_list=tf.train.FloatList(value=values))
        return tf.train.Feature(
            bytes_list=tf.train.BytesList(
                value=[v.encode() if isinstance(v, str) else v for v in values]
            )
        )

    return tf.train.Example(
        features=tf.train.Features(feature={k: feature(v) for k, v in fields.items()})
    ).SerializeToString()


def loop(source: str, out: str, piece: int = 0, pieces: int = 1, decode: bool = True) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(f"{out}/{piece}.tfrecord") as writer:
        for fields in examples(source, decode, piece, pieces):
            writer.write(_serialized(fields))


def pool(source: str, out: str, decode: bool = True) -> None:
    import tensorflow  # noqa: F401  # Once, before the fork, which is the cheapest way.

    with multiprocessing.get_context("fork").Pool(CORES) as processes:
        processes.map(
            functools.partial(loop, source, out, pieces=_PIECES, decode=decode),
            range(_PIECES),
            chunksize=1,
        )


def beam_sink(source: str, out: str) -> None:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from bench import writers

    options = PipelineOptions([], direct_num_workers=CORES, direct_running_mode="multi_processing")
    with beam.Pipeline("FnApiRunner", options) as pipeline:
        pieces = pipeline | beam.Create(range(_PIECES))
        made = pieces | beam.FlatMap(
            functools.partial(writers.examples, source, True, pieces=_PIECES)
        )
        made | beam.Map(writers._serialized) | beam.io.WriteToTFRecord(f"{out}/all.tfrecord")


def _tfds(source: str, out: str, sharded: bool) -> None:
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    kinds = {str: np.str_, bytes: np.bytes_, int: np.int64, float: np.float32}

    def feature(value: Any) -> Any:
        if isinstance(value, list):
            return tfds.features.Tensor(shape=(None,), dtype=kinds[type(value[0])])
        return tfds.features.Tensor(shape=(), dtype=kinds[type(value)])

    features = tfds.features.FeaturesDict(
        {key: feature(value) for key, value in next(examples(source, False)).items()}
    )

    class Generated(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, manager: Any) -> Any:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Any:
            return enumerate(examples(source, True))

    class Sharded(tfds.core.dataset_builder.ShardBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        _info = Generated._info

        def _shard_iterators_per_split(self, manager: Any) -> Any:
            return {"train": [functools.partial(_keyed, source, piece) for piece in range(_PIECES)]}

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    (Sharded if sharded else Generated)(data_dir=out).download_and_prepare(download_config=config)


def _keyed(source: str, piece: int) -> Any:
    return enumerate(examples(source, True, piece, _PIECES))


def _decode(path: Path) -> None:
    simplejpeg.decode_jpeg(path.read_bytes(), "GRAY", min_height=1, min_width=1)


def decoding(source: str, out: str) -> None:
    with multiprocessing.get_context("fork").Pool(CORES) as processes:
        processes.map(_decode, Path(source).glob("images/*/*.jpg"), chunksize=500)


PEERS = {
    "decoding": decoding,
    "loop": loop,
    "pool": pool,
    "unchecked-loop": functools.partial(loop, decode=False),
    "unchecked-pool": functools.partial(pool, decode=False),
    "beam": beam_sink,
    "tfds-generator": functools.partial(_tfds, sharded=False),
    "tfds-shards": functools.partial(_tfds, sharded=True),
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
