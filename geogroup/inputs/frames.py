"""Conversion of a layer to a GeoDataFrame, and copies that are isolated from later edits."""

import geopandas as gpd
import numpy as np

from geogroup.errors import InputError

type Layer = gpd.GeoDataFrame | gpd.GeoSeries


def copy_frame(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a copy of the frame. pandas copies its NumPy columns only on a later write."""
    copy = frame.copy(deep=False)
    # Copy-on-write does not protect extension arrays: GeoPandas sets a CRS on the array in place.
    for position, dtype in enumerate(frame.dtypes):
        if not isinstance(dtype, np.dtype):
            copy.isetitem(position, frame.iloc[:, position].copy())
    return copy


def is_dask_collection(value: object) -> bool:
    """Return whether ``value`` is a Dask collection, without importing Dask."""
    return hasattr(value, "__dask_graph__")


def to_geodataframe(layer: Layer, name: str = "The layer") -> gpd.GeoDataFrame:
    """Return the layer as a GeoDataFrame with an active geometry. Errors call it ``name``."""
    if isinstance(layer, gpd.GeoSeries):
        return gpd.GeoDataFrame(geometry=layer.rename("geometry"))
    if is_dask_collection(layer):
        raise InputError(
            f"{name} is a Dask collection. Use layer.compute() if it fits in memory. Otherwise "
            "import geogroup.dask and use the methods of layer.group."
        )
    if not isinstance(layer, gpd.GeoDataFrame):
        raise InputError(
            f"{name} has the type {type(layer).__name__}, not GeoDataFrame or GeoSeries. Read one "
            "with gpd.read_file(path), or build one with gpd.GeoDataFrame(table, geometry=..., "
            "crs=...), for example from gpd.points_from_xy(x, y)."
        )
    if layer.active_geometry_name is None or layer.active_geometry_name not in layer.columns:
        raise InputError(
            f"{name} has no active geometry column. Set one with layer.set_geometry(...)."
        )
    return layer
