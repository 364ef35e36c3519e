"""The isopleth layer: the smallest areas that hold fractions of a kernel density."""

import math
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import list_group_members
from geogroup.algorithms.arrays.quantiles import compute_quantiles, to_repeat_counts
from geogroup.algorithms.arrays.types import FloatArray, ObjectArray
from geogroup.algorithms.density.geodesic_density import estimate_geodesic_density
from geogroup.algorithms.density.kernel_density import (
    estimate_planar_density,
    find_levels,
    select_detail,
)
from geogroup.algorithms.geometry.contours import trace_contours
from geogroup.algorithms.runtime.blas import limit_blas_threads
from geogroup.crs.definitions import order_bounds
from geogroup.crs.points import Points
from geogroup.crs.polygons import assemble_polygons, collect_polygons
from geogroup.distance.dataset import Dataset
from geogroup.distance.spatial import SpatialMetric
from geogroup.errors import InputError
from geogroup.inputs.boundary import Boundary
from geogroup.inputs.columns import get_argument_name
from geogroup.inputs.lengths import Length
from geogroup.layers.clip_region import build_clip_region
from geogroup.layers.clipping import clip_polygons, warn_about_clipped_rows
from geogroup.layers.columns import Columns, build_layer, convert_areas, prepend_per_column
from geogroup.layers.metadata import LayerInfo
from geogroup.layers.point_location import find_points_within, sum_weights_within
from geogroup.models.subsets import name_per_value_in_errors
from geogroup.progress import track_progress

# In planet radii. The kernel's cutoff must be less than a quarter of the circumference.
_MAX_BANDWIDTH = 0.25
# An outlier is this many times as far from the median location as this fraction of the rows.
_OUTLIER_RATIO = 3
_BULK_FRACTION = 0.95


@limit_blas_threads()  # their number would also affect rounding
def build_isopleth_layer(
    dataset: Dataset, length: Length | None, isopleths: FloatArray, boundary: Boundary | None
) -> gpd.GeoDataFrame:
    """Return a polygon for each value of ``per`` and each of the sorted ``isopleths``."""
    rows, metric = dataset.rows, dataset.spatial_metric
    bandwidth = None if length is None else metric.convert_length(length)
    region = None
    if boundary is not None:
        region = build_clip_region(boundary, metric.points, metric.surface.georeference)
        is_inside = find_points_within(region, metric.points.x, metric.points.y)
        warn_about_clipped_rows(int((~is_inside).sum()), len(rows.frame))
    groups: list[Any] = [slice(None)]
    if (per_codes := rows.get_per_codes()) is not None:
        groups = list_group_members(per_codes, len(rows.list_per_values()))
    bandwidths, polygons, records = {}, [], []
    for per_code, members in enumerate(track_progress(groups)):
        points = metric.points.select_points(members)
        weights = None if rows.weights is None else rows.weights[members]
        if len(points.x) == 0 or (weights is not None and not weights.any()):
            continue
        with name_per_value_in_errors(rows, per_code):
            bandwidths[per_code] = bandwidth or _select_bandwidth(metric, points, weights)
            subset_polygons, densities = _build_isopleths(
                metric, points, weights, bandwidths[per_code], isopleths
            )
        if region is not None:
            subset_polygons, _ = clip_polygons(subset_polygons, region)
        totals = sum_weights_within(subset_polygons, points.x, points.y, weights)
        polygons.append(subset_polygons)
        records.append([np.full(len(isopleths), per_code), isopleths, densities, *totals])

    geometries = np.concatenate([np.empty(0, object), *polygons])
    is_kept = ~shapely.is_empty(geometries)
    geometries = geometries[is_kept]
    codes, fractions, densities, counts, total_weights = np.hstack([np.empty((5, 0)), *records])[
        :, is_kept
    ]
    area_scale, area_name = convert_areas(np.ones(1), rows.frame.crs)
    columns: Columns = {
        "isopleth": fractions,
        f"min_density{area_name.removeprefix('area')}": densities / area_scale,
        "count": counts.astype(np.int64),
        area_name: metric.surface.measure_areas(geometries) * area_scale,
    }
    if rows.weights is not None:
        columns["weight"] = total_weights
    if rows.per is not None:
        columns = prepend_per_column(rows.per.names.take(codes.astype(np.int64)), columns)
    params = _report_params(dataset, bandwidth, bandwidths)
    params |= {"isopleths": isopleths.tolist(), "clip": region is not None}
    info = LayerInfo("Polygon", style_column="isopleth", style="isopleth")
    return build_layer(rows, columns, [], geometries, params, info)


def _select_bandwidth(metric: SpatialMetric, points: Points, weights: FloatArray | None) -> float:
    """Return the normal reference bandwidth, for the rows that are not outliers."""
    coords = np.array(metric.surface.to_coords(points.x, points.y))
    counts = None if weights is None else to_repeat_counts(weights)
    medians = np.array([compute_quantiles(axis, [0.5], counts, True) for axis in coords])
    offsets = coords - medians
    squared_distances = (offsets**2).sum(axis=0)
    (bulk_limit,) = compute_quantiles(squared_distances, [_BULK_FRACTION], counts)
    if bulk_limit > 0:
        is_inlier = squared_distances <= _OUTLIER_RATIO**2 * bulk_limit
        offsets, squared_distances = offsets[:, is_inlier], squared_distances[is_inlier]
        counts = None if counts is None else counts[is_inlier]
    mean_offsets = np.average(offsets, axis=1, weights=counts)
    variance = (np.average(squared_distances, weights=counts) - mean_offsets @ mean_offsets) / 2
    if not variance > 0:
        raise InputError(
            "All rows are at one location, so no bandwidth can be selected. Pass one, such as "
            '"300 m".'
        )
    row_count = len(points.x) if counts is None else counts.sum() ** 2 / (counts**2).sum()
    bandwidth = float(f"{math.sqrt(variance) * row_count ** (-1 / 6):.3g}")
    return min(bandwidth, _get_max_bandwidth(metric))


def _get_max_bandwidth(metric: SpatialMetric) -> float:
    georeference = metric.surface.georeference
    if georeference is None or metric.unit.meters is None:
        return math.inf
    return float(f"{_MAX_BANDWIDTH * georeference.ellipsoid.minor / metric.unit.meters:.2g}")


def _build_isopleths(
    metric: SpatialMetric,
    points: Points,
    weights: FloatArray | None,
    bandwidth: float,
    isopleths: FloatArray,
) -> tuple[ObjectArray, FloatArray]:
    """Return the polygons in the layer's CRS, and the density on their boundaries.

    The density is per square metre or, if the unit is unknown, per square layer unit.
    """
    georeference, is_global = metric.surface.georeference, False
    if bandwidth > (max_bandwidth := _get_max_bandwidth(metric)):
        raise InputError(
            f"bandwidth is too large for the planet. Use at most {max_bandwidth:,.0f} "
            f"({metric.unit.name})."
        )
    detail = select_detail(isopleths[0])
    if metric.is_flat or georeference is None:
        raster = estimate_planar_density(points.x, points.y, weights, bandwidth, detail)
    else:
        west = -180.0 if georeference.min_longitude is None else georeference.min_longitude
        lon, lat = georeference.to_lonlat(points.x, points.y)
        raster, is_global = estimate_geodesic_density(
            lon, lat, weights, bandwidth, detail, georeference.ellipsoid, west
        )
    levels, integral = find_levels(raster, isopleths)
    polygons = np.empty(len(levels), object)
    for index, rings in enumerate(trace_contours(raster.tiles, levels)):
        polygons[index] = assemble_polygons(rings, raster.origin, raster.spacing)
    if is_global:
        polygons = collect_polygons(
            shapely.intersection(polygons, shapely.box(west, -90, west + 360, 90))
        )
    if not metric.is_flat:
        polygons[:] = [_to_layer_crs(polygon, metric, points) for polygon in polygons]
    total_weight = len(points.x) if weights is None else float(np.sort(weights).sum())
    return polygons, levels * total_weight / integral / (metric.unit.meters or 1) ** 2


def _to_layer_crs(polygon: Any, metric: SpatialMetric, points: Points) -> Any:
    """Convert a polygon from degrees of longitude and latitude, which can exceed 180."""
    georeference = metric.surface.georeference
    assert georeference is not None
    crs = georeference.geodetic_crs
    axes = list(order_bounds((0, 1, 0, 1), crs)[:2])
    polygon = shapely.transform(polygon, lambda xy: xy[:, axes] / georeference.degrees_per_angle)
    return build_clip_region(Boundary(shapely.get_parts(polygon), crs), points, georeference)


def _report_params(
    dataset: Dataset, bandwidth: float | None, bandwidths: dict[int, float]
) -> dict[str, Any]:
    rows, metric = dataset.rows, dataset.spatial_metric
    params: dict[str, Any] = {
        "method": "estimate_density",
        "bandwidth": bandwidth or bandwidths.get(0),
    }
    if bandwidth is None:
        params["automatic"] = {"bandwidth": "the normal reference rule"}
    if rows.per is not None:
        params["per"] = get_argument_name(rows.per.names)
        if bandwidth is None:
            params["bandwidth"] = {
                str(rows.per.names[code]): value for code, value in bandwidths.items()
            }
    return params | {
        "weights": rows.weights_name,
        "unit": metric.unit.name,
        "planar": metric.is_flat,
    }
