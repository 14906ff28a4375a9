"""Opening .npy and .npz files, without pickle."""

import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from opweave.errors import FormatError

STARTS = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_ERRORS = (
    *(OSError, ValueError, EOFError, OverflowError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


@contextmanager
def reading(start: bytes, what: str) -> Iterator[None]:
    """Wrap `np.load` of a file with these first bytes. It takes any unknown ones for a pickle."""
    if not start.startswith(STARTS):
        reason = "it is damaged, or of another kind" if start else "it is empty"
        raise FormatError(f"{what} cannot be read as a NumPy file: {reason}.")
    try:
        yield
    except _ERRORS as error:
        raise FormatError(f"{what} cannot be read as a NumPy file: {error}") from None
