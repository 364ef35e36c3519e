"""thin_features, against the definition of a greedy maximal independent set."""

import numpy as np
import pandas as pd
import pytest
from geometry_helpers import make_geometry_layer, make_mixed_geometries, measure_all_pairs
from helpers import (
    LOCATION_CRS_PAIRS,
    compute_geodesic_matrix,
    make_degenerate_point_sets,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
)
from scipy.spatial.distance import cdist

import geogroup


def select_greedily(matrix, distance, priorities):
    kept = []
    for row in np.argsort(-priorities):
        if (matrix[row, kept] > distance).all():
            kept.append(row)
    return sorted(kept)


@pytest.mark.parametrize("distance", [0, 10, 45])
@pytest.mark.parametrize("name", make_degenerate_point_sets())
def test_kept_points_are_separated_and_cover_the_others(name, distance):
    xy = make_degenerate_point_sets()[name]
    layer, is_near = make_point_layer(xy), cdist(xy, xy) <= distance
    kept = layer.group.thin_features(distance)
    assert is_near[np.ix_(kept.index, kept.index)].sum() == len(kept)
    assert is_near[kept.index].any(axis=0).all()
    shuffled = layer.sample(frac=1, random_state=0).group.thin_features(distance)
    assert set(shuffled.geometry) == set(kept.geometry)


@pytest.mark.parametrize(("location", "crs"), LOCATION_CRS_PAIRS)
def test_priority_gives_the_greedy_selection_on_the_ground(location, crs):
    lonlat = offset_to_lonlat(location, make_hot_spots(200))
    priorities = np.random.default_rng(0).random(200)
    kept = (
        make_point_layer(lonlat, 4326).to_crs(crs).group.thin_features("80 m", priority=priorities)
    )
    assert kept.index.tolist() == select_greedily(compute_geodesic_matrix(lonlat), 80, priorities)


@pytest.mark.parametrize("distance", [0, 60])
@pytest.mark.usefixtures("kernel_engine")
def test_geometries_are_thinned_by_minimum_distance(distance):
    layer = make_geometry_layer(
        make_mixed_geometries(150), rank=np.random.default_rng(0).permutation(150)
    )
    expected = select_greedily(
        measure_all_pairs(layer.geometry), distance, layer["rank"].to_numpy()
    )
    pd.testing.assert_frame_equal(
        layer.group.thin_features(distance, priority="rank"), layer.iloc[expected]
    )


@pytest.mark.parametrize(
    "priority",
    [
        [np.nan, -1.0, -2.0],
        pd.to_datetime([None, "2020-02-01", "2020-01-01"]),
        pd.Categorical([None, "high", "low"], ["low", "high"], ordered=True),
        [False, True, False],
    ],
)
def test_highest_priority_is_kept_and_a_missing_one_is_lowest(priority):
    assert make_point_layer([(0, 0), (1, 0), (2, 0)]).group.thin_features(
        5, priority=priority
    ).index.tolist() == [1]


def test_per_and_z_separate_rows():
    layer = make_point_layer(
        [(0, 0)] * 4, species=list("aabb"), height=[0, 1, 9, 20], size=[1, 2, 4, 3]
    )
    assert layer.group.thin_features(5, priority="size", per="species").index.tolist() == [1, 2]
    assert layer.group.thin_features(5, priority="size", z="height").index.tolist() == [1, 2, 3]


def test_text_priority_is_rejected():
    with pytest.raises(geogroup.InputError, match="pd.to_numeric"):
        make_point_layer([(0, 0), (1, 0)]).group.thin_features(5, priority=["9", "10"])


def test_empty_layer_stays_empty():
    assert make_point_layer([]).group.thin_features(5).empty
