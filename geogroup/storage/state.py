"""The pickled state of a result: plain values, arrays and frames, under a format version.

The keys here, and those of ``Model.to_state`` and ``Metric.to_state``, are a stored format. To
change one, increase ``FORMAT_VERSION`` and add a step to ``migration.py``.
"""

from typing import Any

import numpy as np

from geogroup.crs.definitions import get_horizontal_crs
from geogroup.crs.points import Points
from geogroup.distance.dataset import Dataset
from geogroup.distance.metric import METRIC_TYPES
from geogroup.distance.spatial import select_spatial_metric
from geogroup.errors import InputError
from geogroup.inputs.geometry import extract_locations, has_only_points
from geogroup.inputs.labels import Classes
from geogroup.inputs.rows import RowSelection
from geogroup.inputs.times import Timeline
from geogroup.models.assignment import ClusterAssignment
from geogroup.models.base import MODEL_TYPES

FORMAT_VERSION = 2


def to_state(assignment: ClusterAssignment) -> dict[str, Any]:
    """Return a dict that names no class of this package."""
    rows, points, metric = assignment.rows, assignment.points, assignment.metric
    return {
        "format": FORMAT_VERSION,
        "frame": rows.frame,
        "valid_mask": rows.valid_mask,
        "weights": rows.weights,
        "weights_name": rows.weights_name,
        "per": None if rows.per is None else tuple(rows.per),
        "timeline": None if rows.timeline is None else tuple(rows.timeline),
        "points": (points.x, points.y, points.bounds, points.has_missing),
        "planar": assignment.dataset.spatial_metric.is_flat,
        "metric": (metric.name, metric.to_state()),
        "model": (assignment.model.name, assignment.model.to_state()),
        "codes": assignment.codes,
        "names": assignment.names,
        "row_values": assignment.row_values,
        "cluster_values": assignment.cluster_values,
        "user_labels": assignment.user_labels,
    }


def from_state(state: dict[str, Any]) -> ClusterAssignment:
    """Return the result whose ``to_state`` gave ``state``."""
    if state["format"] > FORMAT_VERSION:
        raise InputError(
            f"The pickle has format {state['format']}, and this version of geogroup reads up to "
            f"{FORMAT_VERSION}. Upgrade geogroup."
        )
    model_name, model_state = state["model"]
    if model_name not in MODEL_TYPES or state["metric"][0] not in METRIC_TYPES:
        raise InputError(
            f"The pickle has the method {model_name!r} with the metric {state['metric'][0]!r}, "
            "and this version of geogroup does not have both. Upgrade geogroup."
        )
    return ClusterAssignment(
        dataset=restore_dataset(state),
        model=MODEL_TYPES[model_name].from_state(model_state),
        codes=state["codes"],
        names=state["names"],
        row_values=state["row_values"],
        cluster_values=state["cluster_values"],
        user_labels=state["user_labels"],
    )


def restore_dataset(state: dict[str, Any]) -> Dataset:
    """Return the rows and the metric in ``state``."""
    frame, per, timeline = state["frame"], state["per"], state["timeline"]
    rows = RowSelection(
        frame=frame,
        valid_mask=state["valid_mask"],
        weights=state["weights"],
        weights_name=state["weights_name"],
        per=None if per is None else Classes(*per),
        timeline=None if timeline is None else Timeline(*timeline),
    )
    x, y, bounds, has_missing = state["points"]
    crs, array = get_horizontal_crs(frame.crs), np.asarray(frame.geometry.array)
    geometries = None if has_only_points(array) else extract_locations(array, crs)[2]
    if geometries is not None and rows.valid_mask is not None:
        geometries = geometries.select_rows(rows.valid_mask)
    points = Points(x, y, bounds, crs, has_missing, geometries)
    spatial_metric = select_spatial_metric(points, state["planar"])
    metric_name, metric_state = state["metric"]
    metric = METRIC_TYPES[metric_name].from_state(metric_state, spatial_metric)
    return Dataset(rows, spatial_metric, metric)
