"""Point coordinates in a CRS, and a small sample at which to test a projection."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pyproj import CRS

from geogroup.algorithms.arrays.groups import average_by_group, sum_by_group
from geogroup.algorithms.arrays.types import BoolArray, Bounds, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.algorithms.geometry.lattice import bin_points
from geogroup.crs.geometries import Geometries

# No CRS has a coordinate this far from its origin.
MAX_COORDINATE_METERS = 1e8
_SAMPLE_CELLS_PER_SIDE = 128


class SamplePoints(NamedTuple):
    """A few locations that represent all points, with the number that each represents."""

    x: FloatArray
    y: FloatArray
    counts: FloatArray


@dataclass(frozen=True)
class Points:
    """The location of each valid row of a layer.

    If attribute columns are clustered, a row can be valid without a location. Its ``x`` and ``y``
    are then NaN, and ``has_missing`` is true.

    A row of ``geometries`` is located at its first vertex until a ``SpatialMetric`` is selected,
    and then at its centroid on that surface.
    """

    x: FloatArray
    y: FloatArray
    bounds: Bounds  # of the entire layer, also after select_points
    crs: CRS | None  # horizontal; output layers get the frame's original CRS
    has_missing: bool = False
    geometries: Geometries | None = None  # None if every row is a single point

    @classmethod
    def from_locations(
        cls, x: FloatArray, y: FloatArray, crs: CRS | None, geometries: Geometries | None = None
    ) -> Points:
        """Return the points with their bounds. ``x`` and ``y`` are NaN where a row has none."""
        is_missing = np.isnan(x)
        has_missing = bool(is_missing.any())
        located = (x[~is_missing], y[~is_missing]) if has_missing else (x, y)
        bounds = compute_bounds(*(located if geometries is None else geometries.paths[:2]))
        return Points(x, y, bounds, crs, has_missing, geometries)

    def select_points(self, indices: BoolArray | IntArray | slice) -> Points:
        """Return a subset of the points."""
        geometries = self.geometries and self.geometries.select_rows(indices)
        x, y = self.x[indices], self.y[indices]
        return Points(x, y, self.bounds, self.crs, self.has_missing, geometries)

    def drop_missing(self) -> tuple[Points, BoolArray | None]:
        """Return the points that are not NaN and their mask, which is None if it is all true."""
        if not self.has_missing:
            return self, None
        mask = ~np.isnan(self.x)
        return replace(self.select_points(mask), has_missing=False), mask

    def get_vertices(self) -> Points:
        """Return the vertices of the geometries or, if there are none, these points."""
        if self.geometries is None:
            return self
        return Points(self.geometries.paths.x, self.geometries.paths.y, self.bounds, self.crs)

    def count_rows(self, indices: IntArray) -> int:
        """Return the number of the layer's rows that the points at ``indices`` represent."""
        return len(indices)

    def sample_locations(self, units_per_meter: float) -> SamplePoints:
        """Return locations that represent all of the layer's rows."""
        return sample_points(self.get_vertices(), units_per_meter)


def sample_points(
    points: Points, units_per_meter: float, counts: FloatArray | None = None
) -> SamplePoints:
    """Return the mean of the points in each lattice cell, which is independent of row order.

    ``counts`` is the number of rows that each point represents, by default one.
    """
    x, y, bounds = points.x, points.y, points.bounds
    max_coordinate = MAX_COORDINATE_METERS * units_per_meter
    if np.abs(bounds).max() > max_coordinate:
        is_plausible = (np.abs(x) <= max_coordinate) & (np.abs(y) <= max_coordinate)
        x, y = x[is_plausible], y[is_plausible]
        counts = None if counts is None else counts[is_plausible]
        bounds = compute_bounds(x, y)
    if (len(x) if counts is None else counts.sum()) <= 8 * _SAMPLE_CELLS_PER_SIDE:
        return SamplePoints(x, y, np.ones(len(x)) if counts is None else counts)
    west, south, east, north = bounds
    cell_size = max(east - west, north - south, units_per_meter) / _SAMPLE_CELLS_PER_SIDE
    cells = bin_points(x, y, bounds, (0.0, 0.0), cell_size)
    mean_x, mean_y = average_by_group(cells.codes, len(cells.i), (x, y), counts)
    return SamplePoints(mean_x, mean_y, sum_by_group(cells.codes, len(cells.i), counts))
