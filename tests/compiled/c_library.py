"""Calling a compiled library through ctypes, as a C program would."""

import ctypes
import itertools

import numpy as np

_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Instance:
    """An instance of a library that is called "model". A failed run is a RuntimeError."""

    def __init__(self, folder):
        (path,) = folder.glob("libmodel.*")
        self.library = library = ctypes.CDLL(str(path))
        library.model_create.restype = ctypes.c_void_p
        for name in "error", "input_name", "output_name", "target":
            getattr(library, f"model_{name}").restype = ctypes.c_char_p
        self.handle = ctypes.c_void_p(library.model_create())
        self.inputs, self.outputs = (
            [name.decode() for name in itertools.takewhile(bool, map(names, itertools.count()))]
            for names in (library.model_input_name, library.model_output_name)
        )

    def __call__(self, *arrays):
        inputs = (DLTensor * len(arrays))(*map(_described, arrays))
        outputs = (DLTensor * len(self.outputs))()
        if status := self.library.model_run(self.handle, inputs, outputs):
            raise RuntimeError(status, self.library.model_error(self.handle).decode())
        return dict(zip(self.outputs, map(_viewed, outputs), strict=True))


def _described(array):
    code = next(code for code, kind in _KINDS.items() if kind == array.dtype.kind)
    sizes = ctypes.c_int64 * array.ndim
    shape, strides = sizes(*array.shape), sizes(*(n // array.itemsize for n in array.strides))
    return DLTensor(
        array.ctypes.data, (1, 0), array.ndim, code, 8 * array.itemsize, 1, shape, strides
    )


def _viewed(tensor):
    shape, dtype = tensor.shape[: tensor.ndim], np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(tensor.data)
    return np.frombuffer(memory, dtype).reshape(shape)
