"""Parsing of lengths, and the planar and geodesic metrics in any CRS."""

import numpy as np
import pytest
from helpers import (
    OFFSET,
    UTM,
    compute_geodesic_matrix,
    is_same_partition,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
    run_reference_dbscan,
)
from pyproj import CRS, Geod

from geogroup import InputError

ENGINEERING_CRS = (
    'ENGCRS["site",EDATUM["site"],CS[Cartesian,2],AXIS["x",east],AXIS["y",north],'
    'LENGTHUNIT["foot",0.3048]]'
)


@pytest.mark.parametrize(
    ("eps", "expected_meters"),
    [
        *[(text, 500) for text in ("500m", " 500 M ", "0.5 kilometres", "5e2 m", ".5km", "500")],
        *[(number, 500) for number in (500, np.int32(500), np.float32(500), "500\xa0meters")],
        ("1.1 km", 1100),
        ("500 ft", 152.4),
        ("1 foot", 0.3048),
        ("2 Miles", 3218.688),
        ("3937 US survey feet", 1200),
        ("3937 us-ft", 1200),
        ("100 yds.", 91.44),
        ("1 nautical mile", 1852),
        ("10 inches", 0.254),
        ("25 cm", 0.25),
    ],
)
def test_length_formats_are_parsed(eps, expected_meters):
    params = make_point_layer([OFFSET], UTM).group.dbscan(eps).params
    assert (params["eps"], params["unit"]) == (expected_meters, "metre")


@pytest.mark.parametrize(
    ("eps", "crs", "message"),
    [
        ("1,500 m", UTM, "ambiguous"),
        ("5 parsecs", UTM, "unknown unit"),
        ("5 ms", UTM, "unknown unit"),
        ("far", UTM, "not a length"),
        *[(value, UTM, "not a length") for value in (True, np.nan, np.inf, [1], "")],
        *[(value, UTM, "above 0") for value in (-1, "-5 m", "1e999 m")],
        (0.01, 4326, '"500 m"'),
        ("500", 4326, '"500 m"'),
        ("500 m", None, "set_crs"),
    ],
)
def test_invalid_lengths_are_rejected(eps, crs, message):
    with pytest.raises(InputError, match=f"^eps=.*{message}"):
        make_point_layer([(1, 1)], crs).group.dbscan(eps)


def test_lengths_are_converted_for_crs_in_feet():
    pair = make_point_layer([(1e6, 2e5), (1e6 + 500, 2e5)], 2263)
    cluster_counts = {
        eps: pair.group.dbscan(eps, min_samples=2).n_clusters
        for eps in (500, 499, "500 ft", "153 m", "152 m")
    }
    assert cluster_counts == {500: 1, 499: 0, "500 ft": 1, "153 m": 1, "152 m": 0}
    assert pair.group.dbscan(500, planar=False).params["eps"] == pytest.approx(152.4003)


@pytest.mark.parametrize(
    ("location", "crs", "planar"),
    [
        ("new york", UTM, True),
        ("new york", 2263, True),
        ("new york", 5070, False),
        ("new york", "EPSG:2263+5703", True),
        ("new york", "+proj=tmerc +lon_0=-74 +ellps=GRS80 +towgs84=1,2,3 +units=km", True),
        ("new york", 4326, False),
        ("new york", 4979, False),
        ("new york", "EPSG:4269+5703", False),
        ("new york", "OGC:CRS84", False),
        ("new york", 3857, False),
        ("new york", 6933, False),
        ("new york", 32612, False),
        ("new york", "ESRI:54009", False),
        ((2.3, 48.9), 4807, False),
        ((2.3, 48.9), 27572, True),
        ((0, 52), 27700, True),
        ((104, 1.3), 3857, False),
        ((104, 1.3), 3785, False),
        ((104, 1.3), "ESRI:102113", False),
        ((104, 1.3), "+proj=merc +R=6378137", False),
        ((104, 1.3), 3395, True),
        ((9.2, 41.5), 2154, True),
        ((180, 1), 3857, False),
        ((180, -17), 32760, True),
        ((-45, 70), 3413, True),
        ("north pole", 3413, False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*54009, where some cells are severely distorted")
def test_eps_is_ground_distance_in_any_crs(location, crs, planar):
    # Pairs 97 m and 103 m apart, at all bearings, with 1 km between pairs.
    bearings = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    directions = np.column_stack([np.cos(bearings), np.sin(bearings)])
    pair_distances = np.tile([97, 103], 12)[:, None]
    offsets = np.vstack([4000 * directions, 4000 * directions + pair_distances * directions[::-1]])
    points = make_point_layer(offset_to_lonlat(location, offsets), 4326).to_crs(crs)
    result = points.group.dbscan("100 m", min_samples=2)
    assert result.params["planar"] == planar
    assert (result.labels >= 0).tolist() == [True, False] * 24
    for output in (result.points, result.centers(), result.hulls(), points.group.grid("1 km")):
        assert output.crs == points.crs
    np.testing.assert_allclose(result.hulls()["area_km2"], (2 * 97 + np.pi) / 1e6, rtol=0.02)


def test_scale_error_is_evaluated_at_point_locations():
    """The scale error is 4% in two corners of the bounding box, and negligible at the points."""
    oblique_crs = "+proj=omerc +lat_0=45 +lonc=0 +alpha=45 +gamma=45 +ellps=WGS84"
    points = make_point_layer(np.outer(np.linspace(-1.5e6, 1.5e6, 5000), [1, 1]), oblique_crs)
    assert points.group.dbscan("1 km").params["planar"]
    points.loc[0, "geometry"] = make_point_layer([(1.5e6, -1.5e6)]).geometry[0]
    assert not points.group.dbscan("1 km").params["planar"]


def test_planar_option_overrides_metric_selection():
    pair = make_point_layer(offset_to_lonlat((10, 60), [(0, 0), (100, 0)]), 4326)
    mercator = pair.to_crs(3857)
    assert mercator.group.dbscan(150, min_samples=2).n_clusters == 1
    assert mercator.group.dbscan(150, min_samples=2, planar=True).n_clusters == 0
    assert pair.group.dbscan(0.002, min_samples=2, planar=True).params["unit"] == "degree"
    assert not pair.to_crs(32632).group.dbscan(150, planar=False).params["planar"]
    with pytest.raises(InputError, match="planar=True"):
        pair.group.dbscan("150 m", planar=True)
    with pytest.raises(InputError, match="planar=False.*set_crs"):
        make_point_layer([(0, 0)]).group.dbscan(1, planar=False)
    with pytest.raises(InputError, match="planar='yes'"):
        pair.group.dbscan("1 m", planar="yes")


def test_longitudes_from_0_to_360_are_supported():
    lonlat = offset_to_lonlat("null island", make_hot_spots(500))
    shifted = np.column_stack([lonlat[:, 0] % 360, lonlat[:, 1]])
    expected = make_point_layer(lonlat, 4326).group.dbscan("60 m")
    actual = make_point_layer(shifted, 4326).group.dbscan("60 m")
    assert is_same_partition(actual.labels, expected.labels)
    assert actual.centers().geometry.x.between(0, 360).all()


def test_mars_crs_uses_mars_ellipsoid():
    crs = CRS("+proj=longlat +a=3396190 +b=3376200")
    lonlat = make_hot_spots(200) / 1000 + (20, 50)
    points = make_point_layer(lonlat, crs)
    distances = compute_geodesic_matrix(lonlat, Geod(a=3396190, b=3376200))
    expected, _ = run_reference_dbscan(lonlat, distances, 3000, 5)
    assert points.group.dbscan("3 km").labels.tolist() == expected.tolist()
    np.testing.assert_allclose(points.group.grid("10 km")["area_km2"], 100, rtol=1e-4)


def test_engineering_crs_converts_units_without_ellipsoid():
    square = make_point_layer([(0, 0), (1000, 0), (1000, 1000), (0, 1000)], ENGINEERING_CRS)
    assert square.group.dbscan("305 m", min_samples=3).n_clusters == 1
    assert square.group.hulls()["area_km2"][0] == pytest.approx(0.3048**2)
    assert square.group.grid("1 km")["area_km2"].tolist() == pytest.approx([1])


@pytest.mark.parametrize(
    ("xy", "crs", "message"),
    [
        ((29.8, -95.4), 4326, "swapped"),
        ((500_000, 4_500_000), 4326, "projected.*set_crs"),
        ((120, 95), 4326, "limit is 90 degrees for latitude"),
        ((1e6, 1e6), 4978, "to_crs"),
        ((10, 10), "IAU_2015:49902", "neither geographic nor projected"),
        ((1e6, 1e6), "ESRI:54076", "another CRS"),
        ((1e12, 1e12), UTM, "outside the domain of the CRS"),
        ((3e7, 0), "ESRI:54009", "outside the domain of the CRS"),
    ],
)
def test_invalid_coordinates_and_unsupported_crs_are_rejected(xy, crs, message):
    points = make_point_layer([xy], crs)
    for run_method in (points.group.dbscan, points.group.grid):
        with pytest.raises(InputError, match=message):
            run_method("1 km")


def test_point_outside_projection_domain_keeps_planar_metric():
    points = make_point_layer([*(make_hot_spots(2000) + OFFSET), (1e12, 1e12)], UTM)
    result = points.group.dbscan(50)
    assert result.params["planar"]
    assert result.labels.tolist() == [*points[:-1].group.dbscan(50).labels, -1]
