"""GeoPackage export, compared with one ``to_file`` call for each layer."""

import math
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import layers
import pandas as pd
from measure import Run, measure_call, report_comparison

import geogroup

PEER_NAME = "three `to_file` calls"
SCRIPT_HEAD = """
import sys, tempfile, geopandas as gpd
frames = {name: gpd.read_parquet(f"{name}.parquet") for name in ("points", "hulls", "centers")}
path = tempfile.mkdtemp(dir=".") + "/spots.gpkg"
"""
GEOGROUP_SCRIPT = "import geogroup; geogroup.to_geopackage(path, frames)"
PEER_SCRIPT = "for name, frame in frames.items(): frame.to_file(path, layer=name)"


def cluster_city(row_count: int, columns: list[str] | None) -> geogroup.Clustering:
    """Cluster the city, with ``columns`` of the edge-case layers, or with all 40."""
    table = pd.DataFrame(layers.make_edge_case("rings", row_count, False).drop(columns="geometry"))
    city = layers.make_city(row_count).join(table if columns is None else table[columns])
    return city.group.dbscan(20 * math.sqrt(1e6 / row_count), min_samples=10)


def build_frames(result: geogroup.Clustering) -> dict[str, pd.DataFrame]:
    return {"points": result.points, "hulls": result.hulls("concave"), "centers": result.centers()}


def write_with_to_file(result: geogroup.Clustering, path: Path) -> None:
    for name, frame in build_frames(result).items():
        frame.to_file(path, layer=name)


def has_same_points(path: Path, peer_path: Path) -> bool:
    """Return whether every tenth point and its box are equal, and the first R-tree is valid."""
    with closing(sqlite3.connect(path)) as database:
        database.execute("ATTACH ? AS peer", [str(peer_path)])
        database.executescript("PRAGMA cache_size = -200000; PRAGMA peer.cache_size = -200000")
        for table, key in (("points", "fid"), ("rtree_points_geom", "id")):
            conditions = " AND ".join(
                # GDAL omits the milliseconds of whole seconds.
                "julianday(a.time) IS julianday(b.time)"
                if name == "time"
                else f"a.{name} IS b.{name}"
                for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])
            )
            query = (
                f"SELECT count(*) = (SELECT count(*) / 10 FROM peer.points) FROM main.{table} a"
                f" CROSS JOIN peer.{table} b USING ({key}) WHERE a.{key} % 10 = 0 AND {conditions}"
            )
            if database.execute(query).fetchone() != (1,):
                return False
        return database.execute("SELECT rtreecheck('rtree_points_geom')").fetchone() == ("ok",)


def compare_exports(job: str, result: geogroup.Clustering, has_existing_file: bool = False) -> bool:
    """Time one call of each writer. Both times include the hulls and the centres."""
    for _ in range(2):  # a kernel that is first interpreted is compiled in the second call
        build_frames(result)
    with tempfile.TemporaryDirectory() as directory:
        path, peer_path = Path(directory, "ours.gpkg"), Path(directory, "peer.gpkg")
        if has_existing_file:
            geogroup.to_geopackage(path, {f"old_{index}": result.points for index in range(4)})
            shutil.copy(path, peer_path)
            os.sync()
            job += f", added to {path.stat().st_size / 1e6:.0f} MB"
        geogroup_run = measure_call(partial(result.to_geopackage, path), max_repeats=1)
        peer_run = measure_call(partial(write_with_to_file, result, peer_path), max_repeats=1)
        is_equal = has_same_points(path, peer_path)
    return report_comparison(job, PEER_NAME, geogroup_run, peer_run, is_equal)


def benchmark_export(arguments: Namespace) -> Iterator[bool]:
    yield compare_exports("export, 3 columns", cluster_city(arguments.rows, ["kind", "a", "time"]))


def benchmark_export_to_large_file(arguments: Namespace) -> Iterator[bool]:
    result = cluster_city(arguments.rows, ["kind", "a", "time"])
    yield compare_exports("export, 3 columns", result, has_existing_file=True)


def benchmark_wide_export(arguments: Namespace) -> Iterator[bool]:
    row_count = arguments.rows // 4  # the peer is too slow for all rows
    yield compare_exports(f"export, 40 columns, {row_count:,} rows", cluster_city(row_count, None))


def benchmark_small_export(_: Namespace) -> Iterator[bool]:
    with tempfile.TemporaryDirectory() as directory:
        for name, frame in build_frames(cluster_city(5000, ["kind", "a", "time"])).items():
            frame.to_parquet(Path(directory, f"{name}.parquet"))

        def measure_script(script: str) -> Run:
            command = [sys.executable, "-c", SCRIPT_HEAD + script]
            run = measure_call(partial(subprocess.check_call, command, cwd=directory), 7)
            return run._replace(megabytes=math.nan)  # the subprocess's memory is not measured

        runs = map(measure_script, (GEOGROUP_SCRIPT, PEER_SCRIPT))
        yield report_comparison("export, 5,000 rows, whole process", PEER_NAME, *runs)
