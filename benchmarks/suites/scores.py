"""Scores, sweeps and the diffusion map."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import layers
import numpy as np
from measure import measure_call, measure_in_subprocess, report_comparison
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import cKDTree
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.metrics import silhouette_samples, silhouette_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale


def benchmark_silhouette(arguments: Namespace) -> Iterator[bool]:
    for name, layer in layers.generate_layers(arguments.rows // 20):
        array = layers.to_array(layer)
        array -= array.mean(axis=0)  # scikit-learn's distances lose precision far from the origin
        for k in (10, 100):
            result = layer.group.kmeans(k)
            geogroup_run = measure_call(result.silhouette)
            peer_run = measure_call(partial(silhouette_samples, array, result.labels.to_numpy(int)))
            is_equal = np.allclose(geogroup_run.result, peer_run.result, atol=1e-5)
            job = f"silhouette, {name}, {len(layer):,}, k = {k}"
            yield report_comparison(job, "scikit-learn", geogroup_run, peer_run, is_equal)

    for name, layer in layers.generate_layers(arguments.rows):
        baseline_run = measure_call(partial(layer.group.dbscan, "20 m", min_samples=10))
        for method, result in (("DBSCAN", baseline_run.result), ("k = 10", layer.group.kmeans(10))):
            geogroup_run = measure_call(result.score)
            note = f"error {geogroup_run.result['silhouette_se']:.4f}"
            job = f"`score()`, {name}, {method}"
            yield report_comparison(job, "our DBSCAN", geogroup_run, baseline_run, note=note)


def benchmark_sweep(arguments: Namespace) -> Iterator[bool]:
    layer = layers.make_city(arguments.rows // 10)
    array = layers.to_array(layer)
    eps_values = range(20, 220, 20)
    cluster_counts = range(10, 110, 10)

    def score_labels(labels: np.ndarray) -> tuple[int, float]:
        """Return the cluster count and the mean silhouette width."""
        is_clustered = labels >= 0
        width = silhouette_score(
            array[is_clustered], labels[is_clustered], sample_size=10_000, random_state=0
        )
        return labels.max() + 1, width

    def run_eps_loop() -> list[tuple[int, float]]:
        fits = (DBSCAN(eps, min_samples=10, n_jobs=-1).fit(array) for eps in eps_values)
        return [score_labels(fit.labels_) for fit in fits]

    def run_cut_loop() -> list[tuple[int, float]]:
        """Cut a cached hierarchy. In scikit-learn, only single linkage fits in memory."""
        with tempfile.TemporaryDirectory() as cache_directory:
            model = partial(AgglomerativeClustering, linkage="single", memory=cache_directory)
            return [score_labels(model(count).fit_predict(array)) for count in cluster_counts]

    for sweep_name, run_sweep, run_peer_loop in (
        (
            "10 eps",
            partial(layer.group.sweep, "dbscan", eps=eps_values, min_samples=10),
            run_eps_loop,
        ),
        (
            "10 cuts",
            partial(layer.group.sweep, "hierarchical", n_clusters=cluster_counts, linkage="single"),
            run_cut_loop,
        ),
    ):
        geogroup_run = measure_call(run_sweep)
        peer_run = measure_call(run_peer_loop)
        expected = [count for count, _ in peer_run.result]
        is_equal = geogroup_run.result.table["n_clusters"].tolist() == expected
        job = f"sweep of {sweep_name}, city, {len(layer):,}"
        yield report_comparison(job, "scikit-learn", geogroup_run, peer_run, is_equal)


def compute_reference_eigenvalues(values: np.ndarray) -> np.ndarray:
    """Return the two leading eigenvalues after the trivial one."""
    scaled = minmax_scale(values)
    distances, nearest = cKDTree(scaled).query(scaled, 65, workers=-1)
    bandwidths = np.maximum(distances[:, 7], 1e-12)
    weights = np.exp(-(distances**2) / (bandwidths[:, None] * bandwidths[nearest]))
    kernel = sparse.csr_array(
        (weights.ravel(), nearest.ravel(), np.arange(0, weights.size + 1, 65))
    )
    kernel = kernel.maximum(kernel.T)
    for _ in range(2):  # once for the density, with alpha 0.5, and once for the Markov matrix
        factors = sparse.diags_array(kernel.sum(axis=1) ** -0.5)
        kernel = factors @ kernel @ factors
    return eigsh(kernel, 3, which="LA")[0][1::-1]


def benchmark_diffusion_map(arguments: Namespace) -> Iterator[bool]:
    for name, layer, columns in layers.generate_feature_layers(
        arguments.rows // 50, arguments.table
    ):
        minmax_run = measure_call(partial(layer.group.diffusion_map, columns, scale="minmax"))
        peer_run = measure_call(
            partial(compute_reference_eigenvalues, layer[columns].to_numpy(float))
        )
        is_equal = np.allclose(minmax_run.result.attrs["eigenvalues"], peer_run.result, atol=1e-3)
        job = f"diffusion map, {name}"
        yield report_comparison(
            f"{job}, min-max", "`cKDTree` + `eigsh`", minmax_run, peer_run, is_equal
        )
        geogroup_run = measure_call(partial(layer.group.diffusion_map, columns))

        large_layer = layer.sample(frac=10, replace=True, random_state=0)
        noise = np.random.default_rng(0).normal(0, 0.2, (len(large_layer), len(columns)))
        large_layer[columns] = (
            large_layer[columns].to_numpy(float) + noise * layer[columns].std().to_numpy()
        )
        large_run = measure_call(partial(large_layer.group.diffusion_map, columns), max_repeats=1)
        yield report_comparison(f"{job} x 10, jittered", "ours on a tenth", large_run, geogroup_run)


def search_by_brute_force(values: np.ndarray) -> None:
    NearestNeighbors(n_neighbors=65, algorithm="brute").fit(values).kneighbors(values)


def benchmark_wide_diffusion_map(arguments: Namespace) -> Iterator[bool]:
    """Compare the entire map with the peer's neighbour search alone. No k-d tree prunes noise."""
    columns = [f"column_{index}" for index in range(30)]
    for row_count in (arguments.rows // 40, arguments.rows // 10):
        values = np.random.default_rng(0).normal(size=(row_count, len(columns)))
        layer = layers.make_city(row_count).assign(**dict(zip(columns, values.T, strict=True)))
        geogroup_run = measure_call(partial(layer.group.diffusion_map, columns), max_repeats=2)
        peer_run = measure_in_subprocess(partial(search_by_brute_force, values))
        job = f"diffusion map, 30 columns, {row_count:,}"
        yield report_comparison(job, "scikit-learn's neighbour search", geogroup_run, peer_run)
