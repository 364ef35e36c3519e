"""Exact point-in-polygon tests for many points.

A raster marks the cells that any polygon edge touches. No edge separates the points in a run of
unmarked cells, so GEOS tests one point for all connected runs, and each point of a marked cell.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import shapely

from geogroup.algorithms.arrays.chunks import concatenate_chunks
from geogroup.algorithms.arrays.groups import argsort_codes, concatenate_ranges
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.runtime.threads import run_chunks, run_tasks
from geogroup.crs.polygons import to_rings

_MIN_RASTER_POINTS = 20_000
# This balances the number of runs against the number of points in marked cells.
_CELLS_PER_POINT = 2
_MAX_CELLS = 2**24
# The raster omits this fraction of the points on each side, so that outliers do not coarsen it.
_OUTLIER_FRACTION = 0.005
# In cells. The minimum cell size keeps rounding errors far below it.
_EDGE_MARGIN = 1e-3
_MIN_RELATIVE_CELL_SIZE = 1e-10
_PAIRS_PER_TASK = 16_384


class _Raster(NamedTuple):
    """Square cells. The outermost ones also contain all points beyond them."""

    origin: FloatArray
    cell_size: float
    shape: IntArray  # the cell counts along x and y

    def find_cells(self, u: FloatArray, v: FloatArray) -> IntArray:
        """Return the row-major index of the cell at each position, which is in cell units."""
        columns = np.fmin(np.fmax(u, 0), self.shape[0] - 1).astype(np.int64)  # NaN gives 0
        rows = np.fmin(np.fmax(v, 0), self.shape[1] - 1).astype(np.int64)
        return rows * self.shape[0] + columns


def find_points_within(region: Any, x: FloatArray, y: FloatArray) -> BoolArray:
    """Return the mask of the points in the interior or on the boundary of ``region``."""
    shapely.prepare(region)
    tested, inverse_indices = _group_equivalent_points(np.array([region]), x, y)
    return shapely.intersects_xy(region, x[tested], y[tested])[inverse_indices]


def sum_weights_within(
    regions: ObjectArray, x: FloatArray, y: FloatArray, weights: FloatArray | None
) -> FloatArray:
    """Return a row with the number of points in each of a few regions, and a row of weights."""
    tested, inverse_indices = _group_equivalent_points(regions, x, y)
    counts = np.bincount(inverse_indices, minlength=len(tested))
    totals = np.array(
        [counts, counts if weights is None else np.bincount(inverse_indices, weights)]
    )
    sums = np.zeros((2, len(regions)))

    def sum_region(index: int) -> None:
        shapely.prepare(regions[index])
        is_inside = shapely.intersects_xy(regions[index], x[tested], y[tested])
        shapely.destroy_prepared(regions[index])
        sums[:, index] = totals.sum(axis=1, where=is_inside)

    # Empty regions can be one object, and preparing an object is not thread-safe.
    run_tasks(sum_region, np.flatnonzero(~shapely.is_empty(regions)).tolist())
    return sums


def assign_points(
    polygons: ObjectArray, x: FloatArray, y: FloatArray
) -> tuple[IntArray | slice, IntArray]:
    """Return points in ascending order, and a polygon that contains each, or -1 if none does.

    A point is listed for each polygon that has it in its interior, and for one of those that have
    it on their boundary: the one that starts farthest east, and then north.
    """
    tested, inverse_indices = _group_equivalent_points(polygons, x, y)
    x, y = x[tested], y[tested]
    groups, codes = _find_covering_polygons(polygons, x, y)
    shared = np.flatnonzero(np.bincount(groups, minlength=len(x))[groups] > 1)
    shared = shared[
        ~shapely.contains_xy(polygons[codes[shared]], x[groups[shared]], y[groups[shared]])
    ]
    shapely.destroy_prepared(polygons)
    shared = shared[np.lexsort([*-shapely.bounds(polygons[codes[shared]]).T[::-1], groups[shared]])]
    dropped = shared[1:][np.diff(groups[shared]) == 0]
    groups, codes = np.delete(groups, dropped), np.delete(codes, dropped)
    outside = np.flatnonzero(np.bincount(groups, minlength=len(x)) == 0)
    groups, codes = np.append(groups, outside), np.append(codes, np.full(len(outside), -1))
    codes = codes[argsort_codes(groups)]
    if len(codes) == len(x):
        return slice(None), codes[inverse_indices]
    sizes = np.bincount(groups)
    starts, sizes = (sizes.cumsum() - sizes)[inverse_indices], sizes[inverse_indices]
    return np.arange(len(sizes)).repeat(sizes), codes[concatenate_ranges(starts, sizes)]


def _find_covering_polygons(
    polygons: ObjectArray, x: FloatArray, y: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return each pair of a point and a polygon that intersect. This prepares ``polygons``."""
    tree = shapely.STRtree(polygons)

    def find_candidates(chunk: slice) -> tuple[IntArray, IntArray]:
        points, codes = tree.query(shapely.points(x[chunk], y[chunk]))
        return points + chunk.start, codes

    points, codes = concatenate_chunks(find_candidates, len(x), _PAIRS_PER_TASK)
    order = argsort_codes(codes)
    points, codes = points[order], codes[order]
    # A prepared polygon is not thread-safe, so all of its pairs are in one task.
    starts = np.unique([*np.searchsorted(codes, codes[::_PAIRS_PER_TASK]), len(codes)])
    is_pair = np.empty(len(codes), np.bool_)

    def test_pairs(pairs: slice) -> None:
        candidates, rows = polygons[codes[pairs]], points[pairs]
        shapely.prepare(candidates)
        is_pair[pairs] = shapely.intersects_xy(candidates, x[rows], y[rows])

    run_tasks(test_pairs, list(itertools.starmap(slice, itertools.pairwise(starts))))
    return points[is_pair], codes[is_pair]


def _group_equivalent_points(
    polygons: ObjectArray, x: FloatArray, y: FloatArray
) -> tuple[IntArray, IntArray]:
    """Group points that are in the same polygons. Return one of each group, and their groups."""
    all_points = np.arange(len(x))
    if len(x) < _MIN_RASTER_POINTS:
        return all_points, all_points
    rings = to_rings(shapely.get_rings(shapely.get_parts(polygons)))
    raster = _create_raster(x, y, np.abs(rings.points).max(initial=0))
    if raster is None:
        return all_points, all_points
    vertices = ((rings.points - raster.origin) / raster.cell_size).T
    is_marked = _mark_edge_cells(raster, vertices, rings.find_edges())
    if is_marked is None:
        return all_points, all_points
    cell_runs, run_count = _label_runs(is_marked, int(raster.shape[0]))
    point_runs = np.empty(len(x), np.int64)
    run_points = np.full(run_count + 1, -1)

    def find_runs(chunk: slice) -> None:
        u, v = x[chunk] - raster.origin[0], y[chunk] - raster.origin[1]
        point_runs[chunk] = cell_runs[raster.find_cells(u / raster.cell_size, v / raster.cell_size)]
        run_points[point_runs[chunk]] = all_points[chunk]  # any of a run's points will do

    run_chunks(find_runs, len(x))
    is_occupied = run_points >= 0
    is_occupied[0] = False
    representatives, boundary_points = run_points[is_occupied], np.flatnonzero(point_runs == 0)
    inverse_indices = (is_occupied.cumsum() - 1)[point_runs]
    inverse_indices[boundary_points] = len(representatives) + np.arange(len(boundary_points))
    return np.append(representatives, boundary_points), inverse_indices


def _label_runs(is_marked: BoolArray, row_length: int) -> tuple[Any, int]:
    """Return each cell's label, which is 0 if it is marked, and the greatest possible label.

    A run gets the label of the run in the previous row at its midpoint, if there is one.
    """
    boundaries = np.flatnonzero(is_marked[1:] != is_marked[:-1]) + 1
    starts, stops = boundaries[::2], boundaries[1::2]
    previous_cells = (starts + stops) // 2 - row_length
    labels = np.searchsorted(starts, previous_cells, "right")
    labels = np.append(0, np.where(is_marked[previous_cells], np.arange(len(starts)) + 1, labels))
    for _ in range((len(is_marked) // row_length).bit_length()):
        labels = labels[labels]
    segment_labels = np.zeros(len(boundaries) + 1, np.int32)
    segment_labels[1::2] = labels[1:]
    return segment_labels.repeat(np.diff(boundaries, prepend=0, append=len(is_marked))), len(starts)


def _create_raster(x: FloatArray, y: FloatArray, max_coordinate: float) -> _Raster | None:
    """Return a raster over nearly all points, or None if they have no extent."""
    sample = np.column_stack([axis[:: len(x) // 4096] for axis in (x, y)])
    sample = sample[~np.isnan(sample[:, 0])]
    if len(sample) == 0:
        return None
    lower, upper = np.quantile(sample, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION], axis=0)
    extent = upper - lower
    cell_count = min(_CELLS_PER_POINT * len(x), _MAX_CELLS)
    cell_size = max(
        np.sqrt(extent / cell_count).prod() * np.sqrt(cell_count),
        8 * extent.max() / cell_count,
        _MIN_RELATIVE_CELL_SIZE * max(max_coordinate, *np.abs(lower), *np.abs(upper)),
    )
    if not 0 < cell_size < np.inf:
        return None
    return _Raster(lower - 1.5 * cell_size, cell_size, (extent // cell_size).astype(np.int64) + 4)


def _mark_edge_cells(raster: _Raster, vertices: FloatArray, edges: IntArray) -> BoolArray | None:
    """Mark the outermost cells and those near an edge. Return None if that is most of them.

    ``vertices`` is (2, n), in cell units. Edge ``i`` joins vertices ``i`` and ``i + 1``.
    """
    starts = vertices.take(edges, axis=1)
    vectors = vertices.take(edges + 1, axis=1) - starts
    is_long = np.abs(vectors).max(axis=0, initial=0) > 1 - 4 * _EDGE_MARGIN
    long_starts, long_vectors = _crop_segments(raster, starts[:, is_long], vectors[:, is_long])
    step_counts = (np.abs(long_vectors).max(axis=0) / (1 - 4 * _EDGE_MARGIN)).astype(np.int64) + 1
    if step_counts.sum() > raster.shape.prod():
        return None
    steps = np.repeat(long_vectors / step_counts, step_counts, axis=1)
    ranks = concatenate_ranges(0, step_counts)
    vectors[:, is_long] = 0
    is_marked = np.ones(raster.shape[::-1], np.bool_)
    is_marked[1:-1, 1:-1] = False
    is_marked = is_marked.ravel()

    def mark_segments(starts: FloatArray, vectors: FloatArray) -> None:
        """A segment that is shorter than a cell only touches the cells at its box's corners."""

        def mark_chunk(chunk: slice) -> None:
            lower = starts[:, chunk] + np.minimum(vectors[:, chunk], 0) - _EDGE_MARGIN
            upper = starts[:, chunk] + np.maximum(vectors[:, chunk], 0) + _EDGE_MARGIN
            for u, v in itertools.product(*zip(lower, upper, strict=True)):
                is_marked[raster.find_cells(u, v)] = True

        run_chunks(mark_chunk, starts.shape[1])

    mark_segments(starts, vectors)
    mark_segments(np.repeat(long_starts, step_counts, axis=1) + ranks * steps, steps)
    return is_marked


def _crop_segments(
    raster: _Raster, starts: FloatArray, vectors: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the parts of the segments that are in the raster (Liang and Barsky, 1984)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.array([-starts, raster.shape[:, None] - starts]) / vectors
    first = crossings.min(axis=0).max(axis=0, initial=0)
    last = crossings.max(axis=0).min(axis=0, initial=1)
    is_inside = first <= last  # NaN, for a segment along a side, is in the outermost cells
    first, last, vectors = first[is_inside], last[is_inside], vectors[:, is_inside]
    return starts[:, is_inside] + first * vectors, (last - first) * vectors
