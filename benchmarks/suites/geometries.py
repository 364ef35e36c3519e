"""DBSCAN of polygons, regions and thinning."""

import math
import multiprocessing
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import geopandas as gpd
import layers
import numpy as np
import pandas as pd
import shapely
from measure import Run, measure_call, report_comparison
from scipy import sparse
from scipy.spatial import cKDTree

BUILDING_COUNT = 60_000
# By name: pygeoda's function, and its arguments after the data.
GEODA_METHODS = {
    "SCHC": ("schc", ("ward",)),
    "SKATER": ("skater", ()),
    "REDCAP": ("redcap", ("fullorder-wardlinkage",)),
    "AZP": ("azp_greedy", ()),
}


def load_buildings(arguments: Namespace) -> gpd.GeoDataFrame:
    """Return copies of ``--buildings`` side by side, or else octagons in the synthetic city."""
    if arguments.buildings is None:
        city = layers.make_city(BUILDING_COUNT)
        return gpd.GeoDataFrame(geometry=city.buffer(6, 2))
    buildings = gpd.read_parquet(arguments.buildings).geometry
    width = 1.1 * np.ptp(buildings.total_bounds[::2])
    copies = [
        buildings.translate(index * width)
        for index in range(math.ceil(BUILDING_COUNT / len(buildings)))
    ]
    return gpd.GeoDataFrame(geometry=pd.concat(copies).array[:BUILDING_COUNT])


def chain_with_strtree(geometries: np.ndarray, distance: float) -> np.ndarray:
    pairs = shapely.STRtree(geometries).query(geometries, "dwithin", distance=distance)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def benchmark_buildings(arguments: Namespace) -> Iterator[bool]:
    layer = load_buildings(arguments)
    for eps in (0, 10, 50, 200):
        geogroup_run = measure_call(partial(layer.group.dbscan, eps, min_samples=1))
        peer_run = measure_call(partial(chain_with_strtree, layer.geometry.to_numpy(), eps))
        is_equal = np.array_equal(
            pd.factorize(geogroup_run.result.labels)[0], pd.factorize(peer_run.result)[0]
        )
        job = f"DBSCAN, {len(layer):,} buildings, {eps} m"
        yield report_comparison(
            job, "`STRtree` + `connected_components`", geogroup_run, peer_run, is_equal
        )


def thin_with_kd_tree(xy: np.ndarray, priorities: np.ndarray, distance: float) -> list[int]:
    tree, is_covered, kept = cKDTree(xy), np.zeros(len(xy), bool), []
    for row in np.argsort(-priorities).tolist():
        if not is_covered[row]:
            kept.append(row)
            is_covered[tree.query_ball_point(xy[row], distance)] = True
    return sorted(kept)


def benchmark_thinning(arguments: Namespace) -> Iterator[bool]:
    layer = layers.make_city(arguments.rows)
    priorities = np.random.default_rng(0).random(len(layer))
    for distance in (20, 100, 500):
        peer_run = measure_call(
            partial(thin_with_kd_tree, layers.to_array(layer), priorities, distance)
        )
        for priority in (priorities, None):
            geogroup_run = measure_call(
                partial(layer.group.thin_features, distance, priority=priority)
            )
            is_equal = (
                None if priority is None else geogroup_run.result.index.tolist() == peer_run.result
            )
            job = f"thinning, city, {distance} m{'' if priority is None else ', by priority'}"
            yield report_comparison(job, "a loop over `cKDTree`", geogroup_run, peer_run, is_equal)


def measure_geoda(layer: gpd.GeoDataFrame, columns: list[str], function_name: str, *extra) -> Run:
    """Time one of pygeoda's methods, without its rook weights. It standardizes the columns."""
    import pygeoda

    weights = pygeoda.rook_weights(pygeoda.open(layer))
    data = [layer[column].astype(float).tolist() for column in columns]
    region_count = () if function_name.startswith("maxp") else (10,)
    function = partial(getattr(pygeoda, function_name), *region_count, weights, data, *extra)
    return measure_call(lambda: np.array(function()["Clusters"]), max_repeats=1)


def run_geoda(*arguments) -> Run:
    """Use a new process, because a second call in one process can crash pygeoda."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(measure_geoda, *arguments).result()


def measure_explained_variance(table: pd.DataFrame, labels) -> float:
    scaled = (table - table.mean()) / table.std()
    return float(scaled.groupby(np.asarray(labels)).transform("mean").var().mean())


def benchmark_regions(arguments: Namespace) -> Iterator[bool]:
    if arguments.regions is None:
        return
    path, population, *columns = arguments.regions
    layer = gpd.read_parquet(path)[[population, *columns, "geometry"]]
    build_regions = partial(layer.group.build_regions, columns=columns, scale="standard")
    geogroup_run = measure_call(partial(build_regions, 10, compactness=0))
    explained = measure_explained_variance(layer[columns], geogroup_run.result.labels)
    for name, (function_name, extra) in GEODA_METHODS.items():
        peer_run = run_geoda(layer, columns, function_name, *extra)
        peer_explained = measure_explained_variance(layer[columns], peer_run.result)
        note = f"explains {explained:.3f} and {peer_explained:.3f}"
        job = f"10 regions of {len(layer):,} polygons"
        yield report_comparison(job, f"pygeoda's {name}", geogroup_run, peer_run, None, note)

    min_size = 0.02 * layer[population].sum()
    geogroup_run = measure_call(partial(build_regions, weights=population, min_size=min_size))
    peer_run = run_geoda(
        layer, columns, "maxp_greedy", layer[population].astype(float).tolist(), min_size
    )
    note = f"{geogroup_run.result.n_clusters} and {len(set(peer_run.result))} regions"
    yield report_comparison(
        "max-p, 2% each", "pygeoda's greedy max-p", geogroup_run, peer_run, None, note
    )


def make_tracts(row_count: int) -> gpd.GeoDataFrame:
    """Return Voronoi cells with a skewed population, and five noisy columns that vary smoothly."""
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 1e5, (row_count, 2)) + np.array([4e5, 5e6])
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(xy), ordered=True))
    x, y = xy.T / 3e4
    columns = {
        name: np.sin(x * (index + 1)) * np.cos(y * (5 - index)) + rng.normal(0, 0.5, row_count)
        for index, name in enumerate("abcde")
    }
    columns["people"] = rng.lognormal(6, 1, row_count).round()
    return gpd.GeoDataFrame(
        columns, geometry=shapely.clip_by_rect(cells, 4e5, 5e6, 5e5, 5.1e6), crs=32632
    )


def benchmark_region_growth(_: Namespace) -> Iterator[bool]:
    small, large = make_tracts(10_000), make_tracts(100_000)
    jobs = {
        "10 regions": lambda layer: layer.group.build_regions(10, columns=list("abcde")),
        "districts of 200": lambda layer: layer.group.build_regions(
            len(layer) // 200, weights="people", balanced=True
        ),
        "max-p of about 20": lambda layer: layer.group.build_regions(
            columns=list("abcde"), weights="people", min_size=13_000
        ),
    }
    for name, job in jobs.items():
        runs = [measure_call(partial(job, layer), max_repeats=3) for layer in (large, small)]
        yield report_comparison(f"{name}, 100,000 polygons", "ours on 10,000", *runs)
