"""Thread pools for work that releases the GIL, and OpenMP settings."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from .hardware import get_core_count

MAX_THREAD_COUNT = 4

Item = TypeVar("Item")
Result = TypeVar("Result")
OtherResult = TypeVar("OtherResult")

_thread_limit = ContextVar("thread_limit", default=MAX_THREAD_COUNT)


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Let this module's functions use at most `thread_count` threads, because the other cores have their own work."""
    token = _thread_limit.set(min(thread_count, MAX_THREAD_COUNT))
    try:
        yield
    finally:
        _thread_limit.reset(token)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to the items in parallel, and return the results in order."""
    if (thread_count := _get_thread_count()) == 1:
        return list(map(function, items))
    with _create_pool(thread_count) as pool:
        return list(pool.map(function, items))


def run_in_parallel(first: Callable[[], Result], second: Callable[[], OtherResult]) -> tuple[Result, OtherResult]:
    """Call `first` in this thread and `second` in another one, and return both results."""
    if _get_thread_count() == 1:
        return first(), second()
    with _create_pool(1) as pool:
        future = pool.submit(second)
        return first(), future.result()


def prefetch_results(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, computing the next results in threads while the caller uses the current one."""
    thread_count, pending = _get_thread_count(), deque[Future[Result]]()
    with _create_pool(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _get_thread_count() -> int:
    return min(_thread_limit.get(), get_core_count())


def _create_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return a pool whose threads start no further ones."""
    return ThreadPoolExecutor(thread_count, initializer=_thread_limit.set, initargs=(1,))


def limit_openmp_spinning() -> None:
    """Shorten OpenMP's busy wait, which is 60 times slower beside a busy core. Call this before importing torch."""
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
