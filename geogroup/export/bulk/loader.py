"""Fill an empty layer and its spatial index, and update the records that describe them."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
lazy import pyarrow as pa

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.export.bulk.btree import TableWriter
from geogroup.export.bulk.pages import PageFile
from geogroup.export.bulk.rtree import RTreeWriter, ShadowTables
from geogroup.export.sql import delete_rows, insert_row, quote_identifier, select_rows

# A batch amortises the overhead of each column, and its copies stay small.
_BATCH_BYTES = 8_000_000
_MAX_BATCH_ROWS = 65_536


class Partition(NamedTuple):
    """Consecutive rows of a layer."""

    columns: list[pa.Array]  # all but the id, in the table's order
    boxes: FloatArray | None  # as in ``GeometryBlobs``


class _TableLayout(NamedTuple):
    root_page: int
    rtree_root_pages: list[int]  # in the order of ``ShadowTables``, if the layer has geometry
    rtree_node_size: int


def load_layer(path: Path, name: str, partitions: Iterable[Partition]) -> int:
    """Write the rows of the empty layer ``name``, and return their count.

    Call ``prepare_database`` first. After an exception, the file is corrupt.
    """
    with closing(open_temporary_database(path)) as database:
        layout = _read_layout(database, name)
    row_count = 0
    extents = []
    with path.open("r+b") as stream:
        file = PageFile(stream)
        table = TableWriter(file, layout.root_page)
        rtree = None
        if layout.rtree_root_pages:
            tables = ShadowTables(*(TableWriter(file, page) for page in layout.rtree_root_pages))
            rtree = RTreeWriter(tables, layout.rtree_node_size)
        for columns, boxes in partitions:
            _write_partition(table, row_count + 1, columns)
            if rtree is not None and boxes is not None:
                rows = np.flatnonzero(~np.isnan(boxes).any(axis=0))
                boxes = boxes if len(rows) == boxes.shape[1] else boxes.take(rows, axis=1)
                rtree.add_rows(rows + (row_count + 1), boxes)
                extents += [_compute_extent(boxes)] if len(rows) else []
            row_count += len(columns[0])
        table.write_interior_pages()
        if rtree is not None:
            rtree.write_upper_levels()
        file.write_page_count()
    with closing(open_temporary_database(path)) as database, database:
        _store_row_count(database, name, row_count)
        if extents:
            _store_extent(database, name, _compute_extent(np.column_stack(extents)))
    return row_count


def prepare_database(path: Path) -> None:
    """Disable the write-ahead log and auto-vacuum, which GDAL's configuration can enable."""
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = MEMORY")
        if database.execute("PRAGMA auto_vacuum").fetchone() != (0,):
            database.executescript("PRAGMA auto_vacuum = NONE; VACUUM")


def open_temporary_database(path: Path) -> sqlite3.Connection:
    """Open a file that nothing else uses, and that need not survive a crash."""
    # Locks can fail on a network drive, and a journal file would be visible beside the target.
    database = sqlite3.connect(f"file:{quote(os.fsencode(path), safe='')}?nolock=1", uri=True)
    try:
        database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
    except BaseException:
        database.close()
        raise
    return database


def _read_layout(database: sqlite3.Connection, name: str) -> _TableLayout:
    def get_root_page(table: str) -> int:
        (row,) = select_rows(database, "sqlite_master", type="table", name=table)
        return int(row["rootpage"])

    for row in select_rows(database, "gpkg_geometry_columns", table_name=name):
        rtree = f"rtree_{name}_{row['column_name']}"
        root_pages = [get_root_page(f"{rtree}_{suffix}") for suffix in ShadowTables._fields]
        query = f"SELECT length(data) FROM {quote_identifier(f'{rtree}_node')}"
        return _TableLayout(get_root_page(name), root_pages, database.execute(query).fetchone()[0])
    return _TableLayout(get_root_page(name), [], 0)


def _write_partition(table: TableWriter, first_rowid: int, columns: list[pa.Array]) -> None:
    def write_batch(rows: slice) -> None:
        rowids = np.arange(rows.start, rows.stop) + first_rowid
        table.write_rows(rowids, [column[rows] for column in columns])

    if row_count := len(columns[0]):
        row_bytes = sum(column.nbytes for column in columns) // row_count + len(columns)
        run_chunks(write_batch, row_count, min(_BATCH_BYTES // row_bytes + 1, _MAX_BATCH_ROWS))


def _compute_extent(boxes: FloatArray) -> FloatArray:
    return np.array([boxes[0].min(), boxes[1].max(), boxes[2].min(), boxes[3].max()])


def _store_row_count(database: sqlite3.Connection, name: str, row_count: int) -> None:
    statement = "UPDATE gpkg_ogr_contents SET feature_count = ? WHERE table_name = ?"
    database.execute(statement, (row_count, name))
    if row_count:
        delete_rows(database, "sqlite_sequence", name=name)
        insert_row(database, "sqlite_sequence", {"name": name, "seq": row_count})


def _store_extent(database: sqlite3.Connection, name: str, extent: FloatArray) -> None:
    if np.isfinite(extent).all():
        database.execute(
            "UPDATE gpkg_contents SET min_x = ?, max_x = ?, min_y = ?, max_y = ?"
            " WHERE table_name = ?",
            (*extent.tolist(), name),
        )
