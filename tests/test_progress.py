"""The progress bar, ``geogroup.options`` and keyboard interrupts."""

import io
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from helpers import make_hot_spots, make_point_layer

import geogroup
from geogroup import InputError, progress
from geogroup.algorithms.runtime.threads import run_interruptibly, run_tasks


@progress.with_call_options
def run_slow_loop():
    for _ in progress.track_progress(range(6)):
        time.sleep(0.1)


def test_bar_appears_only_after_delay_and_if_progress_is_enabled(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_slow_loop()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_REFRESH_INTERVAL_SECONDS", 0.05)
    run_slow_loop()
    captured = capsys.readouterr()
    assert captured.out == ""
    assert "geogroup run_slow_loop" in captured.err
    assert "%|" in captured.err
    monkeypatch.setattr(geogroup.options, "progress", False)
    run_slow_loop()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("module", "has_bar"), [("logging", False), ("ipykernel.iostream", True)])
def test_bar_is_written_to_notebook_but_not_to_log(module, has_bar, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"__module__": module})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0.01)
    run_slow_loop()
    assert bool(stream.getvalue()) == has_bar


def test_bar_reports_compilation_but_not_cache_hit(tmp_path):
    script = """
import sys, numpy as np, geogroup
sys.stderr.isatty = lambda: True
from geogroup.algorithms.neighbors.unique_points import find_unique_points
geogroup.algorithms.runtime.jit.policy.compile_cost_factor = 0
geogroup.progress.DISPLAY_DELAY_SECONDS = 0
geogroup.progress._REFRESH_INTERVAL_SECONDS = 0.01
geogroup.progress.with_call_options(find_unique_points)(tuple(np.random.rand(2, 5000)))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold_cache_stderr, warm_cache_stderr = (
        subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, check=True
        ).stderr
        for _ in range(2)
    )
    assert b"compiling" in cold_cache_stderr
    assert b"compiling" not in warm_cache_stderr


def test_threads_option_limits_thread_count_without_changing_labels(monkeypatch):
    points = make_point_layer(make_hot_spots(80_000))
    expected = points.group.dbscan(5).labels
    monkeypatch.setattr(geogroup.options, "threads", 1)
    thread_ids = set()

    def record_thread_id(_):
        thread_ids.add(threading.get_ident())
        time.sleep(0.01)

    run_tasks(record_thread_id, range(9))
    assert len(thread_ids) == 1
    assert points.group.dbscan(5).labels.equals(expected)


def test_invalid_options_are_rejected():
    for name, value in (("threads", 0), ("threads", "2"), ("threads", True), ("progress", "no")):
        with pytest.raises(InputError, match=name):
            setattr(geogroup.options, name, value)
    with pytest.raises(AttributeError):
        geogroup.options.thread = 1


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_interrupt_is_raised_before_background_function_returns(request):
    # A shell's background jobs inherit SIG_IGN for SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    unblocked = threading.Event()
    finished = threading.Event()

    def interrupt_and_block():
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        unblocked.wait(30)
        finished.set()

    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(interrupt_and_block)
    assert not finished.is_set()
    unblocked.set()
