"""Concurrency, child processes, interrupts and limited memory."""

import multiprocessing
import signal
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import pytest
from helpers import make_hot_spots, make_point_layer, offset_to_lonlat, run_python

import geogroup
from geogroup.algorithms.runtime import threads
from geogroup.algorithms.runtime.threads import run_tasks

requires_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="requires Linux's fork, signals and rlimits"
)


def run_workload(seed):
    """Return results of calls that use every native dependency and geogroup's threads."""
    columns = dict(zip("abcd", np.random.default_rng(seed).normal(size=(4, 70_000)), strict=True))
    points = make_point_layer(
        offset_to_lonlat((-95 - seed, 40), make_hot_spots(70_000, seed) * 9), 4267, **columns
    )
    clustering = points.group.dbscan("90 m", min_samples=30)
    subset = points[:1500]
    with tempfile.TemporaryDirectory() as output_directory:
        geogroup.to_geopackage(
            f"{output_directory}/out.gpkg", {"hulls": clustering.hulls("concave")}
        )
        hulls = gpd.read_file(f"{output_directory}/out.gpkg", layer="hulls")
    return [
        clustering.labels.tolist(),
        hulls.to_wkb().to_numpy().tolist(),
        points.group.kmeans(6).hulls("territory").to_wkb().to_numpy().tolist(),
        points.group.grid("2 km", shape="hex").to_wkb().to_numpy().tolist(),
        subset.group.cells(shape="h3", resolution=6).tolist(),
        subset.group.kmeans(4, columns=list("abcd")).labels.tolist(),
        subset.group.kmeans(3, columns=list("abcd"), embed="diffusion").labels.tolist(),
    ]


@pytest.fixture(scope="module")
def expected():
    return [run_workload(seed) for seed in range(2)]


def test_concurrent_calls_match_serial_results(expected):
    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings():
        assert list(pool.map(run_workload, [0, 1, 0, 1])) == expected * 2


@pytest.mark.parametrize("start_method", [pytest.param("fork", marks=requires_linux), "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_process_matches_parent_results(start_method, expected):
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        assert pool.apply_async(run_workload, [0]).get(600) == expected[0]


def test_idle_thread_is_reused_and_then_exits(monkeypatch):
    monkeypatch.setattr(threads, "_idle_inboxes", [])
    monkeypatch.setattr(threads, "_IDLE_TIMEOUT_SECONDS", 0.5)
    first, second = (threads._start_thread(threading.current_thread).result() for _ in range(2))
    assert first is second
    first.join(60)
    assert not first.is_alive()
    assert threads._start_thread(threading.current_thread).result() is not first


def test_interrupt_stops_all_threads_between_tasks():
    started_tasks = []

    def interrupt_main_thread(task):
        started_tasks.append(task)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        run_tasks(interrupt_main_thread, range(5000))
    assert len(started_tasks) < 5000


@requires_linux
def test_results_are_unchanged_after_interrupted_calls():
    points = make_point_layer(make_hot_spots(100_000))

    def compute_labels_and_hulls():
        clustering = points.group.hierarchical(9)
        return clustering.labels.tolist(), clustering.hulls("concave").to_wkb().to_numpy().tolist()

    expected = compute_labels_and_hulls()
    n_interrupted = 0
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for delay_seconds in np.geomspace(0.002, 0.2, 12):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, delay_seconds)
                compute_labels_and_hulls()
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except KeyboardInterrupt:
                n_interrupted += 1
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert n_interrupted > 0
    assert compute_labels_and_hulls() == expected


@requires_linux
def test_compilation_completes_despite_interrupts(tmp_path):
    script = """
import signal, numpy as np
from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.runtime import jit
jit.policy.compile_cost_factor = 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
for n_interrupted in range(10_000):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        sums = sum_by_group(np.zeros(5000, np.int64), 1)
        signal.setitimer(signal.ITIMER_REAL, 0)
        break
    except KeyboardInterrupt:
        pass
print(sums, n_interrupted > 0)
"""
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) == "[5000.] True"


CALLS_EXCEEDING_SIZE_LIMITS = [
    "points.group.hierarchical(2, linkage='average')",
    "points.group.hierarchical(2, linkage='single', contiguous=True)",
    "points.group.distances()",
    "points.group.diffusion_map(features)",
    "points[:9000].group.diffusion_map(features, n_neighbors=None)",
    "points[:200_000].group.diffusion_map(features, n_components=400)",
    "points.group.dbscan(1, columns=features)",
    "points.group.hdbscan(columns=features)",
    "points.group.hierarchical(2, columns=features)",
    "points[:26_000].group.hierarchical(2, columns=features, linkage='single')",
    "points.group.grid('1 cm', keep_empty=True)",
    "points[:99].group.grid(shape='h3', resolution=15, keep_empty=True)",
    "points[:9000].group.by('a').match('id')",
]


@requires_linux
def test_size_limits_raise_before_allocating_memory():
    script = f"""
import resource, numpy as np, psutil, geogroup
from helpers import OFFSET, UTM, make_hot_spots, make_point_layer
features = list("abcd")
n_rows = 1_010_000
columns = dict(zip(features, np.random.default_rng(0).normal(size=(4, n_rows))))
points = make_point_layer(make_hot_spots(n_rows) * 9 + OFFSET, UTM, **columns, id=range(n_rows))
# Import and compile before the address space is limited.
points[:2000].group.dbscan(1, columns=features)
points[:70_000].group.kmeans(2).match("id")
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
for call in {CALLS_EXCEEDING_SIZE_LIMITS}:
    try:
        eval(call)
    except geogroup.InputError:
        print(call)
"""
    # By default, glibc reserves address space for one malloc arena per thread.
    rejected_calls = run_python(script, MALLOC_ARENA_MAX="1").splitlines()
    assert rejected_calls == CALLS_EXCEEDING_SIZE_LIMITS
