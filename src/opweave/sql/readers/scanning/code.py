"""The scanners' machine code."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from opweave.backends.cpu.builder import Module
from opweave.runtime.code import load
from opweave.sql.readers.scanning import (
    csv_code,
    field_code,
    json_code,
    number_code,
    parquet_code,
    utf8_code,
)
from opweave.sql.readers.scanning.function import Function


class Scanners(NamedTuple):
    is_utf8: Callable[..., int]
    mark_csv: Callable[..., int]
    list_rows: Callable[..., int]
    mark_json: Callable[..., int]
    copy: Callable[..., int]
    integers: Callable[..., int]
    floats: Callable[..., int]
    anchored: Callable[..., int]
    contains: Callable[..., int]
    look_up: Callable[..., int]


_WRITERS = (
    *(utf8_code.is_utf8, csv_code.mark_csv, csv_code.list_rows, json_code.mark_json),
    *(field_code.copy, number_code.integers, number_code.floats),
    *(field_code.anchored, field_code.contains, parquet_code.look_up),
)


@functools.cache
def scanners() -> Scanners:
    code = load(text())
    return Scanners(*(code.function(name, release_gil=True) for name in Scanners._fields))


def text() -> str:
    module = Module()
    for write in _WRITERS:
        function = Function(module)
        write(function)
        function.b.finish(write.__name__)
    return module.text()
