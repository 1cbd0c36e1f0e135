"""Exporting a model as a SavedModel and a LiteRT file, and measuring both beside the original."""

import functools
import json
import os
import statistics
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import InputError
from shardline.fileformats import record_keys, records
from shardline.imaging import images
from shardline.loader.tensors import joined
from shardline.model.evaluation.scorer import Scorer
from shardline.model.evaluation.split_reader import SplitReader, explained
from shardline.model.networks.inputs import DTYPES
from shardline.model.serving import file_decoding, locations, saving
from shardline.model.serving.card import Card
from shardline.progress import Progress
from shardline.runtime import storage

# One example's inputs to its answers, each with a batch dimension of 1.
Serve = Callable[[Any], dict[str, Any]]

_CALIBRATION_EXAMPLES = 200


def export(file: str, dataset: str | None, out: str, spec: Spec, int8: bool) -> dict[str, Any]:
    """Writes `saved_model/` and `model.tflite` into `out`, and returns each format's figures."""
    core = saving.load_core(file)
    data = open_dataset(dataset) if dataset else locations.own_dataset(file)
    scorer = Scorer(file, data, spec.evaluate.split)
    card, split = scorer.card, scorer.split
    if int8 and card.design.columns:
        raise InputError("int8 is for image models; one for rows is small already. Leave it out.")
    calibration = SplitReader(data, "train", split.fold, card.design) if int8 else None
    with tempfile.TemporaryDirectory() as folder:
        saved, lite = f"{folder}/saved_model", f"{folder}/model.tflite"
        _write_saved_model(core, card, saved)
        _write_litert(core, card, lite, calibration)
        formats: dict[str, tuple[str, str, Serve]] = {
            "keras": (file, file, tf.function(_in_letterbox(core, card), autograph=False)),
            "saved_model": (saved, f"{out}/saved_model", _load_saved_model(saved)),
            "litert": (lite, f"{out}/model.tflite", _load_litert(lite, card)),
        }
        results, copies = {}, {}
        for name, (local, path, serve) in formats.items():
            files = storage.walk(local) or list(filter(None, [storage.stat(local)]))
            predicted, seconds = _measure(name, serve, split)
            scored = scorer.outcome(predicted, spec.evaluate.max_distance)
            results[name] = {
                "path": path,
                "bytes": sum(one.size for one in files),
                "latency_ms": 1000 * seconds,
                "examples": len(scored.rows),
                **scored.figures(),
            }
            for one in files if local != path else ():
                copies[one.path] = path + one.path[len(local) :]
        # The marker tells the next export that the files of an interrupted one are ours.
        storage.write(f"{out}/{locations.UNFINISHED_EXPORT}", "")
        storage.remove(f"{out}/export.json")
        for source, target in copies.items():
            storage.copy(source, target)
    storage.write(f"{out}/export.json", json.dumps(results, indent=1))
    storage.remove(f"{out}/{locations.UNFINISHED_EXPORT}")
    return results


def _named(answers: dict[str, Any], card: Card) -> dict[str, Any]:
    if (numbers := answers.get("classes")) is None:
        return answers
    numbers, names = tf.cast(numbers, tf.int32), ["", *card.design.classes]
    return answers | {"classes": numbers, "names": tf.gather(names, numbers + 1)}


def _in_letterbox(core: keras.Model, card: Card) -> Serve:
    return lambda inputs: _named(saving.answers(core, card, inputs), card)


def _signature(card: Card, batch: int | None) -> Any:
    """Columns have their own names in it where those are allowed, else they are numbered."""
    design, names = card.design, list(card.design.columns)
    if design.size:
        return tf.TensorSpec([batch, *design.size, design.channels], tf.uint8, "images")
    plain = all(name.isascii() and name.isidentifier() and name[0] != "_" for name in names)
    if not plain or len({name.lower() for name in names}) < len(names):
        names = [f"column_{i + 1}" for i in range(len(names))]
    columns = zip(design.columns.items(), names, strict=True)
    return {column: tf.TensorSpec([batch], DTYPES[kind], name) for (column, kind), name in columns}


def _archive(core: keras.Model, function: Callable[..., Any], signature: Any, path: str) -> None:
    archive = keras.export.ExportArchive()
    archive.track(core)
    archive.add_endpoint("serve", tf.autograph.experimental.do_not_convert(function), [signature])
    archive.write_out(path, verbose=False)


def _write_saved_model(core: keras.Model, card: Card, path: str) -> None:
    design = card.design
    if not (design.size and design.channels):
        _archive(core, _in_letterbox(core, card), _signature(card, None), path)
        return
    size, channels = design.size, design.channels

    def serve(files: tf.Tensor) -> dict[str, Any]:
        outputs = tf.TensorSpec([*size, channels], tf.uint8), tf.TensorSpec([2], tf.int32)
        decode = functools.partial(file_decoding.from_file, size=size, channels=channels)
        batch, sides = tf.map_fn(decode, files, fn_output_signature=outputs)
        sides = tf.cast(sides, tf.float32)
        return _named(saving.answers(core, card, batch, sides), card) | {"size": sides}

    _archive(core, serve, tf.TensorSpec([None], tf.string, "images"), path)


def _write_litert(
    core: keras.Model, card: Card, path: str, calibration: SplitReader | None
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _archive(core, _in_letterbox(core, card), _signature(card, 1), folder)
        converter = tf.lite.TFLiteConverter.from_saved_model(
            folder, signature_keys=["serving_default"]
        )
        content = converter.convert()
        if calibration:
            content = _quantised(converter, content, calibration)
    storage.write(path, content)
    # LiteRT's own convention for files that go with a model is a zip archive at its end.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "\n".join(card.design.classes) + "\n")


def _quantised(converter: Any, in_float: bytes, calibration: SplitReader) -> bytes:
    """Only the body: in 8 bits, peaks would tie and positions be off by whole pixels."""
    batches = calibration.loader(batch_size=1, cache="none").epochs().take(_CALIBRATION_EXAMPLES)
    samples = [{"images": batch["image"].numpy()} for batch in batches]
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: samples
    tensors = tf.lite.Interpreter(model_content=in_float).get_tensor_details()
    outside = [tensor["name"] for tensor in tensors if "/body" not in tensor["name"]]
    options = tf.lite.experimental.QuantizationDebugOptions(
        denylisted_nodes=outside, denylisted_ops=["RELU", "MINIMUM"]
    )
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_options=options)
    return debugger.get_nondebug_quantized_model()


def _load_saved_model(path: str) -> Serve:
    loaded = tf.saved_model.load(path)
    return lambda inputs: loaded.serve(inputs)  # `serve` alone would not keep its weights alive.


def _load_litert(path: str, card: Card) -> Serve:
    interpreter = tf.lite.Interpreter(path, num_threads=os.cpu_count())
    signature = interpreter.get_signature_runner()
    names = [spec.name for spec in tf.nest.flatten(_signature(card, 1))]

    def serve(inputs: Any) -> dict[str, Any]:
        given = zip(names, tf.nest.flatten(inputs), strict=True)
        return signature(**{name: values.numpy() for name, values in given})

    return serve


def _examples(name: str, split: SplitReader) -> Iterator[tuple[int, Any]]:
    """Each example's id and inputs. The SavedModel gets files, so its decoding is scored too."""
    if name == "saved_model" and split.design.size:
        for row in split.rows.to_pylist():
            encoded = records.parse(split.dataset.record(row)).get(record_keys.ENCODED)
            file = encoded or [images.encode(split.dataset.pixels(row), "png")]
            yield row["id"], tf.constant(file)
        return
    loader = split.loader(batch_size=1, shuffle=False, cache="none")
    for batch in loader.epochs():
        yield int(batch["id"][0]), split.inputs(batch)


def _measure(name: str, serve: Serve, split: SplitReader) -> tuple[dict[str, np.ndarray], float]:
    """The predictions for a split, and the median seconds for one example."""
    progress, results, seconds = Progress(f"Scoring {name}", len(split.rows)), [], []
    with explained(split.dataset):
        for identifier, inputs in _examples(name, split):
            start = time.perf_counter()
            answers = {key: np.asarray(v) for key, v in serve(inputs).items() if key != "names"}
            seconds.append(time.perf_counter() - start)
            results.append(answers | {"id": np.array([identifier])})
            progress.update(len(results))
    return split.aligned(joined(results)), statistics.median(seconds)
