"""A limit on the threads of BLAS, for code that calls it between or from threads of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

# The limit is process-wide, and concurrent calls would restore it in the wrong order.
_limit_lock = threading.Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Restrict BLAS to the calling thread. Its idle threads would busy-wait, and slow ours."""
    with _limit_lock, threadpool_limits(1):
        yield
