"""Move layers from a staged GeoPackage into an existing one, in place and in one transaction.

Replacing the file would corrupt it for a program that has it open, as QGIS does.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from geogroup.errors import GeogroupWarning, InputError, emit_warning
from geogroup.export.layer_copy import add_system_tables, copy_layer, copy_rows, drop_layer
from geogroup.export.sql import get_column_names, get_object_type
from geogroup.export.styles import Style, store_styles

LOCK_TIMEOUT_SECONDS = 5.0


def check_target(path: Path, names: list[str], overwrite: bool) -> str:
    """Check that layers with ``names`` can be added to a file, and return its version."""
    with _open_database(path) as database:
        _check_layer_names(database, path, names, overwrite)
        (user_version,) = database.execute("PRAGMA user_version").fetchone()
    minor_version = user_version // 100 - 100  # 10301 encodes version 1.3.1
    return f"1.{min(max(minor_version, 2), 4)}"


def merge_layers(path: Path, staged_path: Path, styles: dict[str, Style], overwrite: bool) -> None:
    """Copy the layers that ``styles`` names. No error is raised after the commit."""
    names = list(styles)
    with _open_database(path) as target, _use_write_ahead_log(target, path):
        # Other programs can have stored text that is not UTF-8. It is read, and never written.
        target.text_factory = partial(str, encoding="utf-8", errors="replace")
        target.execute("BEGIN IMMEDIATE")
        with target, _open_database(staged_path) as staged:
            _check_layer_names(target, path, names, overwrite)
            add_system_tables(staged, target)
            for name in names:
                drop_layer(target, name)
            copies = [copy for name in names for copy in copy_layer(staged, target, name)]
            store_styles(target, styles)
            copy_rows(staged_path, staged, target, copies)
        with suppress(sqlite3.Error, OSError):  # this frees disk space for the checkpoint
            target.execute("DETACH staged")
            staged_path.unlink()


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    database = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
    try:
        # Defensive mode, the default on macOS, forbids writing an R-tree's shadow tables.
        database.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, False)
        # Other programs' validation triggers and constraints can reject valid rows, or call
        # functions that only those programs define. The staged rows are known to be valid.
        database.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
        database.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_FKEY, False)
        database.execute("PRAGMA ignore_check_constraints = ON")
        yield database
    finally:
        with suppress(sqlite3.Error):
            database.close()


@contextmanager
def _use_write_ahead_log(database: sqlite3.Connection, path: Path) -> Iterator[None]:
    """Use a write-ahead log within the context.

    A rollback journal left by a killed process would prevent read-only programs, including GDAL,
    from opening the file. The exclusive lock hides the change of journal mode from other
    connections, and makes the log usable on network drives.
    """
    database.execute("BEGIN EXCLUSIVE")  # first, or two writers would each keep a shared lock
    has_log = database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    if not has_log:
        database.execute("PRAGMA main.locking_mode = EXCLUSIVE")
    database.commit()
    database.execute("PRAGMA wal_autocheckpoint = 0")
    if has_log:
        yield
        with suppress(sqlite3.Error):  # otherwise the program that opened the log does this
            database.execute("PRAGMA wal_checkpoint")
        return
    database.execute("PRAGMA main.journal_mode = MEMORY")
    if database.execute("PRAGMA main.journal_mode = WAL").fetchone() != ("wal",):
        database.execute("PRAGMA main.journal_mode = DELETE")
    is_written = False
    try:
        yield
        is_written = True
    finally:
        try:
            database.execute("PRAGMA main.journal_mode = MEMORY")
        except sqlite3.Error as error:
            if is_written:
                _warn_after_commit(
                    f"The layers are saved, but the checkpoint of {path.name}-wal failed "
                    f"({error}). Keep that file in the same directory as {path.name} until a "
                    "program has opened the GeoPackage with enough free disk space."
                )


def _warn_after_commit(message: str) -> None:
    try:
        emit_warning(message)
    except GeogroupWarning:  # a filter made it an error, which would report the write as failed
        print(message, file=sys.stderr)


def _check_layer_names(
    database: sqlite3.Connection, path: Path, names: list[str], overwrite: bool
) -> None:
    """Reject a file that is not a GeoPackage, and ``names`` that must not be replaced in it."""
    try:
        is_geopackage = all(
            get_column_names(database, table) for table in ("gpkg_contents", "gpkg_spatial_ref_sys")
        )
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise
        is_geopackage = False
    if not is_geopackage:
        raise InputError(
            f"{path} exists, and is not a readable GeoPackage. Choose another path, or delete it."
        )
    existing_names = []
    for name in names:
        if (object_type := get_object_type(database, name)) is None:
            continue
        query = "SELECT name FROM sqlite_master WHERE name = ? COLLATE NOCASE"
        (stored_name,) = database.execute(query, (name,)).fetchone()
        query = (
            "SELECT 1 FROM gpkg_contents WHERE table_name = ? COLLATE NOCASE"
            " AND lower(data_type) NOT IN ('features', 'attributes', 'aspatial')"
        )
        if object_type != "table" or database.execute(query, (name,)).fetchone():
            description = {"table": "a raster", "index": "an index"}.get(object_type, "a view")
            raise InputError(
                f"{path} uses the name {stored_name!r} for {description}, which geogroup does not "
                "replace. Choose another name."
            )
        existing_names.append(stored_name)
    if existing_names and not overwrite:
        raise InputError(
            f"{path} already contains {', '.join(map(repr, existing_names))}. Pass overwrite=True "
            "to replace only the layers with the same names, or choose another name or prefix."
        )
