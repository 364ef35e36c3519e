"""Internal and agreement scores, compared with scikit-learn and brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import (
    OFFSET,
    UTM,
    compute_geodesic_matrix,
    make_degenerate_point_sets,
    make_hot_spots,
    make_point_layer,
    offset_to_lonlat,
)
from scipy.spatial.distance import cdist
from sklearn import metrics

from geogroup import GeogroupWarning
from geogroup.algorithms.cluster_scores.silhouette import compute_mean_distances
from geogroup.distance.high_dimensional_index import HighDimensionalIndex
from geogroup.distance.tree_index import TreeIndex

POINT_SETS = {name: xy for name, xy in make_degenerate_point_sets(400).items() if len(xy) > 2}


def compute_expected_widths(distances, labels):
    is_clustered = labels >= 0
    widths = np.full(len(labels), np.nan)
    widths[is_clustered] = metrics.silhouette_samples(
        distances[np.ix_(is_clustered, is_clustered)], labels[is_clustered], metric="precomputed"
    )
    return widths


def make_feature_layer(row_count, column_count):
    values = np.random.default_rng(0).normal(size=(row_count, column_count))
    values += np.arange(row_count)[:, None] % 3
    columns = {f"c{index}": column for index, column in enumerate(values.T)}
    return make_point_layer(make_hot_spots(row_count), **columns), values


@pytest.mark.parametrize("point_set", POINT_SETS)
@pytest.mark.parametrize("n_labels", [2, 9, 250])
@pytest.mark.parametrize("squared", [False, True])
def test_silhouettes_match_scikit_learn(point_set, n_labels, squared):
    xy = POINT_SETS[point_set]
    rng = np.random.default_rng(0)
    # Parallel strips across the layer, with some rows mislabelled or noise.
    labels = np.argsort(np.argsort(xy @ (1, 0.3))) * n_labels // len(xy)
    labels[::7] = rng.integers(-1, n_labels, len(labels[::7]))
    actual = make_point_layer(xy + OFFSET).group.by(labels).silhouette(squared)
    distances = cdist(xy + OFFSET, xy + OFFSET)
    expected = compute_expected_widths(distances**2 if squared else distances, labels)
    np.testing.assert_allclose(actual, expected, atol=1e-6 if squared else 1e-9)


@pytest.mark.parametrize("column_count", [1, 3, 7])
def test_scores_on_columns_match_scikit_learn(column_count, kernel_engine):
    points, values = make_feature_layer(90, column_count)
    labels = np.where(np.arange(90) % 10, np.arange(90) % 3, -1)
    result = points.group.by(labels, columns=points.columns[:column_count], scale=None)
    np.testing.assert_allclose(
        result.silhouette(), compute_expected_widths(cdist(values, values), labels)
    )
    values, labels = values[labels >= 0], labels[labels >= 0]
    residuals = (values - pd.DataFrame(values).groupby(labels).transform("mean")).to_numpy()
    assert result.score().to_dict() == pytest.approx(
        {
            "n_clusters": 3,
            "noise_share": 0.1,
            "silhouette": metrics.silhouette_score(values, labels),
            "silhouette_se": 0,
            "calinski_harabasz": metrics.calinski_harabasz_score(values, labels),
            "davies_bouldin": metrics.davies_bouldin_score(values, labels),
            "explained_variance": 1 - residuals.var(axis=0).sum() / values.var(axis=0).sum(),
        }
    )


@pytest.mark.parametrize("location", ["fiji", "north pole"])
def test_silhouettes_use_geodesic_distances(location):
    lonlat = offset_to_lonlat(location, make_hot_spots(300) * 20)
    result = make_point_layer(lonlat, 4326).group.kmeans(5)
    expected = compute_expected_widths(compute_geodesic_matrix(lonlat), result.labels.to_numpy(int))
    np.testing.assert_allclose(result.silhouette(), expected, atol=1e-5)


@pytest.mark.parametrize("column_count", [2, 5])
def test_sampled_silhouette_is_within_reported_standard_error(column_count, monkeypatch):
    points, _ = make_feature_layer(6000, column_count)
    result, reversed_result = (
        layer.group.by(layer.index % 3, columns=points.columns[:column_count])
        for layer in (points, points[::-1])
    )
    exact = result.score()
    exact_summary = result.summary()
    monkeypatch.setattr(TreeIndex, "max_exact_silhouette_rows", 1000)
    monkeypatch.setattr(HighDimensionalIndex, "max_exact_silhouette_rows", 1000)
    sampled = result.score()
    assert 0 < sampled["silhouette_se"] < 0.005
    assert abs(sampled["silhouette"] - exact["silhouette"]) < 3 * sampled["silhouette_se"]
    pd.testing.assert_series_equal(reversed_result.score(), sampled)
    pd.testing.assert_frame_equal(result.summary(), exact_summary, atol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_agreement_scores_match_scikit_learn_and_brute_force(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 2 + seed, 200)
    classes = rng.choice(list("wxyz"), 200, p=[0.4, 0.3, 0.2, 0.1])
    truth = pd.Series(classes, name="kind").mask(np.arange(200) < 10)
    result = make_point_layer(make_hot_spots(200)).group.by(labels)
    labels, classes = labels[10:], classes[10:]
    counts = pd.crosstab(labels, classes)
    padded_counts = np.zeros((7, 4), int)
    padded_counts[: len(counts) - 1] = counts.drop(-1)
    max_matched_count = max(
        padded_counts[rows, range(4)].sum() for rows in itertools.permutations(range(7), 4)
    )
    assert result.score(truth)[7:].to_dict() == pytest.approx(
        {
            "nmi": metrics.normalized_mutual_info_score(classes, labels),
            "mutual_info": metrics.mutual_info_score(classes, labels),
            "ari": metrics.adjusted_rand_score(classes, labels),
            "purity": padded_counts.max(axis=1).sum() / 190,
            "matched_accuracy": max_matched_count / 190,
        }
    )
    table = result.match(truth)
    assert (table.index.name, table.columns.name, table.index[-1]) == ("cluster", "kind", -1)
    assert np.trace(table[:-1]) == max_matched_count
    np.testing.assert_array_equal(table.loc[counts.index, counts.columns], counts)


@pytest.mark.parametrize("labels", [[], [-1, -1, -1], [0, 0, 0], [0, 1, 2]])
def test_undefined_scores_are_nan(labels):
    result = make_point_layer(make_hot_spots(len(labels))).group.by(np.array(labels, int))
    scores = result.score(["a"] * len(labels))
    assert scores[["silhouette", "calinski_harabasz", "davies_bouldin"]].isna().all()
    assert len(result.silhouette()) == len(labels)
    assert result.match(["a"] * len(labels)).to_numpy().sum() == len(labels)
    assert len(result.summary()) == scores["n_clusters"]


def test_mean_distances_to_concentric_rings_match_brute_force():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(4), [50, 700, 17_000, 3000])
    angles = np.sort(rng.uniform(0, 2 * np.pi, len(codes)) + 2 * np.pi * codes)
    xy = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + codes[:, None] / 100)
    weights = rng.uniform(1, 3, len(codes))
    queries = np.arange(0, len(codes), 150)
    actual = compute_mean_distances(tuple(xy.T.copy()), weights, codes, queries)
    memberships = (codes[:, None] == np.arange(4)) * weights[:, None]
    means = cdist(xy[queries], xy) @ memberships / memberships.sum(axis=0)
    is_own = codes[queries, None] == np.arange(4)
    np.testing.assert_allclose(actual, [means[is_own], np.where(is_own, np.inf, means).min(axis=1)])


def test_summary_matches_groupby_statistics():
    xy = make_hot_spots(200) + OFFSET
    names = np.array(["north", "east", "west", "east"])[np.arange(200) % 4]
    xy[0] = np.nan
    points = make_point_layer(xy, UTM, zone=names, price=np.arange(200.0)).to_crs(2263)
    with pytest.warns(GeogroupWarning, match="1 row"):
        result = points.group.by("zone")
    summary = result.summary({"price": "max"})
    groups = points[1:].to_crs(UTM).get_coordinates().groupby(names[1:])
    common_columns = ["count", "location_count", "share", "silhouette"]
    assert list(summary) == [*common_columns, "spread_m", "price_max"]
    assert summary.index.name == "zone" and summary["share"].sum() == pytest.approx(1)
    np.testing.assert_allclose(
        summary["spread_m"], np.sqrt(groups.var(ddof=0).sum(axis=1)), rtol=1e-3
    )
    np.testing.assert_allclose(summary["silhouette"], result.silhouette().groupby(names).mean())
    feature_summary = points.group.by("zone", columns="price").summary({"price": "mean"})
    assert list(feature_summary) == [*common_columns, "spread", "price_mean"]
    np.testing.assert_allclose(
        points.group.by("zone", columns="price").summary()["price_mean"],
        points.groupby("zone")["price"].mean(),
    )


def test_davies_bouldin_of_many_clusters_matches_scikit_learn():
    xy = make_hot_spots(6000)
    labels = (xy[:, 0] // 25 * 1000 + xy[:, 1] // 25 + np.arange(6000) % 2 * 0.5).astype(str)
    result = make_point_layer(xy).group.by(labels)
    assert result.n_clusters > 1000
    assert result.score()["davies_bouldin"] == pytest.approx(
        metrics.davies_bouldin_score(xy, labels), rel=1e-5
    )
