"""Methods that measure whole geometries, against brute force over shapely.distance."""

import pickle
import tracemalloc

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from geometry_helpers import (
    make_geometry_layer,
    make_mixed_geometries,
    make_squares,
    measure_all_pairs,
    move_to_location,
)
from helpers import GEOD, LOCATION_CRS_PAIRS, is_same_partition, run_reference_dbscan
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import geogroup

GEOMETRIES = make_mixed_geometries(200, extent=1500)
LAYER = make_geometry_layer(GEOMETRIES)
MATRIX = measure_all_pairs(LAYER.geometry)


def assert_equals_reference(result, matrix, eps, min_samples, weights=None):
    is_neighbor = matrix <= eps
    is_core = is_neighbor @ (np.ones(len(matrix)) if weights is None else weights) >= min_samples
    labels = result.labels.to_numpy(int)
    assert np.array_equal(result.points["is_core"], is_core)
    expected, _ = run_reference_dbscan(
        np.zeros((len(matrix), 2)), matrix, eps, min_samples, weights
    )
    assert is_same_partition(labels[is_core], expected[is_core])
    assert np.array_equal(labels < 0, expected < 0)
    for row in np.flatnonzero(~is_core & (labels >= 0)):
        assert matrix[row, is_core & (labels == labels[row])].min() == matrix[row, is_core].min()


@pytest.mark.parametrize(
    ("eps", "min_samples"), [(0, 1), (0, 3), (15, 1), (30, 4), (120, 14), (5000, 5)]
)
@pytest.mark.usefixtures("kernel_engine")
def test_dbscan_equals_brute_force(eps, min_samples):
    result = LAYER.group.dbscan(eps, min_samples=min_samples)
    assert_equals_reference(result, MATRIX, eps, min_samples)
    assert result.params["geometry"] == "minimum distance"


@pytest.mark.parametrize("seed", range(6))
def test_dbscan_with_weights_time_and_per_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    layer = make_geometry_layer(make_mixed_geometries(150, seed + 1))
    weights, days, kinds = rng.integers(0, 4, (3, len(layer))).astype(float)
    matrix, eps = measure_all_pairs(layer.geometry), [0, 25, 60][seed % 3]
    timed = np.where(np.abs(days[:, None] - days) <= 1, matrix, np.inf)
    result = layer.group.dbscan(eps, min_samples=5, weights=weights, time=days, time_eps=1)
    assert_equals_reference(result, timed, eps, 5, weights)
    separate = np.where(kinds[:, None] == kinds, matrix, np.inf)
    assert_equals_reference(layer.group.dbscan(eps, min_samples=2, per=kinds), separate, eps, 2)


def test_threads_link_a_large_layer_as_one_does():
    layer = make_geometry_layer(make_mixed_geometries(5000, extent=14_000))
    pairs = layer.sindex.query(layer.geometry, "dwithin", distance=20)
    is_neighbor = np.zeros((len(layer),) * 2, bool)
    is_neighbor[*pairs] = True
    expected, _ = run_reference_dbscan(np.zeros((len(layer), 2)), ~is_neighbor, 0, 1)
    assert is_same_partition(layer.group.dbscan(20, min_samples=1).labels, expected)


def test_distance_limit_is_inclusive():
    layer = make_geometry_layer(shapely.buffer(make_squares(5, 5), -5, join_style="mitre"))
    assert [layer.group.dbscan(eps, min_samples=1).n_clusters for eps in (10, 9.999999)] == [1, 25]


@pytest.mark.parametrize(("location", "crs"), [*LOCATION_CRS_PAIRS, ("fiji", 8857)])
def test_distances_are_ground_distances_in_any_crs(location, crs):
    geometries = shapely.make_valid(GEOMETRIES[:88][np.arange(88) % 10 < 9])
    # Near a pole, a long edge that is straight in longitude and latitude is an arc.
    layer = move_to_location(shapely.segmentize(geometries, 2), location, crs)
    expected = measure_all_pairs(geometries)
    distances = layer.group.distances()
    actual = distances * (1 if distances.attrs["unit"] == "metre" else 0.3048006)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=0.05)
    for eps in (0, 40):
        expected_labels, _ = run_reference_dbscan(np.zeros((80, 2)), expected, eps, 1)
        assert is_same_partition(
            layer.group.dbscan(f"{eps} m", min_samples=1).labels, expected_labels
        )


def test_vertex_on_an_edge_still_touches_it_after_reprojection():
    lines = [shapely.LineString([(0, 0), (400, 0)]), shapely.LineString([(150, 0), (150, 90)])]
    lines += [
        shapely.LineString([(250, 0), (250, -90)]),
        shapely.LineString([(50, 0.01), (50, 90)]),
    ]
    labels = make_geometry_layer(lines).to_crs(4326).group.dbscan(0, min_samples=1).labels
    assert labels.tolist() == [0, 0, 0, 1]


def test_long_edges_are_straight_in_the_crs():
    continent = shapely.box(-60, 10, 60, 60)
    rows = [
        continent,
        shapely.Point(0, 35),
        shapely.Point(0, 61),
        shapely.Point(0, 10),
        shapely.Point(1, 9.99),
    ]
    distances = gpd.GeoSeries(rows, crs=4326).group.distances().iloc[0]
    expected = [0, 0, GEOD.inv(0, 60, 0, 61)[2], 0, GEOD.inv(1, 10, 1, 9.99)[2]]
    np.testing.assert_allclose(distances, expected, rtol=1e-6, atol=0.1)


def test_matrix_and_core_distances_equal_shapely():
    np.testing.assert_allclose(LAYER.group.distances(), MATRIX, atol=1e-8)
    expected = np.sort(np.sort(MATRIX, axis=1)[:, 5])
    np.testing.assert_allclose(LAYER.group.k_distances(6).values, expected, atol=1e-8)


def test_single_linkage_equals_scipy():
    result = LAYER.group.hierarchical(distance=25, linkage="single")
    expected = hierarchy.linkage(squareform(MATRIX, checks=False), "single")
    np.testing.assert_allclose(result.linkage[:, 2], expected[:, 2], atol=1e-8)
    assert is_same_partition(result.labels, hierarchy.fcluster(expected, 25, "distance"))
    assert is_same_partition(result.cut(7).labels, hierarchy.fcluster(expected, 7, "maxclust"))


def test_automatic_eps_separates_villages_of_long_buildings():
    village = shapely.box(0, np.arange(40) * 12, 300, np.arange(40) * 12 + 10)
    villages = [
        shapely.transform(village, lambda xy, x=x: xy + np.array([x, 0])) for x in (0, 380, 760)
    ]
    labels = make_geometry_layer(np.concatenate(villages)).group.dbscan().labels
    assert is_same_partition(labels, np.repeat(range(3), 40))


@pytest.mark.parametrize("options", [{"eps": 0, "min_samples": 3}, {"eps": 30}, {}])
def test_labels_do_not_depend_on_row_order(options):
    shuffled = LAYER.sample(frac=1, random_state=1)
    assert (
        shuffled.group.dbscan(**options)
        .labels.sort_index()
        .equals(LAYER.group.dbscan(**options).labels)
    )


def test_predict_measures_whole_geometries_of_either_layer():
    queries = make_geometry_layer(make_mixed_geometries(60, seed=9, extent=1500))
    for fitted in (LAYER, LAYER.set_geometry(LAYER.centroid)):
        result = pickle.loads(pickle.dumps(fitted.group.dbscan(60, min_samples=3)))
        cores = result.points[result.points["is_core"]]
        matrix = shapely.distance(np.asarray(queries.geometry)[:, None], np.asarray(cores.geometry))
        for label, distances in zip(result.predict(queries.to_crs(4326)), matrix, strict=True):
            nearest = cores["cluster"][distances <= distances.min() + 1e-6]
            assert label in ({-1} if distances.min() > 60 else set(nearest))


def test_memory_is_linear_when_every_row_is_within_eps():
    layer = make_geometry_layer(make_squares(150, 150))
    layer[:9].group.dbscan("100 km")
    tracemalloc.start()
    result = layer.group.dbscan("100 km")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.n_clusters == 1
    assert peak < 2000 * len(layer)


def test_missing_and_non_finite_geometries_are_excluded():
    rows = [
        None,
        shapely.box(0, 0, 1, 1),
        shapely.Polygon(),
        shapely.LineString([(0, 0), (np.inf, 1)]),
    ]
    layer = gpd.GeoSeries([*rows, shapely.box(1, 0, 2, 1)])
    with pytest.warns(geogroup.GeogroupWarning, match="3 rows of 5 .* a valid geometry"):
        result = layer.group.dbscan(0, min_samples=1)
    assert result.labels.tolist() == [pd.NA, 0, pd.NA, pd.NA, 0]
    assert pickle.loads(pickle.dumps(result)).hulls("union")["area"].tolist() == [2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LAYER.group.grid("100 m"), "must contain points"),
        (lambda: LAYER.group.cells("100 m"), "must contain points"),
        (lambda: LAYER.group.estimate_density(), "must contain points"),
        (lambda: LAYER.group.distances(p=1), "p=1 requires points"),
        (lambda: LAYER.group.hierarchical(2, linkage="single", p=1), "p=1 requires points"),
        (lambda: LAYER.group.dbscan(30).test_significance(), "simulates points"),
    ],
)
def test_calls_that_require_points_reject_other_geometries(call, message):
    with pytest.raises(geogroup.InputError, match=message):
        call()


def test_layer_of_touching_polygons_has_an_eps_of_zero_and_one_component():
    layer = gpd.GeoSeries(make_squares(4, 4))
    with pytest.warns(geogroup.GeogroupWarning, match="one cluster contains 100%"):
        assert layer.group.dbscan(min_samples=2).params["eps"] == 0
    assert layer.group.k_distances(2).plot().get_ylim()[1] > 0
    with pytest.warns(geogroup.GeogroupWarning, match="only 1 connected component"):
        layer.group.hierarchical(2, linkage="single")
