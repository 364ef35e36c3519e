"""The valid rows of a layer: those that have every value that a call requires."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.crs.definitions import get_horizontal_crs, get_unit, order_bounds
from geogroup.crs.points import Points
from geogroup.errors import emit_warning, format_count, format_value
from geogroup.inputs.columns import PerRow, parse_weights
from geogroup.inputs.crs_checks import warn_if_crs_is_implausible
from geogroup.inputs.features import FeatureMatrix
from geogroup.inputs.geocodes import warn_about_failed_geocodes
from geogroup.inputs.geometry import check_lonlat, extract_locations, raise_points_required
from geogroup.inputs.heights import Heights
from geogroup.inputs.labels import Classes
from geogroup.inputs.times import Timeline

_MAX_LISTED_COLUMNS = 5


@dataclass(frozen=True)
class RowSelection:
    """Which rows of a frame are valid, and their values other than geometry and features.

    ``weights`` and ``counts`` have a value for each valid row, and ``per`` and ``timeline`` for
    each row of the frame.
    """

    frame: gpd.GeoDataFrame
    valid_mask: BoolArray | None = None  # None if all rows are valid
    weights: FloatArray | None = None
    weights_name: str | None = None
    per: Classes | None = None  # each of its values is clustered separately
    timeline: Timeline | None = None
    counts: FloatArray | None = None  # if each row represents several rows of a larger layer

    @property
    def effective_weights(self) -> FloatArray | None:
        """The weights, or None if all rows count equally, as they do if all weights are 0."""
        return self.weights if self.weights is not None and self.weights.any() else None

    def get_per_codes(self) -> IntArray | None:
        """Return each valid row's index in ``per.names``, or None without ``per``."""
        return None if self.per is None else self.select_valid(self.per.codes)

    def list_per_values(self) -> list[Any]:
        """Return the values of ``per`` by their code. Without ``per``, code 0 has None."""
        return [None] if self.per is None else list(self.per.names)

    def select_valid[Column: Any](self, values: Column) -> Column:
        """Reduce a value for each row of the frame to a value for each valid row."""
        return values if self.valid_mask is None else values[self.valid_mask]

    def expand_to_all_rows(self, values: Any, fill_value: object) -> Any:
        """Return a new array over all rows of the frame, with ``fill_value`` in excluded rows."""
        if self.valid_mask is None:
            return values.copy()
        expanded = np.full(len(self.frame), fill_value, values.dtype)
        expanded[self.valid_mask] = values
        return expanded

    def filter_rows(self, mask: BoolArray) -> RowSelection:
        """Exclude the valid rows for which ``mask`` is false."""
        weights = None if self.weights is None else self.weights[mask]
        return replace(self, valid_mask=self.expand_to_all_rows(mask, False), weights=weights)


class PointLayer(NamedTuple):
    """The valid rows of a layer, and their locations."""

    rows: RowSelection
    points: Points


class RowRequirements(NamedTuple):
    """The parsed values that a row must have to be valid, besides any weight."""

    features: FeatureMatrix | None = None
    is_unlabeled: BoolArray | None = None
    per: Classes | None = None
    timeline: Timeline | None = None
    requires_point: bool = False  # even if the features alone are measured
    lacks_time: BoolArray | None = None  # for times that have no ``timeline``
    heights: Heights | None = None
    accepts_geometries: bool = False  # lines, polygons and multi-part rows


_DEFAULT_REQUIREMENTS = RowRequirements()


def parse_layer(
    frame: gpd.GeoDataFrame,
    weights: PerRow | None = None,
    requirements: RowRequirements = _DEFAULT_REQUIREMENTS,
) -> PointLayer:
    """Return ``select_valid_rows``, and warn about excluded rows and implausible coordinates."""
    layer, missing_fields = select_valid_rows(frame, weights, requirements)
    points = layer.points
    warn_about_excluded_rows(len(frame) - len(points.x), len(frame), missing_fields)
    warn_if_crs_is_implausible(points.x, points.y, points.bounds, points.crs)
    warn_about_failed_geocodes(points.x, points.y, points.bounds, points.crs)
    return layer


def select_valid_rows(
    frame: gpd.GeoDataFrame,
    weights: PerRow | None = None,
    requirements: RowRequirements = _DEFAULT_REQUIREMENTS,
) -> tuple[PointLayer, list[str]]:
    """Return the valid rows, and a description of each field that the other rows lack."""
    crs = get_horizontal_crs(frame.crs)
    row_weights, weights_name = (None, None) if weights is None else parse_weights(frame, weights)
    array = np.asarray(frame.geometry.array)
    x, y, geometries = extract_locations(array, crs)
    if geometries is not None and not requirements.accepts_geometries:
        raise_points_required(array)
    features, is_unlabeled, per, timeline, requires_point, lacks_time, heights, _ = requirements
    requires_point = requires_point or features is None or features.location_weight > 0

    missing_masks = {}
    if requires_point:
        missing_masks["a valid geometry" if geometries else "a valid point"] = np.isnan(x)
    if heights is not None:
        missing_masks["a value of z"] = np.isnan(heights.values)
    if features is not None:
        missing_masks[_describe_missing_values(features)] = np.isnan(features.values).any(axis=1)
    if row_weights is not None:
        missing_masks["a weight"] = np.isnan(row_weights)
    if is_unlabeled is not None:
        missing_masks["a label"] = is_unlabeled
    if per is not None:
        missing_masks["a value of per"] = per.codes < 0
    if timeline is not None:
        lacks_time = timeline.is_missing
    if lacks_time is not None:
        missing_masks["a time"] = lacks_time
    missing_masks = {name: mask for name, mask in missing_masks.items() if mask.any()}

    rows = RowSelection(frame, None, row_weights, weights_name, per, timeline)
    if missing_masks:
        valid_mask = ~np.logical_or.reduce(list(missing_masks.values()))
        rows, x, y = rows.filter_rows(valid_mask), x[valid_mask], y[valid_mask]
        geometries = geometries and geometries.select_rows(valid_mask)
    points = Points.from_locations(x, y, crs, geometries)
    if degrees_per_unit := get_unit(crs).degrees:
        check_lonlat(order_bounds(points.bounds, crs), degrees_per_unit)
    return PointLayer(rows, points), list(missing_masks)


def find_complete_rows(features: FeatureMatrix) -> BoolArray:
    """Return the mask of the rows that have every feature, and warn about the other rows."""
    is_complete = np.isfinite(features.values).all(axis=1)
    excluded_count = int((~is_complete).sum())
    warn_about_excluded_rows(excluded_count, len(is_complete), [_describe_missing_values(features)])
    return np.asarray(is_complete)


def warn_about_excluded_rows(
    excluded_count: int, row_count: int, missing_fields: list[str]
) -> None:
    """Warn if any rows are excluded."""
    if excluded_count == 0:
        return
    reason = (
        "is excluded, because it lacks"
        if excluded_count == 1
        else "are excluded, because they lack"
    )
    emit_warning(
        f"{format_count(excluded_count, 'row')} of {row_count:,} {reason} "
        f"{' or '.join(missing_fields)}."
    )


def _describe_missing_values(features: FeatureMatrix) -> str:
    positions = np.flatnonzero(np.isnan(features.values).any(axis=0))
    names = [format_value(features.names[position]) for position in positions[:_MAX_LISTED_COLUMNS]]
    if len(positions) > _MAX_LISTED_COLUMNS:
        names.append("...")
    return f"a value in {', '.join(names)}"
