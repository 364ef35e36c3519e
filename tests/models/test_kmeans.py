"""Unconstrained k-means: convergence, inertia, weights and determinism."""

import itertools

import numpy as np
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
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, silhouette_score

from geogroup import GeogroupWarning, InputError
from geogroup.algorithms.neighbors import duplicates
from geogroup.algorithms.runtime import threads
from geogroup.models import cluster_count

POINT_SETS = make_degenerate_point_sets(900)


def get_centers(result):
    return shapely.get_coordinates(result.centers().geometry.array)


def compute_inertia(xy, result):
    return ((xy - get_centers(result)[result.labels.to_numpy(int)]) ** 2).sum()


def assert_assigned_to_nearest(distances, result, tolerance):
    assigned_distances = distances[np.arange(len(distances)), result.labels.to_numpy(int)]
    assert (assigned_distances <= distances.min(axis=1) + tolerance).all()


@pytest.mark.parametrize("point_set", POINT_SETS)
@pytest.mark.parametrize("n_clusters", [1, 2, 7, 150, 899])
def test_each_row_is_assigned_to_nearest_center(point_set, n_clusters):
    xy = POINT_SETS[point_set] + OFFSET
    n_clusters = min(n_clusters, len(np.unique(xy, axis=0)))
    result = make_point_layer(xy, UTM).group.kmeans(n_clusters)
    assert result.n_clusters == n_clusters
    assert result.labels.value_counts().sort_index().is_monotonic_decreasing
    assert_assigned_to_nearest(cdist(xy, get_centers(result)), result, 1e-6)


@pytest.mark.parametrize("n_clusters", [3, 40, 400])
def test_fit_on_coreset_assigns_each_row_to_nearest_center(n_clusters):
    xy = np.vstack([make_hot_spots(30_000) + OFFSET, [(0, 0), (1e12, 0)]])
    weights = np.random.default_rng(0).pareto(1, len(xy))
    result = make_point_layer(xy).group.kmeans(n_clusters, weights=weights)
    assert result.n_clusters == n_clusters
    assert_assigned_to_nearest(cdist(xy, get_centers(result)), result, 1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_tiny_layer_gets_optimal_partition(seed, kernel_engine):
    xy = np.random.default_rng(seed).random((9, 2))
    memberships = np.array(list(itertools.product(range(3), repeat=9)))[:, None] == np.c_[:3]
    explained = ((memberships @ xy) ** 2).sum(axis=2) / np.maximum(memberships.sum(axis=2), 1)
    expected = (xy**2).sum() - explained.sum(axis=1).max()
    assert compute_inertia(xy, make_point_layer(xy).group.kmeans(3)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_planted_clusters_are_recovered(seed):
    rng = np.random.default_rng(seed)
    planted = np.indices((8, 8)).reshape(2, -1).T + rng.normal(0, 0.08, (64, 2))
    xy = rng.normal(np.repeat(planted, rng.integers(80, 200, 64), axis=0), 0.18)
    reference = KMeans(64, init=planted, n_init=1, tol=0).fit(xy).inertia_
    assert compute_inertia(xy, make_point_layer(xy).group.kmeans(64)) <= reference * 1.001


@pytest.mark.parametrize("n_clusters", [4, 12, 60])
@pytest.mark.parametrize("seed", range(3))
def test_inertia_is_at_most_median_of_scikit_learn(n_clusters, seed):
    xy = make_hot_spots(6000, seed)
    median = np.median(
        [
            KMeans(n_clusters, random_state=random_state).fit(xy).inertia_
            for random_state in range(5)
        ]
    )
    assert compute_inertia(xy, make_point_layer(xy).group.kmeans(n_clusters)) <= median * (1 + 1e-9)


def test_cluster_sizes_on_postgis_regression_lattices():
    def compute_sizes(side, n_clusters):
        points = make_point_layer(np.indices((side, side)).reshape(2, -1).T + 1)
        return points.group.kmeans(n_clusters).centers()["count"]

    assert compute_sizes(5, 25).tolist() == [1] * 25  # PostGIS ticket 3965
    assert 16 <= compute_sizes(45, 81).min() <= 25  # PostGIS ticket 3971


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize(("scale", "tolerance"), [(1, 1e-5), (3000, 100)])
def test_each_row_is_assigned_to_geodesically_nearest_center(location, scale, tolerance):
    lonlat = offset_to_lonlat(location, make_hot_spots(1500) * scale)
    result = make_point_layer(lonlat, 4326).group.kmeans(6)
    origins = np.repeat(lonlat, 6, axis=0)
    centers = np.tile(get_centers(result), (len(lonlat), 1))
    distances = GEOD.inv(*origins.T, *centers.T)[2].reshape(-1, 6)
    assert_assigned_to_nearest(distances, result, tolerance)


def test_antipodal_points_form_one_cluster_despite_undefined_center():
    assert make_point_layer([(0, 90), (0, -90)], 4326).group.kmeans(1).labels.tolist() == [0, 0]


def test_integer_weights_give_centers_of_repeated_rows():
    xy = make_hot_spots(5000)
    weights = np.random.default_rng(0).integers(0, 6, 5000)
    weighted = make_point_layer(xy).group.kmeans(20, weights=weights)
    repeated = make_point_layer(np.repeat(xy, weights, axis=0)).group.kmeans(20)
    actual = np.sort(get_centers(weighted), axis=0)
    expected = np.sort(get_centers(repeated), axis=0)
    np.testing.assert_allclose(actual, expected)
    assert_assigned_to_nearest(cdist(xy, get_centers(weighted)), weighted, 1e-9)


@pytest.mark.parametrize("weight", [0, 2.0**-1000, 2.0**900])
def test_equal_weights_of_any_magnitude_do_not_change_labels(weight):
    points = make_point_layer(make_hot_spots(300))
    labels = points.group.kmeans(5, weights=np.full(300, weight)).labels
    assert labels.equals(points.group.kmeans(5).labels)


@pytest.mark.parametrize("point_set", ["lattice", "duplicate addresses", "rings"])
def test_labels_are_independent_of_row_order(point_set):
    points = make_point_layer(
        np.tile(POINT_SETS[point_set], (3, 1)), w=np.repeat([0.1, 0.2, 0.7], 900)
    )
    shuffled = points.sample(frac=1, random_state=0).group.kmeans(7, weights="w")
    assert shuffled.labels.sort_index().equals(points.group.kmeans(7, weights="w").labels)


def test_labels_depend_on_seed_but_not_on_thread_count(monkeypatch):
    points = make_point_layer(np.random.default_rng(0).random((20_000, 2)))
    unseeded = points.group.kmeans(200, random_state=None)
    monkeypatch.setattr(threads, "get_thread_count", lambda: 1)
    seed = unseeded.params["random_state"]
    assert points.group.kmeans(200, random_state=seed).labels.equals(unseeded.labels)
    assert not points.group.kmeans(200, random_state=seed + 1).labels.equals(unseeded.labels)


def test_n_clusters_is_reduced_to_number_of_unique_points():
    points = make_point_layer([(0, 0), (5, 5), (0, 0), (4, 4)], w=[1, 1, 1, 0])
    with pytest.warns(GeogroupWarning, match="n_clusters=9.*only 3 distinct locations, so"):
        assert points.group.kmeans(9).labels.tolist() == [0, 2, 0, 1]
    with pytest.warns(GeogroupWarning, match="only 2 distinct locations with weight"):
        result = points.group.kmeans(3, weights="w")
    assert (result.labels.tolist(), result.params["n_clusters"]) == ([0, 1, 0, 1], 2)
    assert make_point_layer([], UTM).group.kmeans(3).centers().empty


@pytest.mark.parametrize("n_clusters", [0, -1, 2.5, np.nan, True, "3", [2, 3]])
def test_invalid_n_clusters_is_rejected(n_clusters):
    with pytest.raises(InputError, match="n_clusters=.*integer of at least 1"):
        make_point_layer(make_hot_spots(20)).group.kmeans(n_clusters)


def test_negative_random_state_is_rejected():
    with pytest.raises(InputError, match="random_state=-1.*at least 0"):
        make_point_layer(make_hot_spots(20)).group.kmeans(2, random_state=-1)


def make_feature_layer(values):
    columns = {f"column_{index}": column for index, column in enumerate(values.T)}
    options = {"columns": list(columns), "scale": None}
    return make_point_layer(make_hot_spots(len(values)), **columns), options


@pytest.mark.parametrize("column_count", [2, 5])
@pytest.mark.parametrize("no_data", [[-(2**31)], [1e30], [-9999, 2**31, -1e30]])
@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 8},
        {"n_clusters": 8, "weights": np.arange(1600) % 3},
        {"n_clusters": 8, "balanced": True},
        {"max_size": 200},
        {"max_radius": 0.5},
    ],
)
def test_no_data_values_do_not_merge_other_clusters(column_count, no_data, options):
    expected = np.arange(1600) % 8
    values = np.random.default_rng(0).normal(expected[:, None], 0.05, (1600, column_count))
    for cluster, value in enumerate(no_data):
        values[expected == cluster, 0] = value
    points, feature_options = make_feature_layer(values)
    actual = points.group.kmeans(**feature_options, **options).labels.to_numpy(int)
    assert adjusted_rand_score(expected, actual) == 1


@pytest.mark.parametrize("row_count", [1500, 9000])
def test_outliers_of_every_magnitude_do_not_merge_other_clusters(row_count):
    expected = np.arange(row_count) % 5
    values = np.random.default_rng(0).normal(expected[:, None], 0.05, (row_count, 4))
    values[:12, 0], expected[:12] = 30.0 ** np.arange(2, 14), np.arange(5, 17)
    points, feature_options = make_feature_layer(values)
    actual = points.group.kmeans(17, **feature_options).labels.to_numpy(int)
    assert adjusted_rand_score(expected, actual) == 1


@pytest.mark.parametrize("column_count", [2, 3, 6])
@pytest.mark.parametrize(("row_count", "n_clusters"), [(60, 5), (1500, 25)])
def test_integer_weights_give_the_partition_of_repeated_rows(column_count, row_count, n_clusters):
    rng = np.random.default_rng(0)
    points, feature_options = make_feature_layer(
        rng.normal(size=(row_count, column_count)).round(1)
    )
    weights = rng.integers(0, 7, row_count)
    actual = points.group.kmeans(n_clusters, weights=weights, **feature_options).labels.repeat(
        weights
    )
    expected = (
        points.loc[points.index.repeat(weights)].group.kmeans(n_clusters, **feature_options).labels
    )
    assert adjusted_rand_score(expected.to_numpy(int), actual.to_numpy(int)) == 1


@pytest.mark.parametrize("n_clusters", [6, None])
def test_merging_duplicates_by_hash_does_not_change_labels(n_clusters, monkeypatch):
    xy = make_hot_spots(2000)[np.random.default_rng(0).integers(0, 2000, 21_000)]
    assert duplicates.merge_frequent_duplicates(tuple(xy.T.copy())) is not None
    points = make_point_layer(xy)
    actual = points.group.kmeans(n_clusters).labels
    monkeypatch.setattr(duplicates, "_MIN_ROWS", np.inf)
    assert actual.equals(points.group.kmeans(n_clusters).labels)


@pytest.mark.parametrize("column_count", [2, 5])
@pytest.mark.parametrize(("row_count", "blob_count"), [(60, 4), (9000, 7), (900, 18)])
def test_automatic_count_finds_blobs_and_can_be_reused(column_count, row_count, blob_count):
    rng = np.random.default_rng(0)
    expected = np.arange(row_count) % blob_count
    values = rng.normal(0, 0.05, (row_count, column_count))
    values[:, :2] += np.column_stack(np.divmod(expected, 3))
    points, options = make_feature_layer(values)
    options["weights"] = np.minimum(np.arange(row_count) % 11, 1)
    actual = points.group.kmeans(**options).labels
    assert adjusted_rand_score(expected, actual.to_numpy(int)) == 1
    assert actual.equals(points.group.kmeans(blob_count, **options).labels)


def test_candidate_scores_match_scikit_learn_on_repeated_rows():
    rng = np.random.default_rng(0)
    xy, weights = make_hot_spots(500), rng.integers(1, 4, 500)
    candidates = np.array([cdist(xy, xy[:count]).argmin(axis=1) for count in range(1, 8)], np.int8)
    repeated_xy, repeated = xy.repeat(weights, axis=0), candidates[1:].repeat(weights, axis=1)

    actual = cluster_count._compute_silhouettes(xy, candidates[1:], 1.0 * weights)
    expected = [silhouette_score(repeated_xy, labels) for labels in repeated]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)

    inertias, _ = cluster_count._measure_candidates(tuple(xy.T.copy()), candidates, 1.0 * weights)
    counts = np.arange(2, 8)
    actual = (inertias[0] / inertias[1:] - 1) * (weights.sum() - counts) / (counts - 1)
    expected = [calinski_harabasz_score(repeated_xy, labels) for labels in repeated]
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("random_state", range(4))
def test_automatic_count_finds_the_blobs_of_rounded_coordinates(random_state):
    rng = np.random.default_rng(17)
    blob_count = rng.integers(3, 9)
    offsets = rng.normal(size=(500, 2))
    centers = rng.uniform(0, 30, (blob_count, 2))[rng.integers(0, blob_count, 500)]
    layer = make_point_layer(np.round((offsets + centers) / 2))
    assert layer.group.kmeans(random_state=random_state).n_clusters == blob_count
