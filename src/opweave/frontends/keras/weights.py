"""Finding each layer's arrays in the file, and naming them as variables."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from opweave.core.tensor import Tensor
from opweave.errors import FormatError
from opweave.formats.keras import KerasFile
from opweave.frontends.keras import penalties, versions
from opweave.frontends.keras.records import Layer
from opweave.frontends.keras.registry import entry_of

# Weights that no gradient changes. Keras lists them after the others.
_STATISTICS = re.compile(r"moving_.*|renorm_.*|mean|variance|count|vector_u|idf_weights|summary")
_OLD_FOLDER = "_layer_checkpoint_dependencies"
_LOOKUPS = ("StringLookup", "IntegerLookup", "TextVectorization")
# The attributes that may hold each projection of an attention layer, in a .keras file.
_PROJECTIONS = {"attention_output": "output"}

Slot: TypeAlias = tuple[Layer, str]


class Stored(NamedTuple):
    """What is known of one variable."""

    name: str
    trainable: bool
    constraint: Callable[[Tensor], Tensor] | None


def bind_weights(model: Layer, file: KerasFile, writer: versions.Writer) -> None:
    """Fill in the `weights` of every layer, and the vocabularies that the config lacks."""
    if file.weights_root is None:
        # A model of a user's own class is the file's root, not a layer in it.
        root = model if model.class_name else list(model.children.values())[-1]
        _ByIndex(file, writer).bind(root, "")
    else:
        _ByOrder(file, writer).bind(model)


def name_variables(model: Layer) -> dict[str, Stored]:
    """Name each array, by its path in the file, after its layer and the models around that."""
    found: dict[str, Stored] = {}
    seen: set[Layer] = set()
    counts: Counter[str] = Counter()

    def visit(layer: Layer, prefix: str, trainable: bool) -> None:
        seen.add(layer)
        layer.prefix = prefix
        trainable = trainable and layer.trainable
        for weight, path in layer.weights.items():
            name = prefix + weight
            unique = f"{name}#{counts[name] + 1}" if counts[name] else name
            counts[name] += 1
            learns = trainable and not _is_statistic(weight)
            found[path] = Stored(unique, learns, penalties.constraint(layer, weight))
        for child in layer.children.values():
            if child not in seen:
                visit(child, f"{prefix}{child.name}/" if child.name else prefix, trainable)

    visit(model, "", True)
    return found


def _is_statistic(name: str) -> bool:
    return bool(_STATISTICS.fullmatch(name.rpartition("/")[2]))


def _declared(layer: Layer) -> list[str]:
    entry = None if layer.body else entry_of(layer)
    return versions.stored_names(layer, entry.weight_names(layer.options)) if entry else []


def _is_opaque(layer: Layer) -> bool:
    """Tell whether only the file can say which weights it has."""
    is_unknown = entry_of(layer) is None or bool(layer.problems)
    return is_unknown and not layer.body


def _mismatch(layer: Layer, wanted: int, found: int) -> FormatError:
    return FormatError(
        f"The {layer.class_name} layer {layer.name!r} has {wanted} weights, but the file holds "
        f"{found} for it. They are damaged, or those of another model."
    )


class _ByOrder:
    """An .h5 file has a list of arrays for each outermost layer: the trainable, then the rest."""

    def __init__(self, file: KerasFile, writer: versions.Writer) -> None:
        self._file, self._writer = file, writer

    def bind(self, model: Layer) -> None:
        stored = {name: paths for name, paths in self._file.weights_by_layer().items() if paths}
        layers = list(model.children.values())
        if not stored.keys() <= model.children.keys():  # Then Keras goes by order, too.
            layers = [layer for layer in layers if any(map(_declared, layer.walk()))]
            if len(layers) != len(stored):
                raise FormatError(
                    f"The model has {len(layers)} layers with weights, but the file holds the "
                    f"weights of {len(stored)}, under other names. They are another model's."
                )
            stored = dict(zip((layer.name for layer in layers), stored.values(), strict=True))
        for layer in layers:
            self._bind_layer(layer, stored.get(layer.name, []))

    def _bind_layer(self, outer: Layer, paths: list[str]) -> None:
        opaque = [layer for layer in outer.walk() if _is_opaque(layer)]
        for layer in opaque:
            mark = f"/{layer.name}/" if layer is not outer and layer.name else ""
            own = [path for path in paths if mark in path]
            paths = [path for path in paths if mark not in path]
            self._bind_opaque(layer, own)
        trainable, fixed = self._split(outer)
        slots = list(dict.fromkeys([*trainable, *fixed]))
        if len(slots) != len(paths):
            if any(layer.problems for layer in opaque):
                return  # It will be refused for those.
            raise _mismatch(outer, len(slots), len(paths))
        known = {name for _, name in slots}
        for (layer, name), path in zip(slots, paths, strict=True):
            if (stored := _leaf_name(path)) != name and stored in known:
                raise FormatError(
                    f"The file has {path!r} where the {name} of {layer.name!r} belongs. Its "
                    "weights were saved with other layers frozen than its config says."
                )
            layer.weights.setdefault(name, path)
        for layer in outer.walk():
            layer.weights = {
                name: layer.weights[name] for name in _declared(layer) if name in layer.weights
            } or layer.weights

    def _bind_opaque(self, layer: Layer, paths: list[str]) -> None:
        for path in paths:
            name = re.sub(r":\d+$", "", path).rpartition(f"/{layer.name}/")[2]
            layer.weights[name if name not in layer.weights else f"{name}#{len(layer.weights)}"] = (
                path
            )

    def _split(self, layer: Layer) -> tuple[list[Slot], list[Slot]]:
        """Return what Keras calls the layer's trainable and non-trainable weights."""
        if _is_opaque(layer):
            return [], []
        own = [(layer, name) for name in _declared(layer)]
        parts = [self._split(child) for child in layer.children.values()]
        trainable = [slot for slot in own if not _is_statistic(slot[1])]
        fixed = [slot for slot in own if _is_statistic(slot[1])]
        for child_trainable, child_fixed in parts:
            trainable, fixed = trainable + child_trainable, fixed + child_fixed
        if layer.trainable:
            return trainable, fixed
        if layer.body and self._writer.major < 3:
            return [], trainable + fixed
        return [], list(self._in_order(layer))

    def _in_order(self, layer: Layer) -> Iterator[Slot]:
        if not _is_opaque(layer):
            yield from ((layer, name) for name in _declared(layer))
            for child in layer.children.values():
                if self._writer.major < 3:
                    yield from (slot for part in self._split(child) for slot in part)
                else:
                    yield from self._in_order(child)


def _leaf_name(path: str) -> str:
    return re.sub(r"(_\d+)?(:\d+)?$", "", path.rpartition("/")[2])


class _ByIndex:
    """A .keras file has each layer under its class and a counter, or under its role."""

    def __init__(self, file: KerasFile, writer: versions.Writer) -> None:
        self._file, self._writer = file, writer
        self._visited: set[Layer] = set()
        # The arrays below each group.
        self._paths: dict[str, str] = {}
        self._below: dict[str, list[str]] = defaultdict(list)
        for stored in file.weights.arrays:
            path = _modern(stored)
            self._paths[path] = stored
            for end in re.finditer("^|/", path):
                self._below[path[: end.end()]].append(path)

        # Keras 2.12 and 2.13 count a layer with weights twice, so their numbers have gaps.
        self._numbered: dict[str, list[str]] = defaultdict(list)
        for group in sorted(file.weights.groups, key=lambda path: (len(path), path)):
            if _OLD_FOLDER in group:
                self._numbered[re.sub(r"_\d+$", "", _modern(group))].append(_modern(group))

    def bind(self, layer: Layer, layer_path: str) -> None:
        self._visited.add(layer)
        if layer.kind in _LOOKUPS and not layer.custom:
            self._bind_vocabulary(layer, layer_path)
        elif _is_opaque(layer):
            for path in sorted(
                self._below[layer_path], key=lambda path: _rank(path[len(layer_path) :])
            ):
                if not path.startswith("metrics/"):
                    layer.weights[path[len(layer_path) :].replace("vars/", "")] = self._paths[path]
        else:
            self._bind_own(layer, layer_path)
            for path, child in self._places(layer, layer_path):
                if child not in self._visited:
                    self.bind(child, f"{path}/")

    def _bind_own(self, layer: Layer, layer_path: str) -> None:
        names = _declared(layer)
        counts: Counter[str] = Counter()
        for name in names:
            part = name.rpartition("/")[0]
            role = _PROJECTIONS.get(part, part)
            groups = (
                [f"{layer_path}{role}_dense/", f"{layer_path}_{role}_dense/"]
                if part
                else [layer_path]
            )
            group = next((each for each in groups if self._below[each]), groups[0]) + "vars/"
            counts[group] += 1
        # A spectral normalisation stores its layer's kernel again, ahead of its own vector.
        skipped = len(self._below[f"{layer_path}vars/"]) - 1 if "vector_u" in names else 0
        if names:
            counts.setdefault(f"{layer_path}vars/", 0)
        for group, count in counts.items():
            if len(self._below[group]) != count + skipped or any(
                f"{group}{n}" not in self._paths for n in range(count)
            ):
                raise _mismatch(layer, count, len(self._below[group]))
        paths = (f"{group}{skipped + n}" for group, count in counts.items() for n in range(count))
        layer.weights = {name: self._paths[path] for name, path in zip(names, paths, strict=True)}

    def _places(self, layer: Layer, layer_path: str) -> Iterator[tuple[str, Layer]]:
        if not layer.body and layer.kind != "StackedRNNCells":
            yield from ((layer_path + role, child) for role, child in layer.children.items())
            return
        folder = f"{layer_path}layers/" if layer.body else f"{layer_path}cells/"
        if self._below[pipeline := f"{layer_path}_pipeline_layers/"] or any(
            name.startswith(f"assets/{pipeline}") for name in self._file.members
        ):
            folder = pipeline
        counts: Counter[str] = Counter()
        for child in layer.children.values():
            is_counted = self._writer.major > 2 or child not in self._visited
            if is_counted and not (child.is_op and self._writer.major > 2):
                stem = folder + _snake_case(child.class_name.rpartition(">")[2])
                number, stored = counts[stem], self._numbered.get(stem, [])
                counts[stem] += 1
                usual = f"{stem}_{number}" if number else stem
                yield stored[number] if number < len(stored) else usual, child

    def _bind_vocabulary(self, layer: Layer, path: str) -> None:
        members = {_modern(name): name for name in self._file.members}
        text = self._file.members.get(members.get(f"assets/{path}vocabulary.txt", ""))
        idf = self._file.weights.arrays.get(self._paths.get(f"{path}vars/idf_weights", ""))
        if text and not isinstance(layer.options.get("vocabulary"), list | np.ndarray):
            layer.options["vocabulary"] = re.split(rb"\r?\n", text.rstrip(b"\r\n"))
        if idf is not None:
            layer.options["idf_weights"] = idf


def _modern(path: str) -> str:
    """Early releases had another name for "layers", and on Windows wrote backslashes."""
    return path.replace("\\", "/").replace(_OLD_FOLDER, "layers")


def _rank(path: str) -> list[tuple[bool, int, str]]:
    """A layer's own weights come first, and numbers go by value."""
    parts = path.split("/")
    return [(part != "vars", int(part) if part.isdecimal() else 0, part) for part in parts]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", name)).lower()
