"""k-means."""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import geopandas as gpd
import layers
import numpy as np
import pandas as pd
from measure import measure_call, report_comparison
from sklearn.cluster import KMeans


def compute_inertia(array: np.ndarray, labels: np.ndarray) -> float:
    """Return the sum of squared distances from the rows of ``array`` to their cluster means."""
    means = pd.DataFrame(array).groupby(labels).transform("mean").to_numpy()
    return float(((array - means) ** 2).sum())


def compare_kmeans(name: str, layer: gpd.GeoDataFrame, k: int) -> bool:
    array = layers.to_array(layer)
    peer_inertias = []

    def fit_with_next_seed() -> None:
        peer_inertias.append(KMeans(k, random_state=len(peer_inertias)).fit(array).inertia_)

    geogroup_run = measure_call(lambda: layer.group.kmeans(k))
    peer_run = measure_call(fit_with_next_seed)
    labels = geogroup_run.result.labels.to_numpy(int)
    ratio = compute_inertia(array, labels) / statistics.median(peer_inertias)
    job = f"k-means, {name}, k = {k:,}"
    return report_comparison(
        job, "scikit-learn", geogroup_run, peer_run, ratio <= 1, f"inertia {ratio:.3f}"
    )


def benchmark_kmeans(arguments: Namespace) -> Iterator[bool]:
    for name, layer in layers.generate_layers(arguments.rows, arguments.layers):
        for k in (10, 100, 1000):
            yield compare_kmeans(name, layer, k)


def benchmark_automatic_kmeans(arguments: Namespace) -> Iterator[bool]:
    """Compare an automatic k with one fit, on columns and with many values of ``per``."""
    layer = layers.make_sales(min(arguments.rows, 300_000))
    fit_columns = partial(layer.group.kmeans, columns=list("abcde"))
    automatic_run = measure_call(fit_columns, max_repeats=3)
    k = automatic_run.result.n_clusters
    baseline_run = measure_call(partial(fit_columns, k), max_repeats=3)
    is_equal = automatic_run.result.labels.equals(baseline_run.result.labels)
    job = f"k-means, automatic k, 5 columns, {len(layer):,}"
    yield report_comparison(job, f"our k = {k}", automatic_run, baseline_run, is_equal)

    layer = layers.make_city(min(arguments.rows, 100_000))
    value_count = len(layer) // 50
    layer["zone"] = np.random.default_rng(0).integers(value_count, size=len(layer))
    automatic_run = measure_call(partial(layer.group.kmeans, per="zone"), max_repeats=3)
    baseline_run = measure_call(partial(layer.group.kmeans, 3, per="zone"), max_repeats=3)
    job = f"k-means, automatic k, {value_count:,} values of `per`"
    yield report_comparison(job, "our k = 3", automatic_run, baseline_run)
