"""The clipping of polygons to a region, and the exclusion of the rows outside it."""

from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.chunks import concatenate_chunks
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, ObjectArray
from geogroup.crs.polygons import (
    collect_polygons,
    get_rounding_margins,
    map_in_threads,
    measure_widths,
)
from geogroup.errors import emit_warning, format_count
from geogroup.layers.region_cropping import crop_region

_POLYGONS_PER_TASK = 8192


def clip_polygons(
    polygons: ObjectArray, region: Any, min_widths: FloatArray | float = 0
) -> tuple[ObjectArray, BoolArray]:
    """Return each polygon's intersection with ``region``, possibly empty, and whether it changed.

    Where a polygon only touches ``region``, rounding can leave a sliver. Such parts are dropped,
    and so are those no wider than ``min_widths``.
    """
    shapely.prepare(region)
    is_changed = ~_find_interior_polygons(region, polygons)
    crossing_indices = np.flatnonzero(is_changed)[shapely.intersects(region, polygons[is_changed])]
    crossing = polygons[crossing_indices]
    crops = crop_region(region, crossing)
    chunk_size = min(len(crossing) // 32 + 1, 16)
    intersections = map_in_threads(shapely.intersection, crossing, crops, chunk_size=chunk_size)
    parts, polygon_of_part = shapely.get_parts(collect_polygons(intersections), return_index=True)
    min_widths = np.maximum(
        np.broadcast_to(min_widths, len(polygons))[crossing_indices],
        get_rounding_margins(crossing) / 4,
    )
    is_kept = measure_widths(parts) > min_widths[polygon_of_part]
    clipped = np.where(is_changed, shapely.Polygon(), polygons)
    clipped[crossing_indices] = collect_polygons(
        parts[is_kept], polygon_of_part[is_kept], len(crossing)
    )
    return clipped, is_changed


def _find_interior_polygons(region: Any, polygons: ObjectArray) -> BoolArray:
    """Return which polygons are inside the prepared ``region``, and do not touch its boundary."""
    if (
        len(polygons) <= _POLYGONS_PER_TASK
        or shapely.get_num_coordinates(region) > _POLYGONS_PER_TASK
    ):
        return shapely.contains_properly(region, polygons)

    def test_chunk(chunk: slice) -> tuple[BoolArray]:
        copy = shapely.from_wkb(region.wkb)  # a prepared geometry is not thread-safe
        shapely.prepare(copy)
        return (shapely.contains_properly(copy, polygons[chunk]),)

    return concatenate_chunks(test_chunk, len(polygons), _POLYGONS_PER_TASK)[0]


def warn_about_clipped_rows(outside_count: int, row_count: int) -> None:
    """Warn if any rows are outside the ``clip`` boundary."""
    if outside_count:
        emit_warning(
            f"clip excludes {format_count(outside_count, 'row')} of {row_count:,}. Excluded rows "
            "do not contribute to count, weight or agg."
        )
