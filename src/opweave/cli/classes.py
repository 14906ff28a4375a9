"""`opweave run` on many photos or sounds, and printing class names."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opweave.cli.results import plain_results, show_results
from opweave.cli.terminal import printable, report, show
from opweave.cluster.sources import files_in
from opweave.errors import FormatError, OpweaveError
from opweave.media.inputs import Preparation, is_media
from opweave.media.labels import Labels, Ranking
from opweave.media.scoring import call_on_file
from opweave.models.model import Model


def media_files(arguments: Sequence[str]) -> list[Path] | None:
    """Return the files, if the arguments are folders or several photos and sounds."""
    paths = list(map(Path, arguments))
    are_media = all(
        os.path.isdir(x) or (is_media(x) and ("=" not in str(x) or os.path.exists(x)))
        for x in paths
    )
    if not are_media or not (len(paths) > 1 or any(map(os.path.isdir, paths))):
        return None
    files = [file for path in paths for file in files_in(path, is_media)]
    if not files:
        raise FormatError(f"There is no photo or sound in '{paths[0]}'.")
    return files


def run_on_each(
    model: Model, files: Sequence[Path], how: Preparation, labels: Labels | None, as_json: bool
) -> None:
    """Print each file's results as they come. A bad file is reported, and the others are done."""
    if labels:
        labels.output_of(model)
    failures, is_told = 0, False
    for path in files:
        model.reset()
        try:
            results, note = call_on_file(model, path, how)
            ranking = labels and labels.rank(model, results, is_one=True)[0]
        except OpweaveError as error:
            report(f"error: {error}" if str(path) in str(error) else f"error: '{path}': {error}")
            failures += 1
            continue
        if not is_told:
            report(note)
            is_told = True
        if as_json:
            found = (
                {"classes": to_json(ranking)} if ranking else {"outputs": plain_results(results)}
            )
            print(json.dumps({"file": str(path), **found}), flush=True)
        elif ranking:
            show(f"{printable(str(path))}: {to_text(ranking)}")
        else:
            show(printable(str(path)))
            show_results(results)
    if failures:
        raise OpweaveError(f"{failures} of {len(files)} files failed.")


def to_text(ranking: Ranking) -> str:
    return printable(", ".join(f"{name} ({score:.3f})" for name, score in ranking))


def to_json(ranking: Ranking) -> list[dict[str, Any]]:
    return [{"label": name, "score": score} for name, score in ranking]
