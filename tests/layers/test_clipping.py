"""Clipping to a detailed region gives the same polygons as one overlay with all of it."""

import warnings

import numpy as np
import pytest
import shapely
from helpers import OFFSET

from geogroup.algorithms.arrays.chunks import concatenate_chunks
from geogroup.crs.polygons import find_valid_geometries, union_polygons
from geogroup.layers import region_cropping
from geogroup.layers.clipping import clip_polygons


def make_island(vertex_count):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    radii = 900 + 80 * np.sin(7 * angles) + np.random.default_rng(0).uniform(0, 9, vertex_count)
    return shapely.Polygon(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))


def make_cracked_square():
    """Return a square with a lake, and a channel to it that is as narrow as rounding error."""
    x = np.linspace(-1000, 0, 300)
    lower = np.column_stack([x, 0.3 * x + 50])
    upper = np.column_stack([x, 0.3 * x + 50 + 1e-13])
    lake = [(40, 20), (90, 70), (30, 110)]
    corners = [(-1000, 1000), (1000, 1000), (1000, -1000), (-1000, -1000)]
    return shapely.Polygon([*lower, *lake, *upper[::-1], *corners])


REGIONS = {
    "lakes and islands": make_island(1500)
    ^ shapely.union_all(shapely.buffer(shapely.points(np.mgrid[-900:901:600, -900:901:600].T), 70)),
    "long edge": make_island(1500) & shapely.Polygon([(-2000, -1700), (2000, 1900), (2000, -2000)]),
    "on cell edges": shapely.segmentize(
        shapely.box(-800, -800, 800, 800) - shapely.box(-200, -400, 400, 200), 10
    ),
    "sliver": make_cracked_square(),
}


@pytest.mark.parametrize("name", REGIONS)
def test_clipped_cells_equal_direct_intersections(name, monkeypatch):
    monkeypatch.setattr(region_cropping, "_MAX_UNCROPPED_VERTICES", 20)
    region = REGIONS[name]
    x, y = np.mgrid[-1100:1100:100, -1100:1100:100].reshape(2, -1)
    cells = np.append(shapely.box(x, y, x + 100, y + 100), shapely.Point(500, 0).buffer(600))
    clipped, is_changed = clip_polygons(cells, region)
    expected = shapely.intersection(cells, region)
    np.testing.assert_allclose(shapely.area(clipped), shapely.area(expected), atol=1e-7)
    assert shapely.is_valid(clipped).all()
    is_compared = is_changed & (shapely.get_type_id(expected) == shapely.GeometryType.POLYGON)
    is_compared &= shapely.area(expected) > 1e-9  # rounding slivers are dropped
    actual, expected = shapely.normalize([clipped[is_compared], expected[is_compared]])
    assert shapely.equals_exact(actual, expected).all()


def test_wrong_rectangle_clip_is_replaced(monkeypatch):
    monkeypatch.setattr(shapely, "clip_by_rect", lambda region, *box: shapely.box(*box) - region)
    region = make_island(3000)
    cells = shapely.buffer(shapely.points([(-900, 0), (900, 0)]), 100)
    clipped, _ = clip_polygons(cells, region)
    assert shapely.equals(clipped, shapely.intersection(cells, region)).all()


@pytest.mark.parametrize("count", [0, 1, 2, 150])
def test_union_polygons_equals_union_all(count):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(0, 40, (count, 2)) + OFFSET).T
    sizes = rng.integers(1, 6, count)
    polygons = shapely.box(x, y, x + sizes, y + sizes)
    polygons[:1] = shapely.segmentize(polygons[:1], 0.1)
    union = union_polygons(polygons)
    assert union.is_valid and union.equals(shapely.union_all(polygons))


@pytest.mark.parametrize("row_count", [0, 10, 100_000])
def test_concatenate_chunks_preserves_order(row_count):
    values = np.arange(row_count)
    same, even = concatenate_chunks(lambda rows: (values[rows], values[rows][::2]), row_count)
    assert np.array_equal(same, values) and np.array_equal(even, values[::2])


def test_validity_check_neither_warns_nor_replaces_warning_filters(monkeypatch):
    geometries = np.array(
        [shapely.box(0, 0, 1, 1), shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)])]
    )
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert find_valid_geometries(geometries).tolist() == [True, False]
