"""Closed rings as flat arrays, and their densification for reprojection."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes, concatenate_ranges
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_dot_products, compute_norms
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_chunks

# Takes points and their ring indices, and returns the points in another coordinate system.
RingTransform = Callable[[FloatArray, IntArray], FloatArray]

# Ends densification under a transform whose numerical noise exceeds the tolerance.
_MAX_PENDING_EDGES = 4_000_000


class Rings(NamedTuple):
    """Concatenated closed rings: the last vertex of each equals its first.

    An edge is identified by the index of its first vertex.
    """

    points: FloatArray  # (n, 2), or (n, 3) on a sphere
    ring_indices: IntArray  # of each vertex, ascending from 0

    def find_edges(self) -> IntArray:
        """Return the index of the first vertex of every edge."""
        return np.flatnonzero(self.ring_indices[:-1] == self.ring_indices[1:])

    def find_starts(self) -> IntArray:
        """Return the index of the first vertex of every ring, and then the number of vertices."""
        is_start = np.ones(len(self.ring_indices) + 1, np.bool_)
        is_start[1:-1] = self.ring_indices[:-1] != self.ring_indices[1:]
        return np.flatnonzero(is_start)

    def find_adjacent_vertices(self) -> tuple[IntArray, IntArray, IntArray]:
        """Return the indices of all but the closing vertices, their predecessors and successors."""
        starts = self.find_starts()
        first, last = starts[self.ring_indices], starts[self.ring_indices + 1] - 1
        vertices = np.flatnonzero((np.arange(len(last)) < last) | (first == last))
        first, last = first[vertices], last[vertices]
        predecessors = np.where(vertices > first, vertices - 1, np.maximum(last - 1, first))
        successors = np.minimum(vertices + 1, last)
        return vertices, predecessors, successors

    def translate_to_origin(self) -> tuple[Self, FloatArray]:
        """Return the rings translated to start at (0, 0), and their original first vertices.

        Floating-point precision is highest near the origin.
        """
        origins = self.points[self.find_starts()[:-1]]
        return type(self)(self.points - origins[self.ring_indices], self.ring_indices), origins

    def measure_widths(self) -> FloatArray:
        """Return ``2 * area / perimeter`` for each ring.

        For a convex ring, this is between a third of its minimum width and that width.
        """
        translated, origins = self.translate_to_origin()
        edges = self.find_edges()
        edge_rings = self.ring_indices[edges]
        x, y = translated.points[edges].T
        next_x, next_y = translated.points[edges + 1].T
        doubled_areas = np.bincount(edge_rings, x * next_y - y * next_x, len(origins))
        perimeters = np.bincount(edge_rings, np.hypot(next_x - x, next_y - y), len(origins))
        return np.abs(doubled_areas) / np.maximum(perimeters, 1e-300)

    def select_rings(self, mask: BoolArray) -> Self:
        """Return the rings where ``mask`` is true, renumbered from 0."""
        vertex_mask = mask[self.ring_indices]
        new_indices = np.cumsum(mask) - 1
        return type(self)(self.points[vertex_mask], new_indices[self.ring_indices[vertex_mask]])

    def replace_rings(self, mask: BoolArray, replacements: Self) -> Self:
        """Replace the rings where ``mask`` is true by ``replacements``, numbered from 0."""
        is_retained = ~mask[self.ring_indices]
        points = np.vstack([self.points[is_retained], replacements.points])
        ring_indices = np.concatenate(
            [self.ring_indices[is_retained], np.flatnonzero(mask)[replacements.ring_indices]]
        )
        order = argsort_codes(ring_indices)
        return type(self)(points[order], ring_indices[order])

    def insert_vertices(
        self, edges: IntArray, points: FloatArray, position: FloatArray | None = None
    ) -> Self:
        """Insert ``points[i]`` into ``edges[i]``. Points on one edge are sorted by ``position``."""
        if position is not None:
            order = np.lexsort((position, edges))
            edges, points = edges[order], points[order]
        return type(self)(
            np.insert(self.points, edges + 1, points, axis=0),
            np.insert(self.ring_indices, edges + 1, self.ring_indices[edges]),
        )

    def bisect_edges(self, edges: IntArray) -> Self:
        """Insert the midpoints of ``edges``. A midpoint does not depend on the edge's direction."""
        return self.insert_vertices(edges, (self.points[edges] + self.points[edges + 1]) / 2)


def run_ring_batches(function: Callable[[Rings, slice], object], rings: Rings) -> None:
    """Call ``function(batch_rings, batch)`` in parallel for consecutive slices of ``rings``.

    ``batch_rings`` is renumbered from 0, and ``batch`` is its slice of ring indices. Operations on
    rings make many passes over the vertices, and a batch fits in the CPU cache.
    """
    starts = rings.find_starts()
    n_rings = len(starts) - 1

    def run_batch(batch: slice) -> None:
        vertices = slice(starts[batch.start], starts[batch.stop])
        function(Rings(rings.points[vertices], rings.ring_indices[vertices] - batch.start), batch)

    rings_per_batch = CHUNK_ROWS * n_rings // max(len(rings.ring_indices), 1) + 1
    run_chunks(run_batch, n_rings, rings_per_batch)


def compute_circle_offsets(radii: FloatArray, n_vertices: int) -> FloatArray:
    """Return ``n_vertices`` points on a circle around (0, 0) for each radius, concatenated."""
    angles = np.linspace(0, 2 * np.pi, n_vertices, endpoint=False)
    unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return (radii[:, None, None] * unit_circle).reshape(-1, 2)


def compute_outer_arcs(
    to_previous: FloatArray, to_next: FloatArray, n_vertices: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return the round join at each vertex of anticlockwise convex rings, as unit offsets.

    ``to_previous`` and ``to_next`` are the vectors from each ring vertex to its neighbours. The
    join is the outward arc of a regular polygon with ``n_vertices``. Return the index of each
    offset's ring vertex, and the offsets.
    """
    angle_steps = 2 * np.pi / n_vertices
    start_angles = np.arctan2(to_previous[:, 1], to_previous[:, 0]) + np.pi / 2
    end_angles = np.arctan2(to_next[:, 1], to_next[:, 0]) - np.pi / 2
    sweep_angles = (end_angles - start_angles) % (2 * np.pi)
    sweep_angles[~to_next.any(axis=1)] = 2 * np.pi
    first_steps = np.floor(start_angles / angle_steps).astype(np.int64)
    last_steps = np.ceil((start_angles + sweep_angles) / angle_steps).astype(np.int64)
    counts = np.minimum(last_steps - first_steps + 1, n_vertices)
    vertices = np.repeat(np.arange(len(counts)), counts)
    steps = concatenate_ranges(first_steps, counts)
    angles = steps % n_vertices[vertices] * angle_steps[vertices]
    return vertices, np.column_stack([np.cos(angles), np.sin(angles)])


def densify_rings(
    rings: Rings,
    to_target: RingTransform,
    to_source: RingTransform,
    tolerance: FloatArray,
    planet_radius: float,
) -> Rings:
    """Transform ``rings`` with ``to_target``, and bisect edges until they are within ``tolerance``.

    No output edge deviates from the source edge by more than its ring's ``tolerance``, in source
    coordinates. An edge across a discontinuity of the projection is bisected down to that length.
    An edge that two rings have in common gets the same vertices in both.
    """
    # The columns of a vertex record. The fraction is the position along the original edge.
    n_axes = rings.points.shape[1]
    source = slice(0, n_axes)
    target = slice(n_axes, n_axes + 2)
    round_trip = slice(n_axes + 2, -1)
    last_round_trip_axis = -2
    fraction = -1

    def build_records(
        points: FloatArray, projected: FloatArray, ring_indices: IntArray, fractions: FloatArray
    ) -> FloatArray:
        # Comparing round trips cancels the error of an inexact inverse projection.
        return np.column_stack([points, projected, to_source(projected, ring_indices), fractions])

    projected = to_target(rings.points, rings.ring_indices)
    # An edge that is no longer than its tolerance is never split, and needs no round trip.
    edges = rings.find_edges()
    lengths = compute_norms(np.diff(rings.points, axis=0))[edges]
    edges = edges[lengths > tolerance[rings.ring_indices[edges]]]
    is_endpoint = np.zeros(len(projected), np.bool_)
    is_endpoint[edges] = is_endpoint[edges + 1] = True
    vertices = build_records(
        rings.points.compress(is_endpoint, axis=0),
        projected.compress(is_endpoint, axis=0),
        rings.ring_indices[is_endpoint],
        np.zeros(np.count_nonzero(is_endpoint)),
    )
    start_indices = np.cumsum(is_endpoint)[edges] - 1
    start, end = vertices.take(start_indices, axis=0), vertices.take(start_indices + 1, axis=0)
    end[:, fraction] = 1
    split_edges, split_records = [edges[:0]], [vertices[:0]]
    while 0 < len(edges) <= max(_MAX_PENDING_EDGES, len(projected)):
        edge_rings = rings.ring_indices[edges]
        edge_tolerances = tolerance[edge_rings]
        with np.errstate(invalid="ignore"):
            midpoints = to_source((start[:, target] + end[:, target]) / 2, edge_rings)
            _, deviations = project_onto_edges(midpoints, start[:, round_trip], end[:, round_trip])
            is_straight = deviations <= edge_tolerances
        lengths = compute_norms(end[:, source] - start[:, source])
        # An S-curve has no deviation at its midpoint, so its deviation is bounded by its length.
        is_straight &= lengths**3 <= edge_tolerances * planet_radius**2
        is_in_domain = np.isfinite(start[:, last_round_trip_axis])
        is_in_domain |= np.isfinite(end[:, last_round_trip_axis])
        needs_split = ~is_straight & is_in_domain & (lengths > edge_tolerances)

        edges, start, end = edges[needs_split], start[needs_split], end[needs_split]
        midpoints = (start[:, source] + end[:, source]) / 2
        middle = build_records(
            midpoints,
            to_target(midpoints, edge_rings[needs_split]),
            edge_rings[needs_split],
            (start[:, fraction] + end[:, fraction]) / 2,
        )
        split_edges.append(edges)
        split_records.append(middle)
        edges = np.tile(edges, 2)
        start = np.vstack([start, middle])
        end = np.vstack([middle, end])
    inserted = np.vstack(split_records)
    return Rings(projected, rings.ring_indices).insert_vertices(
        np.concatenate(split_edges), inserted[:, target], inserted[:, fraction]
    )


def project_onto_edges(
    points: FloatArray, start: FloatArray, end: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Find the nearest location to ``points[i]`` on the segment from ``start[i]`` to ``end[i]``.

    Return its fraction along the segment, from 0 to 1, and its distance from the point.
    """
    directions, offsets = end - start, points - start
    squared_lengths = np.maximum(compute_dot_products(directions, directions), 1e-300)
    fractions = np.clip(compute_dot_products(offsets, directions) / squared_lengths, 0, 1)
    return fractions, compute_norms(offsets - fractions[:, None] * directions)
