"""Nearest points, core distances, the mutual reachability spanning tree, and Voronoi adjacency."""

import numpy as np
import pytest
import shapely
from helpers import make_degenerate_point_sets, make_hot_spots
from scipy.cluster import hierarchy
from scipy.spatial import Delaunay, cKDTree
from scipy.spatial.distance import cdist, pdist, squareform

from geogroup.algorithms.graph.adjacency import find_contiguous_pairs
from geogroup.algorithms.hierarchy import boruvka
from geogroup.algorithms.neighbors.core_distances import compute_core_distances
from geogroup.algorithms.neighbors.duplicates import merge_frequent_duplicates
from geogroup.algorithms.neighbors.nearest import find_nearest_points
from geogroup.algorithms.neighbors.unique_points import find_unique_points

POINT_SETS = make_degenerate_point_sets(900)


@pytest.mark.parametrize("point_set", [name for name, xy in POINT_SETS.items() if len(xy) > 2])
@pytest.mark.parametrize("min_samples", [1, 2, 5, 40, 500, 900])
def test_core_distances_and_spanning_tree_match_scipy(point_set, min_samples, monkeypatch):
    monkeypatch.setattr(boruvka, "_POINTS_PER_RANGE", 70)
    xy = POINT_SETS[point_set]
    unique_points = find_unique_points(tuple(xy.T.copy()))
    tree = unique_points.tree
    squared_core_distances = compute_core_distances(tree, unique_points.weights, min_samples)
    actual = np.sqrt(squared_core_distances)[unique_points.inverse_indices]
    expected = cKDTree(xy).query(xy, [min_samples])[0][:, 0]
    np.testing.assert_allclose(actual, expected, rtol=1e-14)

    if len(squared_core_distances) > 1:
        reachability = np.maximum(
            squareform(pdist(np.column_stack(tree.coords))),
            np.sqrt(np.maximum.outer(squared_core_distances, squared_core_distances)),
        )
        edges = boruvka.build_boruvka_tree(tree, squared_core_distances)
        expected = hierarchy.linkage(squareform(reachability, checks=False), "single")[:, 2]
        np.testing.assert_allclose(edges.heights, expected, rtol=1e-14)
        np.testing.assert_allclose(reachability[edges.first, edges.second], expected, rtol=1e-14)


def test_contiguous_pairs_share_voronoi_edge_inside_convex_hull():
    xy = make_hot_spots(300)
    multipoint = shapely.multipoints(xy)
    voronoi_cells = shapely.get_parts(shapely.voronoi_polygons(multipoint, ordered=True))
    clipped_cells = shapely.intersection(voronoi_cells, multipoint.convex_hull)
    triangles = Delaunay(xy).simplices
    delaunay_edges = {
        tuple(sorted(pair)) for side in range(3) for pair in triangles[:, [side, side - 1]]
    }
    shared_lengths = {
        (first, second): (clipped_cells[first].buffer(1e-7) & clipped_cells[second]).length / 2
        for first, second in delaunay_edges
    }
    actual = {tuple(sorted(pair)) for pair in find_contiguous_pairs(xy).T}
    assert min(shared_lengths[pair] for pair in actual) > 1e-4
    for first, second in delaunay_edges - actual:
        assert shared_lengths[first, second] < 0.02 * np.hypot(*(xy[first] - xy[second]))


@pytest.mark.parametrize("axis_count", [2, 3])
@pytest.mark.parametrize(("point_count", "query_count"), [(1, 5), (31, 0), (45, 600), (45, 5000)])
def test_nearest_point_is_first_in_coordinate_order(axis_count, point_count, query_count):
    rng = np.random.default_rng(0)
    points = 2.0 * rng.integers(0, 5, (point_count, axis_count))  # a lattice, to cause ties
    queries = 1.0 * rng.integers(-1, 10, (query_count, axis_count))
    sorted_points = np.unique(points, axis=0)
    expected = sorted_points[cdist(queries, sorted_points).argmin(axis=1)]
    actual = points[find_nearest_points(tuple(points.T.copy()), tuple(queries.T.copy()))]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("side", [1, 90])
def test_merged_duplicates_match_numpy(side):
    xy = 1.0 * np.random.default_rng(0).integers(0, side, (30_000, 2))
    coords, counts, inverse_indices = merge_frequent_duplicates(tuple(xy.T.copy()))
    np.testing.assert_array_equal(np.column_stack(coords)[inverse_indices], xy)
    np.testing.assert_array_equal(counts, np.bincount(inverse_indices))
    assert len(counts) == len(np.unique(xy, axis=0))


@pytest.mark.parametrize("duplicate_count", [0, 10_000])
def test_duplicates_are_not_merged_if_most_rows_are_unique(duplicate_count):
    x = np.arange(30_000.0)
    x[:duplicate_count] %= 20
    assert merge_frequent_duplicates((x, x)) is None
