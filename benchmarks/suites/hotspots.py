"""Significance tests, kernel density and counts in polygons."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import contourpy
import geopandas as gpd
import layers
import numpy as np
import shapely
from measure import measure_call, report_comparison
from sklearn.cluster import DBSCAN

from geogroup import GeogroupWarning

# The NumPy scan's time is linear in the simulations, so it is measured on this many and scaled.
TIMED_SCAN_SIMULATIONS = 49


def make_uniform_layer(row_count: int, side: float) -> gpd.GeoDataFrame:
    """Return uniform points in a square, with 1% of them in one hot spot."""
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, side, (row_count, 2))
    xy[: row_count // 100] = rng.normal(side / 2, side / 100, (row_count // 100, 2))
    return gpd.GeoDataFrame(geometry=gpd.points_from_xy(*(xy + np.array([5e5, 45e5])).T), crs=32618)


def scan_with_numpy(xy: np.ndarray, cases: np.ndarray, population: np.ndarray) -> list[float]:
    """Return the highest Poisson llr over all windows: of the cases, then of each simulation."""
    order = np.argsort(np.linalg.norm(xy[:, None] - xy, axis=2), axis=1)
    fractions = population[order].cumsum(axis=1) / population.sum()
    width = (fractions <= 0.5).sum(axis=1).max()
    order, fractions, total = order[:, :width], fractions[:, :width], cases.sum()
    expected = np.where(fractions <= 0.5, total * fractions, np.inf)
    rng = np.random.default_rng(0)
    simulated = rng.multinomial(total, population / population.sum(), TIMED_SCAN_SIMULATIONS)
    maxima = []
    for counts in (cases, *simulated):
        observed = counts[order].cumsum(axis=1)
        is_high = (observed > expected) & (observed >= 2)
        inside, mean = observed[is_high], expected[is_high]
        outside = total - inside
        llrs = inside * np.log(inside / mean) + outside * np.log(outside / (total - mean))
        maxima.append(llrs.max())
    return maxima


def benchmark_scan(_: Namespace) -> Iterator[bool]:
    for location_count in (300, 3000):
        layer, rng = layers.make_city(location_count), np.random.default_rng(0)
        xy = layers.to_array(layer)
        population = rng.lognormal(8, 1, location_count).round()
        risks = np.where(np.linalg.norm(xy - xy[0], axis=1) < 5000, 0.004, 0.002)
        cases = rng.poisson(population * risks)
        geogroup_run = measure_call(
            partial(layer.group.scan_clusters, cases, population=population)
        )
        peer_run = measure_call(partial(scan_with_numpy, xy, cases, population), max_repeats=1)
        peer_run = peer_run._replace(seconds=peer_run.seconds * 1000 / (TIMED_SCAN_SIMULATIONS + 1))
        is_equal = np.isclose(geogroup_run.result.summary()["llr"][0], peer_run.result[0])
        job = f"Poisson scan, {location_count:,} locations"
        yield report_comparison(
            job, "NumPy over all windows", geogroup_run, peer_run, bool(is_equal)
        )


def benchmark_hotspots(_: Namespace) -> Iterator[bool]:
    from esda import G_Local
    from libpysal.weights import Queen

    def run_esda(cells: gpd.GeoDataFrame) -> np.ndarray:
        weights = Queen.from_dataframe(cells, use_index=False, silence_warnings=True)
        counts = cells["count"].to_numpy(float)
        return G_Local(counts, weights, transform="B", star=True, permutations=0).Zs

    layer = make_uniform_layer(200_000, 20_000)
    for name, clip in (("a box", (5e5, 45e5, 5.2e5, 45.2e5)), ("the default area", None)):
        with warnings.catch_warnings(action="ignore", category=GeogroupWarning):
            geogroup_run = measure_call(partial(layer.group.find_hotspots, "100 m", clip=clip))
        cells = geogroup_run.result
        peer_run = measure_call(partial(run_esda, cells), max_repeats=3)
        # Clipped cells that are adjacent in the grid need not share a vertex.
        is_equal = bool(np.allclose(cells["gi_z"], peer_run.result)) if clip else None
        job = f"Gi*, 200,000 points, {len(cells):,} cells in {name}"
        yield report_comparison(job, "esda's `G_Local`", geogroup_run, peer_run, is_equal)


def benchmark_density(arguments: Namespace, bandwidth: int = 300) -> Iterator[bool]:
    from KDEpy import FFTKDE

    def contour_with_kdepy(xy: np.ndarray) -> list[shapely.MultiPolygon]:
        # FFTKDE truncates a kernel at an absolute value, which is accurate for a bandwidth of 1.
        nodes, values = FFTKDE(bw=1).fit(xy / bandwidth).evaluate(1024)
        descending = np.sort(values)[::-1]
        levels = descending[np.searchsorted(descending.cumsum() / values.sum(), [0.5, 0.95])]
        x, y = bandwidth * nodes[::1024, 0], bandwidth * nodes[:1024, 1]
        z = values.reshape(1024, 1024).T
        generator = contourpy.contour_generator(x, y, z, fill_type="ChunkCombinedOffsetOffset")
        contours = [generator.filled(level, np.inf) for level in levels]
        return [
            shapely.multipolygons(
                shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (rings, parts))
            )
            for (points,), (rings,), (parts,) in contours
        ]

    for name, layer in layers.generate_layers(arguments.rows):
        geogroup_run = measure_call(partial(layer.group.estimate_density, bandwidth))
        peer_run = measure_call(partial(contour_with_kdepy, layers.to_array(layer)))
        is_equal = np.allclose(geogroup_run.result.area, shapely.area(peer_run.result), rtol=0.02)
        job = f"isopleths, {name}, {bandwidth} m"
        yield report_comparison(job, "`FFTKDE` + contourpy", geogroup_run, peer_run, is_equal)


def benchmark_polygon_counts(arguments: Namespace) -> Iterator[bool]:
    def count_with_sjoin(layer: gpd.GeoDataFrame, zones: gpd.GeoDataFrame) -> np.ndarray:
        counts = layer.sjoin(zones[["geometry"]]).groupby("index_right").size()
        return counts.reindex(zones.index, fill_value=0).to_numpy()

    if arguments.polygons:
        name, zones = arguments.polygons.stem, gpd.read_parquet(arguments.polygons)
    else:
        territories = layers.make_city(20_000).group.kmeans(2166).hulls("territory")
        name, zones = "territories", territories[["geometry"]]
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(arguments.rows, np.full(len(zones), 1 / len(zones)))
    xy = zones.sample_points(sizes, rng=rng).get_coordinates().to_numpy()
    layer = gpd.GeoDataFrame(geometry=gpd.points_from_xy(*rng.permutation(xy).T), crs=zones.crs)
    geogroup_run = measure_call(partial(layer.group.count_in_polygons, zones))
    peer_run = measure_call(partial(count_with_sjoin, layer, zones))
    is_equal = np.array_equal(geogroup_run.result["count"], peer_run.result)
    job = f"counts in {len(zones):,} polygons, {name}"
    yield report_comparison(job, "`sjoin` + `groupby`", geogroup_run, peer_run, is_equal)


def benchmark_significance(_: Namespace, side: int = 10_000) -> Iterator[bool]:
    def simulate_with_sklearn(row_count: int, eps: float, min_samples: int) -> list[int]:
        rng, model = np.random.default_rng(0), DBSCAN(eps, min_samples=min_samples)
        labels = (model.fit_predict(rng.uniform(0, side, (row_count, 2))) for _ in range(999))
        return [np.bincount(codes + 1)[1:].max(initial=0) for codes in labels]

    layer = make_uniform_layer(5000, side)
    for eps, min_samples in ((100, 5), (200, 10)):
        spots = layer.group.dbscan(eps, min_samples=min_samples)
        geogroup_run = measure_call(spots.test_significance)
        peer_run = measure_call(partial(simulate_with_sklearn, len(layer), eps, min_samples), 1)
        job = f"999 simulations of 5,000 rows, {eps} m, min_samples={min_samples}"
        yield report_comparison(job, "a scikit-learn loop", geogroup_run, peer_run)
