"""Kernel density isopleths, against closed forms and the exact sum of the kernels."""

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    GEOD,
    LOCATION_CRS_PAIRS,
    OFFSET,
    UTM,
    assert_valid_polygons,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
)
from scipy.spatial.distance import cdist

import geogroup
from geogroup import GeogroupWarning, InputError

FRACTIONS = np.array([0.1, 0.5, 0.95, 0.99])


def compute_disc_areas(bandwidth_km):
    return -2 * np.pi * bandwidth_km**2 * np.log(1 - FRACTIONS)


@pytest.mark.parametrize("bandwidth_km", [0.3, 200])
@pytest.mark.parametrize(("location", "crs"), [*LOCATION_CRS_PAIRS, ("near south pole", 3031)])
def test_one_location_gives_discs_of_the_known_area(location, crs, bandwidth_km):
    layer = make_point_layer(offset_to_lonlat(location, [(0, 0)] * 3), 4326).to_crs(crs)
    result = layer.group.estimate_density(f"{bandwidth_km} km", isopleths=FRACTIONS)
    assert_valid_polygons(result)
    assert list(result) == ["isopleth", "min_density_km2", "count", "area_km2", "geometry"]
    np.testing.assert_allclose(result["area_km2"], compute_disc_areas(bandwidth_km), rtol=0.01)
    densities = 3 * (1 - FRACTIONS) / (2 * np.pi * bandwidth_km**2)
    np.testing.assert_allclose(result["min_density_km2"], densities, rtol=0.01)
    assert (result["count"] == 3).all()


@pytest.mark.parametrize("crs", [4326, 8857])
def test_distant_locations_give_round_discs(crs):
    lonlat = np.array([(0.5, 0), (100, 60), (179.999, -70), (-60, 30)])
    result = (
        make_point_layer(lonlat, 4326)
        .to_crs(crs)
        .group.estimate_density("500 m", isopleths=FRACTIONS)
    )
    np.testing.assert_allclose(result["area_km2"], 4 * compute_disc_areas(0.5), rtol=0.01)
    vertices = result[2:3].to_crs(4326).get_coordinates().query("abs(x) < 179.9999")
    distances = [
        GEOD.inv(*np.tile(point, (len(vertices), 1)).T, *vertices.T.values)[2] for point in lonlat
    ]
    np.testing.assert_allclose(
        np.min(distances, axis=0), 500 * np.sqrt(-2 * np.log(0.05)), rtol=0.01
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("case", ["planar", "lon/lat", "global raster"])
def test_isopleths_match_the_exact_density(case, is_weighted, kernel_engine):
    rng, bandwidth = np.random.default_rng(0), 60
    angles = rng.uniform(0, 2 * np.pi, 150)
    ring = 500 * np.column_stack([np.cos(angles), np.sin(angles)]) + (3000, 0)
    offsets = np.vstack([make_hot_spots(400), ring, np.full((20, 2), (3000, 0))])
    weights = rng.exponential(size=len(offsets)) if is_weighted else np.ones(len(offsets))
    location = (30, 89.9) if case == "global raster" else (-74, 60)
    local_crs = f"+proj=aeqd +lon_0={location[0]} +lat_0={location[1]} +datum=WGS84"
    layer = make_point_layer(offsets, local_crs).to_crs(local_crs if case == "planar" else 4326)
    result = layer.group.estimate_density("60 m", weights=weights if is_weighted else None)
    assert_valid_polygons(result)
    samples = rng.normal(
        offsets[rng.choice(len(offsets), 40_000, p=weights / weights.sum())], bandwidth
    )
    for row in result.to_crs(local_crs).itertuples():
        assert shapely.contains_xy(row.geometry, *samples.T).mean() == pytest.approx(
            row.isopleth, abs=0.008
        )
        squared_distances = cdist(shapely.get_coordinates(row.geometry), offsets, "sqeuclidean")
        densities = np.exp(-squared_distances / 2 / bandwidth**2) @ weights / (2 * np.pi * 0.06**2)
        np.testing.assert_allclose(densities, row.min_density_km2, rtol=0.04)
    assert shapely.get_num_interior_rings(shapely.get_parts(row.geometry)).any()
    is_inside = np.array([layer.intersects(polygon) for polygon in result.geometry])
    np.testing.assert_array_equal(result["count"], is_inside.sum(axis=1))
    np.testing.assert_allclose(result.get("weight", result["count"]), is_inside @ weights)


def test_areas_that_reach_a_pole_in_web_mercator():
    layer = make_point_layer(
        np.random.default_rng(0).uniform((-180, -80), (180, 80), (60, 2)), 4326
    )
    actual, expected = (layer.to_crs(crs).group.estimate_density("1000 km") for crs in (3857, 4326))
    np.testing.assert_allclose(actual["area_km2"], expected["area_km2"], rtol=0.01)


def test_large_layer_with_an_outlier_has_exact_counts():
    xy = np.vstack([make_hot_spots(50_000), (3e5, 3e5)]) + OFFSET
    result = make_point_layer(xy, UTM).group.estimate_density(20)
    assert_valid_polygons(result)
    assert result["count"].tolist() == [
        shapely.intersects_xy(area, *xy.T).sum() for area in result.geometry
    ]


@pytest.mark.parametrize("location", ["new york", "north pole"])
def test_result_is_independent_of_row_order_and_threads(location, monkeypatch):
    layer = make_point_layer(offset_to_lonlat(location, make_hot_spots(2000)), 4326)
    layer["cost"] = np.random.default_rng(0).random(2000)
    expected = layer.group.estimate_density(weights="cost")
    monkeypatch.setattr(geogroup.options, "threads", 1)
    actual = layer[::-1].group.estimate_density(weights="cost")
    assert actual.geom_equals_identical(expected).all()


def test_per_gives_each_value_its_own_range_and_bandwidth():
    rng = np.random.default_rng(0)
    xy = np.vstack([rng.normal(0, 100, (4096, 2)), rng.normal(900, 400, (729, 2))]) + OFFSET
    layer = make_point_layer(xy, UTM, animal=["b"] * 4096 + ["a"] * 729)
    result = layer.group.estimate_density(per="animal")
    assert result["animal"].tolist() == ["a", "a", "b", "b"]
    assert result.attrs["geogroup"]["bandwidth"] == pytest.approx({"a": 400 / 3, "b": 25}, rel=0.06)
    alone = pd.concat([rows.group.estimate_density() for _, rows in layer.groupby("animal")])
    pd.testing.assert_frame_equal(result.drop(columns="animal"), alone.reset_index(drop=True))


def test_clip_cuts_the_isopleths():
    layer = make_point_layer([OFFSET + 1e-3, OFFSET - 1e-3], UTM)
    with pytest.warns(GeogroupWarning, match="clip excludes 1 row of 2"):
        result = layer.group.estimate_density(
            100, isopleths=FRACTIONS, clip=(*OFFSET, *(OFFSET + 1000))
        )
    np.testing.assert_allclose(result["area_km2"], compute_disc_areas(0.1) / 4, rtol=0.01)
    assert (result["count"] == 1).all()


def test_isopleths_outside_clip_are_omitted():
    layer = make_point_layer(make_hot_spots(3000), kind=np.arange(3000) % 30)
    with pytest.warns(GeogroupWarning, match="clip excludes 3,000 rows"):
        assert layer.group.estimate_density(200, per="kind", clip=(1e5, 1e5, 2e5, 2e5)).empty


def test_default_bandwidth_ignores_outliers_but_not_a_minority():
    rng = np.random.default_rng(0)
    xy = np.vstack([rng.normal(0, 3, (60, 2)), rng.normal(0, 2000, (40, 2))])
    result = make_point_layer([*xy, (1e6, 0)]).group.estimate_density()
    expected = np.sqrt(xy.var(axis=0).mean()) * 101 ** (-1 / 6)
    assert result.attrs["geogroup"]["bandwidth"] == pytest.approx(expected, rel=0.005)


def test_layer_without_crs_or_rows():
    result = make_point_layer([(0, 0)]).group.estimate_density(2, isopleths=0.5)
    assert result[["area", "min_density"]].iloc[0].tolist() == pytest.approx(
        [8 * np.pi * np.log(2), 1 / (16 * np.pi)], rel=0.01
    )
    assert make_point_layer([], UTM).group.estimate_density().empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"isopleths": (50, 95)}, "not percentages"),
        ({"isopleths": 1}, "from 0.01 to 0.999"),
        ({"isopleths": []}, "is invalid"),
        ({"bandwidth": 300}, "has no unit"),
        ({"bandwidth": "0.001 mm"}, "too small for the layer's extent"),
        ({"bandwidth": "5000 km"}, "too large for the planet"),
        ({"per": range(50)}, "For the value 0 of per: All rows are at one location"),
    ],
)
def test_invalid_input_is_rejected(options, message):
    layer = make_point_layer(offset_to_lonlat("new york", make_hot_spots(50)), 4326)
    with pytest.raises(InputError, match=message):
        layer.group.estimate_density(**options)
