"""The comparison of two results, and of two grids."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from helpers import (
    LOCATION_CRS_PAIRS,
    OFFSET,
    UTM,
    assert_valid_polygons,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
)

import geogroup
from geogroup import InputError


def make_spots(*spots):
    """Return the offsets of uniform squares, each given as (x, width, row count)."""
    rng = np.random.default_rng(0)
    return np.vstack(
        [rng.uniform(0, width, (count, 2)) + np.array([x, 0]) for x, width, count in spots]
    )


@pytest.mark.parametrize(("location", "crs"), LOCATION_CRS_PAIRS)
def test_statuses_in_any_crs(location, crs):
    previous = make_spots((-100, 100, 50), (150, 40, 60), (2000, 100, 30), (6000, 0, 20))
    current = make_spots((-100, 300, 400), (4000, 100, 40), (6000, 0, 10))
    previous, current = (
        make_point_layer(offset_to_lonlat(location, xy), 4326) for xy in (previous, current)
    )
    result = (
        current.to_crs(crs).group.dbscan("60 m").compare_clusters(previous.group.dbscan("60 m"))
    )
    assert_valid_polygons(result)
    assert result.crs == crs
    assert result.drop(columns="geometry").to_dict("list") == {
        "status": ["persistent", "new", "persistent", "disappeared"],
        "cluster": [0, 1, 2, None],
        "cluster_previous": [1, None, 3, 2],
        "count": [400, 40, 10, 0],
        "count_previous": [50, 0, 20, 30],
        "count_change": [350, 40, -10, -30],
    }
    assert result.geometry[3].buffer(1e-9).intersects(previous.to_crs(crs).geometry[110:140]).all()


def test_clusters_match_only_within_a_value_of_per():
    layer = make_point_layer(make_spots((0, 100, 60)) + OFFSET, UTM, cost=[2.0] * 60)
    options = {"eps": 60, "weights": "cost", "per": "kind"}
    previous = layer.assign(kind=["fire"] * 40 + ["theft"] * 20).group.dbscan(**options)
    current = layer.assign(kind=["theft"] * 35 + ["noise"] * 25).group.dbscan(**options)
    result = current.compare_clusters(previous, kind="circle")
    assert result[["kind", "status", "weight_change"]].to_numpy().tolist() == [
        ["theft", "persistent", 30],
        ["noise", "new", 50],
        ["fire", "disappeared", -80],
    ]
    with pytest.raises(InputError, match="Only one of the results was clustered with per"):
        current.compare_clusters(layer.group.dbscan(60))


def test_results_without_clusters():
    layer = make_point_layer(make_spots((0, 100, 60)) + OFFSET, UTM)
    none, one = layer.group.dbscan(0.001), layer.group.by(["north"] * 60)
    assert none.compare_clusters(none).empty
    assert one.compare_clusters(none)[["status", "cluster"]].to_numpy().tolist() == [
        ["new", "north"]
    ]
    assert none.compare_clusters(one)["status"].tolist() == ["disappeared"]
    with pytest.raises(InputError, match="not an in-memory Clustering"):
        one.compare_clusters(one.hulls())
    with pytest.raises(InputError, match="previous has no CRS"):
        one.compare_clusters(layer.set_crs(None, allow_override=True).group.dbscan(60))


@pytest.fixture
def months():
    return [
        make_point_layer(make_hot_spots(300, seed) + OFFSET, UTM, cost=[1.5] * 300)
        for seed in (0, 1)
    ]


@pytest.mark.parametrize(
    "options", [{"size": 200}, {"size": 200, "shape": "hex"}, {"shape": "h3", "resolution": 9}]
)
def test_grid_change_matches_the_cells_of_the_rows(months, options, tmp_path):
    geogroup.to_geopackage(
        tmp_path / "a.gpkg", {"grid": months[0].group.grid(weights="cost", **options)}
    )
    previous = gpd.read_file(tmp_path / "a.gpkg", layer="grid")
    current = months[1].to_crs(4326).group.grid(like=previous, weights="cost")
    result = geogroup.compare_grids(current, previous)
    assert_valid_polygons(result)
    before, after = (layer.group.cells(like=previous).value_counts() for layer in months)
    assert (
        result.set_index("cell")["count_change"].to_dict()
        == after.sub(before, fill_value=0).to_dict()
    )
    np.testing.assert_array_equal(result["weight_previous"], 1.5 * result["count_previous"])
    counts = months[0].group.count_in_polygons(result[["geometry"]])["count"]
    assert result.crs == 4326 and counts.tolist() == result["count_previous"].tolist()


@pytest.mark.parametrize("keep_empty", [False, True])
def test_suppressed_count_stays_unknown(months, keep_empty):
    previous = months[0].group.grid(200, min_count=3, keep_empty=keep_empty)
    result = geogroup.compare_grids(months[1].group.grid(200), previous).set_index("cell")
    true_counts = months[0].group.cells(200).value_counts().reindex(result.index, fill_value=0)
    assert result.loc[true_counts.between(1, 2), "count_change"].isna().all()
    swapped = geogroup.compare_grids(previous, months[1].group.grid(200)).set_index("cell")
    pd.testing.assert_series_equal(swapped["count_change"], -result["count_change"])
    known = result["count_previous"].dropna()
    assert len(known) and known.tolist() == true_counts[known.index].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"size": 250},
        {"shape": "hex"},
        {"origin": (5, 0)},
        {"crs": 32619},
        {"size": None, "shape": "h3"},
    ],
)
def test_grids_that_do_not_line_up_are_rejected(months, options):
    with pytest.raises(InputError, match=r"do not line up.*grid\(like=previous\)"):
        geogroup.compare_grids(
            months[1].group.grid(**{"size": 200} | options), months[0].group.grid(200)
        )


def test_layers_that_are_not_grids_are_rejected(months):
    grid = months[0].group.grid(200)
    for layer in (months[0], pd.concat([grid, grid]), grid.drop(columns="count")):
        with pytest.raises(InputError, match="previous is not one grid"):
            geogroup.compare_grids(grid, layer)
    assert geogroup.compare_grids(grid[:0], grid)["count_change"].sum() == -300


@pytest.mark.parametrize(
    ("crs", "previous_crs"), [(4326, 32618), (32618, 4326), (32618, 2263), (2263, 32618)]
)
def test_scan_circles_are_reprojected(crs, previous_crs):
    origin, offsets = np.array([585_000, 4_510_000]), np.indices((21, 21)).reshape(2, -1).T * 100.0
    layer = make_point_layer(origin + offsets, 32618)

    def scan_around(center, crs):
        is_case = np.hypot(*(offsets - center).T) < 250
        return layer.to_crs(crs).group.scan_clusters(cases=is_case, n_simulations=99)

    previous = scan_around(500, previous_crs)
    result = scan_around(1500, crs).compare_clusters(previous, kind="circle")
    assert result["status"].tolist() == ["new", "disappeared"]
    actual = result.to_crs(32618).geometry[1]
    assert actual.hausdorff_distance(previous.hulls(kind="circle").to_crs(32618).geometry[0]) < 2
    without_clusters = layer.to_crs(crs).group.scan_clusters(
        cases=np.arange(len(layer)) % 2 == 0, n_simulations=99
    )
    assert previous.compare_clusters(without_clusters, kind="circle")["status"].tolist() == ["new"]


@pytest.mark.parametrize(("crs", "previous_crs"), [(4326, 32618), (32618, 4326), (32618, 2263)])
def test_scan_circles_of_polygons_are_reprojected(crs, previous_crs):
    origin, offsets = np.array([585_000, 4_510_000]), np.indices((15, 15)).reshape(2, -1).T * 100.0
    layer = make_point_layer(origin + offsets, 32618).buffer(40, cap_style="square")

    def scan_around(center, crs):
        is_case = np.hypot(*(offsets - center).T) < 250
        return layer.to_crs(crs).group.scan_clusters(cases=is_case, n_simulations=99)

    previous = scan_around(300, previous_crs)
    result = scan_around(1100, crs).compare_clusters(previous, kind="circle")
    assert result["status"].tolist() == ["new", "disappeared"]
    actual = result.to_crs(32618).geometry[1]
    assert actual.hausdorff_distance(previous.hulls(kind="circle").to_crs(32618).geometry[0]) < 2
