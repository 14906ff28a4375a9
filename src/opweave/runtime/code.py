"""From LLVM IR to code that can be loaded, through the disk cache."""

import functools
from collections.abc import Callable

from opweave.runtime import cache, support
from opweave.runtime.compiler import PIPELINE, compile_object, host_machine
from opweave.runtime.gate import Code
from opweave.runtime.linker import link
from opweave.runtime.loader import Image
from opweave.runtime.machine import Machine


def object_for(description: str, machine: Machine, text: Callable[[], str] | None = None) -> bytes:
    """Compile a module. `description` is its IR, or else all that decides what `text` gives."""
    key = cache.key_for(PIPELINE, machine, description)
    if (stored := cache.read(key)) is not None:
        return bytes(stored)
    data = compile_object(text() if text else description, machine)
    cache.write(key, lambda file: file.write(data))
    return data


def image_for(description: str, machine: Machine, text: Callable[[], str] | None = None) -> Image:
    """Compile and link a module. The linker reads ELF, so that is the format on macOS too."""
    if "apple" in machine.triple:
        machine = Machine(f"{machine.triple}-elf", machine.cpu, machine.features)
    return link(object_for(description, machine, text))


@functools.cache
def support_image(triple: str) -> Image:
    """Return the support code, which is the same for every processor of an architecture."""
    return image_for(support.source(triple), Machine(triple, "", ""))


def load(text: str) -> Code:
    """Compile a module for this processor, and load it."""
    machine = host_machine()
    return Code(image_for(text, machine), support_image(machine.triple))
