"""Converting a SavedModel to an ONNX file, and running that file."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# ONNX Runtime reports to its makers unless this is set before it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_OPSET = 18


def write(saved_model: str, classes: Sequence[str], path: str) -> None:
    """Inputs and outputs keep their names. The class names go into the file's metadata."""
    import onnx
    from tf2onnx import tf_loader, tfonnx

    definition, inputs, outputs, tables, names = tf_loader.from_saved_model(
        saved_model,
        None,
        None,
        tag="serve",
        signatures=["serving_default"],
        return_initialized_tables=True,
        return_tensors_to_rename=True,
    )
    with tf.Graph().as_default() as frozen:
        tf.import_graph_def(definition, name="")
    del definition
    graph = tfonnx.process_tf_graph(
        frozen,
        opset=_OPSET,
        input_names=inputs,
        output_names=outputs,
        initialized_tables=tables,
        tensors_to_rename=names,
        custom_op_handlers={"Erfc": (_erfc, [])},
    )
    # tf2onnx's optimiser copies all weights dozens of times, for what runtimes do as they load.
    model = graph.make_model("Made by Shardline.")
    onnx.helper.set_model_props(model, {"classes": json.dumps(list(classes))})
    onnx.save(model, path)


def load(path: str) -> Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]:
    """A function from inputs to outputs, both by name."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        as_text = np.vectorize(bytes.decode, [object])
        given = {name: as_text(v) if v.dtype == object else v for name, v in inputs.items()}
        return dict(zip(names, session.run(names, given), strict=True))

    return run


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU uses erfc, which ONNX lacks. It is 1 - erf."""
    one = graph.make_const(f"{name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
