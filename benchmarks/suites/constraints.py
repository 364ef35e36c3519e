"""Size, contiguity and time constraints, ``per`` and ``predict``."""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import geopandas as gpd
import layers
import numpy as np
import pandas as pd
from k_means_constrained import KMeansConstrained
from measure import measure_call, report_comparison
from scipy import sparse
from scipy.spatial import Delaunay, cKDTree
from sklearn.cluster import DBSCAN, HDBSCAN, AgglomerativeClustering, KMeans
from sklearn.preprocessing import scale

from suites.kmeans import compute_inertia


def compare_balanced(name: str, layer: gpd.GeoDataFrame) -> bool:
    array = layers.to_array(layer)
    array -= array.mean(axis=0)
    size = len(layer) / 20
    peer_inertias = []

    def fit_with_next_seed() -> None:
        model = KMeansConstrained(
            20, int(size), int(np.ceil(size)), n_init=1, random_state=len(peer_inertias)
        )
        peer_inertias.append(compute_inertia(array, model.fit_predict(array)))

    geogroup_run = measure_call(partial(layer.group.kmeans, 20, balanced=True))
    peer_run = measure_call(fit_with_next_seed)
    labels = geogroup_run.result.labels.to_numpy(int)
    ratio = compute_inertia(array, labels) / statistics.median(peer_inertias)
    job = f"balanced, {name}, {len(layer):,}, k = 20"
    note = f"inertia {ratio:.3f}"
    return report_comparison(
        job, "`k-means-constrained`", geogroup_run, peer_run, ratio <= 1.01, note
    )


def benchmark_balanced(arguments: Namespace) -> Iterator[bool]:
    for name, layer in layers.generate_layers(arguments.rows // 100, arguments.layers):
        yield compare_balanced(name, layer)
    for name, layer in layers.generate_layers(arguments.rows):
        geogroup_run = measure_call(partial(layer.group.kmeans, 100, balanced=True))
        baseline_run = measure_call(partial(layer.group.kmeans, 100, balanced=False))
        job = f"balanced, {name}, k = 100"
        yield report_comparison(job, "our plain k-means", geogroup_run, baseline_run)


def benchmark_balanced_growth(arguments: Namespace) -> Iterator[bool]:
    row_count = arguments.rows * 6 // 10
    large_layer, small_layer = layers.make_sales(row_count), layers.make_sales(row_count // 10)
    for name, options in (
        ("3 columns and location", {"columns": list("abc"), "location_weight": 0.5}),
        ("weights", {"weights": "a"}),
    ):
        large_run, small_run = (
            measure_call(partial(layer.group.kmeans, 20, balanced=True, **options), max_repeats=3)
            for layer in (large_layer, small_layer)
        )
        job = f"balanced, {name}, {row_count:,}, k = 20"
        yield report_comparison(job, "a tenth of the rows", large_run, small_run)


def benchmark_constraints_per(arguments: Namespace) -> Iterator[bool]:
    layer = layers.make_city(arguments.rows // 10)
    layer["kind"] = np.arange(len(layer)) // 50
    run_kmeans = partial(layer.group.kmeans, per="kind")
    baseline_run = measure_call(partial(run_kmeans, 3), max_repeats=3)
    for name, options in (
        ("balanced", {"n_clusters": 3, "balanced": True}),
        ("max_radius", {"max_radius": "15 km"}),
        ("max_size", {"max_size": 20}),
        ("min_size", {"n_clusters": 3, "min_size": 12}),
    ):
        geogroup_run = measure_call(partial(run_kmeans, **options), max_repeats=2)
        job = f"`{name}`, {layer['kind'].nunique():,} values of `per`"
        yield report_comparison(job, "our plain k-means", geogroup_run, baseline_run)


def fit_reference_regions(xy: np.ndarray, values: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return scikit-learn's Ward labels, with the Delaunay edges as the connectivity."""
    triangulation = Delaunay(xy - xy.mean(axis=0))
    sources = np.append(triangulation.simplices, triangulation.coplanar[:, 0])
    targets = np.append(np.roll(triangulation.simplices, 1, axis=1), triangulation.coplanar[:, 2])
    graph = sparse.csr_matrix((np.ones(len(sources)), (sources, targets)), (len(xy), len(xy)))
    return AgglomerativeClustering(n_clusters, connectivity=graph).fit_predict(values)


def benchmark_contiguous(arguments: Namespace) -> Iterator[bool]:
    for name, layer, columns in layers.generate_feature_layers(
        arguments.rows // 50, arguments.table
    ):
        xy = layers.to_array(layer.to_crs(layer.estimate_utm_crs()))
        values = scale(layer[columns])
        for k in (12, 50):
            geogroup_run = measure_call(
                partial(layer.group.hierarchical, k, columns=columns, contiguous=True)
            )
            peer_run = measure_call(partial(fit_reference_regions, xy, values, k))
            labels = geogroup_run.result.labels.to_numpy(int)
            # The columns are standardised, so their total sum of squares is values.size.
            r_squared = 1 - compute_inertia(values, labels) / values.size
            peer_r_squared = 1 - compute_inertia(values, peer_run.result) / values.size
            job = f"contiguous Ward, {name}, k = {k}"
            note = f"explains {r_squared:.4f} against {peer_r_squared:.4f}"
            yield report_comparison(job, "scikit-learn", geogroup_run, peer_run, note=note)


def benchmark_space_time(arguments: Namespace) -> Iterator[bool]:
    for name, layer in layers.generate_layers(arguments.rows):
        seconds = np.random.default_rng(0).integers(0, 365 * 86_400, len(layer))
        layer["time"] = pd.to_datetime(seconds, unit="s")
        for eps in ("20 m", "100 m", "400 m"):
            run_dbscan = partial(layer.group.dbscan, eps, min_samples=10)
            geogroup_run = measure_call(partial(run_dbscan, time="time", time_eps="7D"))
            baseline_run = measure_call(run_dbscan)
            job = f"DBSCAN, {name}, {eps}, 7 days of 365"
            yield report_comparison(job, "our plain DBSCAN", geogroup_run, baseline_run)


def benchmark_per(arguments: Namespace) -> Iterator[bool]:
    layer = layers.make_city(arguments.rows * 3 // 10)
    layer["kind"] = np.arange(len(layer)) // 30
    arrays = layers.to_array(layer).reshape(-1, 30, 2)
    for method, argument, model in (
        ("dbscan", 5000, DBSCAN(5000)),
        ("hdbscan", 5, HDBSCAN(5, copy=False)),
        ("kmeans", 3, KMeans(3)),
        ("hierarchical", 3, AgglomerativeClustering(3)),
    ):
        geogroup_run = measure_call(
            partial(getattr(layer.group, method), argument, per="kind"), max_repeats=3
        )
        peer_run = measure_call(
            lambda model=model: [model.fit_predict(array) for array in arrays], max_repeats=1
        )
        job = f"`{method}`, {len(arrays):,} values of `per`"
        yield report_comparison(job, "a scikit-learn loop", geogroup_run, peer_run)


def find_nearest(points: np.ndarray, query_points: np.ndarray, max_distance: float) -> np.ndarray:
    return cKDTree(points).query(query_points, distance_upper_bound=max_distance, workers=-1)[1]


def benchmark_predict(arguments: Namespace) -> Iterator[bool]:
    layer = layers.make_city(arguments.rows)
    query_layer = layers.make_city(arguments.rows, seed=1)
    for result in (
        layer.group.kmeans(100),
        layer.group.dbscan(20, min_samples=10),
        layer.group.hierarchical(100),
    ):
        method = result.params["method"]
        candidates = result.centers() if method == "kmeans" else result.points
        if method == "dbscan":
            candidates = candidates[candidates["is_core"]]
        max_distance = result.params.get("eps", np.inf)
        geogroup_run = measure_call(partial(result.predict, query_layer))
        peer_run = measure_call(
            partial(
                find_nearest,
                layers.to_array(candidates),
                layers.to_array(query_layer),
                max_distance,
            )
        )
        expected = np.append(candidates["cluster"].to_numpy(int), -1)[peer_run.result]
        is_equal = bool((geogroup_run.result == expected).all())
        job = f"`predict` after `{method}`, city"
        yield report_comparison(job, "`cKDTree`", geogroup_run, peer_run, is_equal)
