"""Rules that move work out of loops."""

from opweave.core.tensor import Call, Tensor, Traced, is_weight_only, producer
from opweave.core.trace import context
from opweave.passes.rewrite import rule
from opweave.primitives.indexing import Gather
from opweave.primitives.linalg import MatMul


@rule(MatMul)
def hoist_product_of_rows(matmul: MatMul, x: Tensor, weights: Tensor) -> Tensor | None:
    """xs[i] @ w -> (xs @ w)[i], so that a recurrent layer projects all its inputs at once."""
    match producer(x):
        case Call(Gather(axis=0) as gather, [Traced() as sequence, index]) if not index.ndim:
            loop = context.trace
            assert loop is not None
            is_outside = (
                loop.repeats and sequence.trace is not loop and not is_weight_only(sequence)
            )
            if is_outside and is_weight_only(weights) and weights.ndim == 2:
                return gather(matmul(sequence, weights), index)
    return None
