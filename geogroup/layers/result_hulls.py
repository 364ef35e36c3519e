"""The ``hulls`` option of ``plot``, ``explore`` and ``to_geopackage``."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import IntArray
from geogroup.errors import InputError, format_count, format_value
from geogroup.inputs.options import validate_choice
from geogroup.layers.colors import get_attached_colors
from geogroup.layers.hulls.kinds import HULL_KINDS
from geogroup.layers.hulls.layer import build_hulls_layer
from geogroup.layers.hulls.options import parse_hull_options
from geogroup.layers.metadata import get_layer_info
from geogroup.models.assignment import ClusterAssignment
lazy from geogroup.distance.contiguity import is_polygon_coverage

# A plot or web map shows the hulls of at most this many clusters, the largest first.
MAX_DRAWN_HULLS = 2000

# A kind, a hull layer of the result, or None for the default kind.
type HullsOption = str | gpd.GeoDataFrame | None


def parse_hulls(assignment: ClusterAssignment, hulls: Any) -> HullsOption:
    """Validate ``hulls``. A layer is returned in the result's CRS."""
    if hulls is None:
        return None
    if isinstance(hulls, str):
        return validate_choice("hulls", hulls, list(HULL_KINDS))
    if not isinstance(hulls, gpd.GeoDataFrame):
        raise InputError(
            f"hulls={format_value(hulls)} is not a hull kind or a GeoDataFrame. Use a kind such as "
            '"concave", or a layer from this result\'s .hulls().'
        )
    crs = assignment.rows.frame.crs
    if (hulls.crs is None) != (crs is None):
        subject = "hulls" if hulls.crs is None else "the clustered layer"
        raise InputError(
            f"Only one of hulls and the clustered layer has a CRS. Set that of {subject} with "
            ".set_crs()."
        )
    if (shapely.get_dimensions(hulls.geometry.dropna().array) != 2).any():
        raise InputError("hulls has geometries that are not polygons. Use a layer from .hulls().")
    _check_counts(assignment, hulls, find_hull_codes(assignment, hulls))
    return hulls if hulls.crs == crs else hulls.to_crs(crs)


def _check_counts(assignment: ClusterAssignment, hulls: gpd.GeoDataFrame, codes: IntArray) -> None:
    """Reject the hulls of another result that has the same labels."""
    info = get_layer_info(hulls)
    is_on_dask = len(assignment.codes) == 0  # the rows are on the workers
    if info is None or info.counts is None or "count" not in hulls.columns or is_on_dask:
        return
    expected = sum_by_group(assignment.codes, len(assignment.names))[codes].astype(np.int64)
    actual = hulls["count"].to_numpy()
    is_mismatch = actual > expected if info.counts == "partial" else actual != expected
    if is_mismatch.any():
        row = is_mismatch.argmax()
        label = format_value(assignment.names.tolist()[codes[row]])
        raise InputError(
            f"hulls has count={actual[row]} for cluster {label}, which has "
            f"{format_count(expected[row], 'row')} in this result. Use a layer from this result's "
            ".hulls()."
        )


def get_label_column(assignment: ClusterAssignment, hulls: gpd.GeoDataFrame) -> Hashable:
    """Return the name of the column or index in which a hull layer has the clusters' labels."""
    columns = {str(name): name for name in (hulls.index.name, *hulls.columns)}
    label_name = assignment.names.name
    attached_name, _ = get_attached_colors(hulls)
    for candidate in (attached_name, f"{label_name}_prior", str(label_name)):
        if candidate in columns:
            return columns[candidate]
    raise InputError(
        f"hulls has no column {format_value(label_name)} with the cluster labels. Use a layer from "
        "this result's .hulls()."
    )


def find_hull_codes(assignment: ClusterAssignment, hulls: gpd.GeoDataFrame) -> IntArray:
    """Return the cluster code of each row of a hull layer."""
    column = get_label_column(assignment, hulls)
    labels = hulls[column] if column in hulls.columns else hulls.index
    codes = assignment.names.get_indexer(labels)
    if (codes < 0).any():
        unknown_label = format_value(labels.tolist()[codes.argmin()])
        raise InputError(
            f"hulls has the label {unknown_label}, which is not a cluster of this result. Use a "
            "layer from this result's .hulls()."
        )
    return codes


def build_result_hulls(
    assignment: ClusterAssignment, hulls: HullsOption, max_count: int | None = None
) -> gpd.GeoDataFrame:
    """Return the hulls of all clusters, or of the ``max_count`` largest."""
    if isinstance(hulls, gpd.GeoDataFrame):
        return hulls
    build_layer = partial(_build_largest_hulls, assignment, max_count)
    return build_with_default_kind(assignment, hulls, build_layer)


def build_with_default_kind[Layer](
    assignment: ClusterAssignment, kind: str | None, build_layer: Callable[[str], Layer]
) -> Layer:
    """Return ``build_layer(kind)``. None means the default kind, or "convex" if that fails."""
    selected_kind = kind or _get_default_kind(assignment)
    try:
        return build_layer(selected_kind)
    except InputError:  # a cluster exceeds a hemisphere, for example, or a size limit on Dask
        if kind is not None or selected_kind == "convex":
            raise
        return build_layer("convex")


def _get_default_kind(assignment: ClusterAssignment) -> str:
    if assignment.points.geometries is not None and _is_coverage(assignment):
        return "union"
    kind = HULL_KINDS[assignment.model.default_hull_kind]
    # With per, the tilings of its values would overlap.
    can_tile = len(assignment.names) <= MAX_DRAWN_HULLS and assignment.rows.per is None
    return kind.name if assignment.is_spatial and (can_tile or not kind.is_tiling) else "convex"


def _is_coverage(assignment: ClusterAssignment) -> bool:
    return is_polygon_coverage(assignment.select_located()[0].dataset.spatial_metric)


def _build_largest_hulls(
    assignment: ClusterAssignment, max_count: int | None, kind: str
) -> gpd.GeoDataFrame:
    options = parse_hull_options(kind)
    if max_count is not None and max_count < len(assignment.names) and not options.kind.is_tiling:
        is_kept = np.zeros(len(assignment.names), np.bool_)
        is_kept[assignment.argsort_by_size()[:max_count]] = True
        assignment = assignment.select_clusters(is_kept)
    return build_hulls_layer(assignment, options, None, [])
