"""Centroids, hulls, maps and exports of lines and polygons."""

import base64
import io
import re
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pytest
import shapely
from geometry_helpers import (
    make_geometry_layer,
    make_mixed_geometries,
    make_squares,
    make_tracts,
    move_to_location,
)
from helpers import GEOD, OFFSET, UTM, assert_valid_polygons, make_hot_spots, make_point_layer
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

import geogroup

GEOMETRIES = shapely.make_valid(make_mixed_geometries(90, extent=1500))
TRACTS = make_tracts(120)


def test_other_methods_use_the_centroid():
    layer = make_geometry_layer(GEOMETRIES)
    centers = layer.group.by(np.arange(len(layer))).centers()
    assert centers.distance(layer.centroid).max() < 1e-6
    for method in ("kmeans", "hierarchical", "hdbscan"):
        result, expected = (getattr(rows.group, method)(4) for rows in (layer, layer.centroid))
        assert result.labels.equals(expected.labels)
        assert result.params["geometry"] == "centroid"
        assert "geometry" not in expected.params


def test_scan_uses_the_centroid():
    cases = np.where(TRACTS.centroid.distance(TRACTS.centroid[0]) < 1500, 30, 5)
    result, expected = (
        rows.group.scan_clusters(cases, population=np.full(len(cases), 900), n_simulations=19)
        for rows in (TRACTS, TRACTS.centroid)
    )
    assert result.labels.equals(expected.labels)
    np.testing.assert_allclose(result.hulls("circle").area, expected.hulls("circle").area)


@pytest.mark.parametrize("crs", [4326, 3857])
def test_centroid_is_weighted_by_ground_area(crs):
    layer = gpd.GeoSeries([shapely.box(10, 0, 11, 70), shapely.box(0, 0, 1, 1)], crs=4326).to_crs(
        crs
    )
    center = layer.group.by([0, 1]).centers().to_crs(4326).geometry[0]
    latitudes = np.radians(np.linspace(0, 70, 10_000))
    expected = np.angle((np.cos(latitudes) * np.exp(1j * latitudes)).sum(), deg=True)
    assert (center.x, center.y) == pytest.approx((10.5, expected), abs=0.3)


def test_centroid_of_a_bow_tie_is_within_its_bounds():
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10.01)])
    assert gpd.GeoSeries([bow_tie]).group.by([0]).centers().within(bow_tie.envelope).all()


@pytest.mark.parametrize("kind", ["convex", "concave", "envelope", "rectangle", "circle", "union"])
@pytest.mark.parametrize(
    ("location", "crs"), [("new york", UTM), ("new york", 4326), ("new york", 3857)]
)
def test_hulls_cover_whole_geometries(kind, location, crs):
    layer = move_to_location(GEOMETRIES, location, crs).make_valid()
    result = layer.group.dbscan("40 m", min_samples=1)
    hulls = result.hulls(kind)
    assert_valid_polygons(hulls)
    polygons = hulls.geometry.to_numpy()[result.labels.to_numpy(int)]
    if kind == "union":  # an overlay rounds the positions where edges cross
        polygons = shapely.buffer(polygons, 1e-9 * np.ptp(layer.total_bounds[::2]))
    assert shapely.covers(polygons, layer.to_numpy()).all()


@pytest.mark.parametrize("kind", ["convex", "concave", "union", "territory"])
def test_hulls_of_polygons_across_the_antimeridian_have_their_ground_area(kind):
    squares = shapely.transform(make_squares(5, 5), lambda xy: xy - 250)
    hulls = move_to_location(squares, "fiji", 4326).group.hulls(kind=kind)
    assert_valid_polygons(hulls)
    assert hulls["area_km2"][0] == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize("kind", ["union", "territory"])
def test_union_and_territory_of_a_coverage_equal_dissolve(kind):
    result = TRACTS.group.kmeans(6)
    hulls = result.hulls(kind)
    assert hulls.geom_equals(result.points.dissolve("cluster").reset_index()).all()


def test_union_repairs_and_dissolves_overlapping_rows():
    bow_tie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    rows = [bow_tie, shapely.box(5, 0, 7, 2), shapely.box(6, 1, 8, 3), shapely.box(6, 1, 8, 3)]
    hulls = gpd.GeoSeries(shapely.force_3d(rows)).group.hulls(kind="union")
    assert_valid_polygons(hulls)
    assert (hulls["area"][0], hulls.has_z[0]) == (9, False)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "convex", "overlap": False},
        {"kind": "union", "overlap": False, "buffer": 150},
        {"kind": "territory", "buffer": 150},
        {"kind": "territory", "clip": (*OFFSET - 500, *OFFSET + 11_000)},
    ],
)
@pytest.mark.parametrize("gap", [0, 200])
def test_disjoint_hulls_keep_their_own_polygons(options, gap):
    layer = TRACTS.set_geometry(TRACTS.buffer(-gap / 10)) if gap else TRACTS
    result = layer.group.kmeans(5)
    hulls = result.hulls(**options)
    assert_valid_polygons(hulls)
    assert hulls.area.sum() == pytest.approx(hulls.union_all().area, rel=1e-9)
    outside = shapely.difference(
        layer.geometry.to_numpy(), hulls.geometry.to_numpy()[result.labels.to_numpy(int)]
    )
    assert shapely.area(outside).sum() < 1e-3
    if "clip" in options:
        assert hulls.area.sum() == pytest.approx(11_500**2)


def test_territories_of_overlapping_polygons_do_not_overlap():
    hulls = TRACTS.set_geometry(TRACTS.buffer(1)).group.kmeans(5).hulls("territory")
    assert hulls.area.sum() == pytest.approx(TRACTS.buffer(1).union_all().area, rel=1e-9)


def test_union_of_points_requires_a_buffer_that_is_true_on_the_ground():
    layer = make_point_layer(make_hot_spots(60) + OFFSET, UTM)
    with pytest.raises(geogroup.InputError, match="requires buffer"):
        layer.group.hulls(kind="union")
    expected = layer.buffer(50, 64).union_all().area / 1e6
    for rows in (layer, layer.to_crs(4326)):
        assert rows.group.hulls(kind="union", buffer="50 m")["area_km2"][0] == pytest.approx(
            expected, rel=0.01
        )
    worldwide = make_point_layer([(0, 0), (180, 70), (-90, -60)], 4326)
    area = worldwide.group.hulls(kind="union", buffer="10 km")["area_km2"][0]
    assert area == pytest.approx(3 * np.pi * 100, rel=0.01)


def test_union_of_lines_is_padded_or_buffered():
    layer = gpd.GeoSeries([shapely.LineString([(10, 50), (10.1, 50)])], crs=4326)
    length = GEOD.inv(10, 50, 10.1, 50)[2]
    padded, buffered = (
        layer.group.hulls(kind="union", buffer=buffer).iloc[0] for buffer in (None, "100 m")
    )
    assert (padded["padded"], buffered["padded"]) == (True, False)
    assert buffered["area_km2"] == pytest.approx((200 * length + np.pi * 1e4) / 1e6, rel=0.01)


def test_predict_after_by_gives_the_polygon_that_contains_a_point():
    result = TRACTS.group.by(np.arange(len(TRACTS)))
    points = make_point_layer(np.random.default_rng(0).uniform(0, 10_000, (300, 2)) + OFFSET, UTM)
    assert result.predict(points).tolist() == points.sjoin(TRACTS)["index_right"].tolist()
    assert result.predict(TRACTS).tolist() == list(range(len(TRACTS)))


def test_compare_clusters_reprojects_geometries():
    current, previous = (layer.group.kmeans(1) for layer in (TRACTS[:1], TRACTS[1:].to_crs(4326)))
    assert current.compare_clusters(previous)["status"].tolist() == ["persistent"]


RING_AND_BAR = make_geometry_layer(
    [shapely.box(0, 0, 90, 90) - shapely.box(30, 30, 60, 60), shapely.box(110, 0, 200, 90)]
)


def test_map_fills_the_polygons_but_not_their_holes():
    result = RING_AND_BAR.group.dbscan(0, min_samples=1)
    canvas = FigureCanvasAgg(Figure())
    ax = result.plot(ax=canvas.figure.subplots(), hulls="union")
    canvas.draw()
    image = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255
    columns, rows = (
        ax.transData.transform(OFFSET + np.array([(10, 10), (190, 80), (45, 45)])).astype(int).T
    )
    expected = [*map(to_rgb, result.colors), (1, 1, 1)]
    np.testing.assert_allclose(image[rows, columns], expected, atol=0.2)


def test_card_fills_the_polygons_but_not_their_holes():
    html = RING_AND_BAR.group.dbscan(0, min_samples=1)._repr_html_()
    pixels = np.asarray(
        Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*?)"', html)[1])))
    )
    areas = np.bincount(pixels.ravel())[2:]
    assert areas[0] / areas[1] == pytest.approx(8 / 9, abs=0.02)
    assert areas.sum() > 0.6 * pixels.size


@pytest.mark.parametrize("location", ["new york", "fiji"])
def test_every_map_shows_mixed_geometries(location):
    result = move_to_location(GEOMETRIES, location, 4326).group.kmeans(3)
    html = result.explore(tiles=None).get_root().render()
    assert all(name in html for name in ("LineString", '"Point"', "Polygon"))
    for kind in ("map", "spider"):
        ax = result.plot(kind, Figure().subplots())
        assert 0.01 < np.ptp(ax.get_xlim()) < 0.04


def test_export_has_the_geometries_and_their_unions(tmp_path):
    result = TRACTS.group.build_regions(4)
    result.to_geopackage(path := tmp_path / "regions.gpkg")
    assert gpd.read_file(path, layer="points").geom_equals(TRACTS).all()
    hulls = gpd.read_file(path, layer="hulls")
    assert hulls.area.sum() == pytest.approx(1e8)
    assert hulls["compactness"].tolist() == result.summary()["compactness"].tolist()


def test_predict_after_by_gives_a_line_its_own_label():
    lines = gpd.GeoSeries(shapely.linestrings([[(x, 0), (x + 10, 0)] for x in (0, 10, 20)]))
    assert lines.group.by([0, 1, 2]).predict(lines).tolist() == [0, 1, 2]


def test_heavily_overlapping_polygons_are_not_a_coverage(tmp_path):
    TRACTS.buffer(3000, 2).group.kmeans(3).to_geopackage(path := tmp_path / "areas.gpkg")
    hulls = gpd.read_file(path, layer="hulls")
    np.testing.assert_allclose(hulls.area, hulls.convex_hull.area)


def test_union_is_padded_only_if_that_is_most_of_its_area():
    rows = [shapely.box(0, 0, 100, 100), shapely.Point(200, 0), shapely.Point(300, 0)]
    assert make_geometry_layer(rows).group.hulls([0, 0, 1], "union")["padded"].tolist() == [
        False,
        True,
    ]
    with pytest.raises(geogroup.InputError, match="no effect on unions"):
        TRACTS.group.hulls(kind="union", pad="5 m")


@pytest.mark.parametrize(("layer", "symbol_type"), [(TRACTS, "fill"), (TRACTS.boundary, "line")])
def test_exported_rows_are_styled_by_cluster(layer, symbol_type, tmp_path):
    layer.group.kmeans(4).to_geopackage(path := tmp_path / "rows.gpkg")
    styles = gpd.read_file(path, layer="layer_styles").set_index("f_table_name")["styleQML"]
    symbols = ElementTree.fromstring(styles["points"]).iter("symbol")
    assert [symbol.get("type") for symbol in symbols][:4] == [symbol_type] * 4
