"""The one native function of a region, which launches its kernels in order."""

import functools
from collections.abc import Sequence

from opweave import dtypes
from opweave.backends.cpu.builder import Builder, Module, Mutable, Pointer
from opweave.backends.cpu.kernels.base import Kernel
from opweave.backends.cpu.kernels.frame import Frame
from opweave.backends.cpu.kernels.update import DETAILS, CheckKernel
from opweave.backends.cpu.memory import Slot
from opweave.backends.cpu.plan import Branch, Job, Location, Loop, Step
from opweave.backends.cpu.region import Region
from opweave.backends.cpu.vectors import Vec
from opweave.ir import dims
from opweave.ir.dims import Symbol
from opweave.ir.graph import Node, Value
from opweave.primitives.checks import Require

# A task of fewer cycles than this costs more to hand to another thread than it saves.
_TASK_CYCLES = 3000
_TASKS_PER_THREAD = 16
# A region looks for Ctrl-C and cancellation after about this many cycles.
_POLL_CYCLES = 1 << 20
# The words before a kernel's arguments: its address, its units and its tasks.
_HEADER = 3


def write_entry(module: Module, region: Region, profile: bool) -> None:
    """With `profile`, the table's last address is that of three counters for each kernel:
    nanoseconds, calls and floating-point operations.
    """
    _Entry(module, region, profile).write()


def max_threads(kernel: Kernel) -> int:
    """Return how many threads would get a task of a kernel, at typical sizes."""
    return min(dims.estimate(kernel.units), dims.estimate(kernel.cycles // _TASK_CYCLES))


class _Entry:
    def __init__(self, module: Module, region: Region, profile: bool) -> None:
        self._region, self._profile = region, profile
        self._b = b = Builder(module, self._symbol)
        self._arguments = {buffer: 2 + number for number, buffer in enumerate(region.arguments)}
        self._table = {buffer: number for number, buffer in enumerate(region.table)}
        self._faults = {node: number for number, node in enumerate(region.faults, 1)}
        self._counters = {job: 3 * number for number, job in enumerate(region.kernels)}
        if region.stack_bytes is None:
            self._arena = b.pointer(b.arguments, 1, dtypes.uint8)
        else:
            self._arena = b.stack(dtypes.uint8, region.stack_bytes)
        self._offsets: dict[Slot, Vec] = {}
        self._job, self._job_words = b.stack(dtypes.int64, 0), 0
        self._cycles = self._polled = 0

    def write(self) -> None:
        b = self._b
        offset = b.index(DETAILS.buffer.bytes)
        for slot in dict.fromkeys(self._region.slots.values()):
            self._offsets[slot] = offset
            offset += functools.reduce(Vec.maximum, map(b.index, slot.sizes), b.index(0))
        self._poll("ow_cancelled")
        self._steps(self._region.plan.steps)
        b.resize(self._job, self._job_words)
        b.finish(self._region.name)

    def _symbol(self, symbol: Symbol) -> Vec:
        first = 2 + len(self._arguments)
        return self._b.word(self._b.arguments, first + self._region.symbols.index(symbol))

    def _from_table(self, number: int) -> Vec:
        b = self._b
        return b.load(b.pointer(b.arguments, 0, dtypes.int64), number, changes=True)

    def _address(self, location: Location) -> Vec:
        """Return an address, worked out just here so that no register holds it for long."""
        b, buffer = self._b, location.buffer
        if buffer in self._table:
            start = self._from_table(self._table[buffer])
        elif buffer in self._arguments:
            start = b.load(b.arguments, self._arguments[buffer], changes=True)
        elif buffer is DETAILS.buffer:
            start = b.address(self._arena)
        else:
            start = b.address(self._arena) + self._offsets[self._region.slots[buffer]]
        return start + b.index(location.offset * buffer.type.dtype.itemsize)

    def _scalar(self, value: Value) -> Vec:
        pointer = self._b.at(self._address(self._region.plan.location_of(value)), value.type.dtype)
        return self._b.load(pointer, 0, changes=True)

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Job):
                if step in self._region.kernels:
                    self._launch(self._region.kernels[step])
            elif isinstance(step, Loop):
                self._loop(step)
            elif isinstance(step, Branch):
                self._branch(step)
            else:
                assert isinstance(step.operation, Require)
                self._fail_when(self._b.index(step.operation.slack) < 0, step)

    def _branch(self, step: Branch) -> None:
        # Read as unsigned, a negative index is too large, and so also picks the last branch.
        index = self._scalar(step.index).bitcast(dtypes.uint32).minimum(len(step.branches) - 1)
        for number, branch in enumerate(step.branches):
            with self._b.when(index.equals(number)):
                self._steps(branch)

    def _loop(self, loop: Loop) -> None:
        b, before = self._b, self._cycles
        spent = Mutable(b, b.index(0))
        with b.forever() as leave_unless:
            self._steps(loop.test)
            leave_unless(self._scalar(loop.flag))
            self._steps(loop.body)
            spent.set(spent.get() + min(self._cycles - before + 20, _POLL_CYCLES))
            with b.when(spent.get() >= _POLL_CYCLES):
                spent.set(b.index(0))
                self._poll()

    def _poll(self, question: str = "ow_interrupted") -> None:
        with self._b.when(self._b.call(question, result=dtypes.int32).differs(0)):
            self._b.leave(self._b.index(-1))

    def _fail_when(self, failed: Vec, node: Node) -> None:
        with self._b.when(failed):
            self._b.leave(self._b.index(self._faults[node]))

    def _launch(self, kernel: Kernel) -> None:
        b, frame = self._b, Frame(self._b.module, self._region.plan, kernel.job)
        is_single = dims.at_least(1, kernel.units) or dims.at_least(2 * _TASK_CYCLES, kernel.cycles)
        if is_single:
            kernel.emit(frame, 0, kernel.units)
        else:
            kernel.emit(frame, frame.b.parameter(), frame.b.parameter())
        name, arguments = frame.b.finish(), self._pass_arguments(frame)
        started = b.call("ow_clock") if self._profile else None
        if isinstance(kernel, CheckKernel) and kernel.job.anchor is not None:
            self._fail_when(b.call(name, arguments).differs(0), kernel.job.anchor)
        else:
            with b.when(b.index(kernel.job.root.type.size) > 0):
                if is_single:
                    b.call(name, arguments)
                else:
                    self._share(name, kernel)
        if started is not None:
            self._count(kernel, b.call("ow_clock") - started)
        self._cycles += dims.estimate(kernel.cycles)
        if self._cycles - self._polled >= _POLL_CYCLES:
            self._polled = self._cycles
            self._poll()

    def _pass_arguments(self, frame: Frame) -> Pointer:
        b = self._b
        self._job_words = max(self._job_words, _HEADER + len(frame.arguments))
        for each, number in frame.arguments.items():
            word = b.index(each.dim) if isinstance(each, Symbol) else self._address(each)
            b.store(self._job, _HEADER + number, word)
        return b.advance(self._job, _HEADER)

    def _share(self, name: str, kernel: Kernel) -> None:
        b = self._b
        b.store(self._job, 0, b.address(Pointer(f"@{name}", dtypes.uint8)))
        b.store(self._job, 1, b.index(kernel.units))
        limits = kernel.units // kernel.least_units, kernel.cycles // _TASK_CYCLES
        b.call(_share_function(b.module), self._job, *limits)

    def _count(self, kernel: Kernel, elapsed: Vec) -> None:
        b = self._b
        counters = b.at(self._from_table(len(self._table)), dtypes.int64)
        amounts = elapsed, b.index(1), b.index(kernel.flops)
        for index, amount in enumerate(amounts, self._counters[kernel.job]):
            b.store(counters, index, b.load(counters, index, changes=True) + amount)


def _share_function(module: Module) -> str:
    """Return the function that cuts a kernel into tasks for however many threads there are.

    Its parameters are the most tasks that the kernel's units, and its cycles, make worthwhile.
    """
    b = Builder(module, lambda symbol: b.index(0))
    by_units, by_cycles = b.index(b.parameter()), b.index(b.parameter())
    units, threads = b.word(b.arguments, 1), b.call("ow_threads")
    most = by_units.maximum(threads).minimum(threads * _TASKS_PER_THREAD)
    tasks = by_cycles.minimum(most).maximum(1)
    # Once every thread has a task, all get the same number.
    tasks = (tasks / threads * threads).maximum(tasks.minimum(threads)).minimum(units)
    with b.when(threads.minimum(tasks) <= 1):
        kernel = b.pointer(b.arguments, 0, dtypes.uint8)
        b.leave(b.call(kernel, b.advance(b.arguments, _HEADER), 0, b.as_dim(units)))
    b.store(b.arguments, 2, tasks)
    task = Pointer(f"@{_task_function(module)}", dtypes.uint8)
    b.call("ow_parallel", task, b.arguments, b.as_dim(tasks), result=None)
    return b.finish()


def _task_function(module: Module) -> str:
    """Return the function that the pool calls, which gives a kernel one task's even share."""
    b = Builder(module, lambda symbol: b.index(0))
    task, _thread = b.index(b.parameter()), b.parameter()
    units, tasks = b.word(b.arguments, 1), b.word(b.arguments, 2)
    begin, end = (b.as_dim(number * units / tasks) for number in (task, task + 1))
    b.call(b.pointer(b.arguments, 0, dtypes.uint8), b.advance(b.arguments, _HEADER), begin, end)
    return b.finish()
