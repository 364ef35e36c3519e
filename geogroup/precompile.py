"""Calls that together run every kernel, so that running them fills the cache."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np

from geogroup.algorithms.assignment.covering import find_cells
from geogroup.algorithms.neighbors.radius_weights import sum_weights_in_radius
from geogroup.algorithms.neighbors.tree import build_tree
from geogroup.algorithms.runtime import jit
from geogroup.errors import GeogroupWarning

_FEATURES = list("abcde")
_HULL_KINDS = ("convex", "concave", "rectangle", "circle", "ellipse", "territory")

type _Call = Callable[[gpd.GeoDataFrame], Any]

# Interpreting these costs a notebook the most time, so they come first.
_COSTLY_CALLS: list[_Call] = [
    lambda layer: layer.group.kmeans(8),
    lambda layer: layer.group.hdbscan(10),
    lambda layer: layer.group.hierarchical(8),
]
_COMMON_CALLS: list[_Call] = [
    lambda layer: layer.group.dbscan("150 m").score(),
    lambda layer: [layer.group.dbscan("150 m").hulls(kind) for kind in _HULL_KINDS],
    lambda layer: [layer.group.grid("200 m", shape=shape) for shape in ("square", "hex")],
]
_OTHER_CALLS: list[_Call] = [
    lambda layer: layer.group.dbscan(weights="demand").predict(layer),
    lambda layer: layer.group.dbscan("150 m", time="time", time_eps=30),
    lambda layer: layer.group.hdbscan().predict(layer),
    lambda layer: layer.group.kmeans().predict(layer),
    lambda layer: layer.iloc[np.arange(20_000) % 30].group.kmeans(3),
    lambda layer: layer.group.kmeans(8, balanced=True),
    lambda layer: layer[:40].group.kmeans(8, balanced=True, weights="demand"),
    lambda layer: layer.group.kmeans(max_radius="1500 m"),
    lambda layer: layer.group.hierarchical(8, linkage="single").linkage,
    lambda layer: layer.group.hierarchical(8, linkage="complete"),
    lambda layer: layer.group.hierarchical(8, linkage="average"),
    lambda layer: layer.group.hierarchical(8, linkage="centroid"),
    lambda layer: layer.group.hierarchical(8, contiguous=True),
    lambda layer: layer.group.hierarchical(8, columns=_FEATURES, contiguous=True),
    lambda layer: layer[:300].group.hierarchical(8, linkage="average", contiguous=True),
    lambda layer: layer[:300].group.hierarchical(8, columns=_FEATURES),
    lambda layer: layer[:300].group.hdbscan(10, columns=_FEATURES),
    lambda layer: _run_kernels_of_large_layers(layer),
    lambda layer: layer.group.kmeans(40, columns=_FEATURES).score(),
    lambda layer: layer.group.diffusion_map(_FEATURES),
    lambda layer: layer[:60].group.scan_clusters("demand", population="time", n_simulations=19),
    lambda layer: layer.group.dbscan("150 m").test_significance(n_simulations=19),
    lambda layer: layer.group.find_hotspots(values="demand"),
    lambda layer: layer.group.estimate_density("200 m"),
    lambda layer: layer.group.thin_features("150 m"),
    lambda layer: _make_polygons(layer[:200]).group.dbscan("150 m"),
    lambda layer: _make_polygons(layer[:40]).group.distances(),
    lambda layer: _make_polygons(layer[:12]).group.build_regions(
        5, weights=layer["time"][:12], balanced=True
    ),
]


def precompile_kernels(is_planar_first: bool) -> None:
    """Compile every kernel that the cache lacks, for planar and for geodesic distance."""
    jit.policy.compile_cost_factor = 0
    with warnings.catch_warnings(action="ignore", category=GeogroupWarning):
        for call in generate_calls(1500, is_planar_first):
            call()


def generate_calls(row_count: int, is_planar_first: bool = True) -> Iterator[Callable[[], Any]]:
    """Yield the calls on a synthetic layer, in UTM and in longitude and latitude."""
    planar = _make_layer(row_count)
    layers = [planar, planar.to_crs(4326)][:: 1 if is_planar_first else -1]
    for calls in (_COSTLY_CALLS + _COMMON_CALLS, _OTHER_CALLS):
        for layer in layers:
            yield from (partial(call, layer) for call in calls)


def _run_kernels_of_large_layers(layer: gpd.GeoDataFrame) -> None:
    """Run the kernels that only Dask or a large layer uses, in the plane and on the ellipsoid."""
    for coords in (tuple(layer[_FEATURES[:n_axes]].to_numpy().T.copy()) for n_axes in (2, 3)):
        sum_weights_in_radius(build_tree(coords), np.ones(len(layer)), coords, 0.01, 5.0)
        find_cells(np.column_stack(coords), 1.0)


def _make_polygons(layer: gpd.GeoDataFrame) -> gpd.GeoSeries:
    """Return a small polygon around each point."""
    return layer.to_crs(32618).buffer(30, 2).to_crs(layer.crs)


def _make_layer(row_count: int) -> gpd.GeoDataFrame:
    """Return 12 hot spots with coincident points, and columns."""
    rng = np.random.default_rng(0)
    centers = rng.uniform(0, 10_000, (12, 2)) + np.array([500_000, 4_500_000])
    x, y = np.round(rng.normal(rng.choice(centers, row_count), 250), -1).T
    columns = {name: rng.normal(size=row_count) for name in _FEATURES}
    columns["demand"] = rng.integers(1, 20, row_count).astype(np.float64)
    columns["time"] = rng.uniform(0, 100, row_count)
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(x, y), crs=32618)
