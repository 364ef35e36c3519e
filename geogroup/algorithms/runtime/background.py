"""A process that fills the kernel cache while the user of a notebook reads the first result."""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from geogroup.algorithms.runtime import jit, jit_cache
from geogroup.algorithms.runtime.threads import get_thread_count
from geogroup.settings import options

_COMPLETE_NAME = "complete"

# Acquired by the first caller and never released, because a process starts one child at most.
_start_lock = threading.Lock()


def start_background_process(arguments: Sequence[str]) -> None:
    """Run ``python -m geogroup`` with ``arguments``, if a user can gain from it and loses nothing.

    That requires an interactive session, a spare core, and a writable cache that is incomplete.
    """
    if not (options.background_compile and _is_interactive_session() and get_thread_count() > 1):
        return
    if not _start_lock.acquire(blocking=False):
        return
    entry = jit_cache.find_package_entry()
    if entry.has_file(_COMPLETE_NAME) or not entry.write_file("started"):
        return
    with suppress(OSError):
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "geogroup", *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.PIPE,  # see exit_with_parent
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0 if os.name == "posix" else None,  # Ctrl-C in the session spares it
            creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0)
            | getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        jit.policy.is_compiling_in_background = True
        atexit.register(process.kill)
        threading.Thread(target=_wait_for_exit, args=(process,), daemon=True).start()
        if os.name == "posix":
            os.setpriority(os.PRIO_PROCESS, process.pid, 19)


def exit_with_parent() -> None:
    """Exit when standard input closes, which it does even if the parent process is killed."""

    def wait_for_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()


def mark_cache_complete() -> Path | None:
    """Record that all kernels are cached. Return the directory, or None if none is writable."""
    path = jit_cache.find_package_entry().write_file(_COMPLETE_NAME)
    return path and path.parents[1]


def _wait_for_exit(process: subprocess.Popen[bytes]) -> None:
    process.wait()
    process.communicate()  # closes the pipe
    jit.policy.is_compiling_in_background = False


def _is_interactive_session() -> bool:
    """Return whether this is a notebook or a prompt, and not a script, a test or a worker."""
    # In a desktop GIS that embeds Python, sys.executable is the application.
    if not Path(sys.executable).name.lower().startswith("python") or "pytest" in sys.modules:
        return False
    if "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process():
        return False
    has_ipython_shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return bool(has_ipython_shell) or hasattr(sys, "ps1")
