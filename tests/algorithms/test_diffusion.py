import numpy as np
import pandas as pd
import pytest
from helpers import make_hot_spots, make_point_layer
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.datasets import load_iris, make_swiss_roll

from geogroup import GeogroupWarning, InputError
from geogroup.algorithms.manifold import eigensolver, neighbor_graph


def make_feature_layer(values):
    columns = [f"c{index}" for index in range(values.shape[1])]
    return make_point_layer(
        make_hot_spots(len(values)), **dict(zip(columns, values.T, strict=True))
    ), columns


def compute_reference_map(values, bandwidths, alpha, t, n_neighbors=None):
    """Compute the definition from the full distance matrix, with a nonsymmetric eigensolver."""
    distances = cdist(values, values)
    kernel = np.exp(-(distances**2) / np.outer(bandwidths, bandwidths))
    if n_neighbors:
        is_neighbor = distances <= np.sort(distances)[:, [n_neighbors]]
        kernel *= is_neighbor | is_neighbor.T
    kernel /= np.outer(kernel.sum(axis=1), kernel.sum(axis=1)) ** alpha
    degrees = kernel.sum(axis=1)
    eigenvalues, vectors = (array.real for array in np.linalg.eig(kernel / degrees[:, None]))
    order = np.argsort(-eigenvalues)[1:4]
    vectors = vectors[:, order] / np.sqrt(degrees @ vectors[:, order] ** 2 / degrees.sum())
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), range(3)])
    return vectors * eigenvalues[order] ** t, eigenvalues[order]


@pytest.mark.parametrize("n_rows", [120, 700])
@pytest.mark.parametrize(
    ("alpha", "t", "n_neighbors"), [(0.5, 1, None), (1, 2.5, None), (0, 0, 20), (0.5, 1, 64)]
)
def test_coordinates_and_eigenvalues_match_dense_reference(n_rows, alpha, t, n_neighbors):
    values = np.random.default_rng(0).random((n_rows, 4)) * (3, 2, 1.3, 1)
    points, columns = make_feature_layer(values)
    actual = points.group.diffusion_map(
        columns, n_components=3, alpha=alpha, t=t, n_neighbors=n_neighbors, scale=None
    )
    expected, expected_eigenvalues = compute_reference_map(
        values, np.sort(cdist(values, values))[:, 7], alpha, t, n_neighbors
    )
    assert list(actual) == ["dc1", "dc2", "dc3"]
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    np.testing.assert_allclose(actual.attrs["eigenvalues"], expected_eigenvalues)


def test_duplicate_rows_match_reference_without_deduplication():
    rng = np.random.default_rng(0)
    values = (rng.random((60, 3)) * (3, 2, 1))[rng.zipf(1.3, 300) % 60]
    points, columns = make_feature_layer(values)
    actual = points.group.diffusion_map(
        columns, n_components=3, n_neighbors=None, bandwidth=0.7, scale=None
    )
    expected, _ = compute_reference_map(values, np.full(300, 0.7), alpha=0.5, t=1)
    np.testing.assert_allclose(actual, expected, atol=1e-8)
    default_map = points.group.diffusion_map(columns)
    assert np.isfinite(default_map).all(axis=None)
    assert points[::-1].group.diffusion_map(columns).sort_index().equals(default_map)


def test_first_coordinate_orders_points_along_swiss_roll():
    values, roll_positions = make_swiss_roll(3000, random_state=0)
    points, columns = make_feature_layer(values)
    actual = points.group.diffusion_map(columns, scale=None)
    assert abs(spearmanr(actual["dc1"], roll_positions).statistic) > 0.99


@pytest.mark.parametrize("size", [100, 400])
def test_disconnected_graph_warns_and_separates_components(size):
    components = np.repeat([0, 1, 2], [2 * size, size, size + 9])
    points, columns = make_feature_layer(
        np.random.default_rng(0).random((len(components), 2)) + 50 * components[:, None]
    )
    with pytest.warns(GeogroupWarning, match="3 connected components.*n_neighbors=64"):
        actual = points.group.diffusion_map(columns, n_components=3)
    assert actual.attrs["eigenvalues"][:2] == [1, 1]
    assert 0.5 < actual.attrs["eigenvalues"][2] < 1
    by_component = actual[["dc1", "dc2"]].groupby(components)
    assert by_component.std().max(axis=None) < 1e-9
    assert not by_component.mean().round(3).duplicated().any()


@pytest.mark.parametrize("n_rows", [0, 1, 2, 3])
def test_coordinates_beyond_row_count_minus_one_are_zero(n_rows):
    points, columns = make_feature_layer(np.arange(n_rows * 2.0).reshape(-1, 2))
    actual = points.group.diffusion_map(columns, n_components=3)
    assert actual.shape == (n_rows, 3)
    assert actual.any().sum() == max(n_rows - 1, 0)


def test_missing_values_give_nan_on_polygon_layer_with_duplicate_index():
    points, columns = make_feature_layer(np.random.default_rng(0).random((50, 2)))
    points = points.set_geometry(points.buffer(1)).set_axis(np.arange(50) // 2)
    points.iloc[3, 0] = np.nan
    with pytest.warns(GeogroupWarning, match="1 row of 50"):
        actual = points.group.diffusion_map(columns)
    assert actual.index.equals(points.index)
    assert actual["dc1"].isna().sum() == 1


def test_embedding_recovers_iris_classes_and_scores_use_original_columns():
    iris = load_iris()
    points, columns = make_feature_layer(iris.data)
    result = points.group.kmeans(3, columns=columns, embed="diffusion")
    scores = result.score(iris.target)
    assert scores["nmi"] >= 0.77
    assert scores["purity"] >= 0.9
    assert result.params["embed"]["n_components"] == 2
    pd.testing.assert_series_equal(
        points.group.by(result.labels, columns=columns, scale="minmax").score(iris.target), scores
    )
    embedded = points.join(points.group.diffusion_map(columns, n_components=3, t=4))
    expected = embedded.group.hierarchical(4, columns=["dc1", "dc2", "dc3"], scale=None)
    actual = points.group.hierarchical(4, columns=columns, embed={"t": 4})
    assert actual.labels.equals(expected.labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 2}, "from 0 to 1"),
        ({"t": -1}, "at least 0"),
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": "wide"}, "'local', 'median'"),
        ({"n_components": 0}, "at least 1"),
        ({"n_neighbors": None}, "9,000 distinct rows.* GB"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    points, _ = make_feature_layer(np.arange(9000.0)[:, None])
    with pytest.raises(InputError, match=message):
        points.group.diffusion_map("c0", **options)


@pytest.mark.parametrize("n_columns", [1, 2, 4])
def test_iterative_solver_matches_dense_solver(n_columns, monkeypatch):
    values = np.random.default_rng(0).normal(size=(n_columns, 1500))
    points, columns = make_feature_layer(values.T)
    actual = points.group.diffusion_map(columns, n_neighbors=30)
    monkeypatch.setattr(eigensolver, "_MAX_DENSE_SIZE", 1500)
    expected = points.group.diffusion_map(columns, n_neighbors=30)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_iterative_solver_converges_on_weakly_connected_clusters(monkeypatch):
    values = np.random.default_rng(0).normal(size=(700, 2))
    values[:, 0] += 9 * (np.arange(700) % 10)
    points, columns = make_feature_layer(values)
    options = {"n_components": 20, "n_neighbors": 100, "scale": None}
    actual = points.group.diffusion_map(columns, **options).attrs["eigenvalues"]
    monkeypatch.setattr(eigensolver, "_MAX_DENSE_SIZE", 700)
    expected = points.group.diffusion_map(columns, **options).attrs["eigenvalues"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_iteration_limit_raises_input_error(monkeypatch):
    points, columns = make_feature_layer(np.random.default_rng(0).random((700, 2)))
    monkeypatch.setattr(eigensolver, "_MAX_ITERATIONS", 2)
    with pytest.raises(InputError, match="residual of 1e-10 in 2 iterations.*n_neighbors"):
        points.group.diffusion_map(columns)


def make_search_inputs():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(900, 30))
    return {
        "normal": normal,
        "ties": np.unique(rng.integers(0, 2, (900, 12)), axis=0).astype(np.float64),
        "ties with all": np.eye(150),
        "large offset": normal + 1e9,
        "tiny scale": normal * 1e-100,
        "outlier": np.vstack([normal, np.full(30, 1e25)]),
        # In float32, the distances within a cluster are partly or entirely rounding error.
        "distant clusters": normal + 1e3 * (np.arange(900) % 30)[:, None],
        "indistinguishable points": normal + 1e8 * (np.arange(900) % 2)[:, None],
    }


@pytest.mark.parametrize("is_exhaustive", [False, True])
@pytest.mark.parametrize("name", make_search_inputs())
def test_neighbor_graph_matches_brute_force(name, is_exhaustive, monkeypatch):
    monkeypatch.setattr(neighbor_graph, "_is_tree_slower", lambda *_: is_exhaustive)
    points = make_search_inputs()[name]
    graph = neighbor_graph.build_neighbor_graph(points, 5, 7, lambda _: None)
    distances = cdist(points, points)
    sorted_distances = np.sort(distances)
    edges = np.repeat(np.arange(len(points)), graph.counts), graph.neighbors
    actual = np.zeros(distances.shape, int)
    np.add.at(actual, edges, 1)
    assert np.array_equal(actual, distances <= sorted_distances[:, [4]] * (1 + 1e-9))
    np.testing.assert_allclose(graph.distances, distances[edges], rtol=1e-12)
    np.testing.assert_allclose(graph.rank_distances, sorted_distances[:, 7], rtol=1e-12)


def test_ties_beyond_edge_limit_raise_input_error(monkeypatch):
    monkeypatch.setattr("geogroup.algorithms.manifold.diffusion._MAX_EDGES", 1000)
    points, columns = make_feature_layer(np.eye(40))
    with pytest.raises(InputError, match="n_neighbors=5 gives a graph of 1.6e.03 edges"):
        points.group.diffusion_map(columns, n_neighbors=5)


def test_iterative_solver_finds_repeated_eigenvalues_without_preconditioner():
    vertices = (np.arange(1024)[:, None] >> np.arange(10) & 1).astype(np.float64)
    points, columns = make_feature_layer(vertices)
    actual = points.group.diffusion_map(columns, n_components=4, n_neighbors=10)
    # On a 10-cube with self-loops, each of the 10 coordinates is an eigenvector.
    affinity = np.exp(-1)
    expected = (1 + 8 * affinity) / (1 + 10 * affinity)
    np.testing.assert_allclose(actual.attrs["eigenvalues"], [expected] * 4)
