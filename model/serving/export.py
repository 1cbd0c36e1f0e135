"""Exporting a model as SavedModel, LiteRT and ONNX, and measuring each beside the original."""

import functools
import json
import os
import tempfile
import zipfile
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import InputError
from shardline.loader.tensors import joined
from shardline.model.evaluation.scorer import Scorer
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.networks.inputs import DTYPES
from shardline.model.serving import file_decoding, locations, measuring, onnx_file, saving
from shardline.model.serving.card import Card
from shardline.model.serving.measuring import Format, Serve
from shardline.model.training.hardware.kernels import layers_of
from shardline.progress import log
from shardline.runtime import storage

_CALIBRATION_EXAMPLES = 200


def export(file: str, dataset: str | None, out: str, spec: Spec, int8: bool) -> dict[str, Any]:
    """Writes `saved_model/`, `model.tflite` and `model.onnx` into `out`. Returns their figures."""
    core = saving.load_core(file)
    data = open_dataset(dataset) if dataset else locations.own_dataset(file)
    scorer = Scorer(file, data, spec.evaluate.split)
    card, split = scorer.card, scorer.split
    if int8 and card.design.columns:
        raise InputError("int8 is for image models; one for rows is small already. Leave it out.")
    calibration = SplitReader(data, "train", split.fold, card.design) if int8 else None
    with tempfile.TemporaryDirectory() as folder:
        formats = {"keras": Format(file, _keras(core, card))}
        formats["saved_model"] = _saved_model(core, card, f"{folder}/saved_model")
        formats["litert"] = _litert(core, card, f"{folder}/model.tflite", calibration)
        if as_onnx := _onnx(core, card, f"{folder}/model.onnx"):
            formats["onnx"] = as_onnx
        results, copies = {}, {}
        for name, (predicted, seconds) in measuring.measure(formats, split).items():
            local = formats[name].path
            path = local if local == file else out + local.removeprefix(folder)
            files = storage.walk(local) or list(filter(None, [storage.stat(local)]))
            scored = scorer.outcome(predicted, spec.evaluate.max_distance)
            results[name] = {
                "path": path,
                "bytes": sum(one.size for one in files),
                "latency_ms": 1000 * seconds,
                **scored.summary(),
            }
            for one in files if local != path else ():
                copies[one.path] = path + one.path[len(local) :]
        # The marker tells the next export that the files of an interrupted one are ours.
        storage.write(f"{out}/{locations.UNFINISHED_EXPORT}", "")
        storage.remove(f"{out}/export.json")
        storage.remove(f"{out}/model.onnx")  # An earlier model's, if this one has none.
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


def _keras(core: keras.Model, card: Card) -> Serve:
    signature = [_signature(card, None)]
    return tf.function(_in_letterbox(core, card), input_signature=signature, autograph=False)


def _saved_model(core: keras.Model, card: Card, path: str) -> Format:
    design = card.design
    if not (design.size and design.channels):
        _archive(core, _in_letterbox(core, card), _signature(card, None), path)
        return Format(path, _load_saved_model(path))
    size, channels = design.size, design.channels

    def serve(files: tf.Tensor) -> dict[str, Any]:
        outputs = tf.TensorSpec([*size, channels], tf.uint8), tf.TensorSpec([2], tf.int32)
        decode = functools.partial(file_decoding.from_file, size=size, channels=channels)
        batch, sides = tf.map_fn(decode, files, fn_output_signature=outputs)
        sides = tf.cast(sides, tf.float32)
        return _named(saving.answers(core, card, batch, sides), card) | {"size": sides}

    _archive(core, serve, tf.TensorSpec([None], tf.string, "images"), path)
    return Format(path, _load_saved_model(path), takes_files=True)


def _litert(core: keras.Model, card: Card, path: str, calibration: SplitReader | None) -> Format:
    with tempfile.TemporaryDirectory() as folder:
        _archive(core, _in_letterbox(core, card), _signature(card, 1), folder)
        converter = tf.lite.TFLiteConverter.from_saved_model(
            folder, signature_keys=["serving_default"]
        )
        # A transformer's activations have outliers that no fixed 8-bit range holds. Without
        # calibration, only the weights are quantised for good.
        is_transformer = any(
            isinstance(x, keras.layers.LayerNormalization) for x in layers_of(core)
        )
        if calibration and is_transformer:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        content = converter.convert()
        if calibration and not is_transformer:
            content = _quantised(converter, content, calibration)
    storage.write(path, content)
    # LiteRT's own convention for files that go with a model is a zip archive at its end.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "\n".join(card.design.classes) + "\n")
    return Format(path, _load_litert(path, card))


def _onnx(core: keras.Model, card: Card, path: str) -> Format | None:
    """None for a user's network with a step that ONNX lacks. The other formats are still made."""
    with tempfile.TemporaryDirectory() as folder:
        _archive(core, lambda x: saving.answers(core, card, x), _signature(card, None), folder)
        try:
            onnx_file.write(folder, card.design.classes, path)
            run = onnx_file.load(path)
        except Exception as error:  # Neither library has a class of its own for all its errors.
            log.warning("Left out ONNX, which cannot hold this network: %.300s", error)
            return None
    named = _by_name(card)
    return Format(path, lambda inputs: run(named(inputs)))


def _by_name(card: Card) -> Callable[[Any], dict[str, Any]]:
    """From a batch of inputs to arrays under their names in the signature."""
    names = [spec.name for spec in tf.nest.flatten(_signature(card, 1))]
    return lambda batch: {n: v.numpy() for n, v in zip(names, tf.nest.flatten(batch), strict=True)}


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
    run, named = interpreter.get_signature_runner(), _by_name(card)

    def serve(inputs: Any) -> dict[str, Any]:
        given = named(inputs)
        examples = zip(*(values[:, None] for values in given.values()), strict=True)
        return joined(run(**dict(zip(given, one, strict=True))) for one in examples)

    return serve
