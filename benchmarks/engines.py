"""How each engine loads a TensorFlow model and calls it. Each returns a function of no arguments.

ONNX Runtime and LiteRT need a converted copy, and opweave_compiled a compiled one. `convert` makes
those beforehand, untimed.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass
class Case:
    model: Path
    signature: str
    inputs: dict
    outputs: list
    threads: int
    scratch: Path


def _load_options(case):
    if case.model.is_dir():
        return {"signature": case.signature}
    is_graph = case.model.suffix in (".pb", ".pbtxt")
    return {"inputs": list(case.inputs), "outputs": case.outputs} if is_graph else {}


def opweave(case):
    import opweave as ow

    model = ow.load(case.model, **_load_options(case))
    return lambda: [np.asarray(result) for result in model(case.inputs).values()]


def opweave_compiled(case):
    import opweave as ow

    model = ow.load_compiled(case.scratch / "model.opweave")
    return lambda: [np.asarray(result) for result in model(case.inputs).values()]


def tensorflow(case):
    import tensorflow.compat.v1 as tf

    config = tf.ConfigProto(
        intra_op_parallelism_threads=case.threads, inter_op_parallelism_threads=1
    )
    session, feeds, fetches = tf.Session(graph=tf.Graph(), config=config), case.inputs, case.outputs
    with session.graph.as_default():
        if case.model.is_dir():
            graph = tf.saved_model.load(session, ["serve"], str(case.model))
            signature = graph.signature_def[case.signature]
            feeds = {signature.inputs[name].name: array for name, array in feeds.items()}
            fetches = [signature.outputs[name].name for name in fetches]
        else:
            tf.import_graph_def(tf.GraphDef.FromString(case.model.read_bytes()), name="")
    call, arrays = session.make_callable(fetches, list(feeds)), list(feeds.values())
    return lambda: call(*arrays)


def onnxruntime(case):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = case.threads
    session = ort.InferenceSession(case.scratch / "model.onnx", options)
    return lambda: session.run(case.outputs, case.inputs)


def openvino(case):
    import openvino as ov

    core = ov.Core()
    model = core.read_model(case.model)
    model.reshape({name: list(array.shape) for name, array in case.inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": case.threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(case.inputs, share_inputs=True).values())


def litert(case):
    from ai_edge_litert.interpreter import Interpreter

    path = case.model if case.model.suffix == ".tflite" else case.scratch / "model.tflite"
    interpreter = Interpreter(str(path), num_threads=case.threads)
    indices = [details["index"] for details in interpreter.get_input_details()]
    feeds = list(zip(indices, case.inputs.values(), strict=True))
    for index, array in feeds:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def call():
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


ENGINES = {
    engine.__name__: engine
    for engine in (opweave, opweave_compiled, tensorflow, onnxruntime, openvino, litert)
}

_TO_TFLITE = """
import pathlib, sys, tensorflow as tf
converter = tf.lite.TFLiteConverter.from_saved_model(sys.argv[1], [sys.argv[2]])
pathlib.Path(sys.argv[3]).write_bytes(converter.convert())
"""
_COMPILE = """
import json, sys, opweave as ow
ow.compile(ow.load(sys.argv[1], **json.loads(sys.argv[2])), sys.argv[3])
"""


def convert(case, engine):
    """Write the copy that an engine needs. If its converter fails, so will the engine."""
    model, signature = case.model, case.signature
    if engine == "opweave_compiled":  # Always afresh, since opweave itself may have changed.
        arguments = [model, json.dumps(_load_options(case)), case.scratch / "model.opweave"]
        subprocess.run([sys.executable, "-c", _COMPILE, *arguments], check=True)
    commands = {
        "litert": ["-c", _TO_TFLITE, model, signature, case.scratch / "model.tflite"],
        "onnxruntime": [
            *("-m", "tf2onnx.convert", "--saved-model", model, "--signature_def", signature),
            *("--opset", "17", "--output", case.scratch / "model.onnx"),
        ],
    }
    tried = case.scratch / f"{engine}.tried"
    if engine in commands and model.is_dir() and not tried.exists():
        subprocess.run([sys.executable, *commands[engine]], capture_output=True, check=False)
        tried.touch()
