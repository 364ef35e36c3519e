"""Gi* on a grid and on a layer's own values, against its definition and SciPy."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    LOCATION_CRS_PAIRS,
    OFFSET,
    UTM,
    assert_valid_polygons,
    make_point_layer,
    offset_to_lonlat,
)
from inference_helpers import AREAS, make_planted_offsets, make_uniform_layer
from scipy import stats
from scipy.spatial.distance import cdist

import geogroup
from geogroup import GeogroupWarning, InputError
from geogroup.algorithms.statistics.trends import compute_mann_kendall

BOX = (*(OFFSET - 5000), *(OFFSET + 5000))


def compute_reference_z(values, is_neighbor):
    """Equation 7 of Ord and Getis (1995)."""
    values, n, sizes = np.asarray(values, float), len(values), is_neighbor.sum(axis=1)
    deviations = values.std() * np.sqrt((n * sizes - sizes**2) / (n - 1))
    return (is_neighbor @ values - sizes * values.mean()) / deviations


def find_touching(layer):
    geometries = layer.geometry.to_numpy()
    return shapely.intersects(geometries[:, None], geometries)


@pytest.fixture
def planted():
    return make_point_layer(make_planted_offsets() + OFFSET, UTM)


@pytest.mark.parametrize(
    "options",
    [{"size": 500}, {"size": 600, "shape": "hex"}, {"shape": "h3", "resolution": 8}],
    ids=["square", "hex", "h3"],
)
def test_grid_statistics_match_their_definitions(planted, options):
    cells = planted.group.find_hotspots(**options, clip=BOX)
    grid = planted.group.grid(**options, clip=BOX, keep_empty=True)
    pd.testing.assert_frame_equal(cells[grid.columns], grid)
    is_neighbor = find_touching(planted.group.grid(like=cells, keep_empty=True))
    np.testing.assert_allclose(cells["gi_z"], compute_reference_z(cells["count"], is_neighbor))
    fractions = is_neighbor @ cells["area_km2"] / cells["area_km2"].sum()
    null, sums = stats.binom(len(planted), fractions), is_neighbor @ cells["count"]
    p_values = np.minimum(2 * np.minimum(null.cdf(sums), null.sf(sums - 1)), 1)
    np.testing.assert_allclose(cells["p_value"], p_values, rtol=1e-8)
    is_significant = stats.false_discovery_control(p_values) <= 0.05
    np.testing.assert_array_equal(cells["spot_type"].notna(), is_significant)
    assert (cells.loc[cells.intersects(shapely.Point(OFFSET)), "spot_type"] == "hot").all()


@pytest.mark.parametrize("crs", [UTM, 4326])
def test_distance_band_includes_cells_at_exactly_that_distance(planted, crs):
    clip = gpd.GeoSeries([shapely.box(*BOX).buffer(-1)], crs=UTM)
    cells = (
        planted.clip(clip).to_crs(crs).group.find_hotspots("500 m", distance_band="1 km", clip=clip)
    )
    is_neighbor = cdist(cells[["i", "j"]], cells[["i", "j"]]) <= 2
    np.testing.assert_allclose(cells["gi_z"], compute_reference_z(cells["count"], is_neighbor))
    assert cells.attrs["geogroup"]["distance_band"] == 1000


@pytest.mark.parametrize(("location", "crs"), LOCATION_CRS_PAIRS)
def test_planted_hot_spot_is_found_in_any_crs(location, crs):
    layer = make_point_layer(offset_to_lonlat(location, make_planted_offsets()), 4326).to_crs(crs)
    cells = layer.group.find_hotspots("400 m")
    assert_valid_polygons(cells)
    assert cells["count"].sum() == len(layer)
    assert cells["area_km2"].sum() == pytest.approx(100, rel=0.03)
    hot = cells[cells["spot_type"] == "hot"]
    assert 9 <= len(hot) <= 20
    assert layer[-60:].intersects(hot.union_all()).all()


def test_default_study_area_follows_the_outline_and_has_no_holes():
    layer = make_uniform_layer("irregular", 5000, np.random.default_rng(0))
    cells = layer.group.find_hotspots(400)
    assert cells.loc[cells.contains(shapely.Point(OFFSET + 2100)), "spot_type"].item() == "cold"
    assert cells.area.sum() == pytest.approx(AREAS["irregular without lake"].area, rel=0.02)


def test_default_study_area_follows_a_corner_of_a_dense_layer():
    layer = make_uniform_layer("irregular without lake", 300_000, np.random.default_rng(0))
    assert layer.group.find_hotspots(200)["spot_type"].isna().all()


def test_steps_are_counted_within_clip(planted):
    steps = np.where(planted.geometry.x < OFFSET[0], 0, np.arange(1060) % 5)
    with (
        pytest.raises(InputError, match="1 step with rows in the study area"),
        pytest.warns(GeogroupWarning),
    ):
        planted.group.find_hotspots(500, time=steps, time_step=1, clip=(*BOX[:2], *OFFSET))


def test_default_study_area_excludes_outliers(planted):
    outliers = make_point_layer(
        OFFSET + np.array([[9e4, 0], [9e4, 50], [90_050, 0], [-2e5, 1e5]]), UTM
    )
    with pytest.warns(
        GeogroupWarning, match="concave hull without outliers, which excludes 4 rows"
    ):
        cells = pd.concat([planted, outliers]).group.find_hotspots(500)
    assert cells["area_km2"].sum() == pytest.approx(100, rel=0.03)
    assert cells.attrs["geogroup"]["study_area"] == "concave hull"


@pytest.mark.parametrize("options", [{}, {"weights": "value"}, {"values": "value"}])
def test_result_is_independent_of_row_order_and_threads(planted, options, monkeypatch):
    planted["value"] = np.random.default_rng(0).lognormal(size=len(planted))
    expected = planted.group.find_hotspots(**options)
    monkeypatch.setattr(geogroup.options, "threads", 1)
    actual = planted.sample(frac=1, random_state=0).group.find_hotspots(**options).sort_index()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)


def test_weighted_p_values_match_simulation():
    rng = np.random.default_rng(0)
    layer = make_uniform_layer("square", 400, rng, cost=rng.lognormal(0, 1, 400))
    cells = layer.group.find_hotspots(1000, weights="cost", clip=AREAS["square"])
    is_neighbor = find_touching(cells)
    np.testing.assert_allclose(cells["gi_z"], compute_reference_z(cells["weight"], is_neighbor))
    is_interior = is_neighbor.sum(axis=1) == 9
    simulated = (rng.random((20_000, 400)) < 0.09) @ layer["cost"].to_numpy()
    upper = (simulated >= (is_neighbor @ cells["weight"])[is_interior, None]).mean(axis=1)
    expected = 2 * np.minimum(upper, 1 - upper)
    np.testing.assert_allclose(cells["p_value"][is_interior], expected, atol=0.06)


@pytest.mark.parametrize("band", [600, 1500, 5500])
@pytest.mark.parametrize("distribution", ["normal", "lognormal", "poisson"])
def test_value_statistics_match_permutations(distribution, band):
    rng = np.random.default_rng(0)
    values = getattr(rng, distribution)(size=300)
    layer = make_uniform_layer("square", 300, rng, value=values)
    layer.loc[:4, "geometry"] = layer.geometry[5]
    result = layer.group.find_hotspots(values="value", distance_band=band)
    xy = layer.get_coordinates()
    is_neighbor = cdist(xy, xy) <= band
    np.testing.assert_allclose(result["gi_z"], compute_reference_z(values, is_neighbor))
    simulated = rng.permuted(np.tile(values, (10_000, 1)), axis=1) @ is_neighbor.astype(float)
    excesses = simulated - is_neighbor @ values
    tails = np.minimum((excesses >= -1e-9).mean(axis=0), (excesses <= 1e-9).mean(axis=0))
    expected = np.minimum(2 * tails, 1)
    if band < 5500:
        # Rounding to levels ties the smallest values of a skewed column.
        np.testing.assert_allclose(result["p_value"], expected, atol=0.04, rtol=0.1)
        assert (result["p_value"] - expected).abs().mean() < 0.01
    else:  # too many subsets to count
        assert (result["p_value"] >= 0.9 * expected - 0.01).all()


@pytest.mark.parametrize("crs", [UTM, 4326])
def test_polygons_are_neighbors_if_they_touch(planted, crs):
    cells = planted.group.grid(700, shape="hex", keep_empty=True).to_crs(crs)
    cells = cells.assign(gi_z="old").set_index("cell")
    cells.loc[cells.index[3], "count"] = np.nan
    with pytest.warns(GeogroupWarning, match="1 row .* lacks a value"):
        result = cells.group.find_hotspots(values="count")
    valid = cells.dropna(subset="count")
    expected = compute_reference_z(valid["count"], find_touching(valid))
    np.testing.assert_allclose(result.loc[valid.index, "gi_z"], expected)
    assert result.iloc[3][["gi_z", "p_value", "spot_type"]].isna().all()
    assert (result["gi_z_prior"] == "old").all() and "p_value" not in cells


def test_centroid_of_a_polygon_split_at_the_antimeridian():
    layer = make_point_layer(offset_to_lonlat("fiji", make_planted_offsets()), 4326)
    cells = layer.group.grid("1 km")
    assert (cells.geom_type == "MultiPolygon").any()
    result = cells.group.find_hotspots(values="count", distance_band="1.5 km")
    is_neighbor = cdist(cells[["i", "j"]], cells[["i", "j"]]) <= 1.5
    np.testing.assert_allclose(result["gi_z"], compute_reference_z(cells["count"], is_neighbor))


PROFILES = {
    "new": [0] * 10 + [60] * 2,
    "intensifying": range(30, 150, 10),
    "persistent": [70, 60] * 6,
    "diminishing": range(140, 20, -10),
    "sporadic": [60, 0, 0] * 3 + [0, 0, 60],
    "historical": [60] * 7 + [0] * 5,
}


@pytest.mark.parametrize(
    ("late_row_count", "late_date"), [(0, "2025"), (200, "2025-01-01"), (3, "2025-02-25")]
)
def test_trends_of_planted_profiles(late_row_count, late_date):
    rng = np.random.default_rng(0)
    centers = OFFSET + np.array([(x, y) for x in (1750, 4750, 7750) for y in (2250, 7250)])
    parts = [make_uniform_layer("square", 12_000, rng, month=np.arange(12_000) % 12)]
    for center, counts in zip(centers, PROFILES.values(), strict=True):
        months = np.repeat(range(12), counts)
        parts.append(make_point_layer(rng.normal(center, 50, (len(months), 2)), UTM, month=months))
    layer = pd.concat(parts, ignore_index=True)
    layer["date"] = pd.to_datetime({"year": 2024, "month": layer["month"] + 1, "day": 20})
    layer.loc[: late_row_count - 1, "date"] = pd.Timestamp(late_date)
    cells = layer.group.find_hotspots(500, time="date", time_step="1 month", clip=AREAS["square"])
    trends = [
        cells.loc[cells.contains(shapely.Point(center)), "trend"].item() for center in centers
    ]
    assert trends == list(PROFILES)
    assert cells["trend"].notna().sum() <= 6 * 9 + 20


def test_mann_kendall_matches_scipy():
    series = np.random.default_rng(0).integers(6, size=(15, 30)).astype(float)
    for column, actual in zip(series.T, compute_mann_kendall(series), strict=True):
        result = stats.kendalltau(range(15), column, method="asymptotic")
        score = sum(np.sign(column[lag:] - column[:-lag]).sum() for lag in range(1, 15))
        uncorrected = stats.norm.isf(result.pvalue / 2) * np.sign(score)
        assert actual * abs(score) == pytest.approx(uncorrected * max(abs(score) - 1, 0))


def test_min_count_masks_every_statistic_of_a_suppressed_cell(planted):
    expected = planted.group.find_hotspots(1000, clip=BOX)
    actual = planted.group.find_hotspots(1000, clip=BOX, min_count=5)
    is_suppressed = expected["count"].between(1, 4)
    assert actual.loc[is_suppressed, ["count", "density_km2", "spot_type"]].isna().all(axis=None)
    assert actual[["gi_z", "p_value"]].isna().all(axis=None)
    pd.testing.assert_series_equal(actual["spot_type"], expected["spot_type"].mask(is_suppressed))


def test_empty_cells_can_be_omitted_after_the_test(planted):
    expected = planted.group.find_hotspots(300).query("count > 0").reset_index(drop=True)
    pd.testing.assert_frame_equal(planted.group.find_hotspots(300, keep_empty=False), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": np.full(1060, 0.3)}, "is constant"),
        ({"values": np.arange(1060), "size": 500}, "size=500 applies to a grid"),
        ({"values": np.arange(1060), "time": np.arange(1060)}, "time=.* applies to a grid"),
        ({"values": np.arange(1060), "distance_band": "1 mm"}, "no row has a neighbour"),
        ({"values": np.arange(1060), "distance_band": "99 km"}, "neighbour of all others"),
        ({"values": ["1"] * 1060}, "not numbers"),
        ({"size": 500, "distance_band": 400}, "no cell has a neighbour"),
        ({"clip": (0, 0, 5000, 5000)}, "clip misses all 1,060 rows"),
        ({"time": np.arange(1060)}, "must be set together"),
        ({"time": np.arange(1060), "time_step": 600}, "2 steps.*shorter time_step"),
        ({"time": np.arange(1060), "time_step": 1}, "1,060 steps.*longer time_step"),
        ({"time": np.arange(1060), "time_step": 2, "size": 5}, "530 steps for about 4,.*cells"),
        ({"min_count": 5}, "min_count=5 requires clip"),
        ({"alpha": 0}, "alpha=0 is invalid"),
        ({"size": "1 m"}, "the limit is 10,000,000"),
    ],
)
def test_invalid_input_is_rejected(planted, options, message):
    with pytest.raises(InputError, match=message):
        planted.group.find_hotspots(**options)


@pytest.mark.parametrize("xy", [[], [(0, 0)] * 5, [(i, 2 * i) for i in range(50)]])
def test_rows_without_an_area_need_clip(xy):
    with pytest.raises(InputError, match="no study area.*as clip"):
        make_point_layer(np.reshape(xy, (-1, 2)) + OFFSET, UTM).group.find_hotspots(100)
