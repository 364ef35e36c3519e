"""What a map shows: coordinates that are continuous at the antimeridian, an extent, and hulls."""

import math
from contextlib import nullcontext
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, Bounds, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.crs.definitions import order_bounds
from geogroup.crs.geometries import split_into_parts
from geogroup.crs.georeference import Georeference, get_axis_signs
from geogroup.errors import capture_warnings, format_count
from geogroup.layers.result_hulls import (
    MAX_DRAWN_HULLS,
    HullsOption,
    build_result_hulls,
    find_hull_codes,
)
from geogroup.models.assignment import ClusterAssignment
from geogroup.plots.text import describe_outliers, join_notes

# The fraction of points that is trimmed at each end of an axis, which leaves the central 99%.
_TRIM_FRACTION = 0.005
_LONGITUDE_SAMPLE_SIZE = 50_000
_EXTENT_SAMPLE_SIZE = 100_000


class Recentering(NamedTuple):
    """The display of a layer in degrees, with longitudes from ``min_longitude`` eastward."""

    georeference: Georeference
    min_longitude: float


class MapView(NamedTuple):
    """The rows that have a location, in the layer's CRS unless the view is recentred."""

    x: FloatArray
    y: FloatArray
    codes: IntArray
    bounds: Bounds
    omission_note: str  # counts the rows that are not shown, or is empty
    aspect: float  # the displayed length of a unit of y, in units of x
    recentering: Recentering | None  # for a layer that crosses the antimeridian
    is_x_inverted: bool
    is_y_inverted: bool
    geometries: ObjectArray | None  # in the view's coordinates, unless the rows are points

    @property
    def is_recentered(self) -> bool:
        return self.recentering is not None

    def transform_geometries(self, geometries: ObjectArray) -> ObjectArray:
        """Transform ``geometries`` from the layer's CRS to the view's coordinates."""
        return _transform_geometries(geometries, self.recentering)


def _transform_geometries(geometries: ObjectArray, recentering: Recentering | None) -> ObjectArray:
    if recentering is None:
        return geometries
    georeference, min_longitude = recentering
    geometries = shapely.transform(geometries, georeference.to_map_lonlat, interleaved=False)
    return recenter_geometries(geometries, min_longitude)


def build_map_view(assignment: ClusterAssignment) -> MapView:
    """Return the view of a result's rows."""
    points, has_point = assignment.points.drop_missing()
    codes = assignment.codes if has_point is None else assignment.codes[has_point]
    x, y = points.x, points.y
    georeference = assignment.surface.georeference
    recentering = None
    if georeference is not None and assignment.surface.has_antimeridian and len(x):
        sample = sample_indices(len(x), _LONGITUDE_SAMPLE_SIZE)
        sample_lon, _ = georeference.to_map_lonlat(x[sample], y[sample])
        if (min_longitude := find_split_longitude(sample_lon)) is not None:
            recentering = Recentering(georeference, min_longitude)
            x, y = georeference.to_map_lonlat(x, y)
            x = np.where(x < min_longitude, x + 360, x)

    geometries = None
    if points.geometries is not None:
        geometries = _transform_geometries(points.geometries.array, recentering)
    bounds, is_inlier = compute_extent(x, y, geometries)
    missing_count = len(assignment.codes) - len(x)
    omission_note = join_notes(
        describe_outliers(codes, is_inlier),
        f"{format_count(missing_count, 'row')} without a point" if missing_count else "",
    )

    aspect = 1.0
    is_x_inverted = is_y_inverted = False
    if recentering is not None:
        bounds, aspect = _clamp_latitudes(bounds, 1.0)
        lon_sign, lat_sign = get_axis_signs(recentering.georeference.crs)
        is_x_inverted, is_y_inverted = lon_sign < 0, lat_sign < 0
    elif georeference is not None:
        if georeference.is_lonlat:
            lonlat_bounds = order_bounds(bounds, georeference.crs)
            lonlat_bounds, aspect = _clamp_latitudes(lonlat_bounds, georeference.degrees_per_angle)
            bounds = order_bounds(lonlat_bounds, georeference.crs)
            if georeference.is_latitude_first:
                aspect = 1 / aspect
        is_x_inverted, is_y_inverted = _find_inverted_axes(georeference, bounds)
    return MapView(
        x,
        y,
        codes,
        bounds,
        omission_note,
        aspect,
        recentering,
        is_x_inverted,
        is_y_inverted,
        geometries,
    )


def _clamp_latitudes(bounds: Bounds, degrees_per_unit: float) -> tuple[Bounds, float]:
    """Return longitude and latitude ``bounds`` that end at the poles, and their aspect ratio."""
    west, south, east, north = bounds
    south = max(south, -90 / degrees_per_unit)
    north = min(north, 90 / degrees_per_unit)
    central_latitude = math.radians((south + north) / 2 * degrees_per_unit)
    aspect = 1 / max(math.cos(central_latitude), 0.1) if north - south < 90 else 1.0
    return (west, south, east, north), aspect


def _find_inverted_axes(georeference: Georeference, bounds: Bounds) -> tuple[bool, bool]:
    """Return whether to invert x and y, so that y does not point south and no map is mirrored."""
    directions = {axis.direction for axis in georeference.crs.axis_info}
    is_polar = len(directions) == 1  # both axes point north, or both south
    is_standard = directions.isdisjoint({"west", "south"}) and not georeference.is_latitude_first
    if is_polar or is_standard:
        return False, False
    # The Jacobian at the centre of the bounds, from a step of 100 m along x and along y.
    step = 100 * georeference.units_per_meter
    x = (bounds[0] + bounds[2]) / 2 + np.array([0, step, 0])
    y = (bounds[1] + bounds[3]) / 2 + np.array([0, 0, step])
    lon, lat = georeference.to_lonlat(x, y)
    lon_sign, lat_sign = get_axis_signs(georeference.crs)
    eastward = lon_sign * ((lon[1:] - lon[0] + 180) % 360 - 180) * np.cos(np.radians(lat[0]))
    northward = lat_sign * (lat[1:] - lat[0])
    is_mirrored = bool(eastward[0] * northward[1] < eastward[1] * northward[0])
    is_y_inverted = bool(northward[1] < -abs(eastward[1]))
    return is_y_inverted != is_mirrored, is_y_inverted


def find_split_longitude(lon: FloatArray) -> float | None:
    """Return the midpoint of the largest gap in ``lon``, at which a recentred map is split.

    Return None unless that reduces the range of the trimmed longitudes to 70% or less.
    """
    lon = np.sort(lon[np.isfinite(lon)])
    if len(lon) < 2:
        return None
    trim_count = int(_TRIM_FRACTION * len(lon))
    trimmed = lon[trim_count : len(lon) - trim_count]
    gap_index = int(np.diff(trimmed).argmax())
    gap_start, gap_end = trimmed[gap_index : gap_index + 2]
    if 360 - (gap_end - gap_start) > 0.7 * (trimmed[-1] - trimmed[0]):
        return None
    return float(gap_start + gap_end) / 2


def recenter_geometries(geometries: ObjectArray, min_longitude: float) -> ObjectArray:
    """Shift the parts west of ``min_longitude`` by 360 degrees, and dissolve each geometry's parts.

    This reconnects a polygon that was split at the antimeridian.
    """
    parts, geometry_indices = split_into_parts(geometries, np.arange(len(geometries)))
    is_west = shapely.bounds(parts)[:, [0, 2]].mean(axis=1) < min_longitude
    parts[is_west] = shapely.transform(parts[is_west], lambda xy: xy + np.array([360, 0]))
    parts = shapely.transform(parts, lambda xy: xy.round(7))  # so that the split edges coincide
    recentered = np.full(len(geometries), None)
    recentered[geometry_indices] = parts
    for index in np.flatnonzero(np.bincount(geometry_indices) > 1):
        valid_parts = shapely.make_valid(parts[geometry_indices == index], method="structure")
        recentered[index] = shapely.union_all(valid_parts)
    return recentered


def compute_extent(
    x: FloatArray, y: FloatArray, geometries: ObjectArray | None = None
) -> tuple[Bounds, BoolArray]:
    """Return the padded bounds of the inliers or of their ``geometries``, and the inliers' mask."""
    if len(x) == 0:
        return (0.0, 0.0, 1.0, 1.0), np.empty(0, np.bool_)
    is_inlier = _find_inliers(x, y)
    west, south, east, north = compute_bounds(x[is_inlier], y[is_inlier])
    if geometries is not None:
        west, south, east, north = shapely.total_bounds(geometries[is_inlier])
    width, height = east - west, north - south
    size = max(width, height) or max(abs(west), abs(south), 1) * 1e-4
    x_padding = max(0.03 * size, (0.25 * size - width) / 2)
    y_padding = max(0.03 * size, (0.25 * size - height) / 2)
    return (west - x_padding, south - y_padding, east + x_padding, north + y_padding), is_inlier


def _find_inliers(x: FloatArray, y: FloatArray) -> BoolArray:
    """Return the mask of the points that exceed the trimmed bounds by at most their longer side."""
    stride = len(x) // _EXTENT_SAMPLE_SIZE + 1
    sample = np.array([x[::stride], y[::stride]])
    sample_size = sample.shape[1]
    trim_count = 0
    if sample_size >= 4:
        trim_count = max(int(_TRIM_FRACTION * sample_size), int(np.clip(sample_size // 20, 1, 3)))
    ranks = [trim_count, sample_size - 1 - trim_count]
    lower, upper = np.partition(sample, ranks)[:, ranks].T
    # The trimmed bounds of a small sample can be narrow by chance, so its margin is larger.
    margin = (upper - lower).max() * (1 + 30 / sample_size + 3000 / sample_size**3)
    if margin == 0:
        return np.ones(len(x), np.bool_)
    lower, upper = lower - margin, upper + margin
    return (x >= lower[0]) & (x <= upper[0]) & (y >= lower[1]) & (y <= upper[1])


def build_visible_hulls(
    assignment: ClusterAssignment, hulls: HullsOption
) -> tuple[gpd.GeoDataFrame, IntArray]:
    """Return the non-empty hulls to draw, and their cluster codes.

    The default hulls emit no warnings, and clusters of attributes have none.
    """
    max_count = MAX_DRAWN_HULLS if hulls is not None or assignment.is_spatial else 0
    with capture_warnings() if hulls is None else nullcontext():
        layer = build_result_hulls(assignment, hulls, max_count)
    layer = layer[~(layer.geometry.isna() | layer.geometry.is_empty)]
    return layer, find_hull_codes(assignment, layer)


def sample_indices(row_count: int, max_count: int) -> IntArray:
    """Return up to ``max_count`` distinct row indices, in a reproducible random order."""
    return np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False)
