"""The public functions that return a polygon layer, or the grid cell of each row."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from geogroup.clustering import Clustering
from geogroup.distance.dataset import Dataset
from geogroup.errors import InputError, emit_warning
from geogroup.inputs.aggregations import Agg, parse_agg
from geogroup.inputs.boundary import parse_boundary
from geogroup.inputs.columns import PerRow
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.grids import get_cell_ids, parse_grid_options, parse_output_options
from geogroup.inputs.labels import parse_labels
from geogroup.inputs.lengths import LengthLike
from geogroup.inputs.rows import RowRequirements, parse_layer
from geogroup.models.by import assign_user_labels
from geogroup.progress import with_call_options
lazy from geogroup.layers.grids.layer import build_grid_layer, find_row_cells
lazy from geogroup.layers.grids.layout import select_reprojection


@with_call_options
def hulls(
    layer: Layer,
    by: PerRow | None = None,
    kind: str = "convex",
    *,
    agg: Agg | None = None,
    buffer: LengthLike | None = None,
    pad: LengthLike | None = None,
    clip: Any = None,
    overlap: bool | None = None,
    max_edge: LengthLike | None = None,
    holes: bool = False,
    n_std: float | None = None,
    weights: PerRow | None = None,
    planar: bool | None = None,
) -> gpd.GeoDataFrame:
    """Return a polygon around each group of rows. This is short for ``by(by).hulls(...)``.

    Parameters
    ----------
    by : column name, array or Series, optional
        The group of each row. The number -1 is noise. By default the entire layer is one group.
    kind, agg, buffer, pad, clip, overlap, max_edge, holes, n_std
        These have the same meaning as in ``Clustering.hulls``.
    weights, planar
        These have the same meaning as in ``by``.

    Returns
    -------
    GeoDataFrame

    Examples
    --------
    >>> houses = geogroup.samples.load("houses")
    >>> list(houses.group.hulls("in_county", agg={"price": "median"}))[:5]
    ['in_county', 'count', 'location_count', 'area_km2', 'density_km2']
    """
    frame = to_geodataframe(layer)
    warn_about_single_hull(frame, by)
    user_labels = parse_labels(frame, "by", np.zeros(len(frame), np.int64) if by is None else by)
    requirements = RowRequirements(is_unlabeled=user_labels.is_missing, accepts_geometries=True)
    dataset = Dataset.from_layer(parse_layer(frame, weights, requirements), planar)
    return Clustering(assign_user_labels(dataset, user_labels)).hulls(
        kind,
        agg=agg,
        buffer=buffer,
        pad=pad,
        clip=clip,
        overlap=overlap,
        max_edge=max_edge,
        holes=holes,
        n_std=n_std,
    )


def warn_about_single_hull(frame: gpd.GeoDataFrame, by: PerRow | None) -> None:
    """Warn if ``by`` is None although the layer has a ``cluster`` column."""
    if by is None and "cluster" in frame.columns:
        emit_warning(
            'by=None gives one hull of the entire layer. For one per cluster, use hulls("cluster").'
        )


@with_call_options
def grid(
    layer: Layer,
    size: LengthLike | None = None,
    *,
    shape: str | None = None,
    resolution: int | None = None,
    origin: tuple[float, float] | None = None,
    crs: Any = None,
    like: gpd.GeoDataFrame | None = None,
    clip: Any = None,
    keep_empty: bool = False,
    weights: PerRow | None = None,
    agg: Agg | None = None,
    mean_center: bool = False,
    min_count: int | None = None,
) -> gpd.GeoDataFrame:
    """Count the points in each cell of a grid. Each point is in exactly one cell.

    Time and memory depend on the number of rows and of returned cells, and not on the size of the
    bounding box.

    Parameters
    ----------
    size : length, optional
        The distance between the centres of adjacent cells, such as ``"250 m"``. This is the side
        of a square, or the height of a hexagon. The default is a round size that suits the layer.
    shape : {"square", "hex", "h3"}, optional
        The shape of the cells. The default is "square", or the shape of ``like``. "h3" requires
        the optional dependency ``geogroup[h3]``.
    resolution : int, optional
        The H3 resolution, from 0 (coarsest) to 15. H3 grids use it instead of ``size``.
    origin : (x, y), optional
        The lower-left corner of square (0, 0), or the centre of hexagon (0, 0), in the CRS of the
        grid. The default is (0, 0).
    crs : CRS, optional
        The projected CRS in which the grid is defined. The default is the layer's CRS if that is
        true to scale or equal-area. Otherwise it is the local UTM zone if the layer fits in it, or
        else an equal-area CRS.
    like : GeoDataFrame, optional
        An existing grid, which may have been read from a file. The new grid has the same shape,
        size, origin and CRS.
    clip : polygon layer, polygon or (west, south, east, north), optional
        The boundary to which the cells are clipped. Only the rows within it are counted.
    keep_empty : bool
        Whether to return empty cells too. These are the cells within ``clip`` if that is set,
        otherwise the cells of ``like``, and otherwise those within the bounding box of the points.
    weights : column name, array or Series, optional
        The weight of each row. This adds the columns ``weight`` and ``weight_km2``, and makes the
        mean centre a weighted mean.
    agg : dict, optional
        The columns to aggregate for each cell, as in ``Clustering.hulls``.
    mean_center : bool
        Whether to add ``mean_x`` and ``mean_y``, the mean centre of the points in each cell. If a
        cell contains only one address, these columns disclose that address.
    min_count : int, optional
        Suppress each cell that has at least one row but fewer than this number, regardless of
        their weight. Suppressed cells are omitted or, with ``keep_empty``, have missing values.

    Returns
    -------
    GeoDataFrame
        The columns are ``cell``, ``i``, ``j``, ``count``, the mean centre if requested,
        ``area_km2``, ``density_km2``, the weight columns, and then the columns of ``agg``. The
        result is in the layer's CRS, even if the grid is defined in another CRS.

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> cells = deaths.group.grid("100 m", shape="hex", weights="deaths")
    >>> bool(cells["weight"].sum() == deaths["deaths"].sum())
    True
    """
    frame = to_geodataframe(layer)
    options = parse_grid_options(size, shape, resolution, origin, crs, like)
    output = parse_output_options(keep_empty, mean_center, min_count)
    boundary = parse_boundary(clip, frame.crs)
    aggregations = parse_agg(frame, agg)
    reference_ids = get_cell_ids(like) if like is not None and output.keep_empty else None
    point_layer = parse_layer(frame, weights)
    return build_grid_layer(point_layer, options, boundary, output, aggregations, reference_ids)


@with_call_options
def cells(
    layer: Layer,
    size: LengthLike | None = None,
    *,
    shape: str | None = None,
    resolution: int | None = None,
    origin: tuple[float, float] | None = None,
    crs: Any = None,
    like: gpd.GeoDataFrame | None = None,
) -> pd.Series:
    """Return the ``cell`` id of each row, in the grid that ``grid`` builds with the same options.

    Parameters
    ----------
    size, shape, resolution, origin, crs, like
        These have the same meaning as in ``grid``. One of ``size``, ``resolution`` and ``like`` is
        required.

    Returns
    -------
    Series
        The ids as strings, on the layer's index. A row without a valid point has a missing value.

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> squares = deaths.group.grid()
    >>> bool(deaths.group.cells(like=squares).isin(squares["cell"]).all())
    True
    """
    frame = to_geodataframe(layer)
    if size is None and resolution is None and like is None:
        raise InputError(
            'cells() requires size, resolution or like. Pass a size such as "250 m", a resolution '
            'with shape="h3", or like=another_grid.'
        )
    options = parse_grid_options(size, shape, resolution, origin, crs, like)
    point_layer = parse_layer(frame)
    return find_row_cells(point_layer, options, select_reprojection(point_layer.points, options))
