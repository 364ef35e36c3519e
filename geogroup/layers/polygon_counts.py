"""The caller's polygons, with the counts and aggregates of the points in each."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import shapely

from geogroup.algorithms.arrays.types import FloatArray, ObjectArray
from geogroup.crs.definitions import get_horizontal_crs, get_unit, order_bounds
from geogroup.crs.georeference import Georeference, get_georeference
from geogroup.distance.spatial import reproject_points
from geogroup.errors import emit_warning, format_count
from geogroup.inputs.aggregations import Aggregation
from geogroup.inputs.boundary import parse_zones
from geogroup.inputs.frames import copy_frame
from geogroup.inputs.rows import PointLayer
from geogroup.layers.aggregation import aggregate_columns
from geogroup.layers.columns import (
    add_columns,
    compute_densities,
    compute_totals,
    find_unused_name,
    mask_columns,
)
from geogroup.layers.metadata import LayerInfo, attach_metadata
from geogroup.layers.point_location import assign_points
from geogroup.surfaces.plane import PlanarSurface


def build_polygon_counts(
    layer: PointLayer,
    zones: gpd.GeoDataFrame,
    aggregations: list[Aggregation],
    min_count: int | None,
) -> gpd.GeoDataFrame:
    """Return a copy of ``zones`` with the new columns. Edges are straight in its CRS."""
    rows, points = layer
    polygons, crs = parse_zones(zones), get_horizontal_crs(zones.crs)
    georeference = None if crs is None else get_georeference(crs)
    points = reproject_points(points, crs, ("the layer", "polygons"))
    x, y = points.x, points.y
    if georeference is not None and georeference.is_lonlat:
        x, y = _wrap_to_polygons(x, y, polygons, georeference)
    members, codes = assign_points(polygons, x, y)
    if outside_count := int((codes < 0).sum()):
        emit_warning(
            f"No polygon contains {format_count(outside_count, 'row')} of {len(rows.frame):,}. "
            "Those rows do not contribute to count, weight or agg."
        )
    aggregations = [
        item._replace(values=rows.select_valid(item.values).iloc[members]) for item in aggregations
    ]
    weights = None if rows.weights is None else rows.weights[members]
    rows = replace(rows, valid_mask=None, weights=weights)
    counts, weight_columns = compute_totals(rows, codes, len(polygons))
    areas = PlanarSurface(get_unit(crs), georeference).measure_areas(polygons)
    area_columns, weight_columns = compute_densities(rows, counts, weight_columns, areas)
    columns = counts | area_columns | weight_columns
    for name, values in aggregate_columns(rows, codes, len(polygons), aggregations):
        columns[find_unused_name(name, columns)] = values
    result = add_columns(copy_frame(zones), columns)
    if min_count is not None:
        is_suppressed = (counts["count"] > 0) & (counts["count"] < min_count)
        mask_columns(
            result, [name for name in columns if name not in ("area", "area_km2")], is_suppressed
        )
    params = {"method": "count_in_polygons", "min_count": min_count, "weights": rows.weights_name}
    attach_metadata(result, params, LayerInfo("Polygon", style_column="count"))
    return result


def _wrap_to_polygons(
    x: FloatArray, y: FloatArray, polygons: ObjectArray, georeference: Georeference
) -> tuple[FloatArray, FloatArray]:
    """Move longitudes by whole turns into the polygons' range, such as 0 to 360 degrees."""
    lon, lat = georeference.order_axes(x, y)
    west, _, east, _ = order_bounds(shapely.total_bounds(polygons), georeference.crs)
    period = 360 / georeference.degrees_per_angle
    outside = np.flatnonzero((lon < west) | (lon > east))
    if len(outside):
        lon = lon.copy()
        lon[outside] -= period * np.floor((lon[outside] - west) / period)
    return georeference.order_axes(lon, lat)
