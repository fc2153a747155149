"""How many threads a call may use."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpuseg.backend import cgroups

_is_single_threaded = ContextVar("is_single_threaded", default=False)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep this thread's calls on this thread, because others have the remaining cores."""
    token = _is_single_threaded.set(True)
    try:
        yield
    finally:
        _is_single_threaded.reset(token)


def thread_count() -> int:
    """Return ``GPUSEG_THREADS``, or the number of cores this process may use."""
    if _is_single_threaded.get():
        return 1
    if setting := os.environ.get("GPUSEG_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"GPUSEG_THREADS must be a whole number from 1, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cgroups.cpu_limit()))
