"""Copy a layer between two open GeoPackages, with its spatial index and its metadata.

The target can come from any program, so its system tables are written by column name.
"""

import re
import sqlite3
from pathlib import Path
from typing import NamedTuple

from geogroup.export.contents import register_table, unregister_table
from geogroup.export.crs_table import copy_crs, replace_crs_id
from geogroup.export.sql import (
    copy_table_definition,
    get_column_names,
    get_definitions,
    get_next_id,
    get_object_type,
    insert_row,
    quote_identifier,
    select_rows,
)

_SYSTEM_TABLES = (
    "gpkg_geometry_columns",
    "gpkg_extensions",
    "gpkg_ogr_contents",
    "gpkg_metadata",
    "gpkg_metadata_reference",
)
_RTREE_SUFFIXES = ("_node", "_parent", "_rowid")


class RowCopy(NamedTuple):
    """A table whose rows remain to be copied."""

    table: str
    expressions: dict[str, str]  # by column name, SQL expressions that replace the stored values


def add_system_tables(staged: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Create the system tables that the target lacks."""
    for table in _SYSTEM_TABLES:
        if get_object_type(target, table) is None:
            copy_table_definition(staged, target, table)
    for row in select_rows(staged, "gpkg_extensions", extension_name="gpkg_metadata"):
        key = {name: row[name] for name in ("table_name", "extension_name")}
        if not select_rows(target, "gpkg_extensions", **key):
            insert_row(target, "gpkg_extensions", row)


def drop_layer(database: sqlite3.Connection, name: str) -> None:
    """Remove a table, if it exists, and its spatial index and records. Keep its QGIS styles."""
    database.execute(f"DROP TABLE IF EXISTS {quote_identifier(name)}")
    for row in select_rows(database, "gpkg_geometry_columns", table_name=name):
        _drop_unused_rtree(database, f"rtree_{name}_{row['column_name']}")
    unregister_table(database, name)


def copy_layer(staged: sqlite3.Connection, target: sqlite3.Connection, name: str) -> list[RowCopy]:
    """Copy a layer except for its rows. The target must have no table or record of that name."""
    copy_table_definition(staged, target, name)
    (contents,) = select_rows(staged, "gpkg_contents", table_name=name)
    srs_id = contents["srs_id"]
    if srs_id is not None:
        srs_id = copy_crs(staged, target, srs_id)
    is_registered = register_table(target, contents | {"srs_id": srs_id})
    triggers = get_definitions(staged, "trigger", name)
    index_triggers = {key: sql for key, sql in triggers.items() if key.startswith("rtree_")}
    count_triggers = {key: sql for key, sql in triggers.items() if key not in index_triggers}

    expressions = {}
    index_tables = []
    for row in select_rows(staged, "gpkg_geometry_columns", table_name=name):
        insert_row(target, "gpkg_geometry_columns", row | {"srs_id": srs_id})
        column = row["column_name"]
        if srs_id != row["srs_id"]:
            expressions[column] = f"replace_crs_id({quote_identifier(column)}, {srs_id})"
        rtree = f"rtree_{name}_{column}"
        if _create_rtree(staged, target, rtree, index_triggers):
            # Copying the R-tree's shadow tables is many times faster than building it again.
            index_tables = [RowCopy(rtree + suffix, {}) for suffix in _RTREE_SUFFIXES]
            _copy_records(staged, target, "gpkg_extensions", name)
    # Without the triggers, the cached row count would become stale.
    cache_columns = set(get_column_names(target, "gpkg_ogr_contents"))
    has_counts = {"table_name", "feature_count"} <= cache_columns
    if is_registered and has_counts and _create_triggers(target, count_triggers):
        _copy_records(staged, target, "gpkg_ogr_contents", name)
    _copy_metadata(staged, target, name)
    return [RowCopy(name, expressions), *index_tables]


def copy_rows(
    staged_path: Path, staged: sqlite3.Connection, target: sqlite3.Connection, copies: list[RowCopy]
) -> None:
    """Copy the rows. Call this last, since unqualified names can then refer to the staged file."""
    # SQLite copies many times faster than Python, but attaches only files of one text encoding.
    can_attach = target.execute("PRAGMA encoding").fetchone() == ("UTF-8",)
    if can_attach:
        target.execute("ATTACH ? AS staged", (str(staged_path),))
    reader = target if can_attach else staged
    reader.create_function("replace_crs_id", 2, replace_crs_id)
    for table, expressions in copies:
        names = [
            name for (name,) in staged.execute("SELECT name FROM pragma_table_info(?)", [table])
        ]
        values = ", ".join(expressions.get(name, quote_identifier(name)) for name in names)
        # With "*" and an empty target table, SQLite copies records without decoding them.
        values = values if expressions else "*"
        target.execute(f"DELETE FROM main.{quote_identifier(table)}")  # an R-tree's empty root
        insert = f"INSERT INTO main.{quote_identifier(table)}"
        if can_attach:
            target.execute(f"{insert} SELECT {values} FROM staged.{quote_identifier(table)}")
        else:
            rows = staged.execute(f"SELECT {values} FROM {quote_identifier(table)}")
            target.executemany(f"{insert} VALUES ({', '.join('?' * len(names))})", rows)


def _copy_records(
    staged: sqlite3.Connection, target: sqlite3.Connection, system_table: str, name: str
) -> None:
    for row in select_rows(staged, system_table, table_name=name):
        insert_row(target, system_table, row)


def _copy_metadata(staged: sqlite3.Connection, target: sqlite3.Connection, name: str) -> None:
    id_columns = {"gpkg_metadata": "id", "gpkg_metadata_reference": "md_file_id"}
    if not all(column in get_column_names(target, table) for table, column in id_columns.items()):
        return  # GDAL cannot read metadata from such tables
    for reference in select_rows(staged, "gpkg_metadata_reference", table_name=name):
        (metadata,) = select_rows(staged, "gpkg_metadata", id=reference["md_file_id"])
        metadata_id = max(
            get_next_id(target, table, column) for table, column in id_columns.items()
        )
        insert_row(target, "gpkg_metadata", metadata | {"id": metadata_id})
        insert_row(target, "gpkg_metadata_reference", reference | {"md_file_id": metadata_id})


def _create_rtree(
    staged: sqlite3.Connection, target: sqlite3.Connection, rtree: str, triggers: dict[str, str]
) -> bool:
    """Create the optional spatial index, and return whether it was created.

    Its table and trigger names can be in use in the target, as after a layer is renamed.
    """
    _drop_unused_rtree(target, rtree)
    has_conflict = any(get_object_type(target, rtree + suffix) for suffix in ("", *_RTREE_SUFFIXES))
    if has_conflict or not _create_triggers(target, triggers):
        return False
    copy_table_definition(staged, target, rtree)
    return True


def _drop_unused_rtree(database: sqlite3.Connection, rtree: str) -> None:
    """Drop an R-tree that no trigger maintains. Dropping a layer does not drop its R-tree."""
    definitions = get_definitions(database, "table", rtree).values()
    is_rtree = any(re.search(r"\bUSING\s+rtree\b", sql, re.IGNORECASE) for sql in definitions)
    is_in_use = any(
        select_rows(database, "sqlite_master", type="trigger", name=f"{rtree}_{event}")
        for event in ("insert", "delete")
    )
    query = (
        "SELECT 1 FROM gpkg_geometry_columns JOIN sqlite_master ON name = table_name COLLATE NOCASE"
        " WHERE 'rtree_' || table_name || '_' || column_name = ? COLLATE NOCASE"
    )
    if is_rtree and not is_in_use and not database.execute(query, (rtree,)).fetchone():
        database.execute(f"DROP TABLE {quote_identifier(rtree)}")


def _create_triggers(database: sqlite3.Connection, triggers: dict[str, str]) -> bool:
    """Create all of the triggers. If a name is in use, create none and return False."""
    if any(select_rows(database, "sqlite_master", type="trigger", name=name) for name in triggers):
        return False
    for statement in triggers.values():
        database.execute(statement)
    return True
