"""HDBSCAN*, from the minimum spanning tree under mutual reachability distance.

*Density* (λ in the paper) is the reciprocal of an edge's length. Edges are added in decreasing
order of density. Points are joined by union-find only within components below
``min_cluster_size``. When such a component joins or forms a cluster, that cluster and density are
stored once, at its root, for all its points.

Reference: Campello, Moulavi and Sander (2013), "Density-based clustering based on hierarchical
density estimates".
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import filter_groups
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root, union_sets
from geogroup.algorithms.hierarchy.dendrogram import Merges
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost

# A root without children extends to this multiple of the edge length at its peak density. That
# includes about 95% of a bivariate normal distribution.
_ROOT_EXTENT_RATIO = 6.0


class Reachability(NamedTuple):
    """The mutual reachability minimum spanning tree of two or more unique points."""

    edges: Merges  # shortest first
    core_distances: FloatArray  # each point's core distance; positive
    weights: FloatArray  # positive


class CondensedTree(NamedTuple):
    """The clusters, children before parents, and the first cluster that each point joins."""

    parent: IntArray  # the root is last, and its parent is itself
    is_leaf: BoolArray
    size: FloatArray  # the total weight just before the cluster merges into its parent
    peak_density: FloatArray  # at which the cluster forms
    birth_density: FloatArray  # at which it merges into its parent, or splits off in top-down order
    stability: FloatArray
    point_cluster: IntArray
    point_density: FloatArray  # at which the point joins ``point_cluster``


class _SmallComponents(NamedTuple):
    """Disjoint sets of points. The fields after ``parents`` are valid at the roots."""

    parents: IntArray
    size: FloatArray
    cluster: IntArray  # the cluster that the component joined, or -1
    density: FloatArray  # at which it joined; until then, the density of the root point


class _ClusterWorkspace(NamedTuple):
    """The condensed tree under construction, with clusters in order of creation."""

    parent: IntArray  # the cluster itself until it merges
    ancestor: IntArray  # a union-find structure whose roots are the clusters not yet merged
    is_leaf: BoolArray
    size: FloatArray
    peak_density: FloatArray
    density: FloatArray  # down to which ``stability`` has been accumulated
    stability: FloatArray


def condense_tree(graph: Reachability, min_cluster_size: float) -> CondensedTree:
    """Return the hierarchy of the clusters with a total weight of at least ``min_cluster_size``.

    The total weight of ``graph`` must be at least ``min_cluster_size``. O(n) time.
    """
    n_points = len(graph.weights)
    with np.errstate(divide="ignore"):
        point_densities = 1 / graph.core_distances
        edge_densities = 1 / graph.edges.heights
    components = _SmallComponents(
        parents=np.arange(n_points),
        size=graph.weights.copy(),
        cluster=np.full(n_points, -1),
        density=point_densities,
    )
    capacity = 2 * int(min(n_points, graph.weights.sum() / min_cluster_size + 1))
    clusters = _ClusterWorkspace(
        parent=np.arange(capacity),
        ancestor=np.arange(capacity),
        is_leaf=np.ones(capacity, np.bool_),
        size=np.zeros(capacity),
        peak_density=np.zeros(capacity),
        density=np.zeros(capacity),
        stability=np.zeros(capacity),
    )
    n_clusters = _condense_edges(
        graph.edges, edge_densities, float(min_cluster_size), components, clusters
    )
    _copy_root_values(components)
    return CondensedTree(
        parent=clusters.parent[:n_clusters],
        is_leaf=clusters.is_leaf[:n_clusters],
        size=clusters.size[:n_clusters],
        peak_density=clusters.peak_density[:n_clusters],
        birth_density=clusters.density[:n_clusters],
        stability=clusters.stability[:n_clusters],
        point_cluster=components.cluster,
        point_density=components.density,
    )


def select_clusters(tree: CondensedTree, leaves_only: bool, merge_distance: float = 0) -> IntArray:
    """Return, for each cluster, the selected cluster among itself and its ancestors, or -1.

    The selection maximises the total stability (excess of mass), or consists of the leaves with
    ``leaves_only``. Splits below ``merge_distance`` are ignored. The root is selected only if it
    has no other split. The time is linear in the number of clusters.
    """
    selected = np.empty(len(tree.parent), np.int64)
    descendant_stability = np.zeros(len(selected))
    _select_clusters(tree, leaves_only, float(merge_distance), descendant_stability, selected)
    return selected


def get_root_extent(tree: CondensedTree) -> float:
    """Return the maximum distance at which points belong to a root without children."""
    return float(_ROOT_EXTENT_RATIO / tree.peak_density[0])


def label_points(
    tree: CondensedTree, selected: IntArray, merge_distance: float = 0
) -> tuple[IntArray, FloatArray]:
    """Return each point's label (from 0 in arbitrary order, or -1) and membership probability."""
    labels = selected[tree.point_cluster]
    if selected[-1] >= 0:  # the root has no birth density to limit its extent
        root_extent = get_root_extent(tree) if tree.is_leaf[-1] else 0.0
        labels[tree.point_density * max(merge_distance, root_extent) < 1] = -1
    probability = np.minimum(tree.point_density / tree.peak_density[labels], 1.0)
    probability[labels < 0] = 0
    return filter_groups(labels, selected == np.arange(len(selected))), probability


@kernel
@row_cost(1)
def _condense_edges(
    edges: Merges,
    densities: FloatArray,
    min_size: float,
    components: _SmallComponents,
    clusters: _ClusterWorkspace,
) -> int:
    """Fill ``clusters`` bottom-up from the sorted ``edges``, and return the number of clusters."""
    n_clusters = 0
    for edge in range(len(densities)):
        density = densities[edge]
        component = find_root(components.parents, edges.first[edge])
        other = find_root(components.parents, edges.second[edge])
        # A point with a weight of ``min_size`` can be a cluster before its first edge is added.
        for endpoint in (component, other):
            point_density = components.density[endpoint]
            if components.cluster[endpoint] < 0 and point_density > density:
                n_clusters += _promote_component(
                    components, endpoint, min_size, point_density, clusters, n_clusters
                )
        if components.cluster[component] < components.cluster[other]:
            component, other = other, component
        if components.cluster[component] < 0:  # two small components
            root, child = union_sets(components.parents, component, other)
            components.size[root] += components.size[child]
            n_clusters += _promote_component(
                components, root, min_size, density, clusters, n_clusters
            )
        elif components.cluster[other] < 0:  # a cluster and a small component
            cluster = _accumulate_stability(clusters, components.cluster[component], density)
            _attach_component(components, other, density, clusters, cluster)
        else:  # two clusters
            clusters.is_leaf[n_clusters] = False
            clusters.peak_density[n_clusters] = clusters.density[n_clusters] = density
            for endpoint in (component, other):
                child = _accumulate_stability(clusters, components.cluster[endpoint], density)
                clusters.parent[child] = clusters.ancestor[child] = n_clusters
                clusters.size[n_clusters] += clusters.size[child]
            n_clusters += 1
    return n_clusters


@inline
def _promote_component(
    components: _SmallComponents,
    component: int,
    min_size: float,
    density: float,
    clusters: _ClusterWorkspace,
    cluster: int,
) -> int:
    """Create ``cluster`` from a component of at least ``min_size``. Return the number created."""
    if components.size[component] < min_size:
        return 0
    clusters.peak_density[cluster] = clusters.density[cluster] = density
    _attach_component(components, component, density, clusters, cluster)
    return 1


@inline
def _attach_component(
    components: _SmallComponents,
    component: int,
    density: float,
    clusters: _ClusterWorkspace,
    cluster: int,
) -> None:
    """Add ``component`` to ``cluster`` at ``density``."""
    components.cluster[component] = cluster
    components.density[component] = density
    clusters.size[cluster] += components.size[component]


@inline
def _accumulate_stability(clusters: _ClusterWorkspace, cluster: int, density: float) -> int:
    """Return the top ancestor of ``cluster``, with stability accumulated down to ``density``."""
    cluster = find_root(clusters.ancestor, cluster)
    if clusters.density[cluster] > density:
        density_range = clusters.density[cluster] - density
        clusters.stability[cluster] += clusters.size[cluster] * density_range
        clusters.density[cluster] = density
    return cluster


@kernel
@row_cost(0.3)
def _copy_root_values(components: _SmallComponents) -> None:
    """Copy each component's ``cluster`` and ``density`` from its root to all its points."""
    for point in range(len(components.parents)):
        root = find_root(components.parents, point)
        components.cluster[point] = components.cluster[root]
        components.density[point] = components.density[root]


@kernel
@row_cost(0.5)
def _select_clusters(
    tree: CondensedTree,
    leaves_only: bool,
    merge_distance: float,
    descendant_stability: FloatArray,
    selected: IntArray,
) -> None:
    """Mark eligible clusters bottom-up, then propagate the topmost ones to their descendants.

    ``descendant_stability`` accumulates the maximum total stability of disjoint descendants.
    """
    root = len(selected) - 1
    for cluster in range(root + 1):
        stability = tree.stability[cluster]
        is_optimal = not (
            leaves_only or cluster == root or descendant_stability[cluster] > stability
        )
        is_unsplit = tree.is_leaf[cluster] or tree.peak_density[cluster] * merge_distance > 1
        selected[cluster] = cluster if is_optimal or is_unsplit else -1
        descendant_stability[tree.parent[cluster]] += max(stability, descendant_stability[cluster])
    for cluster in range(root - 1, -1, -1):
        if selected[tree.parent[cluster]] >= 0:
            selected[cluster] = selected[tree.parent[cluster]]
