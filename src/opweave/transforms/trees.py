"""Tensors nested in tuples, lists and dicts."""

from collections.abc import Sequence
from typing import Any

import optree

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError


def flatten(tree: Any) -> tuple[list[Tensor], optree.PyTreeSpec]:
    leaves, nesting = optree.tree_flatten(tree)
    return [ops.asarray(leaf) for leaf in leaves], nesting


def flatten_like(
    grads: Any, tensors: Sequence[Tensor], nesting: optree.PyTreeSpec, what: str
) -> list[Tensor]:
    """Return a gradient of the type of each tensor. None stands for zeros, at any level."""
    template = nesting.unflatten(range(len(tensors)))
    leaves = per_leaf(grads, template, what)
    if sum(leaf is not None for leaf in leaves) > len(optree.tree_leaves(grads)):
        raise ShapeError(f"{what} has one tensor where several are needed.")
    return [_gradient_of(x, grad, what) for x, grad in zip(tensors, leaves, strict=True)]


def per_leaf(prefix: Any, tree: Any, what: str) -> list[Any]:
    """Return for each leaf of `tree` the item of `prefix` that stands for it, or for its branch."""
    items, nesting = optree.tree_flatten(prefix, lambda item: item is None)
    try:
        branches = nesting.flatten_up_to(tree)
    except ValueError:
        wanted = optree.tree_map(lambda _: ..., tree)
        raise ShapeError(f"{what} does not fit the nesting {wanted!r:.200}.") from None
    pairs = zip(items, branches, strict=True)
    return [item for item, branch in pairs for _ in optree.tree_leaves(branch)]


def _gradient_of(x: Tensor, grad: Any, what: str) -> Tensor:
    if grad is None or dtypes.kind(x.dtype) not in "fc":
        return ops.zeros(x.type.shape, dtype=x.dtype)
    grad = ops.asarray(grad, dtype=x.dtype)
    return ops.conform(
        grad, x.type.shape, "{} for {} has the shape {}.", what, x.type, grad.type.shape
    )
