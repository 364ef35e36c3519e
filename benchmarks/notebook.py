"""Time a newcomer's first notebook in fresh processes, against GeoPandas and scikit-learn.

It prints a Markdown table of geogroup's time as a multiple of the peer's. Imports count.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import layers

GEOGROUP_CELLS = [
    """
import geopandas as gpd, geogroup
layer = gpd.read_file(PATH)
spots = layer.group.dbscan(f"{EPS} m", min_samples=10)
card = spots._repr_html_()
""",
    """
hulls = spots.hulls()
spots.plot().figure.savefig("map.png")
""",
    """
scores = spots.score()
spots.to_geopackage("spots.gpkg")
grid = layer.group.grid("500 m")
""",
    "zones = layer.group.kmeans(8)",
    "dense = layer.group.hdbscan(25)",
    "tree = layer.group.hierarchical(8)",
]
# The peer's silhouette, HDBSCAN and Ward are quadratic, so they get at most 10,000 rows.
PEER_CELLS = [
    """
import geopandas as gpd
from sklearn import cluster, metrics
layer = gpd.read_file(PATH)
if layer.crs.is_geographic:
    layer = layer.to_crs(layer.estimate_utm_crs())
xy = layer.get_coordinates().to_numpy()
layer["cluster"] = cluster.DBSCAN(EPS, min_samples=10).fit_predict(xy)
card = layer["cluster"].value_counts().to_frame()._repr_html_()
""",
    """
is_clustered = layer["cluster"].to_numpy() >= 0
groups = layer.loc[is_clustered, ["cluster", "geometry"]].dissolve("cluster")
hulls = groups.convex_hull
hulls.boundary.plot(ax=layer.plot("cluster", markersize=3)).figure.savefig("map.png")
""",
    """
labels = layer["cluster"].to_numpy()[is_clustered]
score = metrics.silhouette_score(xy[is_clustered][:10_000], labels[:10_000])
for name, frame in {"points": layer, "hulls": hulls, "centers": groups.centroid}.items():
    frame.to_file("spots.gpkg", layer=name)
grid = (layer.get_coordinates() // 500).value_counts()
""",
    "zones = cluster.KMeans(8).fit_predict(xy)",
    "dense = cluster.HDBSCAN(25, copy=False).fit_predict(xy[:10_000])",
    "tree = cluster.AgglomerativeClustering(8).fit_predict(xy[:10_000])",
]
# It prints the seconds of each cell. With a pause, the cells run in IPython.
DRIVER = """
import json, sys, time
cells, namespace, pause = json.loads(sys.argv[1])
run_cell = lambda cell: exec(cell, namespace)
if pause:
    from IPython.core.interactiveshell import InteractiveShell
    shell = InteractiveShell.instance(user_ns=namespace)
    run_cell = lambda cell: shell.run_cell(cell, silent=True).raise_error()
durations = []
for cell in cells:
    time.sleep(pause if durations else 0)
    start_time = time.perf_counter()
    run_cell(cell)
    durations.append(time.perf_counter() - start_time)
print(json.dumps(durations))
"""
PAUSE_SECONDS = 5
HEADER = (
    "| rows | CRS | peer, s | first answer, empty cache | six cells, empty cache "
    "| in IPython, with pauses | first answer, full cache | six cells, full cache |\n"
    "| ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: |"
)


def run_cells(cells: list[str], namespace: dict, pause: float, cache: Path | None) -> list[float]:
    """Return the seconds of each cell in a new process. Without ``cache``, the cache is empty."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache or directory), "MPLBACKEND": "Agg"}
        command = [sys.executable, "-c", DRIVER, json.dumps([cells, namespace, pause])]
        return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


def measure_layer(layer: gpd.GeoDataFrame, full_cache: Path, repeats: int) -> list[float]:
    """Return the peer's seconds, and then the ratios of ``HEADER``, as medians of ``repeats``."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "layer.gpkg")
        layer.to_file(path)
        namespace = {"PATH": path, "EPS": round(300 * (5000 / len(layer)) ** 0.5)}
        for _ in range(repeats):
            peer = run_cells(PEER_CELLS, namespace, 0, None)
            cold = run_cells(GEOGROUP_CELLS, namespace, 0, None)
            paused = run_cells(GEOGROUP_CELLS, namespace, PAUSE_SECONDS, None)
            warm = run_cells(GEOGROUP_CELLS, namespace, 0, full_cache)
            rows.append([sum(peer), peer[0], cold[0], sum(cold), sum(paused), warm[0], sum(warm)])
    peer_total, peer_first, *seconds = map(statistics.median, zip(*rows, strict=True))
    divisors = [peer_first, peer_total, peer_total, peer_first, peer_total]
    return [peer_total, *(time / divisor for time, divisor in zip(seconds, divisors, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 5000, 50_000, 1_000_000])
    parser.add_argument("--crs", nargs="+", type=int, default=[4326, 32618], help="EPSG codes")
    parser.add_argument(
        "--layer", type=Path, help="a GeoParquet file to sample instead of the city"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="a directory in which to keep the full cache")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        full_cache = (arguments.cache or Path(directory)).resolve()
        subprocess.check_output(
            [sys.executable, "-m", "geogroup", "precompile"],
            env=os.environ | {"NUMBA_CACHE_DIR": str(full_cache)},
        )
        print(HEADER)
        for row_count in arguments.rows:
            paths = [arguments.layer] if arguments.layer else []
            name = arguments.layer.stem if arguments.layer else "city"
            layer = dict(layers.generate_layers(row_count, paths))[name]
            for crs in arguments.crs:
                values = measure_layer(layer.to_crs(crs), full_cache, arguments.repeats)
                cells = [f"{len(layer):,}", f"EPSG:{crs}", *(f"{value:.2f}" for value in values)]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
