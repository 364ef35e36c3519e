"""When kernels are compiled, and that a stale, corrupt or unwritable cache is harmless."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python

from geogroup import algorithms
from geogroup.algorithms.runtime import compiler, jit, jit_cache

VALUES = np.arange(5)


@jit.row_cost(lambda cost: cost)
def sum_values(values, cost):
    total = 0
    for index in range(len(values)):
        total += values[index]
    return total


@pytest.fixture(autouse=True)
def temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


@pytest.fixture
def run_in_new_process(monkeypatch):
    """Return a function that calls a kernel with the state of a new process.

    It takes the estimated seconds of each call, and returns what ran each of them.
    """
    events = []

    def record_calls(name, event):
        function = getattr(compiler, name)

        def call_and_record(*args):
            result = function(*args)
            events.extend([event] if result else [])
            return result

        monkeypatch.setattr(compiler, name, call_and_record)

    record_calls("load_kernel", "loaded")
    record_calls("compile_kernel", "compiled")

    def run_calls(*call_seconds, values=VALUES):
        monkeypatch.setattr(jit, "policy", type(jit.policy)())
        kernel = jit.kernel(sum_values)
        engines = []
        for seconds in call_seconds:
            assert kernel(values, seconds * 1e6 / len(values)) == values.sum()
            is_interpreted = not (kernel._dispatcher and kernel._dispatcher.overloads)
            engines.append(
                events.pop() if events else "interpreted" if is_interpreted else "reused"
            )
        return engines

    return run_calls


def test_kernel_is_compiled_once_its_calls_have_cost_as_much(run_in_new_process):
    actual = run_in_new_process(0.4, 0.4, 0.4, 0.4)
    assert actual == ["interpreted", "interpreted", "compiled", "reused"]


def test_calls_that_share_the_rows_are_charged_once(monkeypatch):
    monkeypatch.setattr(jit, "policy", type(jit.policy)())
    monkeypatch.setitem(jit._row_fractions, sum_values, lambda _: 0.1)
    kernel = jit.kernel(sum_values)
    assert [kernel(VALUES, 0.5e6 / len(VALUES)) for _ in range(10)] == [10] * 10
    assert not jit.policy.has_compiled
    kernel(VALUES, 2e6 / len(VALUES))
    assert jit.policy.has_compiled


def test_cached_kernel_is_loaded_unless_the_job_is_tiny(run_in_new_process):
    assert run_in_new_process(100) == ["compiled"]
    assert run_in_new_process(0.001, 0.1, 0.001) == ["interpreted", "loaded", "reused"]


@pytest.mark.parametrize(("seconds", "expected"), [(0.1, "interpreted"), (0.8, "compiled")])
def test_next_process_compiles_after_a_costly_one(
    seconds, expected, run_in_new_process, monkeypatch
):
    monkeypatch.setattr("geogroup.algorithms.runtime.policy._MIN_COST_TO_REQUEST_COMPILATION", 0.5)
    assert run_in_new_process(seconds) == ["interpreted"]
    jit.policy.request_compilation()
    assert run_in_new_process(seconds) == [expected]


def test_new_argument_types_of_a_compiled_kernel_are_interpreted(monkeypatch):
    monkeypatch.setattr(jit, "policy", type(jit.policy)())
    kernel = jit.kernel(sum_values)
    assert kernel(VALUES, 1e9) == 10
    assert kernel(VALUES / 4, 1.0) == 2.5
    assert len(kernel._dispatcher.overloads) == 1


def flip_middle_byte(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 0xFF]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "corrupt_content",
    [lambda _: b"", lambda content: content[:40], flip_middle_byte],
    ids=["empty", "truncated", "modified"],
)
def test_corrupt_file_is_replaced(corrupt_content, run_in_new_process, tmp_path):
    run_in_new_process(100)
    (path,) = tmp_path.rglob("*.bin")
    path.write_bytes(corrupt_content(path.read_bytes()))
    assert run_in_new_process(0.1, 100) == ["interpreted", "compiled"]
    assert run_in_new_process(100) == ["loaded"]


def test_entry_of_another_signature_is_not_loaded(run_in_new_process, tmp_path):
    run_in_new_process(100)
    (integer_path,) = tmp_path.rglob("*.bin")
    run_in_new_process(100, values=VALUES / 4)
    (float_path,) = set(tmp_path.rglob("*.bin")) - {integer_path}
    float_path.write_bytes(integer_path.read_bytes())
    assert run_in_new_process(100, values=VALUES / 4) == ["compiled"]


def test_kernel_compiles_without_a_writable_directory(run_in_new_process, tmp_path):
    (tmp_path / "geogroup").write_text("a file in place of the directory")
    assert run_in_new_process(100) + run_in_new_process(100) == ["compiled", "compiled"]


def test_entry_is_written_to_the_first_writable_directory(
    run_in_new_process, tmp_path, monkeypatch
):
    (tmp_path / "package").write_text("a file in place of the directory")
    directories = [tmp_path / "package", tmp_path / "user"]
    monkeypatch.setattr(jit_cache, "list_cache_directories", lambda: directories)
    assert run_in_new_process(100) + run_in_new_process(100) == ["compiled", "loaded"]


def test_loading_a_kernel_does_not_import_the_compiler(tmp_path):
    script = """
import sys, numpy as np
from geogroup.algorithms.arrays.groups import sum_by_group
print(sum_by_group(np.zeros(5_000_000, np.int64), 1), "numba.np.arraymath" in sys.modules)
"""
    assert [run_python(script) for _ in range(2)] == ["[5000000.] True", "[5000000.] False"]


@pytest.mark.parametrize(
    ("modified_module", "is_dependency"),
    [
        ("hierarchy/boruvka.py", True),
        ("neighbors/distance_bounds.py", True),
        ("runtime/compiler.py", True),
        ("geometry/delaunay.py", False),
    ],
)
def test_source_digest_changes_with_any_imported_module(modified_module, is_dependency, tmp_path):
    root = Path(algorithms.__file__).parent
    copy = shutil.copytree(root, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / modified_module).open("a") as file:
        file.write("# modified\n")
    original_digest = jit_cache.compute_source_digest(root / "hierarchy/boruvka.py")
    modified_digest = jit_cache.compute_source_digest(copy / "hierarchy/boruvka.py", copy)
    assert (modified_digest != original_digest) == is_dependency
