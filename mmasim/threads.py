"""How much can run at once, and running it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """Those that this process may use, which under Slurm is not all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def map_in_processes(function: Callable[[T], R], items: Sequence[T], workers: int) -> Iterator[R]:
    """`map`, from the main thread. On Ctrl-C the workers finish their items; if the parent is killed, they end."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    if (workers := min(workers, len(items))) <= 1:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _end_with_parent)
    try:
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the workers inherit this
        try:
            results = pool.map(function, items)
        finally:
            signal.signal(signal.SIGINT, handler)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)
