"""Conversion between ``Rings`` and shapely polygons, and operations on arrays of polygons."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.chunks import concatenate_chunks
from geogroup.algorithms.arrays.groups import argsort_codes, list_group_members
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.union_find import label_components
from geogroup.algorithms.geometry.rings import Rings
from geogroup.algorithms.runtime.threads import run_chunks, run_tasks


def to_rings(geometries: ObjectArray) -> Rings:
    """Return the vertices of geometries that each have one part and no hole."""
    return Rings(*shapely.get_coordinates(geometries, return_index=True))


def to_polygons(rings: Rings) -> ObjectArray:
    """Return one polygon for each ring."""
    starts = rings.find_starts()
    offsets = (starts, np.arange(len(starts)))
    points = np.ascontiguousarray(rings.points)
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)


def find_valid_geometries(geometries: ObjectArray) -> BoolArray:
    """Return ``shapely.is_valid``, in a way that is safe in threads.

    That function saves and restores the warning filters, so concurrent calls disable all warnings.
    """
    return shapely.lib.is_valid(geometries)


def get_polygon_parts(geometry: Any) -> ObjectArray:
    """Make ``geometry`` valid, and return its parts that have a positive area."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry)))
    return parts[shapely.area(parts) > 0]


def make_valid_polygon(points: FloatArray) -> Any:
    """Return the valid geometry inside the ring ``points``, ignoring non-finite vertices."""
    polygon = shapely.Polygon(points[np.isfinite(points[:, 0])])
    return shapely.union_all(get_polygon_parts(polygon))


def collect_polygons(
    geometries: ObjectArray, codes: IntArray | None = None, group_count: int = 0
) -> ObjectArray:
    """Collect the polygonal parts of each group into one polygon or multipolygon, possibly empty.

    ``codes`` is the group of each geometry. By default, each geometry is a separate group.
    """
    if codes is None:
        group_count = len(geometries)
        codes = np.arange(group_count)
    parts = geometries
    for _ in range(2):  # a geometry collection can contain a multipolygon
        parts, parent_indices = shapely.get_parts(parts, return_index=True)
        codes = codes[parent_indices]
    order = argsort_codes(codes)
    order = order[shapely.area(parts[order]) > 0]
    parts, codes = parts[order], codes[order]
    polygons = np.full(group_count, shapely.Polygon())
    is_single_part = np.bincount(codes)[codes] == 1
    polygons[codes[is_single_part]] = parts[is_single_part]
    if not is_single_part.all():
        shapely.multipolygons(parts[~is_single_part], indices=codes[~is_single_part], out=polygons)
    return polygons


def dissolve_polygons(geometries: ObjectArray, codes: IntArray, group_count: int) -> ObjectArray:
    """Like ``collect_polygons``, for valid geometries that can touch or overlap."""
    polygons = collect_polygons(geometries, codes, group_count)
    needs_union = shapely.get_num_geometries(polygons) > 1
    chunk_size = int(needs_union.sum()) // 16 + 1
    is_valid = map_in_threads(find_valid_geometries, polygons[needs_union], chunk_size=chunk_size)
    needs_union[needs_union] = ~is_valid.astype(np.bool_)
    polygons[needs_union] = map_in_threads(
        lambda multipolygons: shapely.union_all(multipolygons[:, None], axis=1),
        polygons[needs_union],
    )
    return polygons


def union_polygons(polygons: ObjectArray) -> Any:
    """Return the union of valid polygons. Only those that intersect another are overlaid."""
    parts = shapely.get_parts(collect_polygons(polygons))
    vertex_counts = shapely.get_num_coordinates(parts)
    order = np.argsort(-vertex_counts, kind="stable")
    parts = parts[order[~shapely.is_empty(parts[order])]]
    if len(parts) < 2:
        return parts[0] if len(parts) else shapely.Polygon()
    components = label_components(len(parts), *find_intersecting_pairs(parts))
    is_isolated = np.bincount(components)[components] == 1
    _, codes = np.unique(components[~is_isolated], return_inverse=True)
    groups = list_group_members(codes, int(codes.max(initial=-1)) + 1)
    connected = parts[~is_isolated]
    unions = np.empty(len(groups), object)

    def union_group(index: int) -> None:
        unions[index] = _union_largest_last(connected[groups[index]])

    run_tasks(union_group, range(len(groups)))
    polygons = np.append(unions, parts[is_isolated])
    return collect_polygons(polygons, np.zeros(len(polygons), np.int64), 1)[0]


def find_intersecting_pairs(geometries: ObjectArray) -> IntArray:
    """Return the (2, m) pairs that intersect. The first of each, the lower index, gets prepared."""
    tree = shapely.STRtree(geometries)

    def find_pairs(rows: slice) -> tuple[IntArray, IntArray]:
        first, second = tree.query(geometries[rows])
        first += rows.start
        first, second = first[first < second], second[first < second]
        # Only this task modifies these, and no other task uses their prepared state.
        shapely.prepare(geometries[rows])
        is_pair = shapely.intersects(geometries[first], geometries[second])
        shapely.destroy_prepared(geometries[rows])
        return first[is_pair], second[is_pair]

    return np.array(concatenate_chunks(find_pairs, len(geometries), len(geometries) // 64 + 1))


def assemble_polygons(rings: Rings, origin: FloatArray, scales: FloatArray) -> Any:
    """Return the area in disjoint anticlockwise shells and clockwise holes, scaled and moved."""
    linear_rings = shapely.linearrings(origin + rings.points * scales, indices=rings.ring_indices)
    is_shell = shapely.is_ccw(linear_rings)
    shells, holes = shapely.polygons(linear_rings[is_shell]), linear_rings[~is_shell]
    shell_indices, hole_indices = shapely.STRtree(shapely.get_point(holes, 0)).query(
        shells, "contains"
    )
    # The last assignment to a hole is that of the smallest shell around it.
    order = np.argsort(-shapely.area(shells)[shell_indices])
    owners = np.empty(len(holes), np.int64)
    owners[hole_indices[order]] = shell_indices[order]
    codes = np.append(np.arange(len(shells)), owners)
    order = argsort_codes(codes)
    parts = shapely.polygons(np.append(linear_rings[is_shell], holes)[order], indices=codes[order])
    return parts[0] if len(parts) == 1 else shapely.multipolygons(parts)


def _union_largest_last(polygons: ObjectArray) -> Any:
    """Return the union of polygons that are sorted by decreasing vertex count.

    ``union_all`` overlays each vertex about log(n) times, which is wasteful for a dominant polygon.
    """
    vertex_counts = shapely.get_num_coordinates(polygons)
    if len(polygons) <= 2 or 3 * vertex_counts[0] < vertex_counts.sum():
        return shapely.union_all(polygons)
    return shapely.union(polygons[0], _union_largest_last(polygons[1:]))


def get_rounding_margins(geometries: ObjectArray) -> FloatArray:
    """Return, for each geometry, 1,000 times the floating-point spacing of its coordinates."""
    return 1e3 * np.spacing(np.abs(shapely.bounds(geometries)).max(axis=1))


def add_rounding_margins(polygons: ObjectArray, margins: FloatArray) -> ObjectArray:
    """Buffer polygons by ``margins``, since an overlay can move an edge off a point on it."""
    buffered = shapely.buffer(polygons, margins, join_style="mitre", mitre_limit=2)
    has_failed = ~shapely.covers(buffered, polygons)  # a buffer this small is not robust
    buffered[has_failed] = shapely.union(buffered[has_failed], polygons[has_failed])
    return buffered


def measure_widths(polygons: ObjectArray) -> FloatArray:
    """Return ``2 * area / perimeter``, which for a thin polygon is its mean width."""
    return 2 * shapely.area(polygons) / np.maximum(shapely.length(polygons), 1e-300)


def to_boxes(
    min_x: FloatArray, min_y: FloatArray, max_x: FloatArray, max_y: FloatArray
) -> ObjectArray:
    """Return axis-aligned rectangles, like ``shapely.box`` but in parallel."""
    return map_in_threads(shapely.box, min_x, min_y, max_x, max_y, chunk_size=4096)


def map_in_threads(
    function: Callable[..., ObjectArray], *arrays: ObjectArray, chunk_size: int = 256
) -> ObjectArray:
    """Apply ``function`` in parallel to slices of equal-length ``arrays``, of ``chunk_size`` rows.

    Threads are effective because shapely's functions release the GIL.
    """
    geometries = np.empty(len(arrays[0]), object)

    def map_chunk(rows: slice) -> None:
        geometries[rows] = function(*(array[rows] for array in arrays))

    run_chunks(map_chunk, len(geometries), chunk_size)
    return geometries
