"""The diffusion map, computed on unique rows that are weighted by their multiplicity.

References
----------
Coifman and Lafon (2006), "Diffusion maps".
Zelnik-Manor and Perona (2004), "Self-tuning spectral clustering".
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial.distance import cdist

from geogroup.algorithms.arrays.groups import list_group_members, sum_by_group
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.manifold.eigensolver import compute_leading_eigenpairs
from geogroup.algorithms.manifold.neighbor_graph import NeighborGraph, build_neighbor_graph
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.neighbors.unique_points import find_unique_rows, invert_permutation
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.errors import InputError, emit_warning

# A point's local bandwidth is the distance to its neighbour of this rank (Zelnik-Manor and Perona).
_BANDWIDTH_NEIGHBOR_RANK = 7
# A smaller affinity is below the rounding error of an eigenvalue, so it is set to 0.
_MIN_AFFINITY = 1e-14
_EDGES_PER_CHUNK = 200_000
_MAX_EDGES = 64_000_000
_GIGABYTES_PER_EDGE = 8.5e-8


class DiffusionOptions(NamedTuple):
    """The options of a diffusion map."""

    n_components: int = 2
    alpha: float = 0.5
    t: float = 1.0
    n_neighbors: int | None = 64
    bandwidth: str | float = "local"


def compute_diffusion_map(
    values: FloatArray,
    options: DiffusionOptions,
    groups: IntArray | None = None,
    weights: FloatArray | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Return each row's diffusion coordinates, and the eigenvalues.

    With m unique rows, the coordinates and eigenvalues after the first m - 1 are 0. With
    ``groups``, each group is embedded separately, and the eigenvalues are those of the last group.
    Memory is O(m * n_neighbors), as is the time of each iteration of the eigensolver.
    """
    coordinates = np.empty((len(values), options.n_components))
    max_graph_components = 0
    subsets = (
        [slice(None)]
        if groups is None
        else list_group_members(groups, int(groups.max(initial=0)) + 1)
    )
    for rows in subsets:
        subset_weights = None if weights is None else weights[rows]
        coordinates[rows], eigenvalues, n_graph_components = _embed_rows(
            values[rows], options, subset_weights
        )
        max_graph_components = max(max_graph_components, n_graph_components)
    if max_graph_components > 1:
        subject = "The rows" if groups is None else "The rows with one value of per"
        emit_warning(
            f"{subject} fall into {max_graph_components:,} connected components with "
            f"n_neighbors={options.n_neighbors} and bandwidth={options.bandwidth!r}, so the first "
            "diffusion coordinates only separate those components. To connect them, increase "
            "n_neighbors or bandwidth, or remove outlying rows."
        )
    return coordinates, eigenvalues


def _embed_rows(
    values: FloatArray, options: DiffusionOptions, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray, int]:
    """Return the coordinates, the eigenvalues and the number of connected components."""
    points, point_weights, inverse_indices = _deduplicate_rows(values, weights)
    n_points = len(points)
    _check_edge_count(n_points * _count_neighbors(n_points, options), n_points, options)
    coordinates = np.zeros((n_points, options.n_components))
    eigenvalues = np.zeros(options.n_components)
    if n_points < 2:
        return coordinates[inverse_indices], eigenvalues, 1

    # k-d tree order gives the neighbour search and the sparse products cache locality.
    order = build_kd_tree(points).indices.astype(np.int64)
    points, point_weights = points[order], point_weights[order]
    inverse_indices = invert_permutation(order)[inverse_indices]

    matrix = _build_affinity_matrix(points, options)
    density_factors = (matrix @ point_weights) ** -options.alpha
    degrees = density_factors * (matrix @ (density_factors * point_weights))
    # The Markov matrix is similar to this symmetric matrix, which allows a symmetric eigensolver.
    factors = density_factors * np.sqrt(point_weights / degrees)
    matrix.data *= np.repeat(factors, np.diff(matrix.indptr)) * factors[matrix.indices]
    # The square root of the stationary distribution.
    trivial_vector = np.sqrt(point_weights * degrees / (point_weights @ degrees))

    n_graph_components, components = connected_components(matrix, connection="strong")
    n_eigenpairs = min(options.n_components, n_points - 1)
    eigenvectors, leading_eigenvalues = compute_leading_eigenpairs(
        matrix, trivial_vector, components, n_eigenpairs
    )
    eigenvectors /= trivial_vector[:, None]
    largest_rows = np.abs(eigenvectors).argmax(axis=0)
    eigenvectors *= np.sign(eigenvectors[largest_rows, np.arange(n_eigenpairs)])
    coordinates[:, :n_eigenpairs] = eigenvectors * np.abs(leading_eigenvalues) ** options.t
    eigenvalues[:n_eigenpairs] = leading_eigenvalues
    return coordinates[inverse_indices], eigenvalues, n_graph_components


def _deduplicate_rows(
    values: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the unique rows with a positive weight, their weights, and the inverse indices.

    A unique row with a total weight of 0 maps to the nearest of them. If all ``weights`` are 0,
    they are ignored.
    """
    if len(values) == 0:
        return find_unique_rows(values)
    if weights is not None and not weights.any():
        weights = None
    # Eigenvector signs, and the basis for equal eigenvalues, depend on the order of the points.
    # A canonical column order makes that independent of the order of the input columns.
    weighted_rows = values if weights is None else values[weights > 0]
    column_keys = [np.unique(column).tobytes() for column in weighted_rows.T]
    column_order = sorted(range(len(column_keys)), key=column_keys.__getitem__)
    points, counts, inverse_indices = find_unique_rows(values[:, column_order])
    if weights is None:
        return points, counts, inverse_indices
    point_weights = sum_by_group(inverse_indices, len(points), weights)
    if point_weights.all():
        return points, point_weights, inverse_indices
    has_weight = point_weights > 0
    _, nearest = build_kd_tree(points[has_weight]).query(points)
    return points[has_weight], point_weights[has_weight], nearest[inverse_indices]


def _count_neighbors(n_points: int, options: DiffusionOptions) -> int:
    """Return the number of neighbours of each point, including the point itself."""
    return min((options.n_neighbors or n_points) + 1, n_points)


def _check_edge_count(n_edges: int, n_points: int, options: DiffusionOptions) -> None:
    """Raise InputError if the neighbour graph would have more than ``_MAX_EDGES`` edges."""
    if n_edges > _MAX_EDGES:
        raise InputError(
            f"n_neighbors={options.n_neighbors} gives a graph of {n_edges:.2g} edges between "
            f"{n_points:,} distinct rows, which needs about {n_edges * _GIGABYTES_PER_EDGE:,.0f} "
            f"GB. The limit is {_MAX_EDGES:,} edges. Decrease n_neighbors, or use fewer rows."
        )


def _build_affinity_matrix(points: FloatArray, options: DiffusionOptions) -> Any:
    """Return the Gaussian affinities on the symmetrised nearest-neighbour graph, as a CSR array."""
    n_points = len(points)
    n_neighbors = _count_neighbors(n_points, options)
    bandwidth_rank = min(_BANDWIDTH_NEIGHBOR_RANK, n_points - 1)
    is_dense = n_neighbors == n_points
    if is_dense:
        distances = cdist(points, points)
        graph = NeighborGraph(
            counts=np.full(n_points, n_points),
            neighbors=np.tile(np.arange(n_points, dtype=np.int32), n_points),
            distances=distances.ravel(),
            rank_distances=np.partition(distances, bandwidth_rank)[:, bandwidth_rank].copy(),
        )
    else:
        check_edge_count = partial(_check_edge_count, n_points=n_points, options=options)
        graph = build_neighbor_graph(points, n_neighbors, bandwidth_rank, check_edge_count)
    bandwidths = np.maximum(graph.rank_distances, 1e-150)
    if options.bandwidth == "median":
        bandwidths[:] = np.median(bandwidths)
    elif options.bandwidth != "local":
        bandwidths[:] = options.bandwidth

    indptr = np.append(0, graph.counts.cumsum()).astype(np.int32)

    def convert_chunk(chunk: slice) -> None:
        """Replace distances by affinities."""
        edges = slice(indptr[chunk.start], indptr[chunk.stop])
        distances = graph.distances[edges]
        exponents = distances / bandwidths[chunk].repeat(graph.counts[chunk])
        exponents *= distances / bandwidths[graph.neighbors[edges]]
        affinities = np.exp(-exponents, out=distances)
        affinities[affinities < _MIN_AFFINITY] = 0

    run_chunks(convert_chunk, n_points, _EDGES_PER_CHUNK // n_neighbors + 1)
    matrix = sparse.csr_array((graph.distances, graph.neighbors, indptr), (n_points, n_points))
    return matrix if is_dense else matrix.maximum(matrix.T)
