"""Run functions that release the GIL on several threads.

A call never waits for a thread: it takes an idle one, or starts a new one. Unlike numba's
``parallel=True``, this is safe after a fork and with concurrent or nested callers, and Ctrl-C takes
effect between tasks.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from geogroup.progress import create_progress_counter
from geogroup.settings import options

# Large enough to amortise the overhead of a task, and small enough to fit in the CPU cache.
CHUNK_ROWS = 32_768

# True inside a task of an external scheduler, such as Dask's, that already uses all cores.
is_single_threaded = ContextVar("geogroup_single_threaded", default=False)

# Threads are reused for this long, because pyproj rebuilds a Transformer in each new thread.
_IDLE_TIMEOUT_SECONDS = 2.0

type _Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

_idle_inboxes: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_inboxes.clear)


def get_thread_count() -> int:
    """Return the number of CPUs available to the process, limited by ``options.threads``."""
    if is_single_threaded.get():
        return 1
    return int(min(os.process_cpu_count() or 1, options.threads or math.inf))


def run_tasks[Task](function: Callable[[Task], object], tasks: Sequence[Task]) -> None:
    """Call ``function(task)`` for all ``tasks`` in parallel. The calling thread is a worker too."""
    if len(tasks) == 1:
        function(tasks[0])
        return
    n_background_threads = min(get_thread_count(), len(tasks)) - 1
    queue = deque(tasks)

    def process_queue(advance_progress: Callable[[], None]) -> None:
        try:
            while True:
                try:
                    task = queue.popleft()
                except IndexError:
                    return
                function(task)
                advance_progress()
        finally:
            queue.clear()  # stops the other threads after an exception or Ctrl-C

    with create_progress_counter(len(tasks)) as advance_progress:
        run_worker = partial(process_queue, advance_progress)
        futures = [_start_thread(run_worker) for _ in range(n_background_threads)]
        run_worker()
        for future in futures:
            future.result()


def run_chunks(
    function: Callable[[slice], object], n_rows: int, chunk_rows: int = CHUNK_ROWS
) -> None:
    """Call ``function(chunk)`` in parallel for the slices of ``chunk_rows`` in ``n_rows`` rows."""
    starts = range(0, n_rows, chunk_rows)
    run_tasks(function, [slice(start, min(start + chunk_rows, n_rows)) for start in starts])


def run_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Call a ``function`` that releases the GIL off the main thread, so Ctrl-C does not block.

    After an interrupt, ``function`` runs to completion in the background, so it must modify
    nothing but its outputs.
    """
    if threading.current_thread() is threading.main_thread():
        return _start_thread(function).result()
    return function()


def start_task[Result](function: Callable[[], Result]) -> Callable[[], Result]:
    """Start a ``function`` that releases the GIL, and return a callable that waits for its result.

    If the thread count is 1, ``function`` is deferred until that callable is called.
    """
    return _start_thread(function).result if get_thread_count() > 1 else function


def _start_thread[Result](function: Callable[[], Result]) -> Future[Result]:
    """Call ``function`` on an idle or new daemon thread, and return the future of its result."""
    future: Future[Result] = Future()
    try:
        inbox = _idle_inboxes.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve_inbox, args=(inbox,), daemon=True).start()
    inbox.put((function, future))
    return future


def _serve_inbox(inbox: _Inbox) -> None:
    """Run the functions that arrive in ``inbox``, until the thread has been idle for too long."""
    while True:
        try:
            _resolve_future(inbox, *inbox.get(timeout=_IDLE_TIMEOUT_SECONDS))
        except Empty:
            with suppress(ValueError):  # a caller has just taken this inbox, and will fill it
                _idle_inboxes.remove(inbox)
                return


def _resolve_future(inbox: _Inbox, function: Callable[[], Any], future: Future[Any]) -> None:
    try:
        resolve = partial(future.set_result, Context().run(function))
    except BaseException as error:
        resolve = partial(future.set_exception, error)
    _idle_inboxes.append(inbox)  # first, so that the waiting caller's next task finds this thread
    resolve()
