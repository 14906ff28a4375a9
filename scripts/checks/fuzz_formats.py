"""Fuzz a reader of TensorFlow's files. Anything but an OpweaveError is a finding. Needs atheris.

    python scripts/checks/fuzz_formats.py READER [libFuzzer's options, such as -max_total_time=60]

READER is graphdef, graphdef_text, saved_model, saved_model_text, checkpoint, entries or tflite.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

TESTS = Path(__file__).resolve().parents[2] / "tests"
sys.path.append(str(TESTS))

with atheris.instrument_imports(include=["opweave", "google.protobuf.text_format"]):
    import google.protobuf.text_format  # noqa: F401
    from formats.support import TARGETS

    from opweave.errors import OpweaveError


def main() -> None:
    program, reader, *options = sys.argv
    seeds, read = TARGETS[reader]
    # libFuzzer exits without unwinding, so the folder is left for the user to look at.
    scratch = Path(tempfile.mkdtemp(prefix="opweave-fuzz-"))
    print(f"The corpus and any findings go to {scratch}", file=sys.stderr)
    corpus = scratch / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    folder = shutil.copytree(TESTS / "fixtures" / "formats" / "checkpoint", scratch / "model")

    def try_one(data: bytes) -> None:
        with contextlib.suppress(OpweaveError):
            read(folder, data)

    limits = ["-timeout=10", "-rss_limit_mb=3000", f"-artifact_prefix={scratch}/"]
    atheris.Setup([program, str(corpus), *limits, *options], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
