"""build_regions and contiguous linkage, against real borders and exhaustive search."""

import itertools
import json
import pickle

import geopandas as gpd
import numpy as np
import pytest
import shapely
from geometry_helpers import (
    count_parts,
    find_rook_neighbors,
    make_geometry_layer,
    make_squares,
    make_tracts,
    move_to_location,
)
from helpers import (
    OFFSET,
    UTM,
    is_same_partition,
    make_degenerate_point_sets,
    make_hot_spots,
    make_point_layer,
)

import geogroup
from geogroup.api.indexing import SharedOptions, build_indexed_rows
from geogroup.distance.contiguity import find_contiguity

TRACTS = make_tracts(300)
IS_NEIGHBOR = find_rook_neighbors(TRACTS.geometry)
COLUMNS = ["income", "age"]
SQUARES = make_squares(8, 8)


def find_neighbors(layer):
    nodes, _, pairs, _ = find_contiguity(
        build_indexed_rows(layer, SharedOptions()).dataset.spatial_metric
    )
    is_neighbor = np.zeros((nodes.max() + 1,) * 2, bool)
    is_neighbor[*pairs] = is_neighbor[*pairs[::-1]] = True
    return is_neighbor[np.ix_(nodes, nodes)]


def jitter_vertices(polygons, distance):
    rng = np.random.default_rng(0)
    corners = shapely.get_coordinates(polygons).reshape(-1, 5, 2)[:, :4]
    return shapely.polygons(corners + rng.uniform(-distance, distance, corners.shape))


@pytest.mark.parametrize(
    "polygons",
    [
        SQUARES,
        jitter_vertices(SQUARES, 1e-6),
        jitter_vertices(SQUARES, 1),
        shapely.buffer(SQUARES, -0.5),
        shapely.buffer(SQUARES, 0.5),
        shapely.buffer(SQUARES, 6, join_style="mitre"),
        np.where(np.arange(64) % 9, SQUARES, shapely.buffer(SQUARES, -0.02)),
        shapely.segmentize(SQUARES, 7 + np.arange(64)),
    ],
    ids=[
        "exact",
        "rounded",
        "digitized",
        "gaps",
        "overlaps",
        "wide overlaps",
        "a few gaps",
        "other vertices",
    ],
)
@pytest.mark.parametrize(
    ("location", "crs"), [("new york", UTM), ("new york", 4326), ("fiji", 4326)]
)
def test_rook_contiguity_ignores_slivers_and_corners(polygons, location, crs):
    layer = move_to_location(shapely.transform(polygons, lambda xy: xy - 350), location, crs)
    assert np.array_equal(find_neighbors(layer), find_rook_neighbors(SQUARES))


def test_rook_contiguity_equals_shapely_on_tracts_and_bricks():
    assert np.array_equal(find_neighbors(TRACTS), IS_NEIGHBOR)
    x, y = np.indices((6, 6)).reshape(2, -1)
    bricks = shapely.box(2 * x + y % 2, y, 2 * x + y % 2 + 2, y + 1)
    for crs in (None, 4326):
        assert np.array_equal(
            find_neighbors(gpd.GeoSeries(bricks, crs=crs)), find_rook_neighbors(bricks)
        )


def test_polygons_are_not_neighbours_across_a_thin_one_or_a_river():
    banks = [shapely.box(0, 0, 1e4, 1e4), shapely.box(1e4 + 8, 0, 2e4, 1e4)]
    road = shapely.box(1e4, -10, 1e4 + 8, 1e4 + 5)
    assert find_neighbors(gpd.GeoSeries([*banks, road]))[0].tolist() == [False, False, True]
    squares = np.where(np.arange(64) == 27, shapely.box(300, 300, 398, 400), SQUARES)
    assert np.array_equal(find_neighbors(gpd.GeoSeries(squares)), find_rook_neighbors(squares))


def test_border_survives_the_simplification_of_one_side():
    notched = shapely.Polygon([(300, 300), (400, 300), (398, 350), (400, 400), (300, 400)])
    squares = np.where(np.arange(64) == 27, notched, SQUARES)
    assert np.array_equal(find_neighbors(gpd.GeoSeries(squares)), find_rook_neighbors(SQUARES))


def test_border_on_the_antimeridian_needs_no_common_vertices():
    rows = shapely.box([179, -180, -180], [0, 0, 1], [180, -179, -179], [2, 1, 2])
    assert find_neighbors(gpd.GeoSeries(rows, crs=4326)).sum() == 6


def test_geometries_are_one_node_only_if_they_are_equal():
    doubled = gpd.GeoSeries([*TRACTS.geometry, *TRACTS.reverse()], crs=UTM)
    assert (
        doubled.group.build_regions(5).labels.tolist()
        == 2 * TRACTS.group.build_regions(5).labels.tolist()
    )
    diagonals = gpd.GeoSeries(shapely.linestrings([[(0, 0), (1, 1)], [(0, 1), (1, 0)]]))
    assert diagonals.group.build_regions(2).n_clusters == 2


def test_compactness_of_separate_groups_is_that_of_their_polygons():
    groups = [
        shapely.transform(make_squares(2, 2), lambda xy, x=x: xy + np.array([x, 0]))
        for x in range(0, 5000, 1000)
    ]
    summary = make_geometry_layer(np.concatenate(groups)).group.build_regions(5).summary()
    np.testing.assert_allclose(summary["compactness"], np.pi / 4)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_scale_of_the_weights_does_not_matter(factor):
    labels = TRACTS.group.build_regions(4, weights=TRACTS["people"] * factor, balanced=True).labels
    totals = TRACTS["people"].groupby(labels).sum()
    assert np.ptp(totals) < 0.001 * totals.mean()


def test_tight_limits_are_met_wherever_equal_districts_meet_them():
    layer = make_tracts(70)
    sizes = layer.group.build_regions(8, weights="people", balanced=True).summary()["weight"]
    for options in (
        {"min_size": sizes.min(), "max_size": sizes.max()},
        {"min_size": sizes.min(), "n_clusters": 8, "columns": COLUMNS, "compactness": 0},
    ):
        assert layer.group.build_regions(weights="people", **options).n_clusters == 8


def test_warm_start_keeps_small_regions_and_single_rows():
    layer = make_geometry_layer(SQUARES, district=np.arange(64) >= 2)
    assert layer.group.build_regions(warm_start=layer.group.by("district")).summary()[
        "count"
    ].tolist() == [2, 62]
    labels = [3, 0, 4, 1, 2]
    assert (
        layer[:5].group.build_regions(warm_start=layer[:5].group.by(labels)).labels.tolist()
        == labels
    )


def test_island_is_linked_to_the_nearest_polygon_and_not_the_nearest_centroid():
    rows = [
        shapely.box(0, 0, 1000, 100),
        shapely.box(900, 100, 1000, 200),
        shapely.box(1050, 0, 1060, 10),
    ]
    assert find_neighbors(make_geometry_layer(rows))[2].tolist() == [True, False, False]


def test_enclave_and_its_ring_are_separate_rows():
    hole = shapely.box(1, 1, 2, 2)
    layer = gpd.GeoSeries([hole, shapely.box(0, 0, 3, 3) - hole, hole])
    assert is_same_partition(layer.group.build_regions(2).labels, [0, 1, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 7},
        {"n_clusters": 7, "columns": COLUMNS},
        {"n_clusters": 25, "columns": COLUMNS, "compactness": 0},
        {"n_clusters": 4, "columns": COLUMNS, "compactness": 1},
        {"n_clusters": 150},
        {"n_clusters": 7, "columns": COLUMNS, "min_size": 35, "max_size": 48},
        {"min_size": 20_000, "weights": "people", "columns": COLUMNS},
        {"max_size": 40_000, "weights": "people"},
        {"min_size": 20, "max_size": 24, "balanced": True},
        {"columns": COLUMNS},
    ],
)
def test_regions_are_contiguous_and_within_their_limits(options):
    result = TRACTS.group.build_regions(**options)
    assert (
        count_parts(IS_NEIGHBOR, result.labels)
        == result.n_clusters
        == options.get("n_clusters", result.n_clusters)
    )
    sizes = result.summary()["weight" if "weights" in options else "count"]
    assert sizes.between(options.get("min_size", 1), options.get("max_size", np.inf)).all()
    assert json.loads(json.dumps(result.params))["contiguity"] == "rook"


@pytest.mark.parametrize("linkage", ["ward", "average", "single"])
def test_contiguous_linkage_follows_real_borders(linkage):
    result = TRACTS.group.hierarchical(15, columns=COLUMNS, linkage=linkage, contiguous=True)
    assert count_parts(IS_NEIGHBOR, result.labels) == 15


def list_partitions(is_neighbor, count):
    for labels in itertools.product(range(count), repeat=len(is_neighbor) - 1):
        labels = np.array([0, *labels])
        if (
            (np.diff(np.maximum.accumulate(labels)) <= 1).all()
            and labels.max() == count - 1
            and count_parts(is_neighbor, labels) == count
        ):
            yield labels


@pytest.mark.parametrize("seed", range(3))
def test_small_problems_reach_the_optimum_of_exhaustive_search(seed):
    layer = make_tracts(9, seed)
    partitions = list(list_partitions(find_rook_neighbors(layer.geometry), 3))

    def measure_deviation(labels):
        return np.abs(np.bincount(labels, layer["people"]) - layer["people"].sum() / 3).max()

    def measure_variance(labels):
        return (layer["age"] - layer["age"].groupby(labels).transform("mean")).var()

    balanced = layer.group.build_regions(3, weights="people", balanced=True)
    assert measure_deviation(balanced.labels.to_numpy(int)) == pytest.approx(
        min(map(measure_deviation, partitions))
    )
    homogeneous = layer.group.build_regions(3, columns="age", compactness=0, scale="standard")
    assert measure_variance(homogeneous.labels.to_numpy(int)) == pytest.approx(
        min(map(measure_variance, partitions))
    )


def test_planted_regions_are_recovered():
    x, y = np.indices((16, 16)).reshape(2, -1)
    truth = np.where(x < 5, 0, np.where(y < 9, 1, 2))
    values = truth + np.random.default_rng(0).normal(0, 0.1, len(x))
    result = make_geometry_layer(make_squares(16, 16), value=values).group.build_regions(
        3, columns="value"
    )
    assert is_same_partition(result.labels, truth)


def test_compactness_trades_explained_variance_for_shape():
    results = [
        TRACTS.group.build_regions(8, columns=COLUMNS, compactness=value) for value in (0, 0.5, 1)
    ]
    explained = [result.score()["explained_variance"] for result in results]
    assert explained == sorted(explained, reverse=True)
    assert results[0].summary()["compactness"].mean() < results[1].summary()["compactness"].mean()
    assert (
        explained[0]
        > TRACTS.group.hierarchical(8, columns=COLUMNS, contiguous=True).score()[
            "explained_variance"
        ]
    )


def test_default_has_no_region_of_a_few_outliers():
    layer = TRACTS.assign(income=np.where(np.arange(300) % 100, TRACTS["income"], 50))
    counts = [
        layer.group.build_regions(5, columns="income", scale="standard", compactness=value)
        .summary()["count"]
        .min()
        for value in (0, None)
    ]
    assert counts[0] == 1
    assert counts[1] >= 12


@pytest.mark.parametrize("crs", [UTM, 4326])
@pytest.mark.parametrize(
    "layer", [TRACTS, TRACTS.centroid, make_point_layer(make_hot_spots(400) + OFFSET, UTM)]
)
def test_compactness_is_the_polsby_popper_score_of_the_territories(layer, crs):
    result = layer.to_crs(crs).group.build_regions(6)
    territories = result.hulls("territory").to_crs(UTM)
    expected = 4 * np.pi * territories.area / territories.length**2
    np.testing.assert_allclose(result.summary()["compactness"], expected, rtol=0.005)
    assert (territories.geom_type == "Polygon").all()
    assert expected.mean() > 0.45


def test_balanced_districts_are_nearly_equal():
    weights = TRACTS.group.build_regions(6, weights="people", balanced=True).summary()["weight"]
    assert (weights / weights.mean() - 1).abs().max() <= 0.0005
    assert set(TRACTS.group.build_regions(23, balanced=True).summary()["count"]) == {13, 14}


def test_row_above_the_mean_is_a_district_by_itself():
    layer = TRACTS.assign(people=TRACTS["people"].where(TRACTS.index != 5, 1e7))
    summary = (
        layer.group.build_regions(4, weights="people", balanced=True)
        .summary()
        .sort_values("weight")
    )
    assert summary["count"].iloc[-1] == 1
    assert np.ptp(summary["weight"].iloc[:3]) < 0.001 * summary["weight"].iloc[0]


def test_number_of_regions_is_extreme_where_the_optimum_is_known():
    layer = make_geometry_layer(SQUARES)
    assert layer.group.build_regions(min_size=4).n_clusters == 16
    assert layer.group.build_regions(min_size=5).n_clusters == 12
    assert layer.group.build_regions(max_size=5).n_clusters == 13


def test_seed_gives_one_result_for_any_row_order_and_thread_count(monkeypatch):
    options = {"columns": COLUMNS, "weights": "people", "balanced": True}
    expected = TRACTS.group.build_regions(6, **options).labels
    monkeypatch.setattr(geogroup.options, "threads", 1)
    shuffled = TRACTS.sample(frac=1, random_state=0)
    assert shuffled.group.build_regions(6, **options).labels.sort_index().equals(expected)


def test_rows_with_missing_values_are_excluded_and_do_not_connect_a_region():
    layer = TRACTS.assign(age=TRACTS["age"].where(TRACTS.index % 10 > 0))
    with pytest.warns(geogroup.GeogroupWarning, match="30 rows"):
        labels = layer.group.build_regions(8, columns=COLUMNS, compactness=0).labels
    is_valid = layer["age"].notna().to_numpy()
    assert np.array_equal(labels.notna(), is_valid)
    assert count_parts(IS_NEIGHBOR[np.ix_(is_valid, is_valid)], labels.dropna()) == 8


def test_regions_of_lines_are_connected():
    corners = np.indices((9, 9)).reshape(2, -1).T * 100
    lines = shapely.linestrings(
        [[corner, corner + step] for corner in corners for step in ([100, 0], [0, 100])]
    )
    result = make_geometry_layer(lines).group.build_regions(6, balanced=True)
    assert count_parts(shapely.intersects(lines[:, None], lines), result.labels) == 6
    assert set(result.summary()["count"]) == {27}


@pytest.mark.filterwarnings("ignore:n_clusters=3")
@pytest.mark.parametrize("name", make_degenerate_point_sets())
def test_degenerate_points_get_regions(name):
    xy = make_degenerate_point_sets()[name]
    result = make_point_layer(xy).group.build_regions(3)
    assert result.n_clusters == min(3, len(np.unique(xy, axis=0)))
    assert result.summary()["compactness"].between(0, 1).all()


def test_each_value_of_per_has_its_own_regions():
    is_east = TRACTS.centroid.x > OFFSET[0] + 5000
    summary = TRACTS.group.build_regions(3, per=is_east.rename("east"), balanced=True).summary()
    assert summary.groupby("east")["count"].agg(np.ptp).max() <= 1
    assert summary["east"].tolist() == [False] * 3 + [True] * 3


def test_warm_start_keeps_labels_and_most_rows():
    previous = TRACTS.group.build_regions(10, balanced=True)
    same = TRACTS.to_crs(4326).group.build_regions(balanced=True, warm_start=previous)
    assert same.labels.equals(previous.labels)
    for count in (9, 11):
        result = TRACTS.group.build_regions(count, balanced=True, warm_start=previous)
        assert count_parts(IS_NEIGHBOR, result.labels) == count
        assert np.ptp(result.summary()["count"]) <= 1
        assert (result.labels == previous.labels).mean() > 0.65


def test_result_predicts_pickles_and_sweeps():
    trials = TRACTS.group.sweep("build_regions", n_clusters=[3, 5], columns=COLUMNS)
    result = pickle.loads(pickle.dumps(trials.best("explained_variance")))
    assert result.labels.equals(TRACTS.group.build_regions(5, columns=COLUMNS).labels)
    assert result.predict(TRACTS.geometry.to_crs(4326)).equals(result.labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 4, "min_size": 76}, "min_size=76 is infeasible for 4 regions.*300 rows"),
        ({"min_size": 301}, "min_size=301 is infeasible"),
        ({"n_clusters": 4, "max_size": 74}, "max_size=74 is infeasible for 4 regions"),
        ({"max_size": 100, "weights": "people"}, "cannot be split"),
        (
            {"min_size": 160, "max_size": 200},
            "at most 1 region, and max_size requires at least 2",
        ),
        ({"n_clusters": 4, "compactness": 2}, "compactness=2 is invalid"),
        ({"n_clusters": 4, "warm_start": "cluster"}, "not an in-memory Clustering"),
    ],
)
def test_invalid_options_are_rejected_with_their_cause(options, message):
    with pytest.raises(geogroup.InputError, match=message):
        TRACTS.group.build_regions(**options)


def test_limits_that_only_contiguity_makes_infeasible_are_rejected():
    cross = gpd.GeoSeries(make_squares(3, 3)[[1, 3, 4, 5, 7]])
    with pytest.raises(geogroup.InputError, match="range from 1 to 4"):
        cross.group.build_regions(2, min_size=2)
