"""Hierarchical clustering, compared with SciPy and brute force."""

import json
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import (
    LOCATIONS,
    OFFSET,
    UTM,
    compute_geodesic_matrix,
    is_same_partition,
    make_degenerate_point_sets,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
)
from pyproj import Transformer
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from geogroup import GeogroupWarning, InputError
from geogroup.algorithms.hierarchy import boruvka, nn_chain
from geogroup.distance import tree_index

LINKAGES = ["ward", "single", "complete", "average", "centroid"]
PAIRWISE_LINKAGES = ["single", "complete", "average"]
POINT_SETS = make_degenerate_point_sets(400)


def assert_merges_closest_first(linkage_matrix, xy, linkage, p=2):
    """Replay the merges on a distance matrix, with the Lance-Williams update formulas.

    Tied distances allow several valid hierarchies, and each of them passes.
    """
    assert hierarchy.is_valid_linkage(linkage_matrix)
    distances = squareform(pdist(xy, "minkowski", p=p))
    np.fill_diagonal(distances, np.inf)
    sizes = np.ones(len(xy))
    matrix_indices = list(range(len(xy)))  # the row of distances for each node of the hierarchy
    for first_node, second_node, height, merged_size in linkage_matrix:
        first, second = matrix_indices[int(first_node)], matrix_indices[int(second_node)]
        pair_distance = distances[first, second]
        assert [pair_distance, distances.min()] == pytest.approx([height] * 2, rel=1e-7, abs=1e-9)
        first_distances, second_distances = distances[first], distances[second]
        first_size, second_size = sizes[first], sizes[second]
        assert merged_size == first_size + second_size
        if linkage == "ward":
            weighted_squares = (
                (first_size + sizes) * first_distances**2
                + (second_size + sizes) * second_distances**2
                - sizes * pair_distance**2
            )
            merged = np.sqrt(weighted_squares / (merged_size + sizes))
        elif linkage == "centroid":
            weighted_squares = (
                first_size * first_distances**2
                + second_size * second_distances**2
                - first_size * second_size * pair_distance**2 / merged_size
            )
            merged = np.sqrt(weighted_squares / merged_size)
        elif linkage == "average":
            merged = (first_size * first_distances + second_size * second_distances) / merged_size
        elif linkage == "single":
            merged = np.minimum(first_distances, second_distances)
        else:
            merged = np.maximum(first_distances, second_distances)
        distances[first] = distances[:, first] = merged
        distances[second] = distances[:, second] = distances[first, first] = np.inf
        sizes[first] = merged_size
        matrix_indices.append(first)


@pytest.fixture
def short_thread_ranges(monkeypatch):
    """Shorten the range that one thread processes, so that a small layer spans several."""
    monkeypatch.setattr(boruvka, "_POINTS_PER_RANGE", 70)
    monkeypatch.setattr(nn_chain, "_MIN_SLOTS_PER_RANGE", 70)
    monkeypatch.setattr(nn_chain, "_MAX_FINAL_ROUND_CLUSTERS", 20)
    monkeypatch.setattr(tree_index, "_MAX_BRUTE_FORCE_WARD_ROWS", 0)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("row_count", [2, 3, 33, 700, 4000])
def test_linkage_matrix_matches_scipy(linkage, row_count):
    xy = make_hot_spots(row_count, row_count) + OFFSET
    actual = make_point_layer(xy, UTM).group.hierarchical(2, linkage=linkage).linkage
    np.testing.assert_allclose(actual, hierarchy.linkage(xy, linkage), rtol=1e-10)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_interpreted_and_compiled_kernels_match_scipy(linkage, kernel_engine):
    xy = make_hot_spots(90)
    actual = make_point_layer(xy).group.hierarchical(2, linkage=linkage).linkage
    np.testing.assert_allclose(actual, hierarchy.linkage(xy, linkage), rtol=1e-10)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("point_set", [name for name in POINT_SETS if name != "one point"])
def test_degenerate_point_sets_merge_closest_first(point_set, linkage, short_thread_ranges):
    xy = POINT_SETS[point_set]
    actual = make_point_layer(xy).group.hierarchical(1, linkage=linkage).linkage
    assert_merges_closest_first(actual, xy, linkage)


@pytest.mark.parametrize("point_set", [name for name in POINT_SETS if name != "one point"])
def test_ward_on_few_rows_merges_closest_first_in_any_row_order(point_set):
    xy = POINT_SETS[point_set][:60]
    points = make_point_layer(xy)
    result = points.group.hierarchical(1)
    assert_merges_closest_first(result.linkage, xy, "ward")
    cluster_count = min(5, len(np.unique(xy, axis=0)))
    actual = points[::-1].group.hierarchical(cluster_count).labels
    assert actual.sort_index().equals(result.cut(cluster_count).labels)


def test_ward_on_few_rows_keeps_precision_beside_outlier():
    xy = np.array([(0.1, 0), (0.3, 0.1), (1e15, 0.2), (0.9, 0.3), (2.1, 0.4)])
    actual = make_point_layer(xy).group.hierarchical(1).linkage
    np.testing.assert_allclose(actual, hierarchy.linkage(xy, "ward"), rtol=1e-10)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("growth_factor", [1.001, 1.05, 0.999])
def test_geometric_progression_matches_scipy(linkage, growth_factor, short_thread_ranges):
    xy = np.outer(growth_factor ** np.arange(1200), [1, 0.5])
    actual = make_point_layer(xy).group.hierarchical(1, linkage=linkage).linkage
    np.testing.assert_allclose(actual, hierarchy.linkage(xy, linkage), rtol=1e-8)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("seed", range(4))
def test_merge_heights_match_scipy_with_duplicates_and_outliers(linkage, seed, short_thread_ranges):
    rng = np.random.default_rng(seed)
    xy = (make_hot_spots(900, seed) + OFFSET)[rng.zipf(1.1, 2000) % 900]
    xy[:3] = [(0, 0), (0, 0), (1e9, -1e9)]
    actual = make_point_layer(xy).group.hierarchical(1, linkage=linkage).linkage[:, 2]
    expected = hierarchy.linkage(xy, linkage)[:, 2]
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("linkage", PAIRWISE_LINKAGES)
@pytest.mark.parametrize("p", [1, 1.5, 3, 40, math.inf])
def test_minkowski_p_merges_closest_first_and_round_trips_through_json(
    linkage, p, short_thread_ranges
):
    xy = make_hot_spots(400)
    points = make_point_layer(xy)
    result = points.group.hierarchical(4, linkage=linkage, p=p)
    assert_merges_closest_first(result.linkage, xy, linkage, p)
    stored_p = json.loads(json.dumps(result.params, allow_nan=False))["p"]
    assert points.group.hierarchical(4, linkage=linkage, p=stored_p).labels.equals(result.labels)


def test_large_p_does_not_overflow():
    points = make_point_layer([(0, 0), (3e4, 4e4)])
    actual = points.group.hierarchical(1, linkage="single", p=500).linkage
    assert actual[0, 2] == pytest.approx(4e4)


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("linkage", PAIRWISE_LINKAGES)
def test_merge_heights_are_geodesic_distances(linkage, location):
    lonlat = offset_to_lonlat(location, make_hot_spots(300) * 5)
    actual = make_point_layer(lonlat, 4326).group.hierarchical(3, linkage=linkage).linkage
    expected = hierarchy.linkage(squareform(compute_geodesic_matrix(lonlat), checks=False), linkage)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_global_layer_matches_scipy_on_geocentric_coordinates(linkage, short_thread_ranges):
    rng = np.random.default_rng(0)
    lon = rng.uniform(-180, 180, 1500)
    lat = np.degrees(np.arcsin(rng.uniform(-1, 1, 1500)))
    xyz = Transformer.from_crs(4326, 4978, always_xy=True).transform(lon, lat, np.zeros_like(lon))
    expected = hierarchy.linkage(np.column_stack(xyz), linkage)
    points = make_point_layer(np.column_stack([lon, lat]), 4326)
    actual = points.group.hierarchical(2, linkage=linkage).linkage
    np.testing.assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    if linkage == "ward":
        np.testing.assert_allclose(actual[:, 2], expected[:, 2])


def test_intercontinental_merge_height_is_geodesic_not_chord():
    lonlat = np.array([(-74.0, 40.7), (2.35, 48.85)])
    height = make_point_layer(lonlat, 4326).group.hierarchical(1, linkage="single").linkage[0, 2]
    assert height == pytest.approx(compute_geodesic_matrix(lonlat)[0, 1], rel=5e-4)


@pytest.mark.parametrize("crs", [4326, 3857, UTM, 2263])
def test_distance_bounds_cluster_diameter(crs):
    lonlat = offset_to_lonlat("new york", make_hot_spots(600))
    result = make_point_layer(lonlat, 4326).to_crs(crs).group.hierarchical(distance="500 m")
    distances = compute_geodesic_matrix(lonlat)
    labels = result.labels.to_numpy(int)
    assert distances[labels[:, None] == labels].max() <= 500 * 1.0004  # UTM's scale error
    # Merging any two clusters would exceed the distance.
    for label in range(result.n_clusters):
        max_distances = distances[labels == label].max(axis=0)
        assert all(max_distances[labels == other].max() > 499.8 for other in range(label))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_cuts_match_scipy_fcluster(linkage):
    points = make_point_layer(make_hot_spots(500))
    result = points.group.hierarchical(5, linkage=linkage)
    linkage_matrix = result.linkage
    # With merge ranks as heights, fcluster undoes the last merges even if there are inversions.
    rank_matrix = linkage_matrix.copy()
    rank_matrix[:, 2] = np.arange(len(linkage_matrix))
    for n_clusters in (1, 2, 5, 40, 499, 500):
        actual = result.cut(n_clusters)
        expected = hierarchy.fcluster(rank_matrix, 499.5 - n_clusters, "distance")
        assert actual.n_clusters == actual.params["n_clusters"] == n_clusters
        assert is_same_partition(actual.labels, expected)
        assert actual.labels.equals(points.group.hierarchical(n_clusters, linkage=linkage).labels)
    # A cut at exactly the height of a merge includes that merge.
    for height in [*linkage_matrix[::7, 2], 1e-9, 1e9]:
        expected = hierarchy.fcluster(linkage_matrix, height, "distance")
        assert is_same_partition(result.cut(distance=height).labels, expected)
    assert result.n_clusters == 5


def test_cuts_handle_centroid_inversion():
    result = make_point_layer([(0, 0), (10, 0), (5, 9)]).group.hierarchical(2, linkage="centroid")
    assert result.linkage[:, 2].tolist() == [10, 9]
    assert result.labels.tolist() == [0, 0, 1]
    assert [result.cut(distance=height).n_clusters for height in (9.5, 10)] == [3, 1]


def test_cut_at_merge_height_is_inclusive_on_ellipsoid():
    points = make_point_layer(offset_to_lonlat("fiji", make_hot_spots(60) * 900), 4326)
    result = points.group.hierarchical(distance="1 km")
    actual = [result.cut(distance=f"{height} m").n_clusters for height in result.linkage[:, 2]]
    assert actual == list(range(59, 0, -1))


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("point_set", ["lattice", "duplicate addresses", "blobs"])
def test_labels_are_independent_of_row_order(point_set, linkage):
    points = make_point_layer(POINT_SETS[point_set])
    expected = points.group.hierarchical(9, linkage=linkage).labels
    actual = points.sample(frac=1, random_state=0).group.hierarchical(9, linkage=linkage).labels
    assert actual.sort_index().equals(expected)


def test_leaves_are_positions_of_valid_rows():
    xy = make_hot_spots(50)
    xy[[0, 17]] = np.nan
    with pytest.warns(GeogroupWarning, match="2 rows"):
        result = make_point_layer(xy).set_axis(range(100, 150)).group.hierarchical(3)
    result = pickle.loads(pickle.dumps(result))
    assert result.leaves.tolist() == [row for row in range(50) if row not in (0, 17)]
    np.testing.assert_allclose(result.linkage, hierarchy.linkage(xy[result.leaves], "ward"))
    assert result.cut(2).labels.isna().sum() == 2
    # Both properties return copies.
    result.linkage[:] = result.leaves[:] = 0
    assert result.linkage.any()
    assert result.leaves.any()


def test_scipy_dendrogram_accepts_many_coincident_rows():
    actual = make_point_layer([(0, 0)] * 3000 + [(1, 1)]).group.hierarchical(2).linkage
    assert len(hierarchy.dendrogram(actual, no_plot=True)["leaves"]) == 3001


@pytest.mark.parametrize("linkage", LINKAGES)
def test_cluster_count_is_limited_to_unique_point_count(linkage):
    with pytest.warns(GeogroupWarning, match="only 2 distinct locations"):
        result = make_point_layer([(0, 0), (1, 1), (0, 0)]).group.hierarchical(3, linkage=linkage)
    assert (result.labels.tolist(), result.params["n_clusters"]) == ([0, 1, 0], 2)
    for row_count in (0, 1):
        result = make_point_layer([(0, 0)] * row_count, UTM).group.hierarchical(1, linkage=linkage)
        assert (result.linkage.shape, len(result.leaves)) == ((0, 4), row_count)
        assert len(result.hulls()) == result.cut(distance=5).n_clusters == row_count


@pytest.mark.parametrize("linkage", LINKAGES)
def test_memory_is_linear(linkage):
    points = make_point_layer(make_hot_spots(20_000))
    points.group.hierarchical(5, linkage=linkage)  # Exclude compilation from the measurement.
    tracemalloc.start()
    points.group.hierarchical(5, linkage=linkage)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 800 * len(points)  # A distance matrix needs 80,000 bytes per row.


def test_params_and_repr_report_linkage_and_distance():
    points = make_point_layer(make_hot_spots(100) + OFFSET, UTM)
    assert points.group.hierarchical(3).params["linkage"] == "ward"
    distance_result = points.group.hierarchical(distance="0.5 km")
    assert "distance=500 metre, linkage='complete'" in repr(distance_result)
    assert distance_result.cut(2).params["distance"] is None
    ellipsoid_result = points.to_crs(4326).group.hierarchical(distance=900, linkage="WARD")
    assert "distance=900, linkage='ward'" in repr(ellipsoid_result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 2, "distance": "5 m"}, "mutually exclusive"),
        ({"n_clusters": 0}, "n_clusters=0.*integer of at least 1"),
        ({"n_clusters": 2.5}, "integer"),
        ({"n_clusters": "500 m"}, "distance='500 m'"),
        ({"n_clusters": 2, "linkage": "median"}, "'ward', 'single', 'complete', 'average', 'centr"),
        ({"distance": "5 m", "linkage": "ward"}, "complete.*unitless height"),
        ({"distance": -1}, "above 0"),
        ({"distance": 5}, "500 m"),
        ({"n_clusters": 2, "p": 1}, "linkage='ward'"),
        ({"n_clusters": 2, "p": 1, "linkage": "centroid"}, "requires Euclidean distance"),
        ({"n_clusters": 2, "p": 1, "linkage": "single"}, "to_crs"),
        ({"n_clusters": 2, "p": 0.5, "linkage": "single"}, "at least 1"),
        ({"n_clusters": 2, "p": np.nan, "linkage": "single"}, "at least 1"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make_point_layer([(0, 0), (1, 1)], 4326).group.hierarchical(**options)


def test_zero_distance_merges_equivalent_coordinates():
    lonlat = [(180, 10), (-180, 10), (190, 5), (-170, 5), (0, 90), (77, 90), (0, 0)]
    result = make_point_layer(lonlat, 4326).group.hierarchical(distance="0 m", linkage="single")
    assert is_same_partition(result.labels, [0, 0, 1, 1, 2, 2, 3])
    assert result.linkage[:3, 2].tolist() == [0, 0, 0]


def test_invalid_cuts_are_rejected():
    points = make_point_layer(make_hot_spots(20) + OFFSET, UTM)
    with pytest.raises(InputError, match="unitless height"):
        points.group.hierarchical(2).cut(distance="500 m")
    with pytest.raises(InputError, match="mutually exclusive"):
        points.group.hierarchical(2).cut(3, distance=5)
    assert not hasattr(points.group.kmeans(2), "linkage")
    for attribute in ("linkage", "leaves", "cut"):
        with pytest.raises(InputError, match=f"{attribute}.* from kmeans.*hierarchical"):
            getattr(points.group.kmeans(2), attribute)(2)


def test_average_linkage_limit_counts_unique_points(monkeypatch):
    monkeypatch.setattr(tree_index, "MAX_POINTS_FOR_AVERAGE_LINKAGE", 10)
    points = make_point_layer(np.repeat(make_hot_spots(10), 5, axis=0))
    assert points.group.hierarchical(2, linkage="average").n_clusters == 2
    with pytest.raises(InputError, match="up to 10 distinct locations.*'ward'"):
        make_point_layer(make_hot_spots(11)).group.hierarchical(2, linkage="average")


@pytest.mark.parametrize("location", [None, "fiji"])
def test_single_linkage_matches_scipy_on_concentric_arcs(location):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 0.3, 4000)
    radii = rng.choice([1000, 1700, 2600], 4000) + rng.random(4000) / 99
    xy = np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]
    if location is None:
        points = make_point_layer(xy)
    else:
        points = make_point_layer(offset_to_lonlat(location, xy), 4326)
    expected = hierarchy.linkage(squareform(points.group.distances(), checks=False), "single")
    actual = points.group.hierarchical(2, linkage="single").linkage
    np.testing.assert_allclose(actual[:, 2], expected[:, 2], rtol=1e-12)
