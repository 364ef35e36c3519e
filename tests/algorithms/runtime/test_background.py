"""The process that fills the cache starts only for a notebook, and never outlives it."""

import subprocess
import sys

import psutil
import pytest
from helpers import run_python

IN_IPYTHON = """
from IPython.core.interactiveshell import InteractiveShell
InteractiveShell.instance()
"""
RUN_DBSCAN = """
import geogroup, os, psutil, time
{setup}
layer = geogroup.samples.load("cholera")
layer.group.dbscan("30 m"), layer.group.dbscan("40 m")
children = psutil.Process().children()
"""


@pytest.mark.parametrize(
    "setup",
    [
        "",
        IN_IPYTHON + "geogroup.options.background_compile = False",
        IN_IPYTHON + "geogroup.options.threads = 1",
        IN_IPYTHON + "import pytest",
        IN_IPYTHON + "geogroup.algorithms.runtime.background.mark_cache_complete()",
        IN_IPYTHON + "os.environ['NUMBA_CACHE_DIR'] = os.devnull",
    ],
    ids=["script", "disabled", "one thread", "test run", "full cache", "unwritable cache"],
)
def test_no_process_starts(setup, tmp_path):
    script = RUN_DBSCAN.format(setup=setup) + "print(children)"
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) == "[]"


@pytest.mark.skipif(psutil.cpu_count() < 2, reason="requires a spare core")
def test_process_is_silent_and_exits_when_the_notebook_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = RUN_DBSCAN.format(setup=IN_IPYTHON) + (
        "import pathlib\n"
        "(child,) = children\n"
        f"while child.is_running() and not any(pathlib.Path({str(tmp_path)!r}).rglob('*.bin')):\n"
        "    time.sleep(0.1)\n"
        "print(child.pid, flush=True)\n"
        "time.sleep(600)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as notebook:
        try:
            child = psutil.Process(int(notebook.stdout.readline()))
        finally:
            notebook.kill()
        assert notebook.stdout.read() == b""
    child.wait(60)
    assert any(tmp_path.rglob("*.bin"))
    assert not any(tmp_path.rglob("complete"))
