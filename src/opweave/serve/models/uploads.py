"""Bounding the memory of gRPC messages that are still arriving.

grpcio tells a message's size only once it has all of it. Quick uploads can hold no more than the
network carries in that time, so it is enough to count the slow ones.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from opweave.serve.models.status import OverloadedError

# An upload is slow after two such waits. A stall of the event loop counts as only one.
_WAIT_SECONDS = 1.0
_LONGEST_SECONDS = 300.0
_FEWEST_SLOW, _SLOW_BYTES = 8, 8 << 30

T = TypeVar("T")


class Uploads:
    def __init__(self, max_bytes: int) -> None:
        self._most = max(_SLOW_BYTES // max_bytes, _FEWEST_SLOW)
        self._slow: set[asyncio.Timeout] = set()

    async def wait_for(self, arrival: Awaitable[T]) -> T:
        loop, is_refused = asyncio.get_running_loop(), False

        timer: asyncio.TimerHandle

        def check(waits_left: int) -> None:
            nonlocal timer, is_refused
            if waits_left:
                timer = loop.call_later(_WAIT_SECONDS, check, waits_left - 1)
                return
            is_refused = len(self._slow) >= self._most
            deadline.reschedule(loop.time() + (0 if is_refused else _LONGEST_SECONDS))
            if not is_refused:
                self._slow.add(deadline)

        deadline, timer = asyncio.timeout(None), loop.call_later(_WAIT_SECONDS, check, 1)
        try:
            async with deadline:
                return await arrival
        except TimeoutError:
            if is_refused:
                raise OverloadedError("Too many slow uploads are under way. Try later.") from None
            raise
        finally:
            timer.cancel()
            self._slow.discard(deadline)
