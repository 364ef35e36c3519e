"""The ``layer.group`` accessor, which binds the public functions to a GeoDataFrame or GeoSeries.

It is not in pandas' accessor registry, which would shadow a column ``group`` on every DataFrame.
"""

from collections.abc import Callable
from types import MethodType
from typing import Any

import geopandas as gpd
import pandas as pd

from geogroup.api import clusters, counts, measures, polygons, regions, statistics, sweeps, thinning
from geogroup.inputs.frames import Layer


def _bind_to_layer(function: Callable[..., Any]) -> property:
    """Return a property that binds ``function`` to the layer, with its signature and docstring."""
    return property(lambda self: MethodType(function, self._layer), doc=function.__doc__)


class GroupAccessor:
    """Methods that group the rows of this layer.

    ``dbscan``, ``hdbscan``, ``kmeans``, ``hierarchical``, ``build_regions`` and ``by`` return
    clusters. ``hulls`` and ``grid`` return polygon layers, and ``cells`` returns the grid cell of
    each row. ``sweep`` and ``k_distances`` help to select parameters. ``distances`` returns a
    distance matrix, and ``diffusion_map`` returns an embedding of attribute columns.
    ``scan_clusters`` and ``find_hotspots`` test for significant hot spots. ``estimate_density``
    returns isopleths, ``count_in_polygons`` counts the points in another layer's polygons, and
    ``thin_features`` selects rows with a minimum spacing.
    """

    _layer: Layer

    dbscan = _bind_to_layer(clusters.dbscan)
    hdbscan = _bind_to_layer(clusters.hdbscan)
    kmeans = _bind_to_layer(clusters.kmeans)
    hierarchical = _bind_to_layer(clusters.hierarchical)
    by = _bind_to_layer(clusters.by)
    build_regions = _bind_to_layer(regions.build_regions)
    thin_features = _bind_to_layer(thinning.thin_features)
    hulls = _bind_to_layer(polygons.hulls)
    grid = _bind_to_layer(polygons.grid)
    cells = _bind_to_layer(polygons.cells)
    scan_clusters = _bind_to_layer(statistics.scan_clusters)
    find_hotspots = _bind_to_layer(statistics.find_hotspots)
    estimate_density = _bind_to_layer(counts.estimate_density)
    count_in_polygons = _bind_to_layer(counts.count_in_polygons)
    distances = _bind_to_layer(measures.distances)
    diffusion_map = _bind_to_layer(measures.diffusion_map)
    k_distances = _bind_to_layer(measures.k_distances)
    sweep = _bind_to_layer(sweeps.sweep)


class _GroupColumn(GroupAccessor, pd.Series):
    """A column named ``group`` that also has the accessor's methods. Operations return a Series."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pd.Series, (self.copy(),)


class _GroupAttribute:
    """The descriptor for ``layer.group``, which preserves a column or attribute of that name."""

    def __get__(self, layer: Layer | None, owner: type) -> Any:
        if layer is None:
            return GroupAccessor
        if "group" in vars(layer):
            return vars(layer)["group"]
        if not _has_group_column(layer):
            accessor = GroupAccessor()
        elif type(column := layer["group"]) is pd.Series:
            column.__class__ = _GroupColumn
            accessor = column
        else:
            return column
        object.__setattr__(accessor, "_layer", layer)
        return accessor

    def __set__(self, layer: Layer, value: Any) -> None:
        if _has_group_column(layer):
            layer["group"] = value
        else:
            vars(layer)["group"] = value


def _has_group_column(layer: Layer) -> bool:
    return isinstance(layer, gpd.GeoDataFrame) and "group" in layer.columns


def register_accessor() -> None:
    """Add ``layer.group`` to GeoDataFrame and GeoSeries."""
    for layer_type in (gpd.GeoDataFrame, gpd.GeoSeries):
        setattr(layer_type, "group", _GroupAttribute())  # noqa: B010 - unknown to type checkers
