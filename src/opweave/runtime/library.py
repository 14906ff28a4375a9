"""One module of IR, compiled for the host and linked into this process."""

from collections.abc import Callable, Mapping

import llvmlite.binding as llvm

from opweave.runtime import cache
from opweave.runtime.compiler import LLVM_LOCK, compile_object, host_machine

_NAME = "opweave"
# The linker waits until a symbol is asked for. Every module gets this one, to be linked at once.
_ANCHOR = "ow_anchor"


class Library:
    """Native code with a JIT engine of its own, which is freed with this object.

    The code can refer to `imports` and to the symbols of the process, such as libm's. Any other
    reference raises RuntimeError, and LLVM names the symbol on stderr.
    """

    def __init__(
        self, description: str, imports: Mapping[str, int], text: Callable[[], str] | None = None
    ) -> None:
        """`description` is the module's IR, or else all that decides the IR which `text` gives."""
        key = cache.key_for(description, host_machine())
        data = cache.read(key)
        self.from_cache = data is not None
        if data is None:
            source = f"{text() if text else description}\n@{_ANCHOR} = constant i8 0\n"
            data = compile_object(source, host_machine())
            cache.write(key, data)

        builder = llvm.JITLibraryBuilder().add_object_img(data).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        with LLVM_LOCK:
            # JITLink keeps the sections together and adds stubs for far calls, as the small code
            # model needs.
            self._engine = llvm.create_lljit_compiler(use_jit_link=True)
            linked = builder.export_symbol(_ANCHOR).link(self._engine, _NAME)
        # Dropping any one tracker unloads the whole module, so all are kept.
        self._trackers = {_ANCHOR: linked}

    def address(self, name: str) -> int:
        """Return where a function or a global lies, for as long as this object lives."""
        with LLVM_LOCK:
            if name not in self._trackers:
                self._trackers[name] = self._engine.lookup(_NAME, name)
            return self._trackers[name][name]
