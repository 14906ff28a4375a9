"""Kernel generators, and the table from a job's anchor to its generator."""

from opweave.backends.cpu.kernels.attention.rows import RowAttentionKernel
from opweave.backends.cpu.kernels.attention.tiled import TiledAttentionKernel
from opweave.backends.cpu.kernels.base import Kernel
from opweave.backends.cpu.kernels.chain import Chain, ChainKernel
from opweave.backends.cpu.kernels.depthwise import DepthwiseKernel
from opweave.backends.cpu.kernels.map import Map
from opweave.backends.cpu.kernels.product import ProductKernel
from opweave.backends.cpu.kernels.ranking import TopKKernel
from opweave.backends.cpu.kernels.reduce import (
    ArgReduceKernel,
    CumulativeKernel,
    PoolKernel,
    ReduceKernel,
)
from opweave.backends.cpu.kernels.to_bytes import ToBytesKernel
from opweave.backends.cpu.kernels.update import Border, CheckKernel, ScatterKernel
from opweave.backends.cpu.kernels.winograd import WinogradInputKernel, WinogradProductKernel
from opweave.backends.cpu.plan import Job, Plan
from opweave.backends.cpu.primitives import (
    Depthwise,
    Product,
    RowAttention,
    TiledAttention,
    ToBytes,
    WinogradInput,
    WinogradProduct,
)
from opweave.backends.cpu.target import Target
from opweave.primitives.checks import Check
from opweave.primitives.indexing import Scatter
from opweave.primitives.ranking import TopK
from opweave.primitives.reduce import ArgReduce, Cumulative, Pool, Reduce
from opweave.primitives.shape import Pad

GENERATORS: dict[type, type[Kernel]] = {
    Reduce: ReduceKernel,
    ArgReduce: ArgReduceKernel,
    Cumulative: CumulativeKernel,
    Pool: PoolKernel,
    Product: ProductKernel,
    Depthwise: DepthwiseKernel,
    WinogradInput: WinogradInputKernel,
    WinogradProduct: WinogradProductKernel,
    RowAttention: RowAttentionKernel,
    TiledAttention: TiledAttentionKernel,
    ToBytes: ToBytesKernel,
    TopK: TopKKernel,
    Pad: Border,
    Scatter: ScatterKernel,
    Check: CheckKernel,
}


def kernel_for(job: Job, plan: Plan, target: Target) -> Kernel:
    if isinstance(job, Chain):
        return ChainKernel(job, plan, target)
    generator = Map if job.anchor is None else GENERATORS[type(job.anchor.operation)]
    return generator(job, plan, target)
