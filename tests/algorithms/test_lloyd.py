"""Lloyd's algorithm on a weighted k-d tree, and the tree's coresets."""

import numpy as np
import pytest
from helpers import make_degenerate_point_sets, make_hot_spots

from geogroup.algorithms.kmeans import low_dimensional
from geogroup.algorithms.kmeans.weighted_tree import build_dense_coreset, build_weighted_tree
from geogroup.algorithms.neighbors.unique_points import find_unique_points

POINT_SETS = {
    name: xy
    for name, xy in make_degenerate_point_sets(900).items()
    if len(np.unique(xy, axis=0)) >= 50
}


def test_centers_of_empty_clusters_are_restarted():
    weighted_tree = build_weighted_tree(tuple(make_hot_spots(200).T.copy()), np.ones(200))
    # Three of the four centres are nearest to no point, and two of those coincide.
    center_axis = np.array([0, 1e6, 2e6, 2e6])
    centers = (center_axis, center_axis)
    labels, _ = low_dimensional._run_to_convergence(weighted_tree, centers, np.empty(0))
    assert set(labels) == {0, 1, 2, 3}


@pytest.mark.parametrize("point_set", POINT_SETS)
def test_dense_coreset_has_requested_size_and_preserves_weight_and_mean(point_set):
    tree, _, _ = find_unique_points(tuple(POINT_SETS[point_set].T.copy()))
    xy = np.column_stack(tree.coords)
    weights = np.random.default_rng(0).integers(1, 3, len(xy)).astype(float)
    points, point_weights = build_dense_coreset(build_weighted_tree(tree.coords, weights), 40)
    assert 40 <= len(points) <= 44
    assert point_weights.sum() == weights.sum()
    tolerance = 1e-12 * np.abs(xy).max() * weights.sum()
    np.testing.assert_allclose(point_weights @ points, weights @ xy, rtol=0, atol=tolerance)
