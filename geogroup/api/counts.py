"""The public functions that measure density in isopleths and polygons, or compare two grids."""

from collections.abc import Sequence
from typing import Any

import geopandas as gpd

from geogroup.distance.dataset import Dataset
from geogroup.inputs.aggregations import Agg, parse_agg
from geogroup.inputs.boundary import parse_boundary
from geogroup.inputs.columns import PerRow
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.labels import parse_classes
from geogroup.inputs.lengths import LengthLike, parse_length
from geogroup.inputs.options import validate_count
from geogroup.inputs.rows import RowRequirements, parse_layer
from geogroup.inputs.statistics.options import parse_isopleths
from geogroup.progress import with_call_options
lazy from geogroup.layers.comparisons import build_grid_comparison
lazy from geogroup.layers.isopleths import build_isopleth_layer
lazy from geogroup.layers.polygon_counts import build_polygon_counts


@with_call_options
def estimate_density(
    layer: Layer,
    bandwidth: LengthLike | None = None,
    *,
    isopleths: float | Sequence[float] = (0.5, 0.95),
    weights: PerRow | None = None,
    per: PerRow | None = None,
    clip: Any = None,
    planar: bool | None = None,
) -> gpd.GeoDataFrame:
    """Return the smallest areas that hold fractions of a Gaussian kernel density.

    With ``per``, such as an animal's id, these are home ranges. Time and memory depend on the
    number of rows and on the area near them, and not on the size of the bounding box.

    Parameters
    ----------
    bandwidth : length, optional
        The standard deviation of the kernel, such as ``"300 m"``. The default is the normal
        reference bandwidth, for each value of ``per``. It oversmooths a layer with many peaks.
    isopleths : float or sequence of floats
        The fractions of the density to enclose, each from 0.01 to 0.999.
    weights : column name, array or Series, optional
        The weight of each row. Densities are then of weight, and the column ``weight`` is added.
    per : column name, array or Series, optional
        Estimate the density of each value's rows separately.
    clip : polygon layer, polygon or (west, south, east, north), optional
        The boundary to which the isopleths are clipped. The density is still that of all rows.
    planar : bool, optional
        This has the same meaning as in ``dbscan``.

    Returns
    -------
    GeoDataFrame
        A row for each value of ``per`` and each isopleth, in ascending order. The columns are the
        value of ``per``, ``isopleth``, ``min_density_km2`` (the density on the boundary), ``count``
        (the rows within it) and ``area_km2``.

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> deaths.group.estimate_density("30 m", weights="deaths")["isopleth"].tolist()
    [0.5, 0.95]
    """
    frame = to_geodataframe(layer)
    length = None if bandwidth is None else parse_length("bandwidth", bandwidth)
    fractions, boundary = parse_isopleths(isopleths), parse_boundary(clip, frame.crs)
    requirements = RowRequirements(per=None if per is None else parse_classes(frame, "per", per))
    dataset = Dataset.from_layer(parse_layer(frame, weights, requirements), planar)
    return build_isopleth_layer(dataset, length, fractions, boundary)


@with_call_options
def count_in_polygons(
    layer: Layer,
    polygons: Layer,
    *,
    weights: PerRow | None = None,
    agg: Agg | None = None,
    min_count: int | None = None,
) -> gpd.GeoDataFrame:
    """Count the points in each polygon of another layer, such as census tracts.

    A point on a shared boundary counts once. A point inside overlapping polygons counts in each.

    Parameters
    ----------
    polygons : GeoDataFrame or GeoSeries
        The polygons, in any CRS. Invalid ones are repaired for counting, and returned unchanged.
    weights : column name, array or Series, optional
        The weight of each point. This adds the columns ``weight`` and ``weight_km2``.
    agg : dict, optional
        The columns of the points to aggregate for each polygon, as in ``Clustering.hulls``.
    min_count : int, optional
        A polygon with at least one row but fewer than this number gets missing values.

    Returns
    -------
    GeoDataFrame
        ``polygons``, with its index and CRS, and with ``count``, ``area_km2``, ``density_km2``, the
        weight columns and those of ``agg``. A column that had such a name becomes ``NAME_prior``.

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> zones = deaths.group.kmeans(3).hulls("territory")[["cluster", "geometry"]]
    >>> int(deaths.group.count_in_polygons(zones)["count"].sum()) == len(deaths)
    True
    """
    frame, zones = to_geodataframe(layer), to_geodataframe(polygons, "polygons")
    min_count = None if min_count is None else validate_count("min_count", min_count)
    aggregations = parse_agg(frame, agg)
    return build_polygon_counts(parse_layer(frame, weights), zones, aggregations, min_count)


@with_call_options
def compare_grids(current: gpd.GeoDataFrame, previous: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the change in the count of each cell between two grids that line up.

    Parameters
    ----------
    current, previous : GeoDataFrame
        Layers from ``grid``, which may have been read from a file. They must have the same shape,
        size, origin and grid CRS, which ``grid(like=previous)`` ensures.

    Returns
    -------
    GeoDataFrame
        The cells of either grid, in the CRS of ``current``, with ``count``, ``count_previous`` and
        ``count_change``. If both grids have weights, there are the same columns for ``weight``. A
        cell that one grid lacks has 0 there, or a missing value if ``min_count`` may have
        omitted it.

    Examples
    --------
    >>> incidents = geogroup.samples.load("incidents")
    >>> early = incidents[:500].group.grid("500 m")
    >>> change = geogroup.compare_grids(incidents[500:1200].group.grid(like=early), early)
    >>> int(change["count_change"].sum())
    200
    """
    return build_grid_comparison(
        to_geodataframe(current, "current"), to_geodataframe(previous, "previous")
    )
