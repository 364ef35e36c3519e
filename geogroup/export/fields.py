"""A layer's GeoPackage schema, with a uniquely named field for each index level and column."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from shapely import GeometryType
lazy import pyarrow as pa

from geogroup.algorithms.runtime.threads import start_task
from geogroup.errors import InputError
from geogroup.export.bulk.geometry_blobs import encode_geometries
from geogroup.export.bulk.loader import Partition
from geogroup.export.summary import Column, Summary, split_frame
from geogroup.export.values import BINARY, TEXT, convert_values, create_field, select_field_type
from geogroup.layers.metadata import get_layer_info

# SQLite allows 2,000 columns. GDAL needs some of them.
_MAX_FIELD_COUNT = 1990
_GEOMETRY_TYPE_NAMES = {
    GeometryType.POINT: "Point",
    GeometryType.LINESTRING: "LineString",
    GeometryType.POLYGON: "Polygon",
    GeometryType.MULTIPOINT: "MultiPoint",
    GeometryType.MULTILINESTRING: "MultiLineString",
    GeometryType.MULTIPOLYGON: "MultiPolygon",
    GeometryType.GEOMETRYCOLLECTION: "GeometryCollection",
}


class Field(NamedTuple):
    """A stored column."""

    name: str
    type: str


class Schema(NamedTuple):
    """The fields and the geometry type with which a layer is stored."""

    fields: dict[int, Field]  # by the column's index in the result of ``split_frame``
    id_field: str
    geometry_field: str
    geometry_type: str | None  # None for a table without geometry
    has_only_xy_points: bool
    renamed: dict[str, str]  # from field name to column name, where the two had to differ

    def to_arrow(self) -> pa.Schema:
        """Return the Arrow schema, with the geometry as WKB in the last field."""
        geometry = [] if self.geometry_type is None else [(self.geometry_field, BINARY)]
        return pa.schema([create_field(*field) for field in (*self.fields.values(), *geometry)])


def create_schema(layer_name: str, meta: pd.DataFrame, summary: Summary) -> Schema:
    """Return a layer's schema, with field names that are unique regardless of case."""
    columns, geometries = split_frame(meta, meta)
    names = _select_columns(meta, columns, summary)
    if not names and geometries is None:
        raise InputError(
            f"The layer {layer_name!r} has no columns. Add a column, or omit the layer."
        )
    if len(names) > _MAX_FIELD_COUNT:
        raise InputError(
            f"The layer {layer_name!r} has {len(names):,} columns, and a GeoPackage supports at "
            f"most {_MAX_FIELD_COUNT:,}. Select fewer columns."
        )
    reserved = {name.lower() for name in names.values()}

    def reserve_name(stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(name for name in candidates if name.lower() not in reserved)
        reserved.add(name.lower())
        return name

    fields = {}
    renamed = {}
    seen_names = set()
    for index, name in names.items():
        # gpd.read_file replaces a field named "geometry" with the layer's geometry.
        has_conflict = name.lower() in seen_names or (name == "geometry" and geometries is not None)
        field_name = reserve_name(name) if has_conflict else name
        seen_names.add(name.lower())
        if has_conflict:
            renamed[field_name] = name
        fields[index] = Field(field_name, select_field_type(summary.value_types[index]))
    geometry_type = None if geometries is None else _select_geometry_type(meta, summary)
    has_z_or_m = any(is_present for _, is_present in summary.dimensions)
    has_only_xy_points = summary.geometry_types == {GeometryType.POINT} and not has_z_or_m
    id_field, geometry_field = reserve_name("fid"), reserve_name("geom")
    return Schema(fields, id_field, geometry_field, geometry_type, has_only_xy_points, renamed)


def convert_partition(
    meta: pd.DataFrame, schema: Schema, srs_id: int, partition: pd.DataFrame
) -> Partition:
    """Return a partition's rows as they are stored."""
    columns, geometries = split_frame(partition, meta)

    def convert_columns() -> list[pa.Array]:
        arrays = (
            convert_values(columns[index].values, field.type)
            for index, field in schema.fields.items()
        )
        return [array.cast(TEXT) if pa.types.is_date(array.type) else array for array in arrays]

    if schema.geometry_type is None:
        return Partition(convert_columns(), None)
    get_arrays = start_task(convert_columns)
    if schema.geometry_type.startswith("MultiPolygon"):
        geometries = _promote_polygons(geometries)
    blobs, boxes = encode_geometries(geometries, srs_id, schema.has_only_xy_points)
    return Partition([blobs, *get_arrays()], boxes)


def _select_columns(meta: pd.DataFrame, columns: list[Column], summary: Summary) -> dict[int, str]:
    """Return the names by index, without a default index or levels that duplicate a column."""
    level_count = meta.index.nlevels
    names = {index: column.name for index, column in enumerate(columns) if index >= level_count}
    if meta.index.names == [None] and summary.index_start == 0:
        return names
    column_names = {name.lower() for name in names.values()}
    levels = {
        index: f"{level.name}_index" if level.name.lower() in column_names else level.name
        for index, level in enumerate(columns[:level_count])
        if index not in summary.duplicate_levels
    }
    return levels | names


def _select_geometry_type(meta: pd.DataFrame, summary: Summary) -> str:
    """Return a single geometry type if possible, which desktop GIS needs to draw a layer."""
    types = summary.geometry_types
    info = get_layer_info(meta)
    if not types and info is not None:
        return info.geometry_type
    if types == {GeometryType.POLYGON, GeometryType.MULTIPOLYGON}:
        types = frozenset({GeometryType.MULTIPOLYGON})
    if len(types) != 1:
        return "Unknown"
    type_name = _GEOMETRY_TYPE_NAMES[next(iter(types))]
    return f"{type_name} Z" if ("z", True) in summary.dimensions else type_name


def _promote_polygons(geometries: Any) -> Any:
    """Return a copy of ``geometries`` with each Polygon converted to a MultiPolygon."""
    is_polygon = shapely.get_type_id(geometries) == GeometryType.POLYGON
    polygons = geometries[is_polygon]
    promoted = geometries.copy()
    parts: Any = np.where(shapely.is_empty(polygons), None, polygons)
    promoted[is_polygon] = shapely.multipolygons(parts[:, None])
    return promoted
