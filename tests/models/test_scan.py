"""The scan statistic, against an exhaustive search from its definition."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import LOCATION_CRS_PAIRS, OFFSET, UTM, make_point_layer, offset_to_lonlat
from scipy.special import xlogy

import geogroup
from geogroup import GeogroupWarning, InputError
from geogroup.algorithms.neighbors.unique_points import find_unique_points
from geogroup.algorithms.statistics.scan_counts import CaseTable

STEP_COUNT = 7


def compute_llr(cases, population, total_cases, total_population, is_bernoulli):
    expected = population * total_cases / total_population
    if cases < 2 or cases <= expected + 1e-12:
        return 0.0
    if not is_bernoulli:
        rest = total_cases - cases
        return xlogy(cases, cases / expected) + xlogy(rest, rest / (total_cases - expected))

    def compute_likelihood(successes, trials):
        failures = trials - successes
        return xlogy(successes, successes / trials) + xlogy(failures, failures / trials)

    outside = compute_likelihood(total_cases - cases, total_population - population)
    null = compute_likelihood(total_cases, total_population)
    return compute_likelihood(cases, population) + outside - null


def list_windows(xy, cases, population, is_bernoulli, max_radius, max_steps, prospective):
    """Return (llr, radius, locations, first step, last step), best first."""
    step_count, windows = cases.shape[1], []
    ends = [step_count - 1] if prospective else range(step_count)
    periods = [
        (start, end) for end in ends for start in range(max(end - max_steps + 1, 0), end + 1)
    ]
    totals = cases.sum(), population.sum()
    for center in xy:
        distances = np.linalg.norm(xy - center, axis=1)
        for radius in np.unique(distances[distances <= max_radius]):
            is_inside = distances <= radius
            if population[is_inside].sum() > 0.5 * totals[1] * (1 + 1e-12):
                break
            step_cases, step_population = cases[is_inside].sum(0), population[is_inside].sum(0)
            for start, end in periods:
                sums = step_cases[start : end + 1].sum(), step_population[start : end + 1].sum()
                if llr := compute_llr(*sums, *totals, is_bernoulli):
                    windows.append((llr, radius, set(np.flatnonzero(is_inside)), start, end))
    return sorted(windows, key=lambda window: (-round(window[0], 7), window[1]))


def make_cases(model, step_count, rate, seed):
    """Return lattice locations, their counts by step, the layer and the scan's options."""
    rng = np.random.default_rng(seed)
    xy = 100.0 * np.column_stack(np.divmod(rng.choice(64, 40, replace=False), 8))
    population = rng.integers(1, 60, (40, step_count)) * max(int(rate), 1)
    risks = min(rate, 1) / 8 * np.where(xy[:, :1] < 200, 1.5, 1)
    cases = rng.binomial(population, risks)
    locations, steps = np.indices(cases.shape).reshape(2, -1)
    layer = make_point_layer(xy[locations] + OFFSET, UTM, location=locations, step=steps)
    options = {"cases": cases.ravel(), "time": "step" if step_count > 1 else None}
    if model == "permutation":
        population = np.outer(cases.sum(axis=1), cases.sum(axis=0))
    elif model == "poisson":
        options["population"] = population.ravel()
    else:
        options["controls"] = (population - cases).ravel()
    return xy, cases, population, layer, options


SCANS = [
    ("poisson", 1, False),
    ("bernoulli", 1, False),
    ("poisson", STEP_COUNT, False),
    ("bernoulli", STEP_COUNT, True),
    ("permutation", STEP_COUNT, False),
    ("permutation", STEP_COUNT, True),
]


@pytest.mark.parametrize("rate", [0.1, 1, 300])
@pytest.mark.parametrize(("model", "step_count", "prospective"), SCANS)
def test_clusters_match_exhaustive_search(model, step_count, prospective, rate, kernel_engine):
    xy, cases, population, layer, options = make_cases(model, step_count, rate, seed=1)
    result = layer.group.scan_clusters(
        **options, max_radius=300, prospective=prospective, alpha=1, n_simulations=1
    )
    windows = list_windows(
        xy, cases, population, model == "bernoulli", 300, max(step_count // 2, 1), prospective
    )
    summary, used_locations = result.summary(), set()
    assert result.params["model"] == model
    assert len(summary) >= 2
    for label, actual in summary.iterrows():
        best = next(window for window in windows if not window[2] & used_locations)
        assert actual["llr"] == pytest.approx(best[0], abs=1e-6)
        assert actual["radius_m"] == pytest.approx(best[1])
        members = layer[result.labels == label]
        locations, start, end = (
            set(members["location"]),
            members["step"].min(),
            members["step"].max(),
        )
        ties = [window[2:] for window in windows if abs(window[0] - best[0]) < 1e-6]
        assert (locations, start, end) in ties
        cells = members["location"], members["step"]
        assert actual["observed"] == cases[cells].sum()
        expected = population[cells].sum() / population.sum() * cases.sum()
        assert actual["expected"] == pytest.approx(expected)
        risk_outside = (cases.sum() - actual["observed"]) / (cases.sum() - expected)
        assert actual["relative_risk"] == pytest.approx(
            actual["observed"] / expected / risk_outside
        )
        assert (actual.get("start", 0), actual.get("end", 0)) == (start, end)
        used_locations |= locations
    assert not [window for window in windows if window[0] > 1e-6 and not window[2] & used_locations]


@pytest.mark.parametrize("rate", [0.1, 2, 10])
@pytest.mark.parametrize(("model", "step_count", "prospective"), SCANS[:2] + SCANS[4:])
def test_p_values_match_exhaustive_search_of_the_same_simulations(
    model, step_count, prospective, rate, monkeypatch
):
    xy, cases, population, layer, options = make_cases(model, step_count, rate, seed=2)
    if prospective:  # so that no steps are merged
        options["max_duration"] = step_count
    simulations, simulate = [], CaseTable.simulate
    monkeypatch.setattr(
        CaseTable, "simulate", lambda *args: simulations.append(simulate(*args)) or simulations[-1]
    )
    options |= {"max_radius": 150, "prospective": prospective, "n_simulations": 19}
    summary = layer.group.scan_clusters(**options, alpha=1).summary()
    replicates = simulations[0]
    order = find_unique_points(tuple((xy + OFFSET).T.copy()))
    maxima = []
    for replicate in range(19):
        simulated = np.zeros(cases.shape)
        cell_locations = np.repeat(range(len(xy)), np.diff(replicates.cell_starts))
        case_locations = np.repeat(range(len(xy)), np.diff(replicates.case_starts))
        simulated[cell_locations, replicates.cell_steps] = replicates.cell_counts[:, replicate]
        np.add.at(simulated, (case_locations, replicates.case_steps[:, replicate]), 1)
        simulated = simulated[order.inverse_indices]
        assert simulated.sum() == cases.sum()
        if model == "permutation":
            np.testing.assert_array_equal(np.outer(simulated.sum(1), simulated.sum(0)), population)
        max_steps = step_count if prospective else max(step_count // 2, 1)
        windows = list_windows(
            xy, simulated, population, model == "bernoulli", 150, max_steps, prospective
        )
        maxima.append(windows[0][0])
    expected = [(1 + sum(np.array(maxima) >= llr - 1e-7)) / 20 for llr in summary["llr"]]
    np.testing.assert_allclose(summary["p_value"], expected)
    for alpha in (0.05, 0.3, 0.9):
        actual = layer.group.scan_clusters(**options, alpha=alpha).summary()
        assert actual["p_value"].tolist() == [p for p in summary["p_value"] if p <= alpha]


def make_outbreak(offsets_to_xy=lambda offsets: offsets + OFFSET, crs=UTM):
    rng = np.random.default_rng(0)
    offsets = rng.uniform(-5000, 5000, (300, 2))
    is_planted = np.linalg.norm(offsets, axis=1) < 1200
    people = rng.integers(500, 3000, 300)
    cases = rng.poisson(people * np.where(is_planted, 0.01, 0.002))
    return make_point_layer(
        offsets_to_xy(offsets), crs, people=people, cases=cases, planted=is_planted
    )


def scan_outbreak(layer, **options):
    return layer.group.scan_clusters("cases", population="people", n_simulations=99, **options)


@pytest.mark.parametrize(("location", "crs"), LOCATION_CRS_PAIRS)
def test_planted_cluster_is_the_same_in_any_crs(location, crs):
    expected = scan_outbreak(make_outbreak(), max_radius="2 km")
    layer = make_outbreak(lambda offsets: offset_to_lonlat(location, offsets), 4326).to_crs(crs)
    actual = scan_outbreak(layer, max_radius="2 km")
    assert ((actual.labels == 0) == layer["planted"]).mean() > 0.98
    np.testing.assert_array_equal(actual.labels == 0, expected.labels == 0)
    circle = actual.hulls("circle").iloc[0]
    assert circle["area_km2"] == pytest.approx(np.pi * (circle["radius_m"] / 1000) ** 2, rel=0.005)
    assert layer.intersects(circle.geometry)[(actual.labels == 0).to_numpy(bool)].all()
    columns = ["observed", "expected", "llr", "p_value", "radius_m"]
    np.testing.assert_allclose(
        actual.hulls()[columns][:1], expected.hulls()[columns][:1], rtol=1e-3
    )


def test_result_depends_on_the_seed_alone(monkeypatch):
    layer = make_outbreak().query("not planted")
    layer = pd.concat([layer, layer[:50].assign(people=100.1, cases=0.3)], ignore_index=True)
    expected = scan_outbreak(layer, alpha=1)
    monkeypatch.setattr(geogroup.options, "threads", 1)
    actual = scan_outbreak(layer.sample(frac=1, random_state=0), alpha=1)
    pd.testing.assert_series_equal(actual.labels.sort_index(), expected.labels)
    pd.testing.assert_frame_equal(actual.centers(), expected.centers(), check_exact=True)
    other_seed = scan_outbreak(layer, alpha=1, random_state=1)
    assert not other_seed.summary()["p_value"].equals(expected.summary()["p_value"])


def test_batches_of_simulations_give_the_same_p_values(monkeypatch):
    options = {"cases": "cases", "population": "people", "n_simulations": 1200, "alpha": 0.99}
    expected = make_outbreak().group.scan_clusters(**options).summary()
    monkeypatch.setattr("geogroup.algorithms.statistics.scan._MAX_BATCH_BYTES", 1)
    pd.testing.assert_frame_equal(
        make_outbreak().group.scan_clusters(**options).summary(), expected
    )


def test_result_has_the_members_of_every_clustering(tmp_path):
    layer = make_outbreak()
    result = pickle.loads(pickle.dumps(scan_outbreak(layer)))
    assert json.loads(json.dumps(result.params)) == result.params
    assert "p = 0.01" in repr(result) and "p = 0.01" in result._repr_html_()
    pd.testing.assert_series_equal(result.predict(layer.to_crs(UTM)), result.labels)
    center, radius = result.centers().loc[0, ["geometry", "radius_m"]]
    np.testing.assert_array_equal(layer.distance(center) <= radius + 1e-6, result.labels == 0)
    result.to_geopackage(tmp_path / "scan.gpkg")
    trials = layer.group.sweep(
        "scan_clusters",
        cases="cases",
        population="people",
        max_radius=["500 m", "2 km"],
        n_simulations=19,
    )
    assert len(trials.table) == 2


def make_events(times):
    """Return uniform events, with an outbreak at one address during the last tenth of ``times``."""
    rng = np.random.default_rng(0)
    indices = np.append(
        rng.integers(len(times), size=300), rng.integers(len(times) * 9 // 10, len(times), 20)
    )
    indices[:2] = 0, len(times) - 1
    xy = np.vstack([rng.uniform(0, 5000, (300, 2)), np.full((20, 2), 2500)]) + OFFSET
    return make_point_layer(xy, UTM, time=times[indices])


@pytest.mark.parametrize(
    ("times", "options", "start", "end"),
    [
        (np.arange(100), {"time_step": 10}, 90, 99),
        (
            pd.array(pd.date_range("2024-01-01", periods=10).date, "date32[pyarrow]"),
            {},
            "2024-01-10",
            "2024-01-10",
        ),
        (np.arange(3, 100), {"time_step": 10, "prospective": True}, 90, 99),
        (np.arange(100) / 10, {"time_step": 1.0, "max_duration": 1}, 9, 10),
        (
            pd.date_range("2024-01-01", periods=70),
            {"time_step": "1 week"},
            "2024-03-04",
            "2024-03-10",
        ),
        (
            pd.date_range("2024-01-01", periods=70).date,
            {"time_step": "7D", "max_duration": "1 month"},
            "2024-03-04",
            "2024-03-10",
        ),
        (
            pd.date_range("2024-01-05", "2024-10-31"),
            {"time_step": "1 month"},
            "2024-10-01",
            "2024-10-31",
        ),
        (
            pd.date_range("2024-03-05 00:30", "2024-03-14 23:30", freq="h", tz="US/Eastern"),
            {},
            "2024-03-14 00:00-04:00",
            "2024-03-15 00:00-04:00",
        ),
        (
            pd.date_range("2024-01-01 00:10", periods=60, freq="h"),
            {"time_step": "6 hours"},
            "2024-01-03 06:00",
            "2024-01-03 12:00",
        ),
    ],
)
def test_period_is_made_of_whole_steps(times, options, start, end, tmp_path):
    layer = make_events(times)
    result = layer.group.scan_clusters(time="time", max_radius=100, n_simulations=99, **options)
    period = result.hulls().loc[0, ["start", "end"]].tolist()
    assert period == [
        pd.Timestamp(item) if isinstance(item, str) else item for item in (start, end)
    ]
    assert (result.labels[-20:] == 0).all()
    result.to_geopackage(tmp_path / "scan.gpkg")
    with pytest.raises(InputError, match="predict.. is not supported after time"):
        result.predict(layer)


def test_row_without_cases_needs_no_time():
    layer = make_events(np.arange(100.0)).assign(cases=1)
    layer.loc[[2, 3], "time"] = np.nan
    layer.loc[2, "cases"] = 0
    with pytest.warns(GeogroupWarning, match="1 row of 320 is excluded, because it lacks a time"):
        result = layer.group.scan_clusters("cases", time="time", time_step=10, n_simulations=19)
    assert result.labels.isna().tolist()[2:4] == [False, True]


@pytest.mark.parametrize("dtype", [bool, int, "boolean", object, "category"])
def test_indicator_column_selects_the_bernoulli_model(dtype):
    layer = make_outbreak()
    result = layer.group.scan_clusters(layer["planted"].astype(dtype), n_simulations=19)
    assert result.params["model"] == "bernoulli"
    assert result.summary()["observed"][0] >= layer["planted"].sum() - 3


def replace_first(name, value):
    return lambda layer: {name: np.append(value, layer[name.replace("population", "people")][1:])}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (replace_first("cases", -1), "cases=.* is negative or infinite in 1 row"),
        (replace_first("cases", np.nan), "cases=.* is missing in 1 row. Use .fillna"),
        (replace_first("population", np.nan), "population=.* is missing"),
        ({"population": np.arange(300) // 100}, "population is zero where there are cases"),
        ({"cases": np.zeros(300)}, "total of cases is 0"),
        ({"controls": "people"}, "Omit one"),
        ({"population": None}, "nothing to compare the cases with"),
        ({"population": None, "controls": np.full(300, 0.5)}, "not a whole number"),
        ({"population": None, "cases": np.full(300, True)}, "needs controls"),
        ({"n_simulations": 18}, "too few for alpha=0.05.*n_simulations=19 or more"),
        ({"n_simulations": 10**7}, "exceeds the limit"),
        ({"alpha": 5}, "alpha=5 is invalid"),
        ({"max_population_fraction": 50}, "max_population_fraction=50 is invalid"),
        ({"prospective": True}, "prospective=True requires time"),
        ({"max_duration": 3}, "max_duration=3 requires time"),
        ({"time": np.arange(300) % 10}, "population is needed for each location in each time_step"),
        ({"time": np.zeros(300)}, "one time_step"),
        ({"time": np.arange(300) / 7}, "needs time_step"),
        ({"time": np.arange(300), "time_step": "7D"}, "time is numeric"),
        ({"time": np.arange(300), "time_step": 7, "max_duration": 3}, "shorter than time_step"),
        (
            {"time": pd.date_range("2024", periods=300), "time_step": "1M"},
            "not an unambiguous duration",
        ),
    ],
)
def test_invalid_input_is_rejected(options, message):
    layer = make_outbreak()
    options = options(layer) if callable(options) else options
    with pytest.raises(InputError, match=message):
        layer.group.scan_clusters(**{"cases": "cases", "population": "people"} | options)


def test_too_large_scan_is_rejected_at_once():
    rng = np.random.default_rng(0)
    layer = make_point_layer(rng.random((100_000, 2)), day=rng.integers(365, size=100_000))
    with pytest.raises(InputError, match="100,000 locations.*smaller max_radius"):
        layer.group.scan_clusters(time="day")
