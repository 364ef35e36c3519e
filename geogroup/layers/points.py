"""The labelled input layer, the layer of cluster centres, and the summary table."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.groups import average_by_group
from geogroup.algorithms.arrays.types import Coords, ObjectArray
from geogroup.inputs.aggregations import Aggregation
from geogroup.inputs.columns import normalize_dtype
from geogroup.inputs.frames import copy_frame
from geogroup.layers.aggregation import aggregate_columns
from geogroup.layers.columns import (
    Columns,
    add_columns,
    build_layer,
    compute_time_ranges,
    compute_totals,
    find_unused_name,
    prepend_labels,
    prepend_per_values,
)
from geogroup.layers.metadata import LayerInfo, attach_metadata
from geogroup.models.assignment import ClusterAssignment


def build_points_layer(assignment: ClusterAssignment) -> gpd.GeoDataFrame:
    """Return the input layer with the labels and the method-specific columns."""
    rows = assignment.rows
    layer = copy_frame(rows.frame)
    columns: Columns = {
        name: rows.expand_to_all_rows(assignment.row_values[name], np.nan if dtype is float else 0)
        for name, dtype in assignment.model.row_columns.items()
    }
    if not _is_existing_column(assignment.user_labels, layer):
        columns = {assignment.names.name: assignment.build_labels().array, **columns}
    layer = add_columns(layer, columns)
    attach_metadata(layer, assignment.report_params(), LayerInfo("Point"))
    return layer


def build_centers_layer(
    assignment: ClusterAssignment, aggregations: list[Aggregation]
) -> gpd.GeoDataFrame:
    """Return each cluster's centre. Its geometry is None if none of its rows has a location."""
    rows, codes = assignment.rows, assignment.codes
    cluster_count = len(assignment.names)
    counts, weights = compute_totals(rows, codes, cluster_count)
    time_ranges = compute_time_ranges(rows, codes, cluster_count)
    columns = counts | weights | time_ranges | assignment.get_cluster_columns()
    return build_layer(
        rows,
        prepend_labels(assignment, columns),
        aggregate_columns(rows, codes, cluster_count, aggregations),
        _compute_centers(assignment),
        assignment.report_params(),
        LayerInfo("Point"),
    )


def build_summary_table(
    assignment: ClusterAssignment, columns: Columns, aggregations: list[Aggregation]
) -> pd.DataFrame:
    """Return a DataFrame indexed by label: ``columns``, then weights, times and aggregates."""
    rows, codes = assignment.rows, assignment.codes
    cluster_count = len(assignment.names)
    _, weights = compute_totals(rows, codes, cluster_count)
    time_ranges = compute_time_ranges(rows, codes, cluster_count)
    columns = columns | weights | time_ranges | assignment.get_cluster_columns()
    columns = prepend_per_values(assignment, columns)
    for name, values in aggregate_columns(rows, codes, cluster_count, aggregations):
        # The mean or mode of a clustered column is already present, and is replaced.
        if not name.endswith(("_mean", "_mode")):
            name = find_unused_name(name, columns)
        columns[name] = values
    return pd.DataFrame(columns, assignment.names.copy())


def _compute_centers(assignment: ClusterAssignment) -> ObjectArray:
    """Return the model's fitted centres, or else the weighted means."""
    if len(assignment.names) == 0:
        return np.empty(0, object)
    if (fitted_centers := assignment.model.get_centers(assignment.cluster_values)) is not None:
        x, y = fitted_centers
        centers = shapely.points(x, y)
        centers[np.isnan(x)] = None
        return centers
    located, is_located = assignment.select_located()
    coords = assignment.surface.to_coords(located.points.x, located.points.y)
    means = average_by_group(located.codes, len(located.names), coords, located.rows.weights)
    centers = np.full(len(is_located), None)
    positions: Coords = assignment.surface.from_coords(means)
    if (heights := assignment.metric.get_heights()) is not None:
        positions += average_by_group(
            located.codes,
            len(centers),
            (heights.to_z(located.rows.frame.crs),),
            located.rows.weights,
        )
    centers[is_located] = shapely.points(*positions)
    return centers


def _is_existing_column(labels: pd.Series | None, layer: gpd.GeoDataFrame) -> bool:
    """Return whether ``layer`` has a column with the name and the values of ``labels``."""
    return (
        labels is not None
        and isinstance(layer.get(labels.name), pd.Series)
        and labels.equals(normalize_dtype(layer[labels.name]))
    )
