"""Laying a region's buffers out in its arena.

Buffers share slots: a slot is free again after its buffer's last reader, and is as large as its
largest buffer. Sizes may be symbolic, so offsets are expressions that the region works out.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from opweave.backends.cpu.plan import Buffer, Job, Plan, Step, blocks_of
from opweave.backends.cpu.target import CACHE_LINE
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.primitives.elementwise import Cast, Elementwise
from opweave.primitives.shape import Reshape


@dataclass(eq=False)
class Slot:
    sizes: list[Dim]

    def fits(self, size: Dim) -> bool:
        return any(dims.at_least(known, size) for known in self.sizes)


def assign_slots(plan: Plan, external: Collection[Buffer]) -> dict[Buffer, Slot]:
    planner = _Planner(plan)
    planner.block(plan.steps, set(external))
    return planner.slots


def may_overwrite(plan: Plan, old: Buffer, new: Buffer) -> bool:
    """Tell whether `new` may lie in `old`'s memory: each element is read before it goes."""
    if old.type != new.type:
        return False
    uses = [set(_all_buffers(plan, step)) for step in plan.steps]
    first = next((number for number, used in enumerate(uses) if new in used), len(uses))
    if any(old in used for used in uses[first + 1 :]):
        return False
    if first == len(uses) or old not in uses[first]:
        return True
    job = plan.steps[first]
    if type(job) is not Job or job.anchor is not None or job.root.type != new.type:
        return False
    keeps_positions = (Elementwise, Cast, Reshape)
    return all(isinstance(node.operation, keeps_positions) for node in job.nodes)


def _all_buffers(plan: Plan, step: Step) -> Iterator[Buffer]:
    yield from plan.buffers_of(step)
    for block in blocks_of(step):
        for inner in block:
            yield from _all_buffers(plan, inner)


class _Planner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.slots: dict[Buffer, Slot] = {}
        self._free: list[Slot] = []

    def block(self, steps: Sequence[Step], held: set[Buffer]) -> None:
        """Give slots to the buffers that these steps use, other than those `held` around them."""
        uses = [
            [b for b in dict.fromkeys(_all_buffers(self._plan, step)) if b not in held]
            for step in steps
        ]
        first = {buffer: n for n, buffers in reversed(list(enumerate(uses))) for buffer in buffers}
        last = {buffer: n for n, buffers in enumerate(uses) for buffer in buffers}
        for number, (step, buffers) in enumerate(zip(steps, uses, strict=True)):
            if not isinstance(step, Job):  # What only its inner steps use is theirs to place.
                own = set(self._plan.buffers_of(step))
                buffers = [b for b in buffers if b in own or first[b] != last[b]]
            for buffer in buffers:
                if first[buffer] == number:
                    self._take(buffer)
            for inner in blocks_of(step):
                self.block(inner, held | set(buffers))
            self._free += [self.slots[buffer] for buffer in buffers if last[buffer] == number]

    def _take(self, buffer: Buffer) -> None:
        """Prefer the slot freed last, which is likeliest to be in the cache, if it is no waste."""
        size = dims.ceil_divide(buffer.bytes, CACHE_LINE) * CACHE_LINE
        wanted = dims.estimate(size)

        def misfit(slot: Slot) -> float:
            have = max(map(dims.estimate, slot.sizes))
            return max(have / wanted, 2) if have >= wanted else 4 * wanted / have

        slot = min(reversed(self._free), key=misfit, default=None)
        if slot is None or misfit(slot) > 64:
            slot = Slot([])
        else:
            self._free.remove(slot)
        if not slot.fits(size):
            slot.sizes = [known for known in slot.sizes if not dims.at_least(size, known)] + [size]
        self.slots[buffer] = slot
