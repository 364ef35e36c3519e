"""The public function that selects rows with a minimum spacing."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.api.indexing import MethodRequirements, SharedOptions, build_indexed_rows
from geogroup.errors import InputError, format_value
from geogroup.inputs.columns import PerRow, is_text, parse_per_row
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.lengths import LengthLike, parse_length
from geogroup.progress import with_call_options


@with_call_options
def thin_features(
    layer: Layer,
    distance: LengthLike,
    *,
    priority: PerRow | None = None,
    per: PerRow | None = None,
    z: PerRow | bool | None = None,
    z_unit: str | None = None,
    planar: bool | None = None,
) -> gpd.GeoDataFrame:
    """Return a subset of the rows, no two of which are within a distance of each other.

    Every other row is within that distance of a returned row. Lines and polygons are measured by
    the minimum distance between them. It takes about O(n log n) time and O(n) memory.

    Parameters
    ----------
    distance : length
        The distance within which only one row is kept. With 0, no kept rows intersect.
    priority : column name, array or Series, optional
        Numbers, dates or ordered categories. A row is dropped only for a kept row of at least its
        priority, and a missing priority is the lowest. Ties are broken by location.
    per : column name, array or Series, optional
        Thin the rows of each value separately.
    z, z_unit, planar
        These have the same meaning as in ``dbscan``.

    Returns
    -------
    GeoDataFrame
        The kept rows, with their index, columns and order.

    Examples
    --------
    >>> cities = geogroup.samples.load("cities")
    >>> labelled = cities.group.thin_features("1000 km", priority="population")
    >>> bool(labelled["population"].max() == cities["population"].max())
    True
    """
    frame = to_geodataframe(layer)
    length = parse_length("distance", distance, allow_zero=True)
    priorities = None if priority is None else _parse_priorities(frame, priority)
    options = SharedOptions(per=per, z=z, z_unit=z_unit, planar=planar)
    requirements = MethodRequirements(uses_minimum_distance=True, keeps_frame=False)
    indexed = build_indexed_rows(frame, options, requirements)
    radius = indexed.metric.to_chord(indexed.metric.convert_length(length))
    positions = indexed.dataset.rows.select_valid(np.arange(len(frame)))
    if priorities is not None:
        priorities = indexed.dataset.rows.select_valid(priorities)
    is_kept = np.zeros(len(frame), np.bool_)
    for subset in indexed.split_by_per():
        kept = subset.search.thin_rows(
            radius, None if priorities is None else priorities[subset.members]
        )
        is_kept[positions[subset.members][kept]] = True
    return frame.take(np.flatnonzero(is_kept))


def _parse_priorities(frame: gpd.GeoDataFrame, priority: PerRow) -> FloatArray:
    """Return numbers in the order of the priorities, with the lowest for a missing one."""
    values = parse_per_row(frame, "priority", priority)
    if isinstance(values.dtype, pd.CategoricalDtype) and not values.dtype.ordered:
        values = values.astype(object)
    message = (
        f"priority={format_value(priority)} has values without a numeric order, such as text. "
        "Convert them with pd.to_numeric or pd.to_datetime, or to an ordered category."
    )
    if not isinstance(values.dtype, pd.CategoricalDtype) and is_text(values):
        raise InputError(message)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "f":
        return np.fmax(values.to_numpy(np.float64), -np.inf)
    try:
        return np.asarray(pd.factorize(values, sort=True)[0], np.float64)
    except TypeError:
        raise InputError(message) from None
