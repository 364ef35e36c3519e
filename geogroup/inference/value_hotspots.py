"""Gi* hot spots of a column, in which the layer's own points, lines or polygons are the units."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, ObjectArray
from geogroup.algorithms.statistics.gi_star import assess_values
from geogroup.distance.spatial import select_spatial_metric
from geogroup.errors import InputError, format_value
from geogroup.inference.hotspots import HotspotOptions, build_test_columns
from geogroup.inference.neighborhoods import connect_touching, connect_within, select_distance_band
from geogroup.inputs.columns import (
    NO_DATA_THRESHOLD,
    PerRow,
    get_argument_name,
    parse_per_row,
    to_float_array,
)
from geogroup.inputs.frames import copy_frame
from geogroup.inputs.rows import RowRequirements, parse_layer, warn_about_excluded_rows
from geogroup.layers.columns import add_columns
from geogroup.layers.metadata import LayerInfo, attach_metadata

_GEOMETRY_TYPES = ("Point", "LineString", "Polygon")  # by dimension


def build_value_hotspots(
    frame: gpd.GeoDataFrame, values: PerRow, options: HotspotOptions
) -> gpd.GeoDataFrame:
    """Return the layer with the columns of the test, which are missing in excluded rows."""
    column = parse_per_row(frame, "values", values)
    argument = f"values={format_value(values)}"
    numbers = to_float_array(column, argument)
    geometries = np.asarray(frame.geometry.array)
    is_valid = _find_valid_rows(geometries, numbers)
    geometries, numbers = geometries[is_valid], numbers[is_valid]
    if len(numbers) == 0 or np.ptp(numbers) <= 64 * np.spacing(np.abs(numbers).max()):
        raise InputError(
            f"{argument} is constant or missing in all rows, so it has no hot spots. Use a column "
            "that varies, or omit values to test the density of the points."
        )
    dimension = int(shapely.get_dimensions(geometries).max())
    params = options.report_params() | {"values": get_argument_name(column), "distance_band": None}
    if options.distance_band is None and dimension > 0:
        sum_neighbors = connect_touching(geometries)
        description = "No two geometries touch"
    else:
        units = gpd.GeoDataFrame(geometry=geometries, crs=frame.crs)
        _, points = parse_layer(units, None, RowRequirements(accepts_geometries=True))
        metric = select_spatial_metric(points, None)
        if options.distance_band is None:
            band = select_distance_band(metric)
            params["automatic"] = {
                "distance_band": "the median distance to the 8th nearest location"
            }
        else:
            band = metric.convert_length(options.distance_band)
        params |= {"distance_band": band, "unit": metric.unit.name, "planar": metric.is_flat}
        sum_neighbors = connect_within(metric, band)
        description = "No two rows are within distance_band"
    sizes = sum_neighbors(np.ones(len(numbers)))
    if sizes.max() == 1:
        raise InputError(f"{description}, so no row has a neighbour. Pass a larger distance_band.")
    if sizes.min() == len(numbers):
        raise InputError(
            "Every row is a neighbour of all others, so no neighbourhood differs from the layer. "
            "Pass a smaller distance_band."
        )
    test = assess_values(numbers, sum_neighbors)
    columns = build_test_columns(numbers, sum_neighbors, test, options.alpha)
    rows = np.where(is_valid, is_valid.cumsum() - 1, -1)
    layer = add_columns(
        copy_frame(frame),
        {
            name: pd.Series(values).array.take(rows, allow_fill=True)
            for name, values in columns.items()
        },
    )
    info = LayerInfo(_GEOMETRY_TYPES[dimension], style_column="spot_type", style="spot_type")
    attach_metadata(layer, params, info)
    return layer


def _find_valid_rows(geometries: ObjectArray, values: FloatArray) -> BoolArray:
    """Return the rows that have a geometry and a value, and warn about the others."""
    has_fields = {
        "a geometry": (np.abs(shapely.bounds(geometries)) < NO_DATA_THRESHOLD).all(axis=1),
        "a value": np.abs(values) < NO_DATA_THRESHOLD,
    }
    is_valid = np.logical_and(*has_fields.values())
    missing_fields = [name for name, has_field in has_fields.items() if not has_field.all()]
    warn_about_excluded_rows(int((~is_valid).sum()), len(values), missing_fields)
    return np.asarray(is_valid)
