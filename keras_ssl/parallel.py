"""Work that is done ahead of its reader, on threads or in processes."""

import collections
import functools
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

import loky

Task = TypeVar("Task")
Result = TypeVar("Result")
_AHEAD_PER_WORKER = 2


def core_count() -> int:
    """Those that this process may use, as far as they are worth feeding from one reader."""
    return min(loky.cpu_count(), 32)


def on_threads(work: Callable[[Task], Result], tasks: Iterable[Task], threads: int) -> Generator[Result, None, None]:
    """The results, in order. Only a few are held at a time, however slow the reader."""
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(pool, work, tasks, threads)


def in_processes(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """As `on_threads`, for work that holds Python's lock. The processes serve later calls, and end when left idle."""
    if multiprocessing.current_process().daemon:  # which may start none
        return map(work, tasks)
    pool = loky.get_reusable_executor(core_count(), timeout=5, reuse=True, initializer=_keep_quiet)
    return _in_order(pool, functools.partial(_in_folder, os.getcwd(), work), tasks, core_count())


def _keep_quiet() -> None:
    """Ctrl-C reaches every process, and only the caller's should answer it, or write to the terminal."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")


def _in_folder(folder: str, work: Callable[[Task], Result], task: Task) -> Result:
    """The caller may have moved since the process started, and its paths may be relative."""
    os.chdir(folder)
    return work(task)


def _in_order(pool: Executor, work: Callable[[Task], Result], tasks: Iterable[Task], workers: int) -> Iterator[Result]:
    ahead: collections.deque[Future[Result]] = collections.deque()
    for task in tasks:
        ahead.append(pool.submit(work, task))
        if len(ahead) > _AHEAD_PER_WORKER * workers:
            yield ahead.popleft().result()
    while ahead:
        yield ahead.popleft().result()
