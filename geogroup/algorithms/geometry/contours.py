"""Closed contours of a sparse raster, by marching squares.

Contouring libraries need one dense array, whose size depends on the extent and not on the rows.

Lorensen and Cline (1987), "Marching cubes: a high resolution 3D surface construction algorithm".
"""

from typing import Any, NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.geometry.rings import Rings
from geogroup.algorithms.runtime.jit import kernel, row_cost

# A cell's corners, anticlockwise. Side k runs from corner k to corner k + 1.
_CORNER_I, _CORNER_J = np.array([0, 1, 1, 0]), np.array([0, 0, 1, 1])
# The offset to the cell across each side.
_ACROSS_I, _ACROSS_J = np.array([0, 1, 0, -1]), np.array([-1, 0, 1, 0])
# Vertices stay this fraction of a side away from the nodes, so that rings never touch.
_MIN_FRACTION = 1e-3


class Tiles(NamedTuple):
    """Square blocks of nodes, sorted by ``i`` and then ``j``. All other nodes are 0.

    So are the nodes of a tile's first row and column, unless there is a tile before them.
    """

    i: IntArray
    j: IntArray
    values: Any  # (tiles, size, size)


def trace_contours(tiles: Tiles, levels: FloatArray) -> list[Rings]:
    """Return the rings around the nodes above each positive level, in node coordinates.

    Shells are anticlockwise, and holes clockwise.
    """
    padded = _pad_tiles(tiles)
    max_values = padded.max(axis=(1, 2))
    return [
        _trace_level(tiles, padded, np.flatnonzero(max_values > level), level) for level in levels
    ]


def _pad_tiles(tiles: Tiles) -> Any:
    """Return the values with the next tiles' first row and column, which complete the cells."""
    values = tiles.values
    size = values.shape[1]
    padded = np.zeros((len(values), size + 1, size + 1), values.dtype)
    padded[:, :size, :size] = values
    stride = int(np.ptp(tiles.j)) + 2
    keys = tiles.i * stride + tiles.j
    for i_offset, j_offset in ((1, 0), (0, 1), (1, 1)):
        next_keys = keys + i_offset * stride + j_offset
        next_tiles = np.searchsorted(keys[:-1], next_keys)
        rows = np.flatnonzero(keys[next_tiles] == next_keys)
        source = (0 if offset else slice(size) for offset in (i_offset, j_offset))
        target = (size if offset else slice(size) for offset in (i_offset, j_offset))
        padded[rows, *target] = values[next_tiles[rows], *source]
    return padded


def _trace_level(tiles: Tiles, padded: Any, active: IntArray, level: float) -> Rings:
    size = tiles.values.shape[1]
    is_above = (padded > padded.dtype.type(level))[active]
    first = is_above[:, :-1, :-1]
    is_mixed = (first != is_above[:, 1:, :-1]) | (first != is_above[:, :-1, 1:])
    is_mixed |= first != is_above[:, 1:, 1:]
    rows, i, j = np.unravel_index(np.flatnonzero(is_mixed), is_mixed.shape)
    corners = rows[:, None], i[:, None] + _CORNER_I, j[:, None] + _CORNER_J
    is_corner_above = is_above[corners]
    # A segment starts on each side that leaves the area, and ends on the last side that entered it.
    cells, sides = np.nonzero(is_corner_above & ~np.roll(is_corner_above, -1, axis=1))
    end_sides = sides - 1
    for _ in range(2):
        end_sides -= is_corner_above[cells, end_sides]
    end_sides %= 4
    rows, i, j, next_corners = active[rows[cells]], i[cells], j[cells], (sides + 1) % 4
    high = padded[rows, i + _CORNER_I[sides], j + _CORNER_J[sides]].astype(np.float64)
    low = padded[rows, i + _CORNER_I[next_corners], j + _CORNER_J[next_corners]]
    fractions = ((high - level) / (high - low)).clip(_MIN_FRACTION, 1 - _MIN_FRACTION)
    i, j = i + size * tiles.i[rows], j + size * tiles.j[rows]
    points = np.column_stack(
        [
            index + offsets[sides] + fractions * (offsets[next_corners] - offsets[sides])
            for index, offsets in ((i, _CORNER_I), (j, _CORNER_J))
        ]
    )
    stride = size * (int(np.ptp(tiles.j)) + 2)
    keys = 4 * (i * stride + j) + sides
    next_keys = 4 * ((i + _ACROSS_I[end_sides]) * stride + j + _ACROSS_J[end_sides])
    order = keys.argsort()
    successors = order[np.searchsorted(keys[order], next_keys + (end_sides + 2) % 4)]
    vertices, ring_indices = np.empty((2, len(keys) + len(keys) // 4), np.int64)
    vertex_count = _follow_cycles(successors, vertices, ring_indices)
    return Rings(points[vertices[:vertex_count]], ring_indices[:vertex_count])


@kernel
@row_cost(0.4)
def _follow_cycles(successors: IntArray, vertices: IntArray, ring_indices: IntArray) -> int:
    """List each cycle of a permutation as a closed ring, and return the number of vertices.

    This overwrites ``successors``.
    """
    vertex_count = ring_count = 0
    for start in range(len(successors)):
        if successors[start] < 0:
            continue
        vertex = start
        while vertex >= 0:
            vertices[vertex_count], ring_indices[vertex_count] = vertex, ring_count
            vertex_count += 1
            successor = successors[vertex]
            successors[vertex] = -1
            vertex = successor
        ring_count += 1
    return vertex_count
