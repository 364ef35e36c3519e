"""Study areas, and layers with no pattern in them."""

import numpy as np
import shapely
from helpers import OFFSET, UTM, make_point_layer

SIDE = 10_000
SQUARE = shapely.box(0, 0, SIDE, SIDE)
# An L and an island.
IRREGULAR = SQUARE - shapely.box(4200, 3900, SIDE, SIDE) | shapely.Point(8000, 8000).buffer(1300)
AREAS = {
    name: shapely.transform(area, lambda xy: xy + OFFSET)
    for name, area in {
        "square": SQUARE,
        "irregular": IRREGULAR - shapely.Point(2000, 2000).buffer(900),
        "irregular without lake": IRREGULAR,
    }.items()
}


def sample_uniform(area, point_count, rng):
    xy = rng.uniform(area.bounds[:2], area.bounds[2:], (4 * point_count + 100, 2))
    return xy[shapely.contains_xy(area, *xy.T)][:point_count]


def make_uniform_layer(area_name, point_count, rng, **columns):
    return make_point_layer(sample_uniform(AREAS[area_name], point_count, rng), UTM, **columns)


def make_planted_offsets(seed=0, uniform_count=1000, planted_count=60):
    """Return uniform points within 5 km of (0, 0), and last a hot spot at (0, 0)."""
    rng = np.random.default_rng(seed)
    uniform = rng.uniform(-SIDE / 2, SIDE / 2, (uniform_count, 2))
    return np.vstack([uniform, rng.normal(0, 100, (planted_count, 2))])
