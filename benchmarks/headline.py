"""Run the races of the README's table, and print that table.

    python benchmarks/headline.py FOLDER [--races networks,transformers,start] [--rounds 3]

It needs TensorFlow and the peers; see docs/performance.md. FOLDER keeps the exported networks and
their converted copies, so only the first run makes them. Each network's own row goes to stderr.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from race import Entry, race, table_row

PEERS = ["onnxruntime", "openvino", "litert"]
NETWORKS = ["mlp", "lstm", "encoder", "mobilenet_v2", "resnet50"]
TRANSFORMERS = ["encoder_6x384", "encoder_6x768"]
# Each race's networks, engines and measure, and its rows: a title and the peers that count.
RACES = {
    "networks": (
        *(NETWORKS, ["opweave", "tensorflow", *PEERS], "warm"),
        {
            "A call of five networks, from an MLP to ResNet-50": PEERS,
            "The same calls": ["tensorflow"],
        },
    ),
    "transformers": (
        *(TRANSFORMERS, ["opweave", *PEERS], "warm"),
        {"A call of two BERT-sized encoders, on 128 tokens": PEERS},
    ),
    "start": (
        *(NETWORKS, ["opweave_compiled", *PEERS], "first"),
        {"From the import to the first result, after `opweave compile`": PEERS},
    ),
}
TITLES = {
    "tensorflow": "TensorFlow",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "litert": "LiteRT",
}


def exported(folder, names):
    if missing := [name for name in names if not (folder / f"{name}.npz").exists()]:
        script = Path(__file__).with_name("make_networks.py")
        subprocess.run([sys.executable, script, folder, *missing], check=True, stdout=sys.stderr)
    return names


def summary(title, peers, results, ours):
    """A network on which every peer fails has no ratio. One on which opweave fails is fatal."""
    ratios = []
    for name, best in results.items():
        if ours not in best:
            sys.exit(f"opweave gave no result on {name}.")
        if times := [best[peer] for peer in peers if peer in best]:
            ratios.append(min(times) / best[ours])
    if not ratios:
        sys.exit(f"None of {peers} gave a result.")
    cells = (
        *(title, ", ".join(map(TITLES.get, peers))),
        *(f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"),
    )
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--races", default=",".join(RACES))
    parser.add_argument("--only", help="some of the networks, separated by commas")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    folder, lines = arguments.folder.absolute(), []
    folder.mkdir(parents=True, exist_ok=True)
    for chosen in arguments.races.split(","):
        names, engines, measure, rows = RACES[chosen]
        names = [name for name in names if not arguments.only or name in arguments.only.split(",")]
        print(f"\n| {chosen}, ms | {' | '.join(engines)} | Ratio |", file=sys.stderr)
        results = {}
        for name in exported(folder, names):
            ends = "serving_default", ["y"], arguments.threads
            entry = Entry(folder / name, folder / f"{name}.npz", *ends, folder / f"{name}.copies")
            results[name] = race(entry, engines, arguments.rounds, measure)
            print(table_row(name, engines, results[name]), file=sys.stderr)
        if results:
            lines += [summary(title, peers, results, engines[0]) for title, peers in rows.items()]
    print("| Race | Peers | Geometric mean | Range |\n|---|---|--:|--:|", *lines, sep="\n")


if __name__ == "__main__":
    main()
