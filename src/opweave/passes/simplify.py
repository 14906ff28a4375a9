"""The portable rewrites, in the order in which they run."""

from opweave.ir.graph import Graph
from opweave.passes import algebra, folding, loops, strides, views
from opweave.passes.rewrite import rewrite

VIEW_RULES = [views.merge_reshapes, views.merge_transposes, views.merge_slices, views.merge_pads]
_EXACT = [
    *VIEW_RULES,
    algebra.drop_factor_of_one,
    algebra.square_by_product,
    strides.slice_before_pointwise_conv,
    loops.hoist_product_of_rows,
]
# These change the low bits of results.
_INEXACT = [algebra.cube_by_products, folding.fold_scale, folding.merge_biases]


def simplify(graph: Graph, strict: bool) -> Graph:
    rules = _EXACT if strict else _EXACT + _INEXACT
    # The first sweep merges equal slices, so that the second can see that they are sole readers.
    return rewrite(rewrite(graph, rules), [*rules, strides.push_stride_back])
