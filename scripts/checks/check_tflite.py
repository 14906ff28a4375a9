"""Compare TFLite files with LiteRT's reference kernels on random inputs. Needs ai-edge-litert.

    python scripts/checks/check_tflite.py [--calls 100] [--backend native] FILE...

Integer outputs must be equal. State carries over from call to call on both sides.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import opweave as ow

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures"))
from tflite_cases.reference import Reference


def compare(path, calls, backend):
    """Return how the first output that differs does so, or None."""
    reference, model = Reference(path.read_bytes()), ow.load(path, backend=backend)
    rng = np.random.default_rng(0)
    for call in range(calls):
        inputs = reference.random_inputs(rng)
        results = model(inputs)
        for name, want in reference(inputs).items():
            got = np.asarray(results[name])
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                return f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
            wrong = ~np.isclose(got, want, 1e-4, 1e-4) if want.dtype.kind == "f" else got != want
            if wrong.any():
                gap = np.abs(got.astype(float) - want).max()
                return (
                    f"call {call}: {wrong.sum()} of {wrong.size} in {name} differ, by up to {gap:g}"
                )
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--backend", default="native")
    args = parser.parse_args()
    failures = 0
    for path in args.files:
        try:
            problem = compare(path, args.calls, args.backend)
        except (ow.OpweaveError, RuntimeError) as error:  # LiteRT raises the latter.
            problem = f"{type(error).__name__}: {error}"
        print(f"FAIL {path}: {problem}" if problem else f"ok   {path}", flush=True)
        failures += bool(problem)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
