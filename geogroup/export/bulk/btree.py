"""An SQLite table's B-tree, built from the leaves up."""

import bisect
from typing import Any

import numpy as np
lazy import pyarrow as pa

from geogroup.algorithms.arrays.types import IntArray
from geogroup.errors import InputError
from geogroup.export.bulk.byte_columns import (
    ByteColumn,
    compute_offsets,
    create_padding,
    encode_varints,
    get_buffers,
    get_sizes,
    join_columns,
    scatter_rows,
    split_buffer,
)
from geogroup.export.bulk.pages import PageFile
from geogroup.export.bulk.records import encode_records

_LEAF_PAGE_TYPE = 13
_INTERIOR_PAGE_TYPE = 5
_LEAF_HEADER = [
    ("type", "u1"),
    ("first_freeblock", ">u2"),
    ("cell_count", ">u2"),
    ("content_start", ">u2"),
    ("fragmented_size", "u1"),
]
_INTERIOR_HEADER = [*_LEAF_HEADER, ("last_child", ">u4")]
_CELL_POINTER_SIZE = 2
_PAGE_NUMBER_SIZE = 4
_MAX_RECORD_SIZE = 1_000_000_000  # SQLite's default limit


class TableWriter:
    """Replaces the contents of a table that has only its root page, and no index."""

    def __init__(self, file: PageFile, root_page: int) -> None:
        self._file = file
        self._root_page = root_page
        # For each batch, the leaves' page numbers and their largest rowids.
        self._leaves: list[tuple[IntArray, IntArray]] = []
        # A table's only leaf must be its root, so a batch of one page is written last.
        self._deferred_leaves: list[tuple[pa.Array, IntArray]] = []

    def write_rows(self, rowids: IntArray, columns: list[pa.Array]) -> None:
        """Write a batch of rows with ascending, positive ``rowids``.

        Batches can be written concurrently and in any order, but their ranges must be disjoint.
        """
        parts = encode_records(columns)
        record_sizes = np.broadcast_to(sum(map(get_sizes, parts)), len(rowids))
        if (max_size := record_sizes.max()) > _MAX_RECORD_SIZE:
            raise InputError(
                f"A row has {max_size:,} bytes, and a GeoPackage supports at most "
                f"{_MAX_RECORD_SIZE:,}. Split or simplify it. Nothing has changed."
            )
        cells = join_columns([encode_varints(record_sizes), encode_varints(rowids), *parts])
        cells = self._write_overflow_pages(cells, record_sizes)
        bounds = self._partition_cells(cells)
        headers = np.zeros(len(bounds) - 1, _LEAF_HEADER)
        headers["type"] = _LEAF_PAGE_TYPE
        pages = self._build_pages(headers, cells, bounds)
        keys = rowids[bounds[1:] - 1]
        if len(pages) == 1:
            self._deferred_leaves.append((pages, keys))
        else:
            self._leaves.append((self._append_pages(pages), keys))

    def write_interior_pages(self) -> None:
        """Complete the table, after its last batch."""
        if not self._leaves and len(self._deferred_leaves) <= 1:
            for page, _ in self._deferred_leaves:
                self._write_root(page)
            return
        self._leaves += [(self._append_pages(page), keys) for page, keys in self._deferred_leaves]
        children, keys = map(np.concatenate, zip(*self._leaves, strict=True))
        order = np.argsort(keys)
        children, keys = children[order], keys[order]
        max_cell_size = _CELL_POINTER_SIZE + _PAGE_NUMBER_SIZE + encode_varints(keys[-1:]).itemsize
        capacity = self._file.usable_size - np.dtype(_INTERIOR_HEADER).itemsize
        while True:
            # An even split gives each page at least two children.
            page_count = -(-len(children) // (capacity // max_cell_size))
            bounds = np.arange(page_count + 1) * len(children) // page_count
            last_children = bounds[1:] - 1
            headers = np.zeros(page_count, _INTERIOR_HEADER)
            headers["type"] = _INTERIOR_PAGE_TYPE
            headers["last_child"] = children[last_children]
            cell_children = np.delete(children, last_children).astype(">u4")
            cells = join_columns([cell_children, encode_varints(np.delete(keys, last_children))])
            pages = self._build_pages(headers, cells, bounds - np.arange(page_count + 1))
            if page_count == 1:
                self._write_root(pages)
                return
            children, keys = self._append_pages(pages), keys[last_children]

    def _write_root(self, page: pa.Array) -> None:
        self._file.write_pages(np.array([self._root_page]), get_buffers(page)[0])

    def _append_pages(self, pages: pa.Array) -> IntArray:
        numbers = self._file.allocate_pages(len(pages))
        self._file.write_pages(numbers, get_buffers(pages)[0])
        return numbers

    def _partition_cells(self, cells: pa.Array) -> IntArray:
        """Return the index of each leaf's first cell, and the cell count."""
        capacity = self._file.usable_size - np.dtype(_LEAF_HEADER).itemsize
        offsets = compute_offsets(get_sizes(cells) + _CELL_POINTER_SIZE).data
        bounds = [0]
        while (start := bounds[-1]) < len(cells):
            bounds.append(bisect.bisect_right(offsets, offsets[start] + capacity, start) - 1)
        return np.array(bounds)

    def _build_pages(self, headers: Any, cells: pa.Array, bounds: IntArray) -> pa.Array:
        """Return pages that each have a header, cell pointers, free space and then the cells."""
        data, offsets = get_buffers(cells)
        cell_counts = np.diff(bounds)
        content_starts = self._file.usable_size - np.diff(offsets[bounds])
        headers["cell_count"] = cell_counts
        headers["content_start"] = content_starts
        pointers = offsets[:-1] + np.repeat(content_starts - offsets[bounds[:-1]], cell_counts)
        return join_columns(
            [
                headers,
                split_buffer(pointers.astype(">u2").view(np.uint8), _CELL_POINTER_SIZE * bounds),
                create_padding(
                    content_starts - headers.itemsize - _CELL_POINTER_SIZE * cell_counts
                ),
                split_buffer(data, offsets[bounds]),
            ]
        )

    def _write_overflow_pages(self, cells: pa.Array, record_sizes: IntArray) -> pa.Array:
        """Move the end of each large record to a linked list of pages, and return the cells."""
        # The format prescribes how many bytes of a record remain in its leaf.
        usable_size = self._file.usable_size
        max_local_size = usable_size - 35
        min_local_size = (usable_size - 12) * 32 // 255 - 23
        capacity = usable_size - _PAGE_NUMBER_SIZE
        is_large = record_sizes > max_local_size
        if not is_large.any():
            return cells
        local_sizes = min_local_size + (record_sizes - min_local_size) % capacity
        local_sizes[local_sizes > max_local_size] = min_local_size
        overflow_sizes = np.where(is_large, record_sizes - local_sizes, 0)
        heads, tails = _split_suffixes(cells, overflow_sizes)

        page_counts = -(-overflow_sizes // capacity)
        page_bounds = compute_offsets(page_counts[is_large])
        numbers = self._file.allocate_pages(page_bounds[-1])
        next_pages = np.roll(numbers, -1).astype(">u4")
        next_pages[page_bounds[1:] - 1] = 0
        padded = join_columns([tails, create_padding(page_counts * capacity - overflow_sizes)])
        contents = split_buffer(get_buffers(padded)[0], np.arange(len(numbers) + 1) * capacity)
        self._file.write_pages(numbers, get_buffers(join_columns([next_pages, contents]))[0])
        first_pages = numbers[page_bounds[:-1]].astype(">u4")
        return join_columns([heads, scatter_rows(first_pages, is_large)])


def _split_suffixes(column: pa.Array, sizes: IntArray) -> tuple[ByteColumn, ByteColumn]:
    """Return each row without its last ``sizes`` bytes, and those bytes."""
    data, offsets = get_buffers(column)
    part_offsets = np.repeat(offsets, 2)[1:]
    part_offsets[1::2] -= sizes
    parts = split_buffer(data, part_offsets)
    head_indices = 2 * np.arange(len(column))
    return parts.take(head_indices), parts.take(head_indices + 1)
