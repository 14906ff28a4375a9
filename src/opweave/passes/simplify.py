"""The portable rewrites, in the order in which they run."""

from opweave.ir.graph import Graph
from opweave.passes import algebra, attention, caches, folding, loops, matchers, strides, views
from opweave.passes.rewrite import rewrite
from opweave.passes.slices import push_slices_back

VIEW_RULES = [views.merge_reshapes, views.merge_transposes, views.merge_slices, views.merge_pads]
_EXACT = [
    *VIEW_RULES,
    algebra.drop_factor_of_one,
    algebra.square_by_product,
    strides.slice_before_pointwise_conv,
    loops.hoist_product_of_rows,
    caches.slice_of_concat,
    caches.concat_of_slices,
    caches.select_of_one_row,
]
# These change the low bits of results.
_INEXACT = [algebra.cube_by_products, folding.fold_scale, folding.merge_biases]
_MATCHERS = [
    matchers.match_softmax,
    matchers.drop_shift_before_softmax,
    matchers.match_gelu,
    matchers.match_normalize,
    matchers.match_shifted_normalize,
]


def simplify(graph: Graph, strict: bool) -> Graph:
    rules = _EXACT if strict else _MATCHERS + _EXACT + _INEXACT
    # The first sweep merges equal nodes, so that the second can see which have sole readers.
    later = [strides.push_stride_back, *([] if strict else [attention.match_attention])]
    graph = rewrite(rewrite(graph, rules), [*rules, *later])
    edited = push_slices_back(caches.carry_as_scattered(graph))
    return graph if edited is graph else rewrite(edited, VIEW_RULES)
