import dask
import pytest

from geogroup.algorithms.runtime import jit


@pytest.fixture(autouse=True)
def compiled_kernels(monkeypatch):
    """Compile all kernels. On small layers, the test order would otherwise select the engine."""
    monkeypatch.setattr(jit.policy, "compile_cost_factor", 0)


def interpret_kernel(kernel, *args):
    variant = kernel._get_variant(args)
    if variant.interpreted_function is None:
        variant.interpreted_function = kernel.build_interpreted_function(args)
    return variant.interpreted_function(*args)


@pytest.fixture(params=["compiled", "interpreted"])
def kernel_engine(request, monkeypatch, compiled_kernels):
    """Run the test once with compiled kernels, and once with interpreted kernels."""
    if request.param == "interpreted":
        monkeypatch.setattr(jit.Kernel, "__call__", interpret_kernel)


@pytest.fixture
def synchronous_scheduler():
    """Run Dask tasks synchronously in the calling thread."""
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(params=["one key range", "many key ranges"])
def key_range_size(request, monkeypatch):
    """Also run with small key ranges, because a small layer fits in one of the default size."""
    if request.param == "many key ranges":
        monkeypatch.setattr("geogroup.dask.runtime.batches.ROWS_PER_RANGE", 150)
