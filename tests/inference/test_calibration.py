"""On layers with no pattern, about 5% or fewer have any significant result.

Run with ``-s`` to print the rates, and with GEOGROUP_CALIBRATION_LAYERS set for more layers.
"""

import os

import numpy as np
import pytest
from inference_helpers import AREAS, make_uniform_layer
from scipy import stats

LAYER_COUNT = int(os.environ.get("GEOGROUP_CALIBRATION_LAYERS", 100))
# A test with a true rate of 5% exceeds this count once in 200 times.
MAX_POSITIVE_COUNT = stats.binom.isf(0.005, LAYER_COUNT, 0.05)

pytestmark = pytest.mark.filterwarnings("ignore:The study area is the layer's concave hull")


@pytest.fixture
def check_rate(request):
    def check_false_positive_rate(is_positive):
        count = sum(bool(is_positive(np.random.default_rng(seed))) for seed in range(LAYER_COUNT))
        print(f"\n{request.node.name}: {count / LAYER_COUNT:.1%}")
        assert count <= MAX_POSITIVE_COUNT

    return check_false_positive_rate


@pytest.mark.parametrize(
    ("area", "has_clip"),
    [("square", True), ("square", False), ("irregular", True), ("irregular without lake", False)],
)
@pytest.mark.parametrize(
    ("point_count", "size"), [(500, 200), (10_000, 500)], ids=["sparse", "dense"]
)
def test_grid_hotspots(check_rate, point_count, size, area, has_clip):
    def has_spot(rng):
        layer = make_uniform_layer(area, point_count, rng)
        cells = layer.group.find_hotspots(size, clip=AREAS[area] if has_clip else None)
        return cells["spot_type"].notna().any()

    check_rate(has_spot)


def test_textbook_p_values_fail_on_sparse_counts():
    def has_textbook_spot(seed):
        layer = make_uniform_layer("square", 500, np.random.default_rng(seed))
        z_scores = layer.group.find_hotspots(200, clip=AREAS["square"])["gi_z"]
        return stats.false_discovery_control(2 * stats.norm.sf(z_scores.abs())).min() <= 0.05

    assert sum(map(has_textbook_spot, range(20))) >= 10


def test_weighted_hotspots(check_rate):
    def has_spot(rng):
        layer = make_uniform_layer("square", 500, rng, cost=rng.lognormal(0, 1.5, 500))
        cells = layer.group.find_hotspots(500, weights="cost", clip=AREAS["square"])
        return cells["spot_type"].notna().any()

    check_rate(has_spot)


def test_trends(check_rate):
    def has_trend(rng):
        layer = make_uniform_layer("irregular", 1500, rng, month=rng.integers(12, size=1500))
        cells = layer.group.find_hotspots(500, time="month", time_step=1, clip=AREAS["irregular"])
        return cells["trend"].notna().any()

    check_rate(has_trend)


VALUE_GENERATORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "lognormal": lambda rng, size: rng.lognormal(0, 2, size),
    "sparse counts": lambda rng, size: np.append(1, rng.poisson(0.05, size - 1)),
    "outlier": lambda rng, size: np.append(1e4, rng.normal(100, 10, size - 1)),
}


@pytest.mark.parametrize("row_count", [50, 5000])
@pytest.mark.parametrize("distribution", VALUE_GENERATORS)
def test_value_hotspots(check_rate, distribution, row_count):
    def has_spot(rng):
        values = VALUE_GENERATORS[distribution](rng, row_count)
        layer = make_uniform_layer("irregular", row_count, rng, value=values)
        return layer.group.find_hotspots(values="value")["spot_type"].notna().any()

    check_rate(has_spot)


@pytest.mark.parametrize("has_area", [True, False], ids=["study_area", "default area"])
@pytest.mark.parametrize("area", ["square", "irregular"])
@pytest.mark.parametrize(("point_count", "eps"), [(200, 500), (2000, 150)], ids=["sparse", "dense"])
def test_dbscan_in_area(check_rate, point_count, eps, area, has_area):
    def has_cluster(rng):
        spots = make_uniform_layer(area, point_count, rng).group.dbscan(eps, min_samples=5)
        study_area, seed = AREAS[area] if has_area else None, rng.integers(2**32)
        tested = spots.test_significance(study_area=study_area, n_simulations=39, random_state=seed)
        return tested.n_clusters

    check_rate(has_cluster)


@pytest.mark.parametrize("null_model", ["background", "permuted times"])
def test_dbscan_on_uneven_locations(check_rate, null_model):
    def has_cluster(rng):
        addresses = make_uniform_layer("square", 2000, rng, day=rng.uniform(0, 100, 2000))
        addresses.geometry = addresses.scale(0.2, 0.2, origin=(5e5, 45e5)).where(
            np.arange(2000) < 800, addresses.geometry
        )
        options = {"n_simulations": 39, "random_state": rng.integers(2**32)}
        if null_model == "background":
            spots = addresses.sample(300, random_state=rng).group.dbscan(150, min_samples=4)
            return spots.test_significance(background=addresses, **options).n_clusters
        spots = addresses.group.dbscan(150, min_samples=4, time="day", time_eps=5)
        return spots.test_significance(**options).n_clusters

    check_rate(has_cluster)


@pytest.mark.parametrize("model", ["sparse poisson", "dense poisson", "bernoulli", "permutation"])
def test_scan(check_rate, model):
    def has_cluster(rng):
        layer = make_uniform_layer("irregular", 150, rng)
        population = rng.lognormal(5, 1, 150)
        options = {
            "sparse poisson": {"cases": rng.poisson(population / 1000), "population": population},
            "dense poisson": {"cases": rng.poisson(population), "population": population},
            "bernoulli": {"cases": rng.random(150) < 0.2},
            "permutation": {"time": rng.integers(10, size=150)},
        }[model]
        seed = rng.integers(2**32)
        return layer.group.scan_clusters(**options, n_simulations=99, random_state=seed).n_clusters

    check_rate(has_cluster)
