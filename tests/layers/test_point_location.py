"""Point-in-polygon tests through the raster, against GEOS on every point."""

import numpy as np
import pytest
import shapely

from geogroup.layers import point_location
from geogroup.layers.point_location import find_points_within

POINT_COUNT = 30_000


def make_star(rng, vertex_count, radius):
    angles = np.sort(rng.uniform(0, 2 * np.pi, vertex_count))
    radii = radius * rng.uniform(0.6, 1, vertex_count)
    return shapely.Polygon(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))


REGIONS = {
    "star with a hole": lambda rng: make_star(rng, 60, 50) - make_star(rng, 9, 20),
    "short edges": lambda rng: shapely.Point(3, 4).buffer(40, quad_segs=5000),
    "mostly edges": lambda rng: make_star(rng, 5000, 70),
    "lattice lines": lambda rng: shapely.box(-20, -30, 10, 25) - shapely.box(0, 0, 5, 5),
    "huge triangle": lambda rng: shapely.Polygon([(-1e8, -1e8), (1e8, 1e8), (1e8, -1e8)]),
    "sliver": lambda rng: shapely.Polygon([(-60, -60), (60, 60), (60, 60 + 1e-9)]),
    "islands in cells": lambda rng: shapely.MultiPolygon(
        [shapely.box(i, i, i + 0.01, i + 0.01) for i in range(-40, 40)]
    ),
}
POINT_SETS = {
    "uniform": lambda rng: rng.uniform(-60, 60, (2, POINT_COUNT)),
    "integers": lambda rng: rng.integers(-60, 60, (2, POINT_COUNT)).astype(float),
    "heavy tails": lambda rng: 10 * rng.standard_cauchy((2, POINT_COUNT)),
    "horizontal": lambda rng: rng.uniform(-60, 60, (2, POINT_COUNT)) * [[1], [0]],
    "coincident": lambda rng: np.full((2, POINT_COUNT), 5.0),
    "missing": lambda rng: (
        rng.uniform(-60, 60, (2, POINT_COUNT)) * rng.choice([1, np.nan], POINT_COUNT)
    ),
}


@pytest.mark.parametrize("points_name", POINT_SETS)
@pytest.mark.parametrize("region_name", REGIONS)
def test_points_within_region_match_geos(region_name, points_name):
    rng = np.random.default_rng(0)
    region = REGIONS[region_name](rng)
    x, y = POINT_SETS[points_name](rng)
    np.testing.assert_array_equal(
        find_points_within(region, x, y), shapely.intersects_xy(region, x, y)
    )


def test_raster_leaves_few_points_to_test():
    rng = np.random.default_rng(0)
    polygons = np.array([REGIONS["star with a hole"](rng)])
    tested, _ = point_location._group_equivalent_points(polygons, *POINT_SETS["uniform"](rng))
    assert len(tested) < POINT_COUNT / 5
