"""k-means under constraints: each is satisfied exactly, and the clusters stay compact."""

import ast
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    GEOD,
    LOCATIONS,
    OFFSET,
    UTM,
    make_degenerate_point_sets,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
)
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from geogroup import InputError

POINT_SETS = {name: xy for name, xy in make_degenerate_point_sets().items() if len(xy) > 2}
WEIGHT_GENERATORS = {
    "uniform": lambda rng, row_count: rng.uniform(1, 2, row_count),
    "integer": lambda rng, row_count: rng.integers(0, 10, row_count).astype(float),
    "two values": lambda rng, row_count: rng.choice([2.0, 3.0], row_count),
    "equal": lambda rng, row_count: np.full(row_count, 0.1),
    "heavy tail": lambda rng, row_count: rng.pareto(0.8, row_count),
    "mostly zero": lambda rng, row_count: rng.random(row_count) * (np.arange(row_count) % 4 == 0),
}
ignore_cluster_count_warning = pytest.mark.filterwarnings("ignore:n_clusters=")


def compute_sizes(result, weights=None):
    return np.bincount(result.labels.to_numpy(int), weights)


def compute_radius(result, xy):
    centers = shapely.get_coordinates(result.centers().geometry)
    return np.hypot(*(xy - centers[result.labels.to_numpy(int)]).T).max()


def compute_inertia(xy, result):
    return ((xy - pd.DataFrame(xy).groupby(result.labels).transform("mean")) ** 2).sum().sum()


@pytest.mark.parametrize("n_clusters", [1, 2, 7, 40, 150, 289])
@pytest.mark.parametrize("point_set", POINT_SETS)
def test_balanced_counts_differ_by_at_most_one(point_set, n_clusters):
    result = make_point_layer(POINT_SETS[point_set] + OFFSET, UTM).group.kmeans(
        n_clusters, balanced=True
    )
    counts = compute_sizes(result)
    assert len(counts) == n_clusters and np.ptp(counts) <= 1


@pytest.mark.parametrize("n_clusters", [3, 25, 70])
@pytest.mark.parametrize("distribution", WEIGHT_GENERATORS)
@pytest.mark.parametrize("point_set", ["blobs", "duplicate addresses", "coincident points", "line"])
def test_balanced_weights_differ_by_at_most_max_row_weight(point_set, distribution, n_clusters):
    weights = WEIGHT_GENERATORS[distribution](np.random.default_rng(n_clusters), 300)
    result = make_point_layer(POINT_SETS[point_set]).group.kmeans(
        n_clusters, balanced=True, weights=weights
    )
    sizes = compute_sizes(result, weights)
    assert len(sizes) == n_clusters and np.ptp(sizes) <= weights.max() * (1 + 1e-9)


@pytest.mark.parametrize("n_clusters", [4, 20])
def test_balanced_labels_match_optimal_linear_assignment(n_clusters):
    xy = make_hot_spots(600)
    result = make_point_layer(xy).group.kmeans(n_clusters, balanced=True)
    costs = cdist(xy, shapely.get_coordinates(result.centers().geometry), "sqeuclidean")
    costs = costs.repeat(600 // n_clusters, axis=1)
    assert compute_inertia(xy, result) <= 1.002 * costs[linear_sum_assignment(costs)].sum()


def test_balanced_clusters_of_large_layer_have_disjoint_convex_hulls():
    result = make_point_layer(make_hot_spots(50_001)).group.kmeans(10, balanced=True)
    assert np.ptp(compute_sizes(result)) == 1
    hulls = result.hulls().geometry
    assert hulls.area.sum() == pytest.approx(hulls.union_all().area, rel=1e-6)


@ignore_cluster_count_warning
@pytest.mark.parametrize(("min_size", "max_size"), [(None, 60), (25, None), (30, 45), (36, 38)])
@pytest.mark.parametrize("point_set", POINT_SETS)
def test_row_counts_satisfy_size_bounds(point_set, min_size, max_size):
    xy = POINT_SETS[point_set]
    counts = compute_sizes(
        make_point_layer(xy).group.kmeans(8, min_size=min_size, max_size=max_size)
    )
    assert len(counts) in (8, min(8, len(np.unique(xy, axis=0))))
    assert (min_size or 1) <= counts.min() and counts.max() <= (max_size or 300)


@pytest.mark.parametrize(
    ("min_ratio", "max_ratio"), [(0, 1.1), (0.8, np.inf), (0.9, 1.1), (0.99, 1.01)]
)
@pytest.mark.parametrize(
    "distribution", ["uniform", "integer", "two values", "equal", "mostly zero"]
)
def test_cluster_weights_satisfy_size_bounds(distribution, min_ratio, max_ratio):
    weights = WEIGHT_GENERATORS[distribution](np.random.default_rng(0), 1500)
    mean = weights.sum() / 15
    result = make_point_layer(make_hot_spots(1500)).group.kmeans(
        15, weights=weights, min_size=min_ratio * mean, max_size=max_ratio * mean
    )
    ratios = compute_sizes(result, weights) / mean
    assert len(ratios) == 15
    assert min_ratio - 1e-9 <= ratios.min() and ratios.max() <= max_ratio + 1e-9


def test_inactive_constraints_do_not_change_labels():
    points = make_point_layer(make_hot_spots(2000))
    constrained = points.group.kmeans(5, min_size=2, max_size=1900, max_radius=1e5)
    assert constrained.labels.equals(points.group.kmeans(5).labels)


@pytest.mark.parametrize("max_size", [1, 2, 7, 100, 1000])
@pytest.mark.parametrize("point_set", POINT_SETS)
def test_max_size_alone_gives_minimum_cluster_count(point_set, max_size):
    xy = POINT_SETS[point_set]
    counts = compute_sizes(make_point_layer(xy).group.kmeans(max_size=max_size))
    assert counts.max() <= max_size
    assert len(counts) == math.ceil(len(xy) / max_size)


@pytest.mark.parametrize("rows_per_cluster", [1, 4, 30])
@pytest.mark.parametrize("distribution", WEIGHT_GENERATORS)
def test_weighted_max_size_gives_count_near_first_fit_decreasing(distribution, rows_per_cluster):
    weights = WEIGHT_GENERATORS[distribution](np.random.default_rng(0), 900)
    max_size = max(weights.max(), rows_per_cluster * weights.mean())
    bins = np.zeros(900)
    for weight in np.sort(weights)[::-1]:
        bins[np.argmax(bins + weight <= max_size * (1 + 1e-12))] += weight
    result = make_point_layer(make_hot_spots(900)).group.kmeans(weights=weights, max_size=max_size)
    sizes = compute_sizes(result, weights)
    assert sizes.max() <= max_size * (1 + 1e-9)
    max_ratio = {1: 1.25, 4: 1.15, 30: 1.02}[rows_per_cluster]
    assert len(sizes) <= max_ratio * np.count_nonzero(bins) + 1


def test_packing_without_slack_is_found():
    rng = np.random.default_rng(0)
    weights = rng.permutation(
        np.concatenate([rng.multinomial(96, [0.25] * 4) + 1 for _ in range(6)])
    )
    result = make_point_layer(make_hot_spots(24)).group.kmeans(6, weights=weights, max_size=100)
    assert compute_sizes(result, weights).tolist() == [100] * 6


@pytest.mark.parametrize(
    ("weights", "expected"), [(None, 1), ([1, 1, 10_000], 2)], ids=["unweighted", "weighted"]
)
def test_max_radius_gives_cluster_counts_of_postgis(weights, expected):
    result = make_point_layer([(0, 0), (1, 0), (2, 0)]).group.kmeans(
        1, max_radius=1, weights=weights
    )
    assert result.n_clusters == result.params["n_clusters"] == expected


@ignore_cluster_count_warning
@pytest.mark.parametrize("distribution", [None, "heavy tail", "mostly zero"])
@pytest.mark.parametrize(("n_clusters", "radius"), [(None, 30), (5, 12), (None, 1e-6)])
@pytest.mark.parametrize("point_set", POINT_SETS)
def test_every_row_is_within_max_radius(point_set, n_clusters, radius, distribution):
    xy = POINT_SETS[point_set]
    weights = distribution and WEIGHT_GENERATORS[distribution](np.random.default_rng(0), len(xy))
    result = make_point_layer(xy).group.kmeans(n_clusters, max_radius=radius, weights=weights)
    assert compute_radius(result, xy) <= radius + 1e-10
    if distribution is None:
        assert result.n_clusters >= min(n_clusters or 1, len(np.unique(xy, axis=0)))
    else:
        assert result.n_clusters >= 1


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("meters", [300, 900_000])
def test_max_radius_is_geodesic(location, meters):
    lonlat = offset_to_lonlat(location, make_hot_spots(500) * meters / 300)
    result = make_point_layer(lonlat, 4326).group.kmeans(max_radius=f"{meters} m")
    centers = shapely.get_coordinates(result.centers().geometry)[result.labels.to_numpy(int)]
    assert 0.9 * meters < GEOD.inv(*lonlat.T, *centers.T)[2].max() <= meters


def test_max_radius_gives_count_near_hexagonal_covering():
    xy = np.random.default_rng(0).uniform(0, 1000, (20_000, 2))
    hexagon_area = 2.598 * 60**2
    actual = make_point_layer(xy).group.kmeans(max_radius=60).n_clusters
    assert actual < 1.45 * 1000**2 / hexagon_area


def test_max_radius_is_satisfied_by_either_engine(kernel_engine):
    xy = make_hot_spots(150)
    assert compute_radius(make_point_layer(xy).group.kmeans(max_radius=120), xy) <= 120


def test_max_radius_on_dense_layer_is_satisfied_in_any_row_order():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 1000, (30_000, 2))
    points = make_point_layer(xy, w=rng.lognormal(0, 1, len(xy)))
    result = points.group.kmeans(max_radius=200, weights="w")
    assert compute_radius(result, xy) <= 200
    assert result.n_clusters <= 16  # a 4 by 4 grid has a radius of 177
    shuffled = points.sample(frac=1, random_state=0).group.kmeans(max_radius=200, weights="w")
    assert shuffled.labels.sort_index().equals(result.labels)
    assert points.group.kmeans(4, max_radius=400).labels.equals(points.group.kmeans(4).labels)


def test_max_radius_on_globe_gives_count_near_hexagonal_covering():
    lon, sin_lat = np.random.default_rng(0).uniform((-180, -1), (180, 1), (20_000, 2)).T
    lonlat = np.column_stack([lon, np.degrees(np.arcsin(sin_lat))])
    result = make_point_layer(lonlat, 4326).group.kmeans(max_radius="1500 km")
    centers = shapely.get_coordinates(result.centers().geometry)[result.labels.to_numpy(int)]
    assert GEOD.inv(*lonlat.T, *centers.T)[2].max() <= 1_500_000
    assert result.n_clusters < 1.4 * 4 * np.pi * 6371**2 / (2.598 * 1500**2)


@pytest.mark.parametrize("distribution", [None, "integer", "uniform"])
@pytest.mark.parametrize(
    "options",
    [{"max_size": 60}, {"min_size": 12}, {"min_size": 12, "max_size": 200}, {"balanced": True}],
)
def test_max_radius_and_size_constraints_are_satisfied_jointly(options, distribution):
    rng = np.random.default_rng(0)
    xy = np.vstack([rng.uniform(0, 1000, (900, 2)), rng.normal(400, 50, (600, 2))])
    weights = distribution and WEIGHT_GENERATORS[distribution](rng, 1500)
    result = make_point_layer(xy).group.kmeans(max_radius=150, weights=weights, **options)
    sizes = compute_sizes(result, weights)
    assert compute_radius(result, xy) <= 150
    assert options.get("min_size", 0) <= sizes.min() and sizes.max() <= options.get(
        "max_size", np.inf
    )
    if "balanced" in options:
        assert np.ptp(sizes) <= (1 if distribution is None else weights.max())
    else:
        assert len(sizes) <= 1.1 * (30 + sizes.sum() / options.get("max_size", np.inf))


@pytest.mark.parametrize("n_columns", [1, 3, 6])
def test_constraints_are_satisfied_on_attribute_columns(n_columns):
    values = np.random.default_rng(0).normal(size=(1000, n_columns))
    points = make_point_layer(make_hot_spots(1000), **dict(zip("abcdef", values.T, strict=False)))
    options = {"columns": list("abcdef"[:n_columns]), "scale": None}
    assert np.ptp(compute_sizes(points.group.kmeans(13, balanced=True, **options))) == 1
    labels = points.group.kmeans(max_radius=2, max_size=50, **options).labels
    offsets = values - pd.DataFrame(values).groupby(labels).transform("mean")
    assert np.linalg.norm(offsets, axis=1).max() <= 2 and labels.value_counts().max() <= 50


@ignore_cluster_count_warning
def test_result_reports_constraints_and_is_reproducible():
    points = make_point_layer(make_hot_spots(500) + OFFSET, UTM)
    result = points.group.kmeans(2, max_size=300, max_radius="0.4 km")
    assert json.loads(json.dumps(result.params))["max_radius"] == 400
    assert "max_size=300, max_radius=400 metre" in repr(result) and "raised from 2" in repr(result)
    assert result.labels.equals(points.group.kmeans(2, max_size=300, max_radius=400).labels)
    assert points[:0].group.kmeans(3, balanced=True, max_radius=5).n_clusters == 0
    assert compute_sizes(points.group.kmeans(min_size=200)).min() >= 200


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 3, "max_size": 10},
        {"n_clusters": 30, "min_size": 10},
        {"min_size": 500},
        {"n_clusters": 3, "max_size": 50, "weights": "w"},
        {"n_clusters": 30, "min_size": 50, "weights": "w"},
        {"n_clusters": 7, "min_size": 33, "max_size": 36, "weights": "coarse"},
    ],
)
def test_arguments_suggested_by_error_are_feasible(options):
    points = make_point_layer(
        make_hot_spots(100), w=np.arange(100) % 7 + 1, coarse=[10] * 24 + [0.01] * 76
    )
    with pytest.raises(InputError) as error:
        points.group.kmeans(**options)
    hint = str(error.value).split(". ", 1)[1]
    suggestions = [
        {name: ast.literal_eval(value)}
        for name, value in re.findall(r"(\w+)=(\d+\.?\d*|None)", hint)
    ]
    assert suggestions
    if " and max_size" in hint:
        suggestions = [suggestions[0] | suggestions[1]]
    for suggestion in suggestions:
        if "n_clusters" not in suggestion or "only a bound" not in hint:
            assert points.group.kmeans(**options | suggestion).n_clusters


@ignore_cluster_count_warning
@pytest.mark.parametrize("seed", range(60))
def test_always_feasible_constraints_are_satisfied(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.choice([2, 3, 5, 12, 60])
    xy = rng.integers(0, rng.choice([2, 9]), (row_count, 2)) * 10.0
    weights = rng.choice([[0, 1], [1, 3], [0, 0.3, 7.1]][seed % 3], row_count) * 1.0
    weights[0] = 3
    options = {"max_radius": rng.choice([1, 12, 40]), "n_clusters": rng.choice([None, 2])}
    max_size = weights.max() * rng.choice([1, 1.5, 4])
    size_options = [
        {"max_size": max_size},
        {"balanced": True},
        {"max_size": max_size, "balanced": True},
    ]
    options |= size_options[seed // 3 % 3]
    result = make_point_layer(xy).group.kmeans(weights=weights, **options)
    sizes = compute_sizes(result, weights)
    assert compute_radius(result, xy) <= options["max_radius"] + 1e-9
    assert sizes.max() <= options.get("max_size", np.inf) + 1e-9
    assert "balanced" not in options or np.ptp(sizes) <= weights.max() + 1e-9


def test_automatic_count_adapts_to_constraints_and_stays_low():
    points = make_point_layer([(0, 0), (1, 0), (2, 0)])
    assert points.group.kmeans(weights=[3, 3, 2], min_size=4).n_clusters == 1
    two_blobs = np.random.default_rng(0).random((300, 2)) + 100 * (np.arange(300) >= 100)[:, None]
    assert make_point_layer(two_blobs).group.kmeans(balanced=True, max_radius=5).n_clusters == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": 0}, "not a size"),
        ({"max_size": "5 km"}, "use max_radius"),
        ({"min_size": -1}, "not a size"),
        ({"min_size": 9, "max_size": 8}, "greater than max_size"),
        ({"balanced": "yes"}, "not a boolean"),
        ({"max_radius": 0}, "above 0"),
        ({"max_size": 5, "weights": "w"}, "a single row has weight 99"),
        ({"min_size": 40, "max_size": 45}, "at most 2 clusters, .* at least 3"),
        ({"min_size": 5, "max_radius": 10}, "some rows is smaller than min_size"),
    ],
)
def test_invalid_or_infeasible_constraints_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make_point_layer(make_hot_spots(100), w=np.arange(100)).group.kmeans(**options)
