"""Graphs that a `Builder` made, as messages."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opweave.formats import protos
from opweave.formats.graph import Endpoint, Function, Node, Shape
from opweave.formats.tensors import encode_shape, encode_type
from opweave.frontends.tensorflow.export.attributes import encode_attribute
from opweave.frontends.tensorflow.export.builder import Builder, Output, schema_of

# The GraphDef version of TensorFlow 2.5, whose conventions these graphs follow.
_PRODUCER = 716
SERVING_DEFAULT = "serving_default"


def encode_graph(builder: Builder) -> Any:
    proto = protos.GraphDef(versions={"producer": _PRODUCER})
    _add_nodes(proto.node, builder.nodes.values(), tensor_name)
    for function in builder.functions.values():
        _encode_function(proto.library.function.add(), function)
    return proto


def tensor_name(endpoint: Endpoint) -> str:
    return f"{endpoint.node}:{endpoint.index}"


def tensor_info(output: Output, shape: Shape) -> Any:
    dtype = encode_type(output.dtype)
    return protos.TensorInfo(name=output.name, dtype=dtype, tensor_shape=encode_shape(shape))


def encode_signature(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    method = "tensorflow/serving/predict"
    return protos.SignatureDef(inputs=inputs, outputs=outputs, method_name=method)


def encode_saved_model(graph: Any, signature: Any) -> Any:
    """Return a SavedModel without an object graph, which every TensorFlow release loads."""
    model = protos.SavedModel(saved_model_schema_version=1)
    meta = model.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    meta.graph_def.CopyFrom(graph)
    meta.signature_def[SERVING_DEFAULT].CopyFrom(signature)
    return model


def _add_nodes(target: Any, nodes: Iterable[Node], name_of: Callable[[Endpoint], str]) -> None:
    for node in nodes:
        inputs = [*map(name_of, node.inputs), *(f"^{name}" for name in node.controls)]
        proto = target.add(name=node.name, op=node.op, input=inputs)
        kinds = schema_of(node.op).kinds
        for key, value in node.attrs.items():
            proto.attr[key].CopyFrom(encode_attribute(kinds[key], value))


def _encode_function(proto: Any, function: Function) -> None:
    results = {
        name: schema_of(node.op).results(node.attrs) for name, node in function.nodes.items()
    }

    def name_of(endpoint: Endpoint) -> str:
        if endpoint.node not in results:
            return endpoint.node
        output, index, _ = results[endpoint.node][endpoint.index]
        return f"{endpoint.node}:{output}:{index}"

    signature = proto.signature
    # To call a pure function stateful only keeps TensorFlow from merging or dropping calls of it.
    signature.name, signature.is_stateful = function.name, True
    for name, type in zip(function.args, function.arg_types, strict=True):
        signature.input_arg.add(name=name, type=encode_type(type))
    _add_nodes(proto.node_def, function.nodes.values(), name_of)
    for index, (result, type) in enumerate(
        zip(function.results, function.result_types, strict=True)
    ):
        name = function.result_names[index] if function.result_names else f"output_{index}"
        signature.output_arg.add(name=name, type=encode_type(type))
        proto.ret[name] = name_of(result)
    for name in function.control_results:
        signature.control_output.append(name)
        proto.control_ret[name] = name
