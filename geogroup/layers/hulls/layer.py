"""The hull layer: one polygon per cluster, with its counts, area and aggregates."""

from functools import cache, partial
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from geogroup.algorithms.arrays.location_counts import count_locations
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.geometry.paths import SHELL
from geogroup.algorithms.runtime.threads import start_task
from geogroup.crs.definitions import Unit
from geogroup.crs.points import Points
from geogroup.crs.polygons import get_rounding_margins, measure_widths
from geogroup.errors import InputError, emit_warning, format_count
from geogroup.inputs.aggregations import Aggregation
from geogroup.inputs.boundary import Boundary
from geogroup.inputs.lengths import Length
from geogroup.layers.aggregation import aggregate_columns
from geogroup.layers.clip_region import build_clip_region
from geogroup.layers.clipping import clip_polygons, warn_about_clipped_rows
from geogroup.layers.columns import (
    Columns,
    build_layer,
    compute_densities,
    compute_time_ranges,
    compute_totals,
    prepend_labels,
)
from geogroup.layers.hulls.coverage import cover_members
from geogroup.layers.hulls.kinds import HullKind
from geogroup.layers.hulls.members import cover_geometries, fill_holes, trace_members
from geogroup.layers.hulls.options import HullOptions
from geogroup.layers.hulls.overlaps import remove_overlaps
from geogroup.layers.hulls.types import HullInput, Hulls, get_default_pad
from geogroup.layers.metadata import LayerInfo
from geogroup.layers.point_location import find_points_within
from geogroup.models.assignment import ClusterAssignment
from geogroup.surfaces.protocol import Surface
lazy from geogroup.distance.contiguity import is_polygon_coverage


def build_hulls_layer(
    assignment: ClusterAssignment,
    options: HullOptions,
    boundary: Boundary | None,
    aggregations: list[Aggregation],
) -> gpd.GeoDataFrame:
    """Return one polygon per cluster, sorted by label."""
    is_tiling_clip = options.kind.is_tiling and boundary is not None
    if is_tiling_clip and options.pad is not None and options.buffer is None:
        raise InputError(
            f"{options.pad.argument} has no effect on territories that tile clip. Omit pad."
        )
    rows, points, surface = assignment.rows, assignment.points, assignment.surface
    codes = assignment.codes
    cluster_count = len(assignment.names)
    located, is_located = assignment.select_located()
    hull_input = HullInput(
        surface=surface,
        points=located.points,
        weights=located.rows.weights,
        codes=located.codes,
        names=located.names,
        pad=_resolve_pad(surface, points, options.pad),
        buffer=0.0 if options.buffer is None else surface.convert_length(options.buffer),
        max_edge=None if options.max_edge is None else surface.convert_length(options.max_edge),
        holes=options.holes,
        n_std=options.n_std,
        circles=_get_circles(located),
    )
    hull_input = _add_outlines(hull_input, located, options)
    if boundary is not None:
        region = build_clip_region(boundary, points, surface.georeference)
        hull_input = hull_input._replace(region=region)
        x, y = points.x, points.y
        is_outside = (codes >= 0) & ~np.isnan(x) & ~find_points_within(region, x, y)
        warn_about_clipped_rows(int(is_outside.sum()), len(rows.frame))
        codes = np.where(is_outside, -1, codes)
    aggregates = aggregate_columns(rows, codes, cluster_count, aggregations)
    get_location_counts = start_task(
        partial(count_locations, codes, cluster_count, points.x, points.y)
    )
    hulls = _build_hulls(hull_input, options).expand_to_all_clusters(is_located)

    count_columns, weight_columns = compute_totals(rows, codes, cluster_count)
    has_undefined_density = hulls.is_padded & (hull_input.buffer == 0)
    area_columns, weight_columns = compute_densities(
        rows, count_columns, weight_columns, hulls.areas, has_undefined_density
    )
    columns = count_columns | {"location_count": get_location_counts()} | area_columns
    columns |= {"padded": hulls.is_padded}
    columns |= _convert_length_columns(hulls, options.kind, surface.unit)
    columns |= weight_columns
    columns |= compute_time_ranges(rows, codes, cluster_count)
    columns |= assignment.get_cluster_columns()
    params = assignment.report_params() | _report_params(hull_input, options)
    # The labels of by() can come from a subset of another result's rows.
    is_complete = boundary is None and assignment.user_labels is None
    info = LayerInfo("Polygon", counts="complete" if is_complete else "partial")
    layer = build_layer(
        rows, prepend_labels(assignment, columns), aggregates, hulls.polygons, params, info
    )

    row_counts = count_columns["count"]
    is_empty = _find_empty_hulls(hull_input, options.kind, hulls, row_counts)
    if dropped_count := int(np.count_nonzero(row_counts[is_empty])):
        emit_warning(
            f"No area remains for {format_count(dropped_count, 'cluster')}, whose rows have no "
            "location, or lie in other clusters' polygons or on the boundary of clip. Such "
            "clusters are omitted from this layer."
        )
    return layer[~is_empty].reset_index(drop=True) if is_empty.any() else layer


def _get_circles(assignment: ClusterAssignment) -> FloatArray | None:
    model, values = assignment.model, assignment.cluster_values
    radii = model.get_radii(values)
    return None if radii is None else np.column_stack([*(model.get_centers(values) or ()), radii])


def _add_outlines(
    hull_input: HullInput, located: ClusterAssignment, options: HullOptions
) -> HullInput:
    """Return ``hull_input`` with the vertices of any lines and polygons that the hulls cover."""
    kind, geometries = options.kind, hull_input.points.geometries
    uses_centroids = not kind.covers_members or (
        kind.shows_circles and hull_input.circles is not None
    )
    if geometries is None or uses_centroids or len(hull_input.names) == 0:
        return hull_input
    is_coverage = kind.is_tiling and is_polygon_coverage(located.dataset.spatial_metric)
    if (
        options.pad is not None
        and (kind.dissolves_members or is_coverage)
        and geometries.paths.kinds.min() >= SHELL
    ):
        raise InputError(
            f"{options.pad.argument} has no effect on unions of polygons. Omit pad, or use buffer."
        )
    is_dense = not (kind.is_convex and options.overlap)
    return hull_input._replace(
        get_outlines=cache(partial(trace_members, hull_input, geometries, is_dense)),
        is_coverage=is_coverage,
    )


def _resolve_pad(surface: Surface, points: Points, pad: Length | None) -> float:
    """Return ``pad``, or its default, in the unit of ``surface``."""
    if pad is None:
        return get_default_pad(surface, points)
    distance = surface.convert_length(pad)
    if distance > surface.max_pad:
        max_kilometers = surface.max_pad * (surface.unit.meters or 1) / 1000
        raise InputError(
            f"{pad.argument} is too large for the ellipsoid. Use at most {max_kilometers:g} km."
        )
    return distance


def _build_hulls(hull_input: HullInput, options: HullOptions) -> Hulls:
    """Build the hulls of ``options.kind``, and apply ``overlap`` and ``clip``."""
    kind, region = options.kind, hull_input.region
    if len(hull_input.names) == 0:
        columns = {name: np.empty(0) for name in (*kind.length_columns, *kind.angle_columns)}
        return Hulls(np.empty(0, object), np.empty(0), np.empty(0, np.bool_), columns)
    hulls = kind.build(hull_input)
    polygons = hulls.polygons
    is_changed = np.zeros(len(polygons), np.bool_)
    if not (options.overlap or kind.is_tiling):
        polygons, is_changed = remove_overlaps(hull_input, polygons)
    is_covering = kind.is_tiling or (kind.dissolves_members and options.overlap)
    if hull_input.get_outlines is not None and not is_covering:
        is_changed |= cover_geometries(hull_input, polygons, is_disjoint=not options.overlap)
        if options.overlap and "holes" in kind.options and not options.holes:
            polygons[is_changed] = fill_holes(polygons[is_changed])
    if region is not None and not kind.is_tiling:
        # remove_overlaps buffers polygons by one rounding margin.
        min_widths = np.fmax(2 * get_rounding_margins(polygons), hull_input.min_map_width)
        polygons, is_clipped = clip_polygons(polygons, region, min_widths)
        is_changed |= is_clipped
    if kind.covers_members and hull_input.get_outlines is None:
        is_overlaid = is_changed | kind.is_tiling
        is_changed |= cover_members(
            hull_input,
            polygons,
            is_overlaid,
            is_disjoint=not options.overlap,
            is_tiling=kind.is_tiling,
        )
    hulls.areas[is_changed] = hull_input.surface.measure_areas(polygons[is_changed])
    return hulls._replace(polygons=polygons)


def _find_empty_hulls(
    hull_input: HullInput, kind: HullKind, hulls: Hulls, row_counts: IntArray
) -> BoolArray:
    """Return the mask of the hulls that are empty, or of which only the margin is in ``clip``."""
    is_empty = shapely.is_empty(hulls.polygons)
    if not kind.is_tiling:
        has_no_rows = row_counts == 0
        max_margin_width = hull_input.surface.compute_max_margin_width(hull_input.pad)
        is_empty[has_no_rows] |= measure_widths(hulls.polygons[has_no_rows]) < max_margin_width
    return is_empty


def _convert_length_columns(hulls: Hulls, kind: HullKind, unit: Unit) -> Columns:
    """Return the kind's columns, with lengths in metres if ``unit`` has a known length."""
    columns: Columns = {}
    for name, values in hulls.columns.items():
        if unit.meters and name in kind.length_columns:
            columns[f"{name}_m"] = values * unit.meters
        else:
            columns[name] = values
    return columns


def _report_params(hull_input: HullInput, options: HullOptions) -> dict[str, Any]:
    """Return the resolved options, as the layer's ``params`` reports them."""
    common_params = {
        "kind": options.kind.name,
        "pad": hull_input.pad,
        "buffer": hull_input.buffer,
        "clip": hull_input.region is not None,
        "overlap": options.overlap,
    }
    return common_params | {name: getattr(hull_input, name) for name in options.kind.options}
