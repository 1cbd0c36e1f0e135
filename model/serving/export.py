"""Exporting a model as a SavedModel and a LiteRT file, and measuring both beside the original."""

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
from shardline.model.evaluation import evaluator
from shardline.model.evaluation.inference import Split, explained
from shardline.model.serving import card as cards
from shardline.model.serving import file_decoding, locations, saving
from shardline.model.serving.card import Card
from shardline.progress import Progress
from shardline.runtime import storage

# One example's inputs to its answers, each with a batch dimension of 1.
Runner = Callable[[Any], dict[str, Any]]

_CALIBRATION_EXAMPLES = 200


def export(file: str, dataset: str | None, out: str, spec: Spec, int8: bool) -> dict[str, Any]:
    """Writes `saved_model/` and `model.tflite` into `out`, and returns each format's figures."""
    card, core = cards.read_card(file), saving.load_core(file)
    data = open_dataset(dataset) if dataset else locations.own_dataset(file)
    split = evaluator.split_for(card, data, spec.evaluate.split)
    unseen = evaluator.unseen_rows(file, split)
    if int8 and card.design.columns:
        raise InputError(
            "int8 is for image models; one for table rows is already small. Leave it out."
        )
    with tempfile.TemporaryDirectory() as folder:
        saved, lite = f"{folder}/saved_model", f"{folder}/model.tflite"
        _write_saved_model(core, card, saved)
        _write_litert(core, card, lite, evaluator.split_for(card, data, "train") if int8 else None)
        formats: dict[str, tuple[str, str, Runner]] = {
            "keras": (file, file, tf.function(_in_letterbox(core, card), autograph=False)),
            "saved_model": (saved, f"{out}/saved_model", _saved_model_runner(saved)),
            "litert": (lite, f"{out}/model.tflite", _litert_runner(lite, card)),
        }
        results, copies = {}, {}
        for name, (local, path, runner) in formats.items():
            files = storage.walk(local) or list(filter(None, [storage.stat(local)]))
            predicted, seconds = _measure(name, runner, split)
            scored = evaluator.outcome_of(
                card, split, predicted, unseen, spec.evaluate.max_distance or card.max_distance
            )
            size = sum(one.size for one in files)
            results[name] = {
                "path": path,
                "bytes": size,
                "latency_ms": 1000 * seconds,
                "examples": int(unseen.sum()),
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
    classes = tf.cast(answers["classes"], tf.int32)
    return answers | {
        "classes": classes,
        "names": tf.gather(["", *card.design.classes], classes + 1),
    }


def _in_letterbox(core: keras.Model, card: Card) -> Runner:
    return lambda inputs: _named(
        saving.answers(core(inputs, training=False), card.design, card.min_confidence, None), card
    )


def _signature(card: Card, batch: int | None) -> Any:
    design, kinds = card.design, {"number": tf.float32, "text": tf.string}
    if design.size:
        return tf.TensorSpec([batch, *design.size, design.channels], tf.uint8, "images")
    return {
        name: tf.TensorSpec([batch], kinds[kind], key)
        for (name, kind), key in zip(design.columns.items(), _keys(card), strict=True)
    }


def _keys(card: Card) -> list[str]:
    """A signature's names for the columns: their own where that is allowed, else by position."""
    names = list(card.design.columns)
    plain = all(name.isascii() and name.isidentifier() and name[0] != "_" for name in names)
    return (
        names
        if plain and len({name.lower() for name in names}) == len(names)
        else [f"column_{i + 1}" for i in range(len(names))]
    )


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
        batch, sides = tf.map_fn(
            lambda one: file_decoding.from_file(one, size, channels),
            files,
            fn_output_signature=outputs,
        )
        sides = tf.cast(sides, tf.float32)
        answers = saving.answers(
            core(batch, training=False), design, card.min_confidence, (sides[:, :1], sides[:, 1:])
        )
        return _named(answers, card) | {"size": sides}

    _archive(core, serve, tf.TensorSpec([None], tf.string, "images"), path)


def _write_litert(core: keras.Model, card: Card, path: str, calibration: Split | None) -> None:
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


def _quantised(converter: Any, in_float: bytes, calibration: Split) -> bytes:
    """Only the body: in 8 bits, peaks would tie and positions be off by whole pixels."""
    batches = calibration.loader(batch_size=1, cache="none").epochs().take(_CALIBRATION_EXAMPLES)
    samples = [{"images": batch["image"].numpy()} for batch in batches]
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: samples
    names = (
        one["name"] for one in tf.lite.Interpreter(model_content=in_float).get_tensor_details()
    )
    outside = [name for name in names if "/body" not in name]
    options = tf.lite.experimental.QuantizationDebugOptions(
        denylisted_nodes=outside, denylisted_ops=["RELU", "MINIMUM"]
    )
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_options=options)
    return debugger.get_nondebug_quantized_model()


def _saved_model_runner(path: str) -> Runner:
    loaded = tf.saved_model.load(path)
    return lambda inputs: loaded.serve(inputs)  # `serve` alone would not keep its weights alive.


def _litert_runner(path: str, card: Card) -> Runner:
    interpreter = tf.lite.Interpreter(path, num_threads=os.cpu_count())
    signature = interpreter.get_signature_runner()

    def run(inputs: Any) -> dict[str, Any]:
        if card.design.size:
            return signature(images=inputs.numpy())
        return signature(
            **{
                key: inputs[name].numpy()
                for key, name in zip(_keys(card), card.design.columns, strict=True)
            }
        )

    return run


def _examples(name: str, split: Split) -> Iterator[tuple[int, Any]]:
    """Each example's id and inputs. The SavedModel gets files, so its decoding is scored too."""
    if name == "saved_model" and split.design.size:
        for row in split.rows.to_pylist():
            encoded = records.parse(split.dataset.record(row)).get(record_keys.ENCODED)
            yield (
                row["id"],
                tf.constant(encoded or [images.encode(split.dataset.pixels(row), "png")]),
            )
        return
    loader = split.loader(batch_size=1, shuffle=False, cache="none")
    for batch in loader.epochs():
        yield int(batch["id"][0]), split.inputs(batch)


def _measure(name: str, runner: Runner, split: Split) -> tuple[dict[str, np.ndarray], float]:
    """The predictions for a split, and the median seconds for one example."""
    progress, results, seconds = Progress(f"Scoring {name}", len(split.rows)), [], []
    with explained(split.dataset):
        for identifier, inputs in _examples(name, split):
            start = time.perf_counter()
            answers = {
                key: np.asarray(values) for key, values in runner(inputs).items() if key != "names"
            }
            seconds.append(time.perf_counter() - start)
            results.append(answers | {"id": np.array([identifier])})
            progress.update(len(results))
    joined = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)
    if (sides := joined.pop("size", None)) is not None and "boxes" in joined:
        joined["boxes"] /= np.tile(sides, 2)[:, None]
    return split.aligned(joined, letterboxed=sides is None), statistics.median(seconds)
