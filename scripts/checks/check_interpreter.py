"""Run the same programs on ow.lite and on LiteRT's reference kernels. Needs ai-edge-litert.

    python scripts/checks/check_interpreter.py FILE...

The programs use the calls that LiteRT documents, in the order of its examples. Details and integer
results must be equal, and a call that LiteRT refuses must raise the same kind of exception.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert

import opweave as ow

# Sparse weights are made dense, and the axis of a single scale means nothing.
IGNORED = ("sparsity_parameters", "quantized_dimension")


def made_up(details, generator):
    shape, dtype = details["shape"], np.dtype(details["dtype"])
    if dtype.kind == "S":
        return np.full(shape, b"a", object)
    if dtype.kind == "f" or not details["quantization"][0]:
        return np.asarray(generator.random(shape) * 2).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def invoked(interpreter, generator):
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], made_up(details, generator))
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def raised(function, *arguments):
    try:
        function(*arguments)
    except (ValueError, RuntimeError) as error:
        return "ValueError" if isinstance(error, ValueError) else "RuntimeError"
    return None


def program(module, path):
    """Yield the name and the result of each step."""
    reference, generator = module.OpResolverType.BUILTIN_REF, np.random.default_rng(0)
    interpreter = module.Interpreter(
        model_content=path.read_bytes(), experimental_op_resolver_type=reference, num_threads=1
    )
    inputs = interpreter.get_input_details()
    yield "details", (inputs, interpreter.get_output_details(), interpreter.get_tensor_details())
    yield "signatures", (interpreter.get_signature_list(), interpreter.num_subgraphs())
    yield "invoke too early", raised(interpreter.invoke)
    interpreter.allocate_tensors()
    yield "two calls", [invoked(interpreter, generator) for _ in range(2)]
    interpreter.allocate_tensors()
    yield "a call after a needless allocation", invoked(interpreter, generator)
    interpreter.reset_all_variables()
    yield "a call after a reset", invoked(interpreter, generator)
    for name in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(name)
        details = runner.get_input_details()
        results = runner(**{key: made_up(each, generator) for key, each in details.items()})
        yield f"the signature {name}", (details, results, runner.get_output_details())
        del runner  # LiteRT takes it for a view of its memory.
    yield "an unknown signature", raised(interpreter.get_signature_runner, "absent")
    if not inputs or not all(each["shape"].size for each in inputs):  # A scalar has no view.
        return
    first, last = inputs[0]["index"], interpreter.get_output_details()[0]["index"]
    for details in inputs:
        interpreter.tensor(details["index"])()[...] = made_up(details, generator)
    interpreter.invoke()
    yield "views", interpreter.tensor(last)().copy()
    shape = inputs[0]["shape"]
    yield "a wrong type", raised(interpreter.set_tensor, first, np.zeros(shape, np.complex128))
    yield (
        "a wrong shape",
        raised(interpreter.set_tensor, first, np.zeros([*shape, 2], inputs[0]["dtype"])),
    )
    yield "a strict resize", raised(interpreter.resize_tensor_input, first, [*shape, 2], True)
    if all(each["shape_signature"][:1].tolist() == [-1] for each in inputs):
        for details in inputs:
            interpreter.resize_tensor_input(details["index"], [3, *details["shape"][1:]], True)
        yield "invoke after a resize", raised(interpreter.invoke)
        interpreter.allocate_tensors()
        yield "resized details", interpreter.get_input_details()
        yield "a resized call", (invoked(interpreter, generator), interpreter.get_output_details())


def compare(got, want, place):
    if isinstance(want, dict):
        np.testing.assert_equal(list(got), list(want), place)
        for key in want.keys() - IGNORED:
            compare(got[key], want[key], f"{place}, {key}")
    elif isinstance(want, list | tuple):
        np.testing.assert_equal(len(got), len(want), place)
        for number, pair in enumerate(zip(got, want, strict=True)):
            compare(*pair, f"{place}, {number}")
    elif isinstance(want, np.ndarray) and want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=place, strict=True)
    else:
        np.testing.assert_array_equal(got, want, place, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    warnings.simplefilter("ignore")
    failures = 0
    for path in parser.parse_args().files:
        try:
            steps = zip(program(ow.lite, path), program(litert, path), strict=True)
            for (name, got), (_, want) in steps:
                compare(got, want, name)
            print(f"ok   {path}", flush=True)
        except (AssertionError, ValueError, RuntimeError) as error:
            print(f"FAIL {path}: {type(error).__name__}: {str(error)[:600]}", flush=True)
            failures += 1
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
