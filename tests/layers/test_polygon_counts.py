"""Counts in the caller's polygons, against GeoPandas' spatial join."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import OFFSET, UTM, make_hot_spots, make_point_layer, measure_map_areas_km2

from geogroup import GeogroupWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:No polygon contains")


def make_zones(geometries, crs=None, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(geometries), crs=crs)


@pytest.mark.parametrize("point_count", [500, 40_000])
@pytest.mark.parametrize("crs", [UTM, 4326])
@pytest.mark.parametrize("overlaps", [False, True])
def test_columns_match_a_spatial_join(point_count, crs, overlaps):
    rng = np.random.default_rng(0)
    layer = make_point_layer(
        make_hot_spots(point_count) + OFFSET, UTM, price=rng.random(point_count)
    )
    sites = shapely.points(rng.uniform(-900, 900, (60, 2)) + OFFSET)
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(sites)))
    zones = make_zones(shapely.buffer(sites, 300) if overlaps else cells, UTM).to_crs(crs)
    zones.index = [f"zone {index}" for index in range(60)]
    result = layer.group.count_in_polygons(zones, weights="price", agg={"price": "max"})
    groups = layer.to_crs(crs).sjoin(zones).groupby("index_right")["price"]
    expected = groups.agg(["size", "sum", "max"]).reindex(zones.index).fillna({"size": 0, "sum": 0})
    np.testing.assert_allclose(result[["count", "weight", "price_max"]], expected)
    np.testing.assert_allclose(result["area_km2"], measure_map_areas_km2(zones), rtol=2e-4)
    np.testing.assert_allclose(result["density_km2"], result["count"] / result["area_km2"])
    pd.testing.assert_series_equal(result.geometry, zones.geometry)
    assert list(zones) == ["geometry"] and not shapely.is_prepared(zones.geometry.array).any()


@pytest.mark.parametrize("repeats", [1, 200])
def test_point_on_a_shared_boundary_counts_once(repeats):
    layer = make_point_layer(np.tile(np.indices((13, 13)).reshape(2, -1).T, (repeats, 1)))
    zones = make_zones(shapely.box(i, j, i + 4, j + 4) for i in (0, 4, 8) for j in (0, 4, 8))
    counts = layer.group.count_in_polygons(zones)["count"]
    assert counts.tolist() == [
        repeats * width * height for width in (4, 4, 5) for height in (4, 4, 5)
    ]
    pd.testing.assert_series_equal(
        layer.group.count_in_polygons(zones[::-1])["count"][::-1], counts
    )


def test_invalid_missing_and_mixed_polygons():
    bowtie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    mixed = shapely.GeometryCollection(
        [shapely.box(5, 5, 6, 6), shapely.LineString([(0, 1), (9, 1)])]
    )
    zones = make_zones([bowtie, None, shapely.Polygon(), mixed], count=list("abcd"))
    layer = make_point_layer([(0.2, 1), (1.8, 1), (1, 0.2), (5.5, 5.5), (8, 1)])
    with pytest.warns(GeogroupWarning, match="No polygon contains 2 rows of 5"):
        result = layer.group.count_in_polygons(zones)
    assert result["count"].tolist() == [2, 0, 0, 1]
    assert result["area"].tolist() == [2, 0, 0, 1]
    assert result["count_prior"].tolist() == list("abcd") and result.geometry[0] == bowtie


@pytest.mark.parametrize("east", [-179.5, 180.5])
def test_longitudes_in_another_range(east):
    layer = make_point_layer([(179.5, 0.5), (east, 0.5)], 4326)
    split = shapely.MultiPolygon([shapely.box(179, 0, 180, 1), shapely.box(-180, 0, -179, 1)])
    for zone in (split, shapely.box(179, 0, 181, 1)):
        result = layer.group.count_in_polygons(gpd.GeoSeries([zone], crs=4326))
        assert result["count"].item() == 2
        assert result["area_km2"].item() == pytest.approx(2 * 12_308.5, rel=1e-4)


def test_min_count_masks_all_values_but_the_area():
    layer = make_point_layer([(0.5, 0.5)] * 2 + [(1.5, 0.5)] * 3, price=[1, 2, 3, 4, 5])
    zones = make_zones(shapely.box(i, 0, i + 1, 1) for i in range(3))
    result = layer.group.count_in_polygons(
        zones, weights="price", agg={"price": "sum"}, min_count=3
    )
    assert result["count"].tolist() == [pd.NA, 3, 0]
    assert result.iloc[0].dropna().index.tolist() == ["geometry", "area"]


def test_layer_without_rows():
    zones = make_zones([shapely.box(0, 0, 1, 1)])
    assert make_point_layer([]).group.count_in_polygons(zones)["count"].tolist() == [0]


@pytest.mark.parametrize(
    ("polygons", "message"),
    [
        (make_point_layer([(0, 0)], UTM), "polygons has points or lines in 1 row"),
        (make_zones([shapely.box(0, 0, 1, 1)]), "polygons has no CRS"),
        (make_zones([shapely.box(0, 0, 1, 1000)], 4326), "not a valid latitude"),
        (make_zones([], UTM), "polygons has no rows"),
        ("tracts.shp", "polygons has the type str"),
    ],
)
def test_invalid_polygons_are_rejected(polygons, message):
    with pytest.raises(InputError, match=message):
        make_point_layer([OFFSET], UTM).group.count_in_polygons(polygons)
