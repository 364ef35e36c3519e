"""Hierarchical clustering with contiguous=True, which merges only Voronoi neighbours."""

import numpy as np
import pytest
import shapely
from helpers import (
    LOCATIONS,
    OFFSET,
    UTM,
    is_same_partition,
    make_degenerate_point_sets,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
)
from scipy import sparse
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import AgglomerativeClustering

from geogroup import GeogroupWarning, InputError
from geogroup.algorithms.graph.adjacency import find_contiguous_pairs
from geogroup.algorithms.hierarchy import contiguous_linkage, merge_queue
from geogroup.distance import size_limits

POINT_SETS = make_degenerate_point_sets()
COLUMNS = list("abcde")


def make_feature_layer(xy, crs=None, column_count=5):
    """Return a layer with random attribute columns, and the matrix of their values."""
    values = np.random.default_rng(0).normal(size=(len(xy), column_count))
    return make_point_layer(xy, crs, **dict(zip(COLUMNS, values.T, strict=False))), values


def compute_reference_heights(values, inverse_indices, adjacent_pairs, linkage, p):
    """Return the merge heights by brute force, starting from one cluster per unique point."""
    labels = np.arange(inverse_indices.max() + 1)

    def compute_height(first, second):
        first_values = values[labels[inverse_indices] == first]
        second_values = values[labels[inverse_indices] == second]
        centroid_distance = np.linalg.norm(first_values.mean(axis=0) - second_values.mean(axis=0))
        distances = cdist(first_values, second_values, "minkowski", p=p)
        ward_factor = np.sqrt(2 / (1 / len(first_values) + 1 / len(second_values)))
        return {
            "single": distances.min(),
            "complete": distances.max(),
            "average": distances.mean(),
            "centroid": centroid_distance,
            "ward": centroid_distance * ward_factor,
        }[linkage]

    heights = []
    while len(set(labels)) > 1:
        height, first, second = min(
            (compute_height(first, second), first, second)
            for first, second in set(zip(*labels[adjacent_pairs], strict=True))
            if first != second
        )
        labels[labels == second] = first
        heights.append(height)
    return heights


@pytest.mark.parametrize(
    ("linkage", "p"),
    [("ward", 2), ("centroid", 2), ("single", 2), ("complete", 2), ("average", 2), ("average", 1)],
)
def test_merge_heights_match_brute_force(linkage, p, kernel_engine):
    unique_xy = make_hot_spots(30)
    inverse_indices = np.append(np.arange(30), [3, 3, 7, 20])
    points, values = make_feature_layer(unique_xy[inverse_indices])
    actual = points.group.hierarchical(
        3, columns=COLUMNS, scale=None, linkage=linkage, p=p, contiguous=True
    ).linkage
    assert is_valid_linkage(actual)
    adjacent_pairs = find_contiguous_pairs(unique_xy)
    expected = compute_reference_heights(values, inverse_indices, adjacent_pairs, linkage, p)
    np.testing.assert_allclose(actual[:, 2], [0] * 4 + expected)


@pytest.mark.parametrize("linkage", ["ward", "centroid", "single", "complete", "average"])
def test_merges_are_independent_of_epochs_and_batches(linkage, monkeypatch):
    points, _ = make_feature_layer(make_hot_spots(200))
    options = {"columns": COLUMNS, "linkage": linkage, "contiguous": True}
    expected = points.group.hierarchical(3, **options).linkage
    monkeypatch.setattr(merge_queue, "_MAX_FINAL_EPOCH_CLUSTERS", 2)
    monkeypatch.setattr(contiguous_linkage, "_OPERATIONS_PER_BATCH", 50)
    np.testing.assert_allclose(points.group.hierarchical(3, **options).linkage, expected)


def test_ward_matches_scikit_learn_on_same_graph():
    xy = make_hot_spots(1500)
    points, values = make_feature_layer(xy)
    pairs = find_contiguous_pairs(xy)
    graph = sparse.csr_matrix((np.ones(pairs.shape[1]), tuple(pairs)), (1500, 1500))
    result = points.group.hierarchical(2, columns=COLUMNS, scale=None, contiguous=True)
    for n_clusters in (5, 60):
        expected = AgglomerativeClustering(n_clusters, connectivity=graph).fit_predict(values)
        assert is_same_partition(result.cut(n_clusters).labels, expected)


@pytest.mark.filterwarnings("ignore:n_clusters=")
@pytest.mark.parametrize("point_set", POINT_SETS)
def test_territories_are_single_polygons_that_cover_their_rows(point_set):
    xy = POINT_SETS[point_set]
    points, _ = make_feature_layer(xy + OFFSET, UTM, 2)
    result = points.group.hierarchical(9, columns=["a", "b"], contiguous=True)
    assert result.n_clusters == min(9, len(np.unique(xy, axis=0)))
    polygons = result.hulls("territory").geometry.to_numpy()
    assert (shapely.get_num_geometries(polygons) == 1).all()
    assert shapely.covers(polygons[result.labels.to_numpy(int)], points.geometry.to_numpy()).all()


@pytest.mark.parametrize("location", LOCATIONS)
def test_clusters_are_connected_on_ellipsoid(location):
    offsets = make_hot_spots(400)
    points, _ = make_feature_layer(offset_to_lonlat(location, offsets), 4326)
    labels = points.group.hierarchical(7, columns=COLUMNS, contiguous=True).labels.to_numpy(int)
    triangles = Delaunay(offsets).simplices
    first, second = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    is_internal = labels[first] == labels[second]
    internal_edges = (first[is_internal], second[is_internal])
    graph = sparse.csr_matrix((np.ones(is_internal.sum()), internal_edges), (400, 400))
    assert sparse.csgraph.connected_components(graph, directed=False)[0] == 7


def test_labels_are_independent_of_row_order_and_exclude_missing_geometry():
    points, _ = make_feature_layer(make_hot_spots(200)[np.arange(300) % 200])
    points.loc[5, "geometry"] = None
    with pytest.warns(GeogroupWarning, match="1 row of 300 is excluded"):
        expected, actual = (
            layer.group.hierarchical(6, columns=COLUMNS, contiguous=True).labels
            for layer in (points, points.sample(frac=1, random_state=0))
        )
    assert actual.sort_index().equals(expected)
    assert expected.isna().sum() == 1


def test_distance_bounds_cluster_diameter_or_is_infeasible():
    points, values = make_feature_layer(make_hot_spots(300))
    options = {"distance": 4, "columns": COLUMNS, "scale": None, "contiguous": True}
    labels = points.group.hierarchical(**options).labels.to_numpy(int)
    max_diameter = max(pdist(values[labels == label]).max(initial=0) for label in set(labels))
    assert 3.9 < max_diameter <= 4

    coincident_points, _ = make_feature_layer(make_hot_spots(10)[np.arange(300) % 10])
    with pytest.raises(InputError, match="rows with identical coordinates to one cluster"):
        coincident_points.group.hierarchical(**options)


def test_quadratic_linkage_above_row_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_ROWS_FOR_PAIRS", 50)
    points = make_point_layer(make_hot_spots(60))
    with pytest.raises(InputError, match="use linkage='ward'"):
        points.group.hierarchical(3, linkage="average", contiguous=True)
