"""Labels for the rows of another layer, by the rule of the fitted model."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import IntArray
from geogroup.crs.definitions import get_horizontal_crs
from geogroup.crs.geometries import find_interior_points
from geogroup.crs.points import Points
from geogroup.distance.dataset import Dataset, IndexedRows
from geogroup.distance.geometries import GeometrySearch
from geogroup.distance.metric import JOIN_TERRITORIES_HINT
from geogroup.distance.spatial import reproject_points
from geogroup.errors import InputError, emit_warning, format_count
from geogroup.inputs.columns import check_fitted_column, to_nullable
from geogroup.inputs.geometry import extract_locations, has_only_points
from geogroup.inputs.labels import Classes, parse_classes
from geogroup.inputs.rows import RowSelection
from geogroup.models.assignment import ClusterAssignment
from geogroup.models.base import LabeledRows, Model

_UNLABELED = -2


def predict_labels(assignment: ClusterAssignment, frame: gpd.GeoDataFrame) -> pd.Series:
    """Return a label for each row of another layer."""
    dataset, model = assignment.dataset, assignment.model
    dataset.metric.check_queries_supported()
    if dataset.rows.timeline is not None:
        raise InputError(
            "predict() is not supported after time=: new rows would change which are neighbours in "
            f"time. {JOIN_TERRITORIES_HINT}"
        )
    dataset = dataset.to_spatial() if model.is_contiguous else dataset
    dataset, frame = _select_geometry_rule(dataset, model, frame)
    rows, search = dataset.metric.index_queries(frame, _parse_per(dataset.rows, frame))

    # A value can equal the fitted one and have another type, as 1.0 and 1 do.
    fitted_values, query_values = dataset.rows.list_per_values(), rows.list_per_values()
    subsets = {
        fitted_values[subset.per_code]: subset
        for subset in IndexedRows.from_dataset(dataset).split_by_per()
    }
    codes = np.full(search.row_count, _UNLABELED)
    for queries in IndexedRows(replace(dataset, rows=rows), search).split_by_per():
        if (subset := subsets.get(query_values[queries.per_code])) is not None:
            fitted = _select_labeled_rows(assignment, subset)
            codes[queries.members] = model.predict_codes(fitted, queries.search)

    if unlabeled_count := int(np.count_nonzero(codes == _UNLABELED)):
        cause = (
            "no row was clustered" if rows.per is None else "their value of per was not clustered"
        )
        emit_warning(f"{format_count(unlabeled_count, 'row')} cannot be labelled, since {cause}.")
    return _to_labels(assignment, rows.expand_to_all_rows(codes, _UNLABELED), frame.index.copy())


def find_nearest_codes(previous: ClusterAssignment, dataset: Dataset) -> IntArray:
    """Return the cluster of ``previous`` that each row of ``dataset`` is in, or the nearest."""
    points = reproject_points(previous.points, dataset.points.crs, ("warm_start", "the layer"))
    rows = np.flatnonzero((previous.codes >= 0) & ~np.isnan(points.x))
    if len(rows) == 0:
        raise InputError(
            "warm_start has no clustered row with a location in this layer's CRS. Omit it."
        )
    fitted, queries = (
        replace(dataset.spatial_metric, points=points).select_rows(rows),
        dataset.spatial_metric,
    )
    if (geometries := queries.points.geometries) is not None:
        x, y, _ = extract_locations(find_interior_points(geometries.array), points.crs)
        queries = replace(queries, points=Points.from_locations(x, y, points.crs))
    search, query_search = (
        metric.build_search() if points.geometries is None else GeometrySearch(metric)
        for metric in (fitted, queries)
    )
    if len(queries.points.x) == 0:
        return rows[:0]
    return previous.codes[rows[search.find_nearest(query_search, np.inf, 2)]]


def _select_geometry_rule(
    dataset: Dataset, model: Model, frame: gpd.GeoDataFrame
) -> tuple[Dataset, gpd.GeoDataFrame]:
    """Return the fitted rows and the queries as they are measured, if either are not points."""
    if dataset.metric is not dataset.spatial_metric:
        return dataset, frame
    has_points = has_only_points(np.asarray(frame.geometry.array))
    if model.uses_minimum_distance and not has_points:
        return dataset.to_minimum_distance(), frame
    if not model.predicts_by_containment or dataset.points.geometries is None:
        return dataset, frame
    if not has_points:  # a whole polygon would touch the rows of adjacent clusters too
        geometries = extract_locations(
            np.asarray(frame.geometry.array), get_horizontal_crs(frame.crs)
        )[2]
        assert geometries is not None
        frame = frame.set_geometry(find_interior_points(geometries.array), crs=frame.crs)
    return dataset.to_minimum_distance(), frame


def _parse_per(fitted_rows: RowSelection, frame: gpd.GeoDataFrame) -> Classes | None:
    if fitted_rows.per is None:
        return None
    if (column := fitted_rows.per.names.name) is None:
        raise InputError(
            "predict() cannot find the other rows' values of per, which was an array. "
            "Make it a column of both layers, and cluster with its name."
        )
    check_fitted_column(frame, "per", column)
    return parse_classes(frame, "per", column)


def _select_labeled_rows(assignment: ClusterAssignment, subset: IndexedRows) -> LabeledRows:
    members = subset.members
    row_values = {name: values[members] for name, values in assignment.row_values.items()}
    return LabeledRows(subset, assignment.codes[members], row_values, assignment.cluster_values)


def _to_labels(assignment: ClusterAssignment, codes: IntArray, index: pd.Index) -> pd.Series:
    is_unlabeled = codes == _UNLABELED
    if assignment.user_labels is None:
        return pd.Series(pd.arrays.IntegerArray(codes, is_unlabeled), index, name="cluster")
    labels = assignment.rows.select_valid(assignment.user_labels)
    labels = to_nullable(labels) if is_unlabeled.any() else labels
    # A fitted row for each cluster, then none for _UNLABELED, then one for noise.
    example_rows = np.full(len(assignment.names) + 2, -1)
    example_rows[assignment.codes] = np.arange(len(assignment.codes))
    values = labels.array.take(example_rows[codes], allow_fill=True)
    return pd.Series(values, index, name=labels.name)
