"""Compare opweave with TensorFlow on Keras's applications and layers.

    python scripts/checks/check_keras.py export FOLDER [NAME ...]      (needs TensorFlow; slow)
    python scripts/checks/check_keras.py check FOLDER [NAME ...]

`export` skips the models that FOLDER already has. With KERAS_BACKEND=jax in the environment it
writes each as an XlaCallModule, but for the cases that Keras cannot export there.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import opweave as ow

BATCHES = 2, 5
# Of the largest expected value, since rounding in a deep model does not shrink with one element.
TOLERANCE = 1e-3


def export(folder, names):
    import keras_cases

    failed = 0
    for name in names or keras_cases.CASES:
        if not (folder / name / "io.npz").exists():
            try:
                keras_cases.export(name, folder / name, BATCHES)
            except Exception as error:
                print(f"{name}: TensorFlow cannot export it: {error}", flush=True)
                failed += 1
    return failed


def compare(model, arrays, batch):
    """Return the largest relative error, and the kernels that were not native."""
    inputs = {name: arrays[f"{batch}/in/{i}"] for i, name in enumerate(sorted(model.inputs))}
    errors = [0.0]
    for name, result in model(inputs).items():
        got, want = np.asarray(result), arrays[f"{batch}/out/{name}"]
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return np.inf, []
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        scale = np.abs(want[np.isfinite(want)]).max(initial=1e-30)
        errors.append(np.abs(got[~same] - want[~same]).max(initial=0) / scale)
    kernels = model.profile(inputs, seconds=0) if batch == BATCHES[-1] else []
    return np.max(errors), [kernel for kernel in kernels if not kernel.native]


def check(folder, names):
    failed = 0
    names = names or sorted(path.parent.name for path in folder.glob("*/io.npz"))
    for name in names:
        try:
            model = ow.load(folder / name / "saved_model")
            with np.load(folder / name / "io.npz") as arrays:
                results = [compare(model, arrays, batch) for batch in BATCHES]
        except ow.OpweaveError as fault:
            print(f"FAIL {name}: {fault}", flush=True)
            failed += 1
            continue
        error = np.max([error for error, _ in results])
        failed += not error <= TOLERANCE
        print(f"{'ok  ' if error <= TOLERANCE else 'FAIL'} {name}: error {error:.0e}", flush=True)
        on_host = {kernel.kind: kernel for _, kernels in results for kernel in kernels}
        if reason := on_host.pop("interpreted", None):
            print(f"       interpreted: {reason.result} {', '.join(reason.nodes)}")
        if on_host:
            print(f"       on the host: {', '.join(on_host)}")
    print(f"{len(names) - failed} passed, {failed} failed")
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["export", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    action = export if arguments.action == "export" else check
    sys.exit(1 if action(arguments.folder, arguments.names) else 0)
