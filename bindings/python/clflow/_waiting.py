"""Lets a coroutine wait for a callback that comes on another thread."""

from __future__ import annotations

import contextlib
from collections.abc import Callable


async def called_back(
    register: Callable[[Callable[[object], None]], None], cancel: Callable[[], None]
) -> None:
    """Returns once the function given to `register` has been called. Cancelling the task calls `cancel`."""
    import asyncio

    loop = asyncio.get_running_loop()
    over = asyncio.Event()

    def wake(_: object) -> None:
        # The loop may have been closed meanwhile.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(over.set)

    register(wake)
    try:
        await over.wait()
    except asyncio.CancelledError:
        cancel()
        raise
