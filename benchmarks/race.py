"""Race opweave against other engines on your own model, and print a row of a Markdown table.

    python benchmarks/race.py MODEL INPUTS.npz [--engines opweave,tensorflow] [--threads 2]
    python benchmarks/race.py MODEL INPUTS.npz --first --engines opweave_compiled,litert

Engines take turns, each in a process of its own. A figure is the lowest, over the rounds, of the
median warm call in milliseconds, or with --first of the time from the engine's import to its first
result. An engine counts only if its results agree with opweave's.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import ENGINES, Case, convert


class Entry(NamedTuple):
    """A model to race. `copies` is a folder for its converted forms."""

    model: Path
    inputs: Path
    signature: str
    outputs: list
    threads: int
    copies: Path

    def case(self):
        with np.load(self.inputs) as stored:
            inputs = {k: x.astype(object) if x.dtype.kind == "S" else x for k, x in stored.items()}
        ends = self.signature, inputs, self.outputs
        return Case(Path(self.model), *ends, self.threads, Path(self.copies))


def measure(engine, case, seconds, results_path):
    start = time.perf_counter()
    call = ENGINES[engine](case)
    results = call()
    first, times = time.perf_counter() - start, []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    numbers = [np.ravel(result) for result in results if np.asarray(result).dtype.kind != "O"]
    np.save(results_path, np.sort(np.concatenate(numbers).astype(float)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"warm": statistics.median(times) * 1e3, "first": first * 1e3, "peak": peak}


def race(entry, engines, rounds, kind, tolerance=1e-3):
    """Return the best time of this kind for each engine that runs and agrees with the first."""
    entry.copies.mkdir(exist_ok=True)
    for engine in engines:
        convert(entry.case(), engine)
    runs = {engine: [] for engine in engines}
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"OPWEAVE_THREADS": str(entry.threads), "OPWEAVE_CACHE_DIR": f"{scratch}/cache"}
        results = {engine: Path(scratch, f"{engine}.npy") for engine in engines}
        for round in range(rounds):
            for engine in [engine for engine, done in runs.items() if len(done) == round]:
                job = json.dumps([entry, engine, int(kind == "warm"), results[engine]], default=str)
                command = [sys.executable, __file__, "--child", job]
                child = subprocess.run(command, env=os.environ | settings, capture_output=True)
                if child.returncode:
                    reason = (child.stderr.decode(errors="replace").strip() or "?").splitlines()[-1]
                    print(f"{engine} failed: {reason:.200}", file=sys.stderr)
                    if engine == engines[0]:
                        return {}
                elif agree(results[engines[0]], results[engine], tolerance):
                    runs[engine].append(json.loads(child.stdout.splitlines()[-1]))
                else:
                    print(f"{engine} gave other results than opweave", file=sys.stderr)
    runs = {engine: done for engine, done in runs.items() if done}
    for engine, done in runs.items():
        cold, again, peak = done[0]["first"], done[-1]["first"], done[-1]["peak"]
        line = f"first result {cold:.0f} ms, again {again:.0f} ms, {peak:.0f} MB"
        print(f"  {engine}: {line}", file=sys.stderr)
    return {engine: min(each[kind] for each in done) for engine, done in runs.items()}


def agree(our_path, their_path, tolerance):
    """Compare sorted values, since converters reorder outputs."""
    ours, theirs = np.load(our_path), np.load(their_path)
    return ours.shape == theirs.shape and np.allclose(theirs, ours, 0, tolerance * abs(ours).max())


def table_row(name, engines, best):
    cells = [f"{float(f'{best[x]:.3g}'):g}" if x in best else "fails" for x in engines]
    peers = [best[engine] for engine in best if not engine.startswith("opweave")]
    ratio = f"{min(peers) / best[engines[0]]:.2f}" if peers else ""
    return f"| {' | '.join([name, *cells, ratio])} |"


def main():
    if sys.argv[1:2] == ["--child"]:
        entry, engine, seconds, results = json.loads(sys.argv[2])
        print(json.dumps(measure(engine, Entry(*entry).case(), seconds, results)))
        return
    usual = [name for name in ENGINES if name != "opweave_compiled"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, help="an .npz file with an array for each input")
    parser.add_argument("--outputs", default="y", help="their names, separated by commas")
    parser.add_argument("--signature", default="serving_default")
    parser.add_argument("--engines", default=",".join(usual), help="opweave's must come first")
    parser.add_argument("--first", action="store_true", help="rank by the first result")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tolerance", type=float, default=1e-3, help="of the largest result")
    given = parser.parse_args()
    engines, kind = given.engines.split(","), "first" if given.first else "warm"
    with tempfile.TemporaryDirectory() as copies:
        ends = given.signature, given.outputs.split(","), given.threads
        entry = Entry(given.model, given.inputs, *ends, Path(copies))
        best = race(entry, engines, given.rounds, kind, given.tolerance)
    print(table_row(given.model.stem, engines, best))


if __name__ == "__main__":
    main()
