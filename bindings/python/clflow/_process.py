"""Stops what is in flight when the interpreter exits, and keeps a forked child from its parent's."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from typing import TYPE_CHECKING

from . import _clflow

if TYPE_CHECKING:
    from ._pipeline import Pipeline
    from ._stream import Stream

# Long enough for a driver to finish a build, which it must not be unloaded under. A kernel or a host
# function that never ends holds up the exit for no longer.
GRACE_SECONDS = 5.0
POLL_SECONDS = 0.005

_live: weakref.WeakValueDictionary[int, Pipeline | Stream] = weakref.WeakValueDictionary()


def stop_at_exit(owner: Pipeline | Stream) -> None:
    """Has a pipeline or stream cancelled and closed at exit, if it still exists then."""
    _live[id(owner)] = owner


def _stop_everything() -> None:
    _clflow.begin_exit()
    deadline = time.monotonic() + GRACE_SECONDS
    while True:
        live = [owner._native for reference in _live.valuerefs() if (owner := reference()) is not None]
        for each in live:
            each.cancel()
        idle = [each for each in live if each.is_idle()]
        if (len(idle) == len(live) and not _clflow.waiting_calls()) or time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    for each in idle:
        each.close(False)


def _forget_parent() -> None:
    _clflow.forked()
    _live.clear()


_clflow.set_main_thread(threading.main_thread().ident or 0)
atexit.register(_stop_everything)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
