"""The shadow tables of an SQLite R-tree, built by Sort-Tile-Recursive packing.

Leutenegger, Lopez and Edgington (1997), "STR: a simple and efficient algorithm for R-tree
packing". SQLite's ``ext/rtree/rtree.c`` describes the tables. A box is a column of an array whose
four rows are min_x, max_x, min_y and max_y.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_chunks, run_tasks
from geogroup.export.bulk.btree import TableWriter
from geogroup.export.bulk.byte_columns import create_padding, join_columns, split_buffer

# The leaves are packed whenever this many rows are pending, which bounds the memory for a
# partitioned layer.
_MAX_PENDING_ROWS = 4_000_000
_ROOT_NODE = 1
_NODE_HEADER = np.dtype([("depth", ">u2"), ("entry_count", ">u2")])
_ENTRY = np.dtype([("id", ">i8"), ("box", ">f4", 4)])
_NODES_PER_BATCH = 2048

type Entries = tuple[IntArray, Any]  # ascending rowids or node numbers, and their float32 boxes


class ShadowTables(NamedTuple):
    """The tables of an R-tree, by the suffix of their names."""

    node: TableWriter  # each node's entries
    parent: TableWriter  # each node's parent
    rowid: TableWriter  # each row's leaf


class RTreeWriter:
    """Fills an empty R-tree of two dimensions, whose nodes have ``node_size`` bytes."""

    def __init__(self, tables: ShadowTables, node_size: int) -> None:
        self._tables = tables
        self._node_size = node_size
        self._capacity = (node_size - _NODE_HEADER.itemsize) // _ENTRY.itemsize
        self._next_node = _ROOT_NODE + 1
        self._pending_rows: list[Entries] = []
        self._leaves: list[Entries] = []

    def add_rows(self, rowids: IntArray, boxes: FloatArray) -> None:
        """Add rows whose ``rowids`` are ascending, and greater than all earlier ones."""
        if len(rowids) == 0:
            return
        if sum(len(ids) for ids, _ in self._pending_rows) >= _MAX_PENDING_ROWS:
            self._pack_pending_rows()
        self._pending_rows.append((rowids, _round_outward(boxes)))

    def write_upper_levels(self) -> None:
        """Complete the R-tree, after its last rows."""
        if not self._pending_rows:
            return
        entries = _concatenate_entries(self._pending_rows)
        depth = 0
        if self._leaves or len(entries[0]) > self._capacity:
            self._pending_rows = [entries]
            self._pack_pending_rows()
            entries, depth = _concatenate_entries(self._leaves), 1
        while len(entries[0]) > self._capacity:
            entries, depth = self._write_level(entries, self._tables.parent), depth + 1
        self._write_level(entries, self._tables.parent if depth else self._tables.rowid, depth)
        for table in self._tables:
            table.write_interior_pages()

    def _pack_pending_rows(self) -> None:
        entries, self._pending_rows = _concatenate_entries(self._pending_rows), []
        self._leaves.append(self._write_level(entries, self._tables.rowid))

    def _write_level(
        self, entries: Entries, parent_table: TableWriter, root_depth: int | None = None
    ) -> Entries:
        """Pack ``entries`` into nodes, or into the root if ``root_depth`` is given."""
        ids, boxes = entries
        node_count = -(-len(ids) // self._capacity)
        bounds = np.arange(node_count + 1) * len(ids) // node_count
        order = _sort_into_tiles(boxes, bounds)
        nodes = np.arange(node_count) + (self._next_node if root_depth is None else _ROOT_NODE)
        self._next_node += node_count
        node_boxes = np.empty((4, node_count), np.float32)
        parents = np.empty(len(ids), np.int64)

        def write_nodes(batch: slice) -> None:
            indices = order[bounds[batch.start] : bounds[batch.stop]]
            offsets = bounds[batch.start : batch.stop + 1] - bounds[batch.start]
            entry_boxes = boxes.take(indices, axis=1)
            node_boxes[::2, batch] = np.minimum.reduceat(entry_boxes[::2], offsets[:-1], axis=1)
            node_boxes[1::2, batch] = np.maximum.reduceat(entry_boxes[1::2], offsets[:-1], axis=1)
            parents[indices] = np.repeat(nodes[batch], np.diff(offsets))
            blobs = self._encode_nodes(ids[indices], entry_boxes, offsets, root_depth or 0)
            self._tables.node.write_rows(nodes[batch], [blobs])

        def write_parents(batch: slice) -> None:
            parent_table.write_rows(ids[batch], [pa.array(parents[batch])])

        run_chunks(write_nodes, node_count, _NODES_PER_BATCH)
        run_chunks(write_parents, len(ids), 2 * CHUNK_ROWS)
        return nodes, node_boxes

    def _encode_nodes(self, ids: IntArray, boxes: Any, offsets: IntArray, depth: int) -> pa.Array:
        entries = np.empty(len(ids), _ENTRY)
        entries["id"] = ids
        for index, coordinates in enumerate(boxes):
            entries["box"][:, index] = coordinates
        entry_counts = np.diff(offsets)
        headers = np.empty(len(entry_counts), _NODE_HEADER)
        headers["depth"] = depth
        headers["entry_count"] = entry_counts
        contents = split_buffer(entries.view(np.uint8), offsets * _ENTRY.itemsize)
        free_sizes = self._node_size - _NODE_HEADER.itemsize - entry_counts * _ENTRY.itemsize
        return join_columns([headers, contents, create_padding(free_sizes)])


def _concatenate_entries(batches: list[Entries]) -> Entries:
    if len(batches) == 1:
        return batches[0]
    ids, boxes = zip(*batches, strict=True)
    return np.concatenate(ids), np.concatenate(boxes, axis=1)


def _round_outward(boxes: FloatArray) -> Any:
    """Return float32 boxes that contain ``boxes``, rounded as GDAL rounds them."""
    rounded = np.empty(boxes.shape, np.float32)

    def round_chunk(rows: slice) -> None:
        for index, direction in enumerate((-1, 1, -1, 1)):
            exact = boxes[index, rows]
            with np.errstate(over="ignore", invalid="ignore"):
                nearest = exact.astype(np.float32)
                is_inside = nearest > exact if direction < 0 else nearest < exact
                shifted = exact + np.abs(exact) * (direction * 2.0**-23)
                rounded[index, rows] = np.where(is_inside, shifted, exact)

    run_chunks(round_chunk, boxes.shape[1])
    return rounded


def _sort_into_tiles(boxes: Any, node_bounds: IntArray) -> IntArray:
    """Return the order that sorts the boxes into vertical strips of whole nodes, and each by y."""
    with np.errstate(invalid="ignore"):  # the centre of an infinite box is NaN
        x, y = boxes[::2] / 2 + boxes[1::2] / 2
    order = np.argsort(x)
    strip_bounds = [*node_bounds[: -1 : math.isqrt(len(node_bounds))].tolist(), len(order)]

    def sort_strip(strip: slice) -> None:
        order[strip] = order[strip][np.argsort(y[order[strip]])]

    run_tasks(sort_strip, [slice(*pair) for pair in itertools.pairwise(strip_bounds)])
    return order
