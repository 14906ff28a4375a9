"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import opweave as ow

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A Keras, TensorFlow or TFLite model.")]
Weights = Annotated[Path | None, Option(metavar="FILE", help="Weights for a Keras architecture.")]
InputFiles = Annotated[
    list[str] | None,
    Argument(metavar="[NAME=]FILE", help="Inputs: .npy, .npz, JSON, an image or WAV; - is stdin."),
]
Signature = Annotated[str | None, Option("--signature", "-s", help="The model's signature.")]
Tags = Annotated[list[str] | None, Option("--tag", help="A tag of the graph. May be repeated.")]
Feeds = Annotated[
    list[str] | None, Option("--feed", metavar="TENSOR", help="Cut the graph: an input tensor.")
]
Fetches = Annotated[
    list[str] | None, Option("--fetch", metavar="TENSOR", help="Cut the graph: an output tensor.")
]
Backend = Annotated[str, Option(help="native, numpy or pjrt.")]
Device = Annotated[str | None, Option(help="Run through PJRT on this device, such as cuda:0.")]
Strict = Annotated[bool, Option("--strict", help="Make no rewrites that change low bits.")]
Floats = Annotated[bool, Option("--floats", help="Give a quantised model floats, and get floats.")]
Quantize = Annotated[
    str | None, Option(metavar="TYPE", help="Store weights as int8, float16 or bfloat16.")
]
Compiled = Annotated[
    bool, Option("--compiled", help="The model is from `opweave compile`: machine code to trust.")
]
Labels = Annotated[Path | None, Option(metavar="FILE", help="Class names, one on each line.")]
Top = Annotated[int | None, Option(min=1, help="How many classes to give; 5 with --labels.")]
Scaling = Annotated[
    str | None, Option(help="Of a photo's pixels: 0..1 (the default), -1..1, 0..255, torch, caffe.")
]
SampleRate = Annotated[
    int | None, Option(metavar="HZ", help="What the model hears sounds at; by default 16000.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Models = Annotated[
    list[str] | None, Option(metavar="NAME=PATH", help="PATH may end in #SIGNATURE. Repeatable.")
]


_FLAGS = {"tags": "tag", "inputs": "feed", "outputs": "fetch"}


def load_model(path: Path, compiled: bool, signature: str | None, **choices: Any) -> "ow.Model":
    """Take `ow.load`'s arguments, all but one of which a compiled model has built in."""
    if not compiled:
        return ow.load(path, signature=signature, **choices)
    refuse_with_compiled(**choices)
    return ow.load_compiled(path, signature=signature)


def refuse_with_compiled(**choices: Any) -> None:
    for name, value in choices.items():
        if value and (name, value) != ("backend", "native"):
            flag = _FLAGS.get(name, name)
            raise BadParameter(f"--{flag} needs the model's own file, not a compiled one.")


def load_models(
    given: list[str] | None, quantize: str | None = None, compiled: bool = False
) -> "dict[str, ow.Model]":
    models = {}
    for text in given or []:
        name, _, path = text.partition("=")
        if not name or not path or name in models:
            raise BadParameter(f"{text!r} is not NAME=PATH with a new name.", param_hint="--model")
        path, _, signature = (path, "", "") if Path(path).exists() else path.partition("#")
        models[name] = load_model(Path(path), compiled, signature or None, quantize=quantize)
    return models
