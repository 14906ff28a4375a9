"""Linking one ELF object, for x86-64 or AArch64, into an image that loads without a compiler.

The object is position-independent, in the small code model. Calls to other modules go through
stubs, and their data is reached through a table of addresses, which the loader fills.
Relocation numbers and formulas are those of each architecture's ELF ABI.
"""

import struct
from typing import NamedTuple

from opweave.runtime.loader import Image

_AARCH64 = 183
_SYMBOL_TABLE, _RELOCATIONS, _UNINITIALISED = 2, 4, 8
_WRITABLE, _ALLOCATED = 1, 2
# The largest page of any supported system, since code and data get different protections.
_PAGE = 1 << 16
_STUB_BYTES = 16

_ABSOLUTE = {1, 257}
_CALLS = {4, 282, 283}
_THROUGH_TABLE = {9, 41, 42, 311, 312}
_RELATIVE_32 = {2, 4, 9, 41, 42, 261}
_ARM_BRANCHES, _ARM_PAGES = {282, 283}, {275, 311}
# Those that give an instruction the offset within a page, and the shift of its operand size.
_ARM_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4, 312: 3}


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    name: str
    section: int  # 0 if another module defines it.
    value: int
    is_global: bool


def link(elf: bytes) -> Image:
    return _Linker(elf).image()


class _Linker:
    def __init__(self, elf: bytes) -> None:
        self._elf, self._is_arm = elf, struct.unpack_from("<H", elf, 18)[0] == _AARCH64
        (table,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
        headers = struct.iter_unpack("<IIQQQQIIQQ", elf[table : table + 64 * count])
        self._sections = [_Section(*fields) for fields in headers]
        self._symbols = self._read_symbols()
        self._memory = bytearray()
        self._starts: dict[int, int] = {}
        self._imports: list[tuple[int, str]] = []
        self._pointers: list[int] = []

    def image(self) -> Image:
        shared = [symbol for symbol in self._symbols if symbol.is_global]
        self._place(writable=False)
        stubs = {s: self._append(bytes(_STUB_BYTES), _STUB_BYTES) for s in shared if not s.section}
        code_end, data_start = len(self._memory), self._append(b"", _PAGE)
        slots = {symbol: self._append(bytes(8), 8) for symbol in self._symbols_in_table(shared)}
        self._place(writable=True)
        for symbol, slot in slots.items():
            self._write_address(slot, symbol, 0)
        for symbol, stub in stubs.items():
            self._write_stub(stub, slots[symbol])
        for at, kind, symbol, addend in self._relocations():
            if kind in _ABSOLUTE:
                self._write_address(at, symbol, addend)
            elif kind in _THROUGH_TABLE:
                self._patch(kind, at, slots[symbol] + addend)
            elif kind in _CALLS and symbol in stubs:
                self._patch(kind, at, stubs[symbol] + addend)
            else:
                self._patch(kind, at, self._offset(symbol) + addend)
        return Image(
            code=bytes(self._memory[:code_end]),
            data=bytes(self._memory[data_start:]).rstrip(b"\0"),
            data_start=data_start,
            size=len(self._memory),
            exports={symbol.name: self._offset(symbol) for symbol in shared if symbol.section},
            imports=self._imports,
            pointers=self._pointers,
        )

    def _content(self, section: _Section) -> bytes:
        if section.kind == _UNINITIALISED:
            return bytes(section.size)
        return self._elf[section.offset : section.offset + section.size]

    def _read_symbols(self) -> list[_Symbol]:
        (table,) = (section for section in self._sections if section.kind == _SYMBOL_TABLE)
        names = self._content(self._sections[table.link])
        return [
            _Symbol(names[name : names.index(0, name)].decode(), section, value, info >> 4 != 0)
            for name, info, _, section, value, _ in struct.iter_unpack(
                "<IBBHQQ", self._content(table)
            )
        ]

    def _symbols_in_table(self, shared: list[_Symbol]) -> list[_Symbol]:
        wanted = [
            self._symbols[symbol]
            for section in self._sections
            if section.kind == _RELOCATIONS
            for _, kind, symbol, _ in struct.iter_unpack("<QIIq", self._content(section))
            if kind in _THROUGH_TABLE
        ]
        return list(dict.fromkeys([*(s for s in shared if not s.section), *wanted]))

    def _relocations(self) -> list[tuple[int, int, _Symbol, int]]:
        return [
            (self._starts[section.info] + at, kind, self._symbols[symbol], addend)
            for section in self._sections
            if section.kind == _RELOCATIONS and section.info in self._starts
            for at, kind, symbol, addend in struct.iter_unpack("<QIIq", self._content(section))
        ]

    def _place(self, *, writable: bool) -> None:
        for number, section in enumerate(self._sections):
            if section.flags & _ALLOCATED and bool(section.flags & _WRITABLE) == writable:
                self._starts[number] = self._append(self._content(section), section.alignment or 1)

    def _append(self, content: bytes, alignment: int) -> int:
        self._memory += bytes(-len(self._memory) % alignment) + content
        return len(self._memory) - len(content)

    def _offset(self, symbol: _Symbol) -> int:
        return self._starts[symbol.section] + symbol.value

    def _write_address(self, at: int, symbol: _Symbol, addend: int) -> None:
        """Leave a word to which the loader adds the image's address, or an import's."""
        if symbol.section:
            self._pointers.append(at)
            addend += self._offset(symbol)
        else:
            self._imports.append((at, symbol.name))
        struct.pack_into("<q", self._memory, at, addend)

    def _write_stub(self, at: int, slot: int) -> None:
        if self._is_arm:  # adrp x16, slot; ldr x16, [x16, slot]; br x16
            struct.pack_into("<3I", self._memory, at, 0x90000010, 0xF9400210, 0xD61F0200)
            self._patch(311, at, slot)
            self._patch(312, at + 4, slot)
        else:  # jmp [rip + slot]
            struct.pack_into("<Hi", self._memory, at, 0x25FF, slot - at - 6)

    def _patch(self, kind: int, at: int, target: int) -> None:
        if kind in _RELATIVE_32:
            struct.pack_into("<i", self._memory, at, target - at)
            return
        if kind in _ARM_BRANCHES:
            bits = (target - at) >> 2 & 0x3FF_FFFF
        elif kind in _ARM_PAGES:
            pages = (target >> 12) - (at >> 12)
            bits = (pages & 3) << 29 | (pages >> 2 & 0x7_FFFF) << 5
        else:
            bits = (target & 0xFFF) >> _ARM_OFFSETS[kind] << 10
        (instruction,) = struct.unpack_from("<I", self._memory, at)
        struct.pack_into("<I", self._memory, at, instruction | bits)
