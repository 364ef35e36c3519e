"""Write layers to a temporary GeoPackage.

GDAL creates each layer without rows, with its CRS, metadata and triggers. ``bulk`` then fills it,
one partition at a time.
"""

import functools
import json
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyproj import CRS
lazy import pyogrio
lazy from pyogrio.errors import DataLayerError, DataSourceError

from geogroup.crs.definitions import find_authority_code
from geogroup.errors import InputError
from geogroup.export.bulk.loader import (
    Partition,
    load_layer,
    open_temporary_database,
    prepare_database,
)
from geogroup.export.crs_table import is_wkt2_required
from geogroup.export.fields import Schema, convert_partition, create_schema
from geogroup.export.sql import select_rows
from geogroup.export.summary import PartitionedLayer, Summary, merge_summaries, summarize_partition

FORMAT_VERSION = 1


class ExportLayer(NamedTuple):
    """A layer that has been scanned, and is ready to be written."""

    name: str
    source: PartitionedLayer
    summary: Summary
    schema: Schema


def scan_layer(name: str, source: PartitionedLayer) -> ExportLayer:
    """Read a layer once to select its schema."""
    summaries = source.map_partitions(partial(_summarize_layer_partition, name, source.meta))
    summary = functools.reduce(merge_summaries, summaries)
    return ExportLayer(name, source, summary, create_schema(name, source.meta, summary))


def create_empty_layers(staged_path: Path, layers: list[ExportLayer], version: str) -> None:
    """Create a file in GeoPackage version ``version``, which has ``layers`` without their rows."""
    has_wkt2 = any(is_wkt2_required(_get_crs(layer)) for layer in layers)
    options = {"VERSION": version, "CRS_WKT_EXTENSION": "YES" if has_wkt2 else "NO"}
    for layer in layers:
        _create_empty_layer(staged_path, layer, options)
        _check_axis_directions(staged_path, layer)
    prepare_database(staged_path)
    with closing(open_temporary_database(staged_path)) as database, database:
        for layer in layers:
            _check_layer_complete(database, layer)
            _declare_optional_dimensions(database, layer)


def fill_layers(staged_path: Path, layers: list[ExportLayer]) -> None:
    """Write the rows of ``layers`` to a file from ``create_empty_layers``."""
    for layer in layers:
        _fill_layer(staged_path, layer)


def _fill_layer(staged_path: Path, layer: ExportLayer) -> None:
    name = layer.name
    meta, map_partitions = layer.source
    with closing(open_temporary_database(staged_path)) as database:
        srs_id = select_rows(database, "gpkg_contents", table_name=name)[0]["srs_id"]
    partitions = map_partitions(partial(_convert_layer_partition, name, meta, layer.schema, srs_id))
    row_count = load_layer(staged_path, name, partitions)
    if row_count != layer.summary.row_count:
        raise OSError(
            f"the layer {name!r} had {layer.summary.row_count:,} rows when it was scanned, and "
            f"{row_count:,} when it was written"
        )


def _create_empty_layer(
    staged_path: Path, layer: ExportLayer, dataset_options: dict[str, str]
) -> None:
    name = layer.name
    schema = layer.schema
    try:
        with _report_invalid_values(name), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                schema.to_arrow().empty_table(),
                staged_path,
                layer=name,
                driver="GPKG",
                layer_metadata=_create_metadata(layer.source.meta, schema),
                dataset_options=dataset_options,
                layer_options={"FID": schema.id_field, "GEOMETRY_NAME": schema.geometry_field},
                **_get_geometry_options(layer),
            )
    except (DataLayerError, DataSourceError) as error:
        raise OSError(f"GDAL failed to write the layer {name!r} ({error})") from error


@contextmanager
def _report_invalid_values(name: str) -> Iterator[None]:
    """Raise conversion errors in the layer ``name`` as ``InputError``."""
    try:
        yield
    except DataLayerError, DataSourceError:
        raise
    except (RuntimeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The layer {name!r} has a value or a CRS that GDAL cannot store ({error}). "
            "Correct it, or convert it to a supported type. Nothing has changed."
        ) from error


def _summarize_layer_partition(name: str, meta: pd.DataFrame, partition: pd.DataFrame) -> Summary:
    with _report_invalid_values(name):
        return summarize_partition(meta, partition)


def _convert_layer_partition(
    name: str, meta: pd.DataFrame, schema: Schema, srs_id: int, partition: pd.DataFrame
) -> Partition:
    with _report_invalid_values(name):
        return convert_partition(meta, schema, srs_id, partition)


def _create_metadata(meta: pd.DataFrame, schema: Schema) -> dict[str, str]:
    metadata = {"geogroup_format": str(FORMAT_VERSION)}
    if (params := meta.attrs.get("geogroup")) is not None:
        metadata["geogroup_params"] = json.dumps(params, default=str)
    if schema.renamed:
        metadata["geogroup_renamed"] = json.dumps(schema.renamed)
    return metadata


def _get_crs(layer: ExportLayer) -> CRS | None:
    return None if layer.schema.geometry_type is None else layer.source.meta.crs


def _get_geometry_options(layer: ExportLayer) -> dict[str, Any]:
    if layer.schema.geometry_type is None:
        return {}
    crs = _get_crs(layer)
    return {
        "geometry_name": layer.schema.geometry_field,
        "geometry_type": layer.schema.geometry_type,
        "crs": None if crs is None else find_authority_code(crs, "EPSG") or crs.to_wkt(),
    }


def _check_axis_directions(staged_path: Path, layer: ExportLayer) -> None:
    """Reject a CRS whose axis directions GDAL has changed, which would mirror the layer.

    GDAL assigns a UTM zone its EPSG code regardless of the axes.
    """
    crs = _get_crs(layer)
    if crs is None:
        return
    directions = {axis.direction for axis in crs.axis_info[:2]}
    if (
        len(directions) < 2
        or directions == {"east", "north"}
        or find_authority_code(crs, "EPSG") is not None
    ):
        return
    stored_crs = CRS(pyogrio.read_info(staged_path, layer.name)["crs"])
    if directions != {axis.direction for axis in stored_crs.axis_info[:2]}:
        raise InputError(
            f"The layer {layer.name!r} has a CRS whose axes point "
            f"{' and '.join(sorted(directions))}, which GDAL would read as other directions. "
            "Reproject it first, for example with layer.to_crs(4326). Nothing has changed."
        )


def _check_layer_complete(database: sqlite3.Connection, layer: ExportLayer) -> None:
    """Raise ``OSError`` if the metadata or the spatial index is missing.

    GDAL writes the index and metadata when it closes the file, and may not report a failure then.
    """
    query = (
        "SELECT (SELECT count(*) FROM gpkg_metadata_reference WHERE table_name = :name),"
        " (SELECT count(*) FROM gpkg_extensions WHERE table_name = :name"
        "  AND extension_name = 'gpkg_rtree_index')"
    )
    expected = (1, int(layer.schema.geometry_type is not None))
    if database.execute(query, {"name": layer.name}).fetchone() != expected:
        raise OSError(f"GDAL wrote the layer {layer.name!r} incompletely")


def _declare_optional_dimensions(database: sqlite3.Connection, layer: ExportLayer) -> None:
    """Declare Z or M as optional (2), unless all rows have it and the geometry type requires it."""
    for axis in "zm":
        if (axis, True) in layer.summary.dimensions:
            condition = "" if (axis, False) in layer.summary.dimensions else f" AND {axis} = 0"
            statement = f"UPDATE gpkg_geometry_columns SET {axis} = 2 WHERE table_name = ?"
            database.execute(statement + condition, [layer.name])
