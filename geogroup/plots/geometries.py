"""The rows' own lines and polygons, as the paths that maps and thumbnails draw."""

from typing import NamedTuple

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.geometry.paths import Paths
from geogroup.crs.geometries import extract_paths
from geogroup.plots.view import MapView


class VisiblePaths(NamedTuple):
    """Paths in a view's coordinates. Shells are anticlockwise, and holes clockwise."""

    paths: Paths
    codes: IntArray  # of each path
    part_sizes: FloatArray  # of each path: the longer side of its box, as a fraction of the view's

    def select_vertices(self, mask: BoolArray) -> tuple[FloatArray, BoolArray]:
        """Return the vertices of the paths in ``mask``, and which are the first of their path."""
        paths = self.paths
        is_selected = paths.repeat_for_vertices(mask)
        is_first = np.roll(~paths.mark_edges(), 1)
        return np.column_stack([paths.x[is_selected], paths.y[is_selected]]), is_first[is_selected]


def build_visible_paths(view: MapView) -> VisiblePaths:
    """Return the paths of a view that has geometries."""
    assert view.geometries is not None
    paths = extract_paths(shapely.orient_polygons(view.geometries))
    width, height = (
        np.maximum.reduceat(axis, paths.starts[:-1]) - np.minimum.reduceat(axis, paths.starts[:-1])
        for axis in paths[:2]
    )
    west, south, east, north = view.bounds
    sizes = np.maximum(width, height * view.aspect) / max(
        east - west, (north - south) * view.aspect
    )
    return VisiblePaths(paths, view.codes[paths.rows], sizes)
