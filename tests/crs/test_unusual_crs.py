"""CRSs that violate common assumptions about datums, axes, meridians and domains."""

import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import assert_covers, make_hot_spots, make_point_layer, offset_to_lonlat
from pyproj import CRS, Geod

import geogroup
from geogroup import GeogroupWarning, InputError

# PROJ misidentifies these as EPSG:27700 and EPSG:32633. Each has a location in its area of use.
AIRY_CRS = "+proj=tmerc +lat_0=49 +lon_0=-2 +k=0.9996012717 +x_0=400000 +y_0=-100000 +ellps=airy"
MISIDENTIFIED_CRS_LOCATIONS = {
    AIRY_CRS: (-1, 52),
    "+proj=utm +zone=33 +datum=WGS84 +axis=wsu": (15, 50),
}
ENGINEERING_CRS_TEMPLATE = 'LOCAL_CS["site",UNIT["{}",{}]]'


@pytest.mark.parametrize("crs", MISIDENTIFIED_CRS_LOCATIONS)
def test_misidentified_crs_does_not_get_authority_code(crs, tmp_path):
    location = MISIDENTIFIED_CRS_LOCATIONS[crs]
    points = make_point_layer(offset_to_lonlat(location, make_hot_spots(40)), 4326)
    cells = points.group.cells("100 m", crs=crs)
    assert not cells.str.contains("EPSG").any()
    assert cells.equals(points.group.cells(like=points.group.grid("100 m", crs=crs)))
    if "wsu" in crs:
        with pytest.raises(InputError, match="point south and west"):
            geogroup.to_geopackage(tmp_path / "a.gpkg", {"points": points.to_crs(crs)})
        return
    geogroup.to_geopackage(tmp_path / "a.gpkg", {"points": points.to_crs(crs)})
    stored = gpd.read_file(tmp_path / "a.gpkg").to_crs(4326)
    np.testing.assert_allclose(stored.get_coordinates(), points.get_coordinates(), atol=1e-7)


@pytest.mark.parametrize("code", [2193, 27700, 31467, 32618])
def test_esri_wkt_gives_same_cell_ids_as_authority_code(code):
    west, south, east, north = CRS(code).area_of_use.bounds
    points = make_point_layer([(west + east) / 2, (south + north) / 2], 4326)
    cells = points.group.cells("100 m", crs=CRS(code).to_wkt("WKT1_ESRI"))
    assert cells.equals(points.group.cells("100 m", crs=code))


@pytest.mark.parametrize(
    ("location", "crs", "clip_crs"),
    [((106, -6), 32748, 4813), ((-74, 5), 32618, 4802), ((106, -6), 32748, 5330)],
)
def test_clip_with_different_prime_meridian_includes_all_rows(location, crs, clip_crs):
    points = make_point_layer(offset_to_lonlat(location, make_hot_spots(40)), 4326).to_crs(crs)
    clip = points.group.hulls(buffer="1 km").to_crs(clip_crs)
    assert points.group.grid("500 m", clip=clip)["count"].sum() == 40


def test_engineering_crs_cannot_be_combined_with_another_crs():
    points = make_point_layer(make_hot_spots(40), ENGINEERING_CRS_TEMPLATE.format("metre", 1))
    clip = gpd.GeoSeries(
        [shapely.box(0, 0, 900, 900)], crs=ENGINEERING_CRS_TEMPLATE.format("foot", 0.3048)
    )
    with pytest.raises(InputError, match="one CRS"):
        points.group.grid("50 m", clip=clip)
    with pytest.raises(InputError, match="one CRS"):
        make_point_layer(make_hot_spots(40) / 100, 4326).group.kmeans(2).predict(points)


@pytest.mark.parametrize("code", [49910, 49911, 49912])
def test_distances_in_mars_projections_are_geodesic(code):
    points = make_point_layer([(6e5, 3.5e6), (6.1e5, 3.5e6)], f"IAU_2015:{code}")
    expected = 1e4 * np.cos(3.5e6 / points.crs.ellipsoid.semi_major_metre)
    assert points.group.distances().iloc[0, 1] == pytest.approx(expected, rel=0.02)


def test_bearing_is_correct_with_westward_longitude_axis():
    lon, lat, _ = Geod(ellps="WGS84").fwd([10] * 3, [50] * 3, [30] * 3, [-500, 0, 500])
    crs = "+proj=longlat +datum=WGS84 +axis=wnu"
    points = make_point_layer(np.column_stack([lon, lat]), 4326).to_crs(crs)
    assert points.group.hulls(kind="ellipse")["bearing"].item() == pytest.approx(30, abs=0.01)


def test_rotated_pole_is_rejected():
    crs = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=18 +datum=WGS84"
    with pytest.raises(InputError, match="rotated pole.*to_crs"):
        make_point_layer([0, 0], crs).group.dbscan("5 m")


@pytest.mark.filterwarnings("ignore:.*failed geocode")
def test_predict_gives_no_label_outside_projection_domain():
    crs = "+proj=ortho +lat_0=0 +lon_0=0 +datum=WGS84"
    zones = make_point_layer(make_hot_spots(40) * 1000, crs).group.kmeans(2, planar=False)
    with pytest.warns(GeogroupWarning, match="1 row of the other layer cannot be used"):
        actual = zones.predict(make_point_layer([(9e6, 0), (0, 0)], crs))
    assert actual.isna().tolist() == [True, False]


def test_z_and_m_missing_from_some_rows_are_exported_as_optional(tmp_path):
    points = shapely.from_wkt(["POINT ZM (1 2 3 4)", "POINT (1 2)"])
    times = pd.to_datetime(["2020-01-01 10:00:59.9996"] * 2)
    layer = gpd.GeoDataFrame({"at": times}, geometry=points)
    geogroup.to_geopackage(tmp_path / "a.gpkg", {"a": layer})
    with closing(sqlite3.connect(tmp_path / "a.gpkg")) as database:
        assert database.execute("SELECT z, m FROM gpkg_geometry_columns").fetchall() == [(2, 2)]
        assert "10:00:59.999" in database.execute("SELECT at FROM a").fetchone()[0]


@pytest.mark.parametrize("crs", ["ESRI:54052", "+proj=imoll +datum=WGS84"])
@pytest.mark.parametrize("west", [0, -90])
def test_territories_cover_points_in_interrupted_projection(crs, west):
    lonlat = np.random.default_rng(0).uniform((west, 40), (30, 60), (200, 2))
    points = make_point_layer(lonlat, 4326).to_crs(crs)
    zones = points.group.kmeans(5, planar=False)
    assert_covers(zones.hulls("territory"), points, zones.labels)


@pytest.mark.parametrize(("crs", "antipode"), [(3035, (-170, -52)), (6931, (0, -90))])
def test_polygon_enclosing_antipode_is_rejected(crs, antipode):
    offsets = make_hot_spots(50) * 300
    points = make_point_layer(offset_to_lonlat(antipode, offsets), 4326).to_crs(crs)
    with pytest.raises(InputError, match="encloses the antipode.*to_crs"):
        points.group.hulls()
    shifted = make_point_layer(offset_to_lonlat(antipode, offsets + 3e6), 4326).to_crs(crs)
    shifted["zone"] = 0
    assert_covers(shifted.group.hulls("zone"), shifted, shifted["zone"])
