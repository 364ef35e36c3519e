"""The Monte Carlo test of DBSCAN's clusters."""

import json
import pickle

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import LOCATION_CRS_PAIRS, OFFSET, UTM, make_point_layer, offset_to_lonlat
from inference_helpers import AREAS, make_planted_offsets, make_uniform_layer, sample_uniform
from scipy import stats
from sklearn.cluster import DBSCAN

import geogroup
from geogroup import GeogroupWarning, InputError
from geogroup.distance.dataset import Dataset
from geogroup.inference.null_models import create_area_sampler
from geogroup.inputs.rows import parse_layer

BOX = (*(OFFSET - 5000), *(OFFSET + 5000))


@pytest.fixture
def planted():
    return make_point_layer(make_planted_offsets() + OFFSET, UTM)


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("null_model", ["study area", "background", "permuted times"])
def test_p_values_match_a_scikit_learn_loop(null_model, has_weights):
    rng, row_count = np.random.default_rng(0), 300
    addresses = make_uniform_layer("irregular", 600, rng)
    layer = addresses[:row_count].assign(
        day=rng.integers(4, size=row_count) * 1e5 * (null_model == "permuted times"),
        cost=rng.integers(1, 4, row_count) if has_weights else 1,
    )
    eps, min_samples = 600 if null_model == "permuted times" else 350, 6 if has_weights else 3
    options = {"time": "day", "time_eps": 0} if null_model == "permuted times" else {}
    spots = layer.group.dbscan(
        eps,
        min_samples=min_samples,
        border=False,
        weights="cost" if has_weights else None,
        **options,
    )
    options = {
        "study area": {"study_area": AREAS["irregular"]},
        "background": {"background": addresses},
    }
    result = spots.test_significance(1, n_simulations=3999, **options.get(null_model, {}))
    assert result.params["null_model"] == null_model
    pd.testing.assert_series_equal(result.labels, spots.labels)
    draw_locations = {
        "study area": lambda: sample_uniform(AREAS["irregular"], row_count, rng),
        "background": lambda: rng.permutation(addresses.get_coordinates())[:row_count],
        "permuted times": layer.get_coordinates,
    }[null_model]
    maxima, weights = [], layer["cost"].to_numpy()
    for _ in range(400):
        points = np.column_stack([draw_locations(), rng.permutation(layer["day"])])
        model = DBSCAN(eps, min_samples=min_samples).fit(points, sample_weight=weights)
        core = model.core_sample_indices_
        maxima.append(np.bincount(model.labels_[core], weights[core]).max(initial=0))
    summary = result.summary()
    expected = [
        np.mean(np.array(maxima) >= size) for size in summary.get("weight", summary["count"])
    ]
    assert any(0.05 < p_value < 0.99 for p_value in expected)
    np.testing.assert_allclose(summary["p_value"], expected, atol=0.08)


@pytest.mark.parametrize(("location", "crs"), LOCATION_CRS_PAIRS)
def test_only_the_planted_cluster_remains_in_any_crs(location, crs):
    layer = make_point_layer(offset_to_lonlat(location, make_planted_offsets()), 4326).to_crs(crs)
    spots = layer.group.dbscan("200 m", min_samples=4)
    result = spots.test_significance(n_simulations=99)
    assert spots.n_clusters > 10 and result.n_clusters == 1
    np.testing.assert_array_equal(result.labels, np.where(spots.labels == 0, 0, -1))
    assert result.hulls()["p_value"].tolist() == [0.01]
    assert not result.points.query("cluster == -1")["is_core"].any()
    assert result.params["null_model"] == "concave hull"


@pytest.mark.parametrize(("crs", "planar"), [(4326, None), (3857, None), (3857, True)])
def test_simulated_rows_are_uniform_by_ground_area(crs, planar):
    area = gpd.GeoSeries([shapely.box(-10, 20, 30, 75)], crs=4326).to_crs(crs)
    metric = Dataset.from_layer(
        parse_layer(area.sample_points(1).to_frame()), planar
    ).spatial_metric
    coords = create_area_sampler(area[0], metric)(np.random.default_rng(0), (4, 5000))
    lon, lat = metric.surface.georeference.to_lonlat(*metric.surface.from_coords(coords))
    assert stats.kstest(lon, stats.uniform(-10, 40).cdf).pvalue > 0.001
    south, north = np.sin(np.radians([20, 75]))
    assert (
        stats.kstest(np.sin(np.radians(lat)), stats.uniform(south, north - south).cdf).pvalue
        > 0.001
    )


def test_background_explains_a_cluster_of_dense_addresses(planted):
    addresses = make_point_layer(make_planted_offsets(1, 10_000, 1000) + OFFSET, UTM).to_crs(4326)
    spots = planted.group.dbscan(200, min_samples=4)
    assert spots.test_significance(background=addresses, n_simulations=99).n_clusters == 0
    assert spots.test_significance(study_area=BOX, n_simulations=99).n_clusters == 1


@pytest.mark.parametrize("null_model", ["concave hull", "background", "permuted times"])
def test_result_depends_on_the_seed_alone(planted, null_model, monkeypatch):
    rng = np.random.default_rng(0)
    layer = planted.assign(cost=rng.integers(1, 3, 1060), day=rng.integers(2, size=1060))[:1000]

    def compute_p_values(layer, background, seed=0):
        options = {"time": "day", "time_eps": 0} if null_model == "permuted times" else {}
        spots = layer.group.dbscan(250, min_samples=5, weights="cost", **options)
        background = background if null_model == "background" else None
        result = spots.test_significance(
            1, background=background, n_simulations=199, random_state=seed
        )
        return result.summary()["p_value"].tolist()

    background = make_point_layer(make_planted_offsets(1, 3000, 0) + OFFSET, UTM)
    expected = compute_p_values(layer, background)
    assert compute_p_values(layer, background, seed=1) != expected
    monkeypatch.setattr(geogroup.options, "threads", 1)
    assert compute_p_values(layer[::-1], background[::-1]) == expected


def test_each_value_of_per_is_tested_separately(planted):
    other = make_point_layer(make_planted_offsets(1, 3000, 200) + OFFSET + 50_000, UTM)
    layer = pd.concat([planted.assign(kind="a"), other.assign(kind="b")], ignore_index=True)
    result = layer.group.dbscan(150, min_samples=4, per="kind").test_significance(
        0.5, n_simulations=49
    )
    summary = result.summary()
    assert summary.index.tolist() == list(range(len(summary)))
    for kind, rows in layer.groupby("kind"):
        alone = rows.group.dbscan(150, min_samples=4).test_significance(0.5, n_simulations=49)
        actual = summary.loc[summary["kind"] == kind, ["count", "p_value"]]
        np.testing.assert_array_equal(actual, alone.summary()[["count", "p_value"]])


def test_result_has_the_members_of_every_clustering(planted):
    spots = planted.group.dbscan(200, min_samples=4)
    result = pickle.loads(pickle.dumps(spots.test_significance(n_simulations=19)))
    assert json.loads(json.dumps(result.params))["n_simulations"] == 19
    assert "alpha" not in spots.params and "p_value" not in spots.summary()
    assert "p = 0.05" in repr(result)
    pd.testing.assert_series_equal(result.predict(planted), result.labels)
    assert planted.group.dbscan(1, min_samples=9).test_significance().hulls()["p_value"].empty


def test_warning_if_the_values_of_per_are_regions(planted):
    spots = planted.group.dbscan(200, per=planted.geometry.x > OFFSET[0] - 3000)
    with pytest.warns(
        GeogroupWarning, match="value False of per extend over only ..% of the study"
    ):
        spots.test_significance(study_area=BOX, n_simulations=19)


def test_warning_if_simulated_rows_merge(planted):
    with pytest.warns(GeogroupWarning, match="little power.*smaller eps"):
        planted.group.dbscan(800).test_significance(n_simulations=19)


def test_study_area_whose_holes_touch():
    is_kept = np.random.default_rng(136).random((20, 20)) < 0.6  # GEOS fails on this union
    i, j = np.nonzero(is_kept)
    layer = make_point_layer(np.column_stack([i, j]) + 0.5)
    cells = gpd.GeoSeries(shapely.box(i, j, i + 1, j + 1))
    metric = Dataset.from_layer(parse_layer(layer), None).spatial_metric
    x, y = create_area_sampler(cells.union_all(), metric)(np.random.default_rng(0), (1, 20_000))
    counts = np.histogram2d(x, y, [range(21)] * 2)[0]
    assert counts[~is_kept].sum() <= 1 and stats.chisquare(counts[is_kept]).pvalue > 0.001


def test_few_rows_outside_the_study_area_give_a_warning(planted):
    with pytest.warns(GeogroupWarning, match=r"study_area misses \d+ rows of 1,060"):
        planted.group.dbscan(200).test_significance(study_area=shapely.box(*BOX).buffer(-100))


@pytest.mark.parametrize(
    ("get_options", "message"),
    [
        (lambda layer: {"background": layer[:500]}, "background has 500 points.*samples 1,060"),
        (lambda layer: {"background": layer.translate(1e5)}, "outside the extent of background"),
        (
            lambda layer: {"background": layer.set_crs(None, allow_override=True)},
            "background has no CRS",
        ),
        (lambda layer: {"background": layer.buffer(1)}, "In background: .*use study_area"),
        (lambda layer: {"background": "addresses"}, "background has the type str"),
        (lambda layer: {"background": layer, "study_area": BOX}, "Omit one"),
        (lambda layer: {"study_area": (0, 0, 100, 100)}, "study_area misses 1,060 rows of 1,060"),
        (lambda layer: {"study_area": layer}, "study_area contains no polygon"),
        (lambda layer: {"alpha": 0.001, "n_simulations": 99}, "n_simulations=999 or more"),
    ],
)
def test_invalid_options_are_rejected(planted, get_options, message):
    with pytest.raises(InputError, match=message):
        planted.group.dbscan(200).test_significance(**get_options(planted))


def test_other_results_are_rejected(planted):
    with pytest.raises(InputError, match="requires a result of dbscan.*not of hdbscan"):
        planted.group.hdbscan(10).test_significance()
    with pytest.raises(InputError, match="this result clusters columns"):
        planted.assign(a=range(1060)).group.dbscan(0.1, columns=["a"]).test_significance()
    spots = pd.concat([planted] * 10).group.dbscan(200)
    with pytest.raises(InputError, match="exceeds the limit of 5e.09 simulated rows"):
        spots.test_significance(n_simulations=999_999)
