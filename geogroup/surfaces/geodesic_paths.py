"""Lines and polygons on the ellipsoid. Their edges are straight in the layer's CRS."""

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray
from geogroup.algorithms.geometry.paths import Paths, measure_edges, measure_paths
from geogroup.crs.georeference import Georeference

# A layer whose tolerance needs more new vertices than this gets a larger tolerance.
_MAX_INSERTED_VERTICES = 2_000_000
# This is accurate enough for a centroid, and only edges of about 40 km or more exceed it.
_CENTROID_TOLERANCE_METERS = 30


def trace_paths(georeference: Georeference, paths: Paths, tolerance: float) -> tuple[Paths, Coords]:
    """Subdivide edges to within ``tolerance`` of their chords, and add geocentric coordinates."""
    coords = georeference.to_xyz(paths.x, paths.y)
    lengths = measure_edges(paths, (paths.x, paths.y)) / georeference.units_per_meter
    edges = np.flatnonzero(lengths**2 > tolerance * georeference.ellipsoid.mean_radius)
    midpoints = georeference.to_xyz(*((axis[edges] + axis[edges + 1]) / 2 for axis in paths[:2]))
    squared_deviations = sum(
        (midpoint - (axis[edges] + axis[edges + 1]) / 2) ** 2
        for axis, midpoint in zip(coords, midpoints, strict=True)
    )
    # The deviation of a segment falls with the square of its length.
    segment_counts = np.sqrt(np.nan_to_num(np.sqrt(squared_deviations)) / tolerance)
    segment_counts *= min(_MAX_INSERTED_VERTICES / max(segment_counts.sum(), 1), 1)
    is_long = segment_counts > 1
    if not is_long.any():
        return paths, coords
    paths = paths.subdivide_edges(edges[is_long], np.ceil(segment_counts[is_long]).astype(np.int64))
    coords = georeference.to_xyz(paths.x, paths.y)
    # An edge can leave the projection's domain between two vertices in it.
    if not (is_finite := np.isfinite(coords[0])).all():
        previous = np.maximum.accumulate(np.where(is_finite, np.arange(len(is_finite)), 0))
        coords = tuple(axis[previous] for axis in coords)
    return paths, coords


def compute_centroids(georeference: Georeference, paths: Paths) -> tuple[FloatArray, FloatArray]:
    """Return the x and y of each row's centroid on the ellipsoid."""
    measures = measure_paths(*trace_paths(georeference, paths, _CENTROID_TOLERANCE_METERS))
    x, y = georeference.from_xyz(*measures.centroids)
    row_starts = paths.find_row_starts()
    is_vertex = (np.diff(row_starts) == 1) | np.isnan(x)
    first_vertices = row_starts[:-1][is_vertex]
    x[is_vertex], y[is_vertex] = paths.x[first_vertices], paths.y[first_vertices]
    return x, y
