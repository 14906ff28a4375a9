"""What the present thread is tracing."""

import threading
from typing import Generic, TypeVar

from opweave.core.tensor import Recorder

T = TypeVar("T")


class Context(threading.local, Generic[T]):
    """What this thread is tracing, and the model nodes that it is at."""

    trace: T | None = None
    origins: tuple[str, ...] = ()


context: Context[Recorder] = Context()
