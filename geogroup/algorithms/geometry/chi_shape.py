"""Concave hulls of many groups, by eroding each group's Delaunay triangulation from its boundary.

The triangle at the longest boundary edge is removed while that edge exceeds ``max_edge``, unless
the boundary would then touch itself at a *pinch* vertex. This is the chi-shape. On points along a
curve it leaves long chords, so an edge above a second limit, the pinch limit, is removed even if
that creates a pinch. Edges of the minimum spanning tree (MST) are never removed, so the hull is
connected and covers every point. Both limits ignore outlier MST edges, so that a distant point does
not change the boundary around the others.

References
----------
Duckham, Kulik, Worboys and Galton (2008), "Efficient generation of simple polygons for
characterizing the shape of a set of points in the plane".
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.heap import push_item, sift_down
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root, union_sets
from geogroup.algorithms.geometry.delaunay import (
    GHOST,
    Mesh,
    allocate_mesh,
    compute_insertion_order,
    get_next_edge,
    is_ghost,
    triangulate_points,
)
from geogroup.algorithms.runtime.jit import inline, long_kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_tasks

# The default max_edge, as a multiple of the longest MST edge that is not an outlier.
_MAX_EDGE_FACTOR = 2.0
# The default pinch limit, as a multiple of max_edge.
_MAX_PINCH_EDGE_FACTOR = 2.0
# Each of the longest sqrt(n) - 3 of n MST edges is an outlier if it exceeds the next longest, the
# reference edge, by this factor. Uniform points and groups of under 17 points have no outliers.
_OUTLIER_RANK_OFFSET = 3
_OUTLIER_FACTOR = 2.5


class ConcaveRings(NamedTuple):
    """Closed rings of point indices. A group's first ring is its shell; a collinear group has none.

    A ring can touch itself, and runs along both sides of an MST edge that has no triangle.
    """

    point_indices: IntArray
    is_ring_start: BoolArray
    max_edges: FloatArray  # of each group
    # Of each group. A longer ring edge is an MST edge with no triangle on either side.
    max_pinch_edges: FloatArray


class _ErosionWorkspace(NamedTuple):
    """Preallocated arrays, reused for every group of a batch."""

    mesh: Mesh
    squared_lengths: FloatArray  # of each edge
    is_mst_edge: BoolArray
    is_visited: BoolArray  # of each edge
    is_removed: BoolArray  # of each triangle
    is_on_boundary: BoolArray  # of each point
    parents: IntArray  # the union-find forest of the points
    shortest_edges: IntArray  # of each component's root, or -1
    queue: IntArray  # edges: a list while the MST is built, and then a min-heap
    priorities: FloatArray  # the heap's keys


def build_concave_rings(
    x: FloatArray,
    y: FloatArray,
    groups: IntArray,
    n_groups: int,
    max_edge: float | None,
    holes: bool,
) -> ConcaveRings:
    """Return the boundary rings of each group's chi-shape, in expected O(n log n) time.

    Every group from 0 to ``n_groups - 1`` must have a point. If ``max_edge`` is None, it is derived
    from each group's MST. If ``holes`` is true, interior triangles can be removed too.
    """
    order = compute_insertion_order((x, y), groups)
    x, y = x[order], y[order]
    starts = np.append(0, np.cumsum(sum_by_group(groups, n_groups))).astype(np.int64)
    batch_starts = np.unique([*np.searchsorted(starts, np.arange(0, len(x), CHUNK_ROWS)), n_groups])
    max_edges, max_pinch_edges = np.empty((2, n_groups))
    results = {}

    def erode_batch(batch: int) -> None:
        first_group, end_group = batch_starts[batch : batch + 2]
        rows = slice(starts[first_group], starts[end_group])
        capacity = 8 * (rows.stop - rows.start)
        output = ConcaveRings(
            point_indices=np.empty(capacity, np.int64),
            is_ring_start=np.zeros(capacity, np.bool_),
            max_edges=max_edges[first_group:end_group],
            max_pinch_edges=max_pinch_edges[first_group:end_group],
        )
        local_starts = starts[first_group : end_group + 1] - rows.start
        workspace = _allocate_workspace(int(np.diff(local_starts).max()))
        n_vertices = _erode_groups(
            x[rows], y[rows], local_starts, max_edge or 0.0, holes, workspace, output
        )
        point_indices = order[rows][output.point_indices[:n_vertices]]
        results[batch] = point_indices, output.is_ring_start[:n_vertices]

    batches = range(len(batch_starts) - 1)
    run_tasks(erode_batch, batches)
    point_indices, starts_ring = zip(*(results[batch] for batch in batches), strict=True)
    return ConcaveRings(
        np.hstack(point_indices), np.hstack(starts_ring), max_edges, max_pinch_edges
    )


def _allocate_workspace(n_points: int) -> _ErosionWorkspace:
    """Return an uninitialised workspace for groups of up to ``n_points`` points."""
    n_edges = 6 * n_points
    return _ErosionWorkspace(
        mesh=allocate_mesh(n_points),
        squared_lengths=np.empty(n_edges),
        is_mst_edge=np.empty(n_edges, np.bool_),
        is_visited=np.empty(n_edges, np.bool_),
        is_removed=np.empty(2 * n_points, np.bool_),
        is_on_boundary=np.empty(n_points, np.bool_),
        parents=np.empty(n_points, np.int64),
        shortest_edges=np.empty(n_points, np.int64),
        queue=np.empty(2 * n_edges, np.int64),
        priorities=np.empty(2 * n_edges),
    )


@long_kernel
@row_cost(60)
def _erode_groups(
    x: FloatArray,
    y: FloatArray,
    starts: IntArray,
    max_edge: float,
    holes: bool,
    workspace: _ErosionWorkspace,
    output: ConcaveRings,
) -> int:
    """Write each group's rings and limits to ``output``, and return the number of vertices.

    Group ``i`` has the rows ``starts[i]:starts[i + 1]``. A ``max_edge`` of 0 selects the default.
    """
    n_vertices = 0
    for group in range(len(starts) - 1):
        start, stop = starts[group], starts[group + 1]
        group_x, group_y = x[start:stop], y[start:stop]
        n_edges = triangulate_points(group_x, group_y, workspace.mesh)
        n_queued = _initialize_workspace(group_x, group_y, n_edges, workspace)
        _mark_mst_edges(n_queued, workspace)
        reference_length, max_inlier_length = _measure_mst_edges(n_edges, workspace)
        if max_edge:
            limit = max_edge
            # An edge that closes a triangle with two typical MST edges spans no concavity.
            pinch_limit = max(max_edge, _MAX_EDGE_FACTOR * reference_length)
        else:
            limit = _MAX_EDGE_FACTOR * max_inlier_length
            pinch_limit = _MAX_PINCH_EDGE_FACTOR * limit
        output.max_edges[group] = limit
        output.max_pinch_edges[group] = pinch_limit
        for stage in range(2 if holes else 1):
            allow_holes = stage == 1
            _erode_mesh(n_edges, limit * limit, pinch_limit * pinch_limit, allow_holes, workspace)
        n_vertices = _extract_rings(n_edges, start, workspace, output, n_vertices)
    return n_vertices


@inline
def _initialize_workspace(
    x: FloatArray, y: FloatArray, n_edges: int, workspace: _ErosionWorkspace
) -> int:
    """Reset ``workspace`` for a new mesh, and queue each finite edge in one direction.

    Return the number of queued edges.
    """
    origin = workspace.mesh.origin
    for point in range(len(x)):
        workspace.is_on_boundary[point] = False
        workspace.parents[point] = point
        workspace.shortest_edges[point] = -1
    n_queued = 0
    for first_edge in range(0, n_edges, 3):
        is_removed = is_ghost(workspace.mesh, first_edge)
        workspace.is_removed[first_edge // 3] = is_removed
        for edge in range(first_edge, first_edge + 3):
            start, end = origin[unsigned(edge)], origin[unsigned(get_next_edge(edge))]
            workspace.is_mst_edge[unsigned(edge)] = False
            workspace.is_visited[unsigned(edge)] = False
            if start != GHOST and end != GHOST:
                squared_length = (x[start] - x[end]) ** 2 + (y[start] - y[end]) ** 2
                workspace.squared_lengths[unsigned(edge)] = squared_length
                workspace.is_on_boundary[start] |= is_removed
                workspace.queue[unsigned(n_queued)] = edge
                n_queued += start < end
    return n_queued


@inline
def _mark_mst_edges(n_queued: int, workspace: _ErosionWorkspace) -> None:
    """Set ``is_mst_edge`` for the MST of the queued edges, by Boruvka's algorithm."""
    origin, twin = workspace.mesh.origin, workspace.mesh.twin
    parents = workspace.parents
    shortest_edges = workspace.shortest_edges
    squared_lengths = workspace.squared_lengths
    roots = workspace.mesh.stack  # unused once the mesh is complete
    while n_queued > 0:
        n_remaining = n_roots = 0
        for index in range(n_queued):
            edge = workspace.queue[index]
            start_root = find_root(parents, origin[unsigned(edge)])
            end_root = find_root(parents, origin[unsigned(get_next_edge(edge))])
            if start_root == end_root:
                continue
            workspace.queue[unsigned(n_remaining)] = edge
            n_remaining += 1
            for root in (start_root, end_root):
                shortest_edge = shortest_edges[root]
                if shortest_edge < 0:
                    shortest_edges[root] = edge
                    roots[n_roots] = root
                    n_roots += 1
                elif squared_lengths[unsigned(edge)] < squared_lengths[unsigned(shortest_edge)]:
                    shortest_edges[root] = edge
        for index in range(n_roots):
            edge = shortest_edges[roots[index]]
            shortest_edges[roots[index]] = -1
            root, merged_root = union_sets(parents, origin[edge], origin[get_next_edge(edge)])
            if root != merged_root:
                workspace.is_mst_edge[edge] = True
                workspace.is_mst_edge[twin[edge]] = True
        n_queued = n_remaining


@inline
def _measure_mst_edges(n_edges: int, workspace: _ErosionWorkspace) -> tuple[float, float]:
    """Return the length of the reference edge, and of the longest MST edge that is no outlier."""
    heap, priorities = workspace.queue, workspace.priorities
    # With its ghost triangles, a mesh has 6 edges for each point after the second.
    heap_capacity = max(int(np.sqrt(n_edges // 6 + 1)) - _OUTLIER_RANK_OFFSET, 0) + 1
    heap_size = 0
    priorities[0] = 0.0
    for edge in range(n_edges):
        if workspace.is_mst_edge[edge] and edge < workspace.mesh.twin[edge]:
            squared_length = workspace.squared_lengths[edge]
            if heap_size < heap_capacity:
                heap_size = push_item(heap, priorities, heap_size, edge, squared_length)
            elif squared_length > priorities[0]:
                sift_down(heap, priorities, heap_size, 0, edge, squared_length)
    squared_reference = squared_max_inlier = priorities[0]
    for index in range(heap_size):
        if priorities[index] <= _OUTLIER_FACTOR**2 * squared_reference:
            squared_max_inlier = max(squared_max_inlier, priorities[index])
    return np.sqrt(squared_reference), np.sqrt(squared_max_inlier)


@inline
def _erode_mesh(
    n_edges: int,
    squared_limit: float,
    squared_pinch_limit: float,
    allow_holes: bool,
    workspace: _ErosionWorkspace,
) -> None:
    """Remove the triangles at boundary edges above ``squared_limit``, the longest edge first.

    A removal that creates a pinch needs an edge above ``squared_pinch_limit``. With
    ``allow_holes``, interior edges are candidates too.
    """
    origin, twin = workspace.mesh.origin, workspace.mesh.twin
    heap, priorities = workspace.queue, workspace.priorities
    squared_lengths = workspace.squared_lengths
    is_removed = workspace.is_removed
    is_on_boundary = workspace.is_on_boundary
    heap_size = 0
    for edge in range(n_edges):
        if _is_removable(edge, squared_limit, workspace) and (
            allow_holes or is_removed[twin[edge] // 3]
        ):
            heap_size = push_item(heap, priorities, heap_size, edge, -squared_lengths[edge])
    while heap_size > 0:
        edge = heap[0]
        heap_size -= 1
        sift_down(heap, priorities, heap_size, 0, heap[heap_size], priorities[heap_size])
        triangle = edge // 3
        next_edge = get_next_edge(edge)
        is_pinch = is_on_boundary[origin[get_next_edge(next_edge)]]
        if not is_removed[twin[edge] // 3]:
            is_pinch |= is_on_boundary[origin[edge]] | is_on_boundary[origin[next_edge]]
        if is_removed[triangle] or (is_pinch and squared_lengths[edge] <= squared_pinch_limit):
            continue
        is_removed[triangle] = True
        for side in range(3 * triangle, 3 * triangle + 3):
            is_on_boundary[origin[side]] = True
            if _is_removable(twin[side], squared_limit, workspace):
                priority = -squared_lengths[side]
                heap_size = push_item(heap, priorities, heap_size, twin[side], priority)


@inline
def _is_removable(edge: int, squared_limit: float, workspace: _ErosionWorkspace) -> bool:
    """Return whether ``edge`` exceeds the limit, still has its triangle and is not in the MST."""
    return (
        workspace.squared_lengths[edge] > squared_limit
        and not workspace.is_removed[edge // 3]
        and not workspace.is_mst_edge[edge]
    )


@inline
def _extract_rings(
    n_edges: int,
    row_offset: int,
    workspace: _ErosionWorkspace,
    output: ConcaveRings,
    n_vertices: int,
) -> int:
    """Append the shell and then the holes to ``output``. Return the new ``n_vertices``."""
    if n_edges == 0:
        return n_vertices
    ghost_edge = 0
    while workspace.mesh.origin[ghost_edge] != GHOST:
        ghost_edge += 1
    shell_edge = _find_next_boundary_edge(ghost_edge, workspace)
    n_vertices = _extract_ring(shell_edge, row_offset, workspace, output, n_vertices)
    for edge in range(n_edges):
        if (
            workspace.is_removed[edge // 3]
            and not workspace.is_visited[edge]
            and _is_boundary_edge(edge, workspace)
        ):
            n_vertices = _extract_ring(edge, row_offset, workspace, output, n_vertices)
    return n_vertices


@inline
def _extract_ring(
    edge: int,
    row_offset: int,
    workspace: _ErosionWorkspace,
    output: ConcaveRings,
    n_vertices: int,
) -> int:
    """Append the closed ring through ``edge`` to ``output``. Return the new ``n_vertices``."""
    output.is_ring_start[n_vertices] = True
    while not workspace.is_visited[edge]:
        workspace.is_visited[edge] = True
        output.point_indices[n_vertices] = row_offset + workspace.mesh.origin[edge]
        n_vertices += 1
        edge = _find_next_boundary_edge(edge, workspace)
    output.point_indices[n_vertices] = row_offset + workspace.mesh.origin[edge]
    return n_vertices + 1


@inline
def _is_boundary_edge(edge: int, workspace: _ErosionWorkspace) -> bool:
    """Return whether ``edge``, which belongs to a removed triangle, is on the hull's boundary."""
    return workspace.is_mst_edge[edge] or not workspace.is_removed[workspace.mesh.twin[edge] // 3]


@inline
def _find_next_boundary_edge(edge: int, workspace: _ErosionWorkspace) -> int:
    """Return the next boundary edge, by rotating around the end point of ``edge``."""
    edge = get_next_edge(edge)
    while not _is_boundary_edge(edge, workspace):
        edge = get_next_edge(workspace.mesh.twin[edge])
    return edge
