"""The lengths of the borders between polygons, whose edges need not coincide exactly."""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.chunks import concatenate_chunks
from geogroup.algorithms.arrays.groups import concatenate_ranges
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.geometry.paths import Paths
from geogroup.algorithms.neighbors.tree import allocate_stack
from geogroup.algorithms.proximity.chain_index import ChainIndex, build_index, label_nodes, pop_leaf
from geogroup.algorithms.proximity.chains import build_chains, measure_to_box
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned

# The tangent of the largest angle between two edges that are the same border.
_MAX_SLOPE = 0.5
_EDGES_PER_CHUNK = 16_384
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class EdgeMatches(NamedTuple):
    """A ``fraction`` of each of ``edges`` is parallel to an edge of another row."""

    edges: IntArray
    rows: IntArray
    fractions: FloatArray
    gaps: FloatArray  # the mean distance along that fraction


def find_equal_edges(coords: Coords, tails: IntArray) -> tuple[IntArray, IntArray]:
    """Return pairs of positions in ``tails`` whose edges have the same two vertices.

    Each edge runs from a vertex in ``tails`` to the next. O(n log n) time.
    """
    hashes = np.zeros(len(coords[0]), np.uint64)
    for axis in coords:
        hashes = (hashes ^ (axis + 0.0).view(np.uint64)) * _HASH_MULTIPLIER  # -0.0 + 0.0 is 0.0
        hashes ^= hashes >> np.uint64(29)
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    # Sorting keys that include the position is much faster than an argsort.
    mask = np.uint64((1 << len(tails).bit_length()) - 1)
    keys = (hashes[tails] + hashes[tails + 1]) & ~mask | np.arange(len(tails), dtype=np.uint64)
    keys.sort()
    order = (keys & mask).astype(np.int64)
    run_starts = np.flatnonzero(np.diff(keys | mask, prepend=np.uint64(0), append=np.uint64(0)))
    counts = run_starts[1:].repeat(np.diff(run_starts)) - np.arange(1, len(keys) + 1)
    first = order.repeat(counts)
    second = order[concatenate_ranges(np.arange(1, len(keys) + 1), counts)]
    tail, head, other_tail, other_head = (
        hashes[tails[edges] + end] for edges in (first, second) for end in (0, 1)
    )
    is_equal = (tail == other_head) & (head == other_tail)
    is_equal |= (tail == other_tail) & (head == other_head)
    return first[is_equal], second[is_equal]


def find_parallel_edges(paths: Paths, tolerances: FloatArray) -> EdgeMatches:
    """Match ``paths`` of one edge each, within the smaller of two rows' ``tolerances``.

    The result has each match from both sides. An edge is matched with the nearest edges that cover
    it, so not with those beyond a thin polygon.
    """
    index = build_index(build_chains(paths, (paths.x, paths.y), 0.0), len(tolerances))
    node_rows = label_nodes(index, np.arange(len(tolerances)))

    def match_chunk(chunk: slice) -> list[np.ndarray]:
        capacity = count = 2 * (chunk.stop - chunk.start)
        while count >= capacity:
            capacity *= 2
            matches = EdgeMatches(*np.empty((2, capacity), np.int64), *np.empty((2, capacity)))
            count = _match_edges(
                index, node_rows, tolerances, chunk.start, chunk.stop, allocate_stack(), matches
            )
        order = np.lexsort((matches.gaps[:count], matches.edges[:count]))
        edges, rows, fractions, gaps = (values[order] for values in matches)
        covered = fractions.cumsum() - fractions
        covered -= np.maximum.accumulate(np.where(np.diff(edges, prepend=-1) > 0, covered, 0))
        fractions = np.minimum(fractions, 1 - covered)
        return [values[fractions > 1e-9] for values in (edges, rows, fractions, gaps)]

    return EdgeMatches(*concatenate_chunks(match_chunk, len(paths.rows), _EDGES_PER_CHUNK))


@kernel
@row_cost(20, lambda index, start, stop: (stop - start) / len(index.chains.rows))
def _match_edges(
    index: ChainIndex,
    node_rows: IntArray,
    tolerances: FloatArray,
    start: int,
    stop: int,
    stack: IntArray,
    matches: EdgeMatches,
) -> int:
    """Fill ``matches`` for the chains ``start:stop``. Return their count, up to the capacity."""
    chains, count = index.chains, 0
    for chain in range(start, stop):
        row, tail = chains.rows[chain], chains.starts[chain]
        bound = tolerances[row] * tolerances[row]
        stack[0], stack_size = 0, 1
        while stack_size > 0:
            leaf, stack_size = pop_leaf(
                index, node_rows, row, chains, chain, 0.0, bound, stack, stack_size
            )
            if leaf < 0:
                break
            for other in range(index.tree.start[leaf], index.tree.stop[leaf]):
                other_row = chains.rows[unsigned(other)]
                if (
                    other_row == row
                    or measure_to_box(chains, chain, chains.low, chains.high, other) > bound
                ):
                    continue
                fraction, gap = _project_edge(
                    chains.vertices.x, chains.vertices.y, tail, chains.starts[other]
                )
                if fraction > 0 and gap <= min(tolerances[row], tolerances[other_row]):
                    matches.edges[count], matches.rows[count] = tail // 2, other_row
                    matches.fractions[count], matches.gaps[count] = fraction, gap
                    count += 1
                    if count == len(matches.edges):
                        return count
    return count


@inline
def _project_edge(x: FloatArray, y: FloatArray, tail: int, other: int) -> tuple[float, float]:
    """Return the fraction of an edge that a nearly parallel one covers, and their mean distance."""
    dx, dy = x[tail + 1] - x[tail], y[tail + 1] - y[tail]
    squared_length = dx * dx + dy * dy
    # Coordinates along and across the edge, as multiples of its length.
    along = ((x[other] - x[tail]) * dx + (y[other] - y[tail]) * dy) / squared_length
    across = ((y[other] - y[tail]) * dx - (x[other] - x[tail]) * dy) / squared_length
    run = ((x[other + 1] - x[other]) * dx + (y[other + 1] - y[other]) * dy) / squared_length
    rise = ((y[other + 1] - y[other]) * dx - (x[other + 1] - x[other]) * dy) / squared_length
    low, high = max(min(along, along + run), 0.0), min(max(along, along + run), 1.0)
    if not (high > low and abs(rise) <= _MAX_SLOPE * abs(run)):
        return 0.0, 0.0
    gaps = abs(across + (low - along) * rise / run) + abs(across + (high - along) * rise / run)
    return high - low, gaps / 2 * np.sqrt(squared_length)
