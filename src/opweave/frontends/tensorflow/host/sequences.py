"""Connectionist temporal classification, and the edit distance between sequences.

Logits are [time, batch, classes].
"""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError

_NEVER = -math.inf


def _check_lengths(lengths: Array, steps: int) -> None:
    if (lengths > steps).any():
        raise OpweaveError(f"The sequence length {lengths.max()} is over the {steps} time steps.")


def _log_softmax(logits: Array) -> Array:
    wide = logits.astype(np.float64)
    wide -= wide.max(-1, keepdims=True, initial=_NEVER)
    return wide - np.log(np.exp(wide).sum(-1, keepdims=True))


def ctc_greedy_decode(
    logits: Array, lengths: Array, *, merge_repeated: bool, blank: int
) -> tuple[Array, Array, Array, Array]:
    """Return the best labels as a sparse tensor's three parts, and the paths' negated scores."""
    steps, batch, _ = logits.shape
    _check_lengths(lengths, steps)
    labels, live = logits.argmax(2).T, np.arange(steps) < lengths[:, None]
    cost = np.where(live, -logits.max(2).T, 0).sum(1, keepdims=True)
    kept = live & (labels != blank)
    if merge_repeated:
        kept[:, 1:] &= labels[:, 1:] != labels[:, :-1]
    indices = np.stack([np.nonzero(kept)[0], kept.cumsum(1)[kept] - 1], 1)
    return indices, labels[kept], np.array([batch, kept.sum(1).max(initial=0)], np.int64), cost


@dataclass(eq=False, slots=True)
class _Prefix:
    """Labels so far, with the log probabilities of their paths: all, and by how they end.

    `total` is minus infinity while it is not in the beam. `before` has the total and the blank
    part as they were before this time step.
    """

    parent: "_Prefix | None"
    label: int
    total: float = _NEVER
    in_blank: float = _NEVER
    in_label: float = _NEVER
    before: tuple[float, float] = (_NEVER, _NEVER)
    children: dict[int, "_Prefix"] = field(default_factory=dict)

    def start_for(self, label: int) -> float:
        """A label can follow itself only across a blank."""
        return self.before[label == self.label]

    def labels(self) -> list[int]:
        labels, prefix = [], self
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        return labels[::-1]


def _log_add(a: float, b: float) -> float:
    low, high = (a, b) if a < b else (b, a)
    return high if low == _NEVER else high + math.log1p(math.exp(low - high))


def _advance(beam: list[_Prefix], scores: list[float], ranked: list[int], width: int) -> list[Any]:
    """Return the next beam, best first. `ranked` has the labels from likely to unlikely.

    Prefixes enter and leave one at a time, in TensorFlow's order, since its results depend on that.
    """
    in_beam: dict[_Prefix, list[int]] = {prefix: [] for prefix in beam}
    for prefix in beam:
        prefix.before = prefix.total, prefix.in_blank
    for prefix in beam:
        if prefix.parent in in_beam:
            in_beam[prefix.parent].append(prefix.label)
            prefix.in_label = _log_add(prefix.in_label, prefix.parent.start_for(prefix.label))
        prefix.in_label += scores[prefix.label]
        prefix.in_blank = prefix.before[0] + scores[-1]
        prefix.total = _log_add(prefix.in_blank, prefix.in_label)
    tickets = itertools.count(0, -1)
    heap = [(prefix.total, next(tickets), prefix) for prefix in beam]
    heapq.heapify(heap)
    for prefix in beam:
        bar = heap[0][0] if len(heap) == width else _NEVER
        if not prefix.before[0] > bar:
            continue
        hopeful = set(in_beam[prefix])
        for label in ranked:
            if not prefix.before[0] + scores[label] > bar:
                break
            hopeful.add(label)
        for label in sorted(hopeful):
            child = prefix.children.get(label)
            if child and child.total != _NEVER:
                continue
            total = prefix.start_for(label) + scores[label]
            if total > (heap[0][0] if len(heap) == width else _NEVER):
                child = prefix.children[label] = child or _Prefix(prefix, label)
                child.total, child.in_label, child.in_blank = total, total, _NEVER
                heapq.heappush(heap, (total, next(tickets), child))
                if len(heap) > width:
                    heapq.heappop(heap)[2].total = _NEVER
            elif child:
                child.before = _NEVER, _NEVER
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]


def ctc_beam_search(
    logits: Array, lengths: Array, *, width: int, count: int, merge_repeated: bool
) -> tuple[Array, ...]:
    """Return the three parts of each of `count` sparse paths, and their log probabilities."""
    _check_lengths(lengths, len(logits))
    paths: list[list[list[int]]] = [[] for _ in range(count)]
    totals = np.empty((len(lengths), count), logits.dtype)
    for row, length in enumerate(lengths.tolist()):
        scores = _log_softmax(logits[: max(length, 0), row])
        beam = [_Prefix(None, -1, total=0.0, in_blank=0.0)]
        for step, ranked in zip(scores, np.argsort(-scores[:, :-1]), strict=True):
            beam = _advance(beam, step.tolist(), ranked.tolist(), width)
        if len(beam) < count:
            raise OpweaveError(f"Sequence {row} has only {len(beam)} paths, not {count}.")
        totals[row] = [prefix.total for prefix in beam[:count]]
        for path, prefix in zip(paths, beam, strict=False):
            path.append(_merged(prefix.labels()) if merge_repeated else prefix.labels())
    return *(part for path in paths for part in _as_sparse(path)), totals


def _merged(labels: Sequence[int]) -> list[int]:
    return [label for label, _ in itertools.groupby(labels)]


def _as_sparse(rows: Sequence[Sequence[int]]) -> tuple[Array, Array, Array]:
    indices = [(number, column) for number, row in enumerate(rows) for column in range(len(row))]
    return (
        np.array(indices, np.int64).reshape(-1, 2),
        np.fromiter(itertools.chain.from_iterable(rows), np.int64),
        np.array([len(rows), max(map(len, rows), default=0)], np.int64),
    )


def _sequences(indices: Array, values: Array) -> dict[tuple[int, ...], list[Any]]:
    """Return a sparse tensor's values in order, by their index on all axes but the last."""
    positions = indices.tolist()
    for before, after in itertools.pairwise(positions):
        if before >= after:
            raise OpweaveError(f"The index {after} is repeated or out of order.")
    found: dict[tuple[int, ...], list[Any]] = {}
    for index, value in zip(positions, values.tolist(), strict=True):
        found.setdefault(tuple(index[:-1]), []).append(value)
    return found


def ctc_loss(
    logits: Array,
    indices: Array,
    values: Array,
    lengths: Array,
    *,
    blank: int,
    collapse_labels: bool,
    merge_repeated: bool,
    skip_long_labels: bool,
) -> tuple[Array, Array]:
    """Return each sequence's negative log likelihood, and its gradient by the logits."""
    steps, batch, classes = logits.shape
    _check_lengths(lengths, steps)
    if (lengths < 0).any() or ((indices[:, 0] < 0) | (indices[:, 0] >= batch)).any():
        raise OpweaveError(f"A length is negative, or a label lies outside the batch of {batch}.")
    given = _sequences(indices, values)
    losses, gradient = np.zeros(batch, logits.dtype), np.zeros_like(logits)
    for row, length in enumerate(lengths.tolist()):
        labels = given.get((row,), [])
        states = _states(_merged(labels) if collapse_labels else labels, blank, classes, row)
        if len(labels) > length and not skip_long_labels:
            raise OpweaveError(f"Sequence {row} has {len(labels)} labels in {length} time steps.")
        if len(labels) > length:
            continue
        scores = _log_softmax(logits[:length, row])
        emitted = scores[:, states]
        forward = _path_sums(emitted, states, blank, merge_repeated)
        backward = _path_sums(emitted[::-1, ::-1], states[::-1], blank, merge_repeated)[::-1, ::-1]
        total = np.logaddexp.reduce((forward + emitted)[-1, -2:])
        grad = np.exp(scores)
        if total != _NEVER:
            np.subtract.at(grad.T, states, np.exp(forward + emitted + backward - total).T)
        losses[row], gradient[:length, row] = -total, grad
    return losses, gradient


def _states(labels: Sequence[int], blank: int, classes: int, row: int) -> Array:
    """Return the labels with blanks around each. Trailing blanks and beyond are padding."""
    if not labels:
        raise OpweaveError(f"Sequence {row} has no labels.")
    real = [label for label in labels if label != blank and label < classes]
    if real != labels[: len(real)] or min(labels) < 0:
        raise OpweaveError(f"Sequence {row} has a negative label, or a label after a blank.")
    states = np.full(2 * len(real) + 1, blank)
    states[1::2] = real
    return states


def _path_sums(emitted: Array, states: Array, blank: int, merge_repeated: bool) -> Array:
    """Return the log probability of reaching each state at each time, before it emits."""
    stays = np.where((states == blank) | merge_repeated, 0, _NEVER)
    repeats = merge_repeated & (states[2:] == states[:-2])
    skips = np.where((states[2:] == blank) | repeats, _NEVER, 0)
    sums = np.full(emitted.shape, _NEVER)
    sums[0, :2] = 0
    for time in range(1, len(sums)):
        old, new = sums[time - 1] + emitted[time - 1], sums[time]
        new[:] = old + stays
        np.logaddexp(new[1:], old[:-1], out=new[1:])
        np.logaddexp(new[2:], old[:-2] + skips, out=new[2:])
    return sums


def edit_distance(*parts: Array, normalize: bool) -> Array:
    """`parts` are those of two sparse tensors: the hypotheses, and the truths."""
    guesses, truths = _sequences(*parts[:2]), _sequences(*parts[3:5])
    shape = np.maximum(parts[2], parts[5])[:-1].tolist()
    if min(shape) < 0:
        raise OpweaveError(f"The shape {shape} has a negative size.")
    distances = np.zeros(shape, np.float32)
    for position in guesses.keys() | truths.keys():
        if not all(0 <= index < size for index, size in zip(position, shape, strict=True)):
            raise OpweaveError(f"The sequence {list(position)} lies outside the shape {shape}.")
        truth = truths.get(position, [])
        distances[position] = _levenshtein(guesses.get(position, []), truth)
        if normalize:
            distances[position] = distances[position] / len(truth) if truth else np.inf
    return distances


def _levenshtein(first: list[Any], second: list[Any]) -> int:
    others, indices = np.array(second, object), np.arange(len(second) + 1)
    row = indices
    for done, item in enumerate(first, 1):
        best = np.append(
            done, np.minimum(row[1:] + 1, row[:-1] + (others != np.array(item, object)))
        )
        row = np.minimum.accumulate(best - indices) + indices  # Any run of insertions at once.
    return int(row[-1])
