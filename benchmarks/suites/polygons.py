"""Hulls and grids."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import geopandas as gpd
import h3
import layers
import numpy as np
import pandas as pd
import shapely
from measure import measure_call, report_comparison

from geogroup import GeogroupWarning


def generate_labeled_layers(
    row_count: int,
) -> Iterator[tuple[str, gpd.GeoDataFrame, gpd.GeoDataFrame]]:
    """Yield a name, a layer with DBSCAN labels in "label", and its rows that are not noise."""
    for name, eps in (("city", "20 m"), ("city", "100 m"), ("streets", "100 m")):
        layer = layers.SYNTHETIC_LAYERS[name](row_count)
        layer["label"] = layer.group.dbscan(eps, min_samples=10).labels.astype(int)
        yield name, layer, layer[layer["label"] >= 0]


def benchmark_convex_hulls(arguments: Namespace) -> Iterator[bool]:
    for name, layer, clustered in generate_labeled_layers(arguments.rows):
        geogroup_run = measure_call(partial(layer.group.hulls, "label"))
        peer_run = measure_call(lambda rows=clustered: rows.dissolve("label").convex_hull)
        is_same_hull = geogroup_run.result.geom_equals(peer_run.result, align=False)
        is_equal = bool(is_same_hull[~geogroup_run.result["padded"]].all())
        job = f"{len(is_same_hull):,} hulls, {name}"
        yield report_comparison(job, "`dissolve`", geogroup_run, peer_run, is_equal)


def benchmark_grid(arguments: Namespace, size: int = 250) -> Iterator[bool]:
    def count_with_groupby(layer: gpd.GeoDataFrame) -> pd.Series:
        i, j = np.floor(shapely.get_coordinates(layer.geometry.array).T / size).astype(int)
        return pd.DataFrame({"i": i, "j": j}).groupby(["i", "j"]).size()

    def count_with_sjoin(layer: gpd.GeoDataFrame) -> pd.Series:
        origin = np.floor(layer.total_bounds[:2] / size) * size
        cells = gpd.GeoDataFrame(
            geometry=gpd.make_grid(layer, size, offset=origin, intersect=False)
        )
        counts = layer.sjoin(cells, predicate="within").groupby("index_right").size()
        cell_indices = (cells.bounds.loc[counts.index, ["minx", "miny"]] / size).round()
        return counts.set_axis(pd.MultiIndex.from_frame(cell_indices))

    for name, layer in layers.generate_layers(arguments.rows):
        geogroup_run = measure_call(partial(layer.group.grid, f"{size} m"))
        counts = geogroup_run.result.set_index(["i", "j"])["count"].to_dict()
        for peer_name, recipe in (
            ("`make_grid` + `sjoin`", count_with_sjoin),
            ("floor + `groupby`", count_with_groupby),
        ):
            peer_run = measure_call(partial(recipe, layer))
            is_equal = peer_run.result.to_dict() == counts
            yield report_comparison(f"grid, {name}", peer_name, geogroup_run, peer_run, is_equal)


def benchmark_concave_hulls(arguments: Namespace) -> Iterator[bool]:
    for name, layer, clustered in generate_labeled_layers(arguments.rows):
        geogroup_run = measure_call(partial(layer.group.hulls, "label", "concave"))
        peer_run = measure_call(lambda rows=clustered: rows.dissolve("label").concave_hull(0.3))
        job = f"{len(geogroup_run.result):,} concave hulls, {name}"
        yield report_comparison(job, "`dissolve` + `concave_hull`", geogroup_run, peer_run)
    large_run = measure_call(partial(layers.make_city(arguments.rows).group.hulls, kind="concave"))
    small_run = measure_call(
        partial(layers.make_city(arguments.rows // 10).group.hulls, kind="concave")
    )
    yield report_comparison("one concave hull, city", "ours on a tenth", large_run, small_run)


def benchmark_territories(arguments: Namespace) -> Iterator[bool]:
    def dissolve_voronoi_cells(layer: gpd.GeoDataFrame) -> gpd.GeoSeries:
        unique_points = layer[~layer.get_coordinates().duplicated()]
        sites = shapely.multipoints(unique_points.geometry.to_numpy())
        cells = shapely.get_parts(shapely.voronoi_polygons(sites, ordered=True))
        merged = unique_points.set_geometry(cells, crs=layer.crs).dissolve(
            "label", method="coverage"
        )
        return merged.intersection(shapely.box(*layer.total_bounds))

    for name, layer in layers.generate_layers(arguments.rows):
        layer["label"] = layer.group.kmeans(100).labels.astype(int)
        geogroup_run = measure_call(
            partial(layer.group.hulls, "label", "territory", clip=layer.total_bounds)
        )
        peer_run = measure_call(partial(dissolve_voronoi_cells, layer))
        is_equal = np.allclose(geogroup_run.result.area, peer_run.result.area, rtol=1e-6)
        job = f"100 territories, {name}"
        yield report_comparison(
            job, "`voronoi_polygons` + `dissolve`", geogroup_run, peer_run, is_equal
        )


def benchmark_small_clusters(arguments: Namespace) -> Iterator[bool]:
    layer = layers.make_city(arguments.rows)
    result = layer.group.kmeans(arguments.rows // 10)
    baseline_run = measure_call(result.hulls)
    for kind in ("concave", "envelope", "rectangle", "circle", "ellipse", "territory"):
        job = f"{result.n_clusters:,} small clusters, {kind}"
        geogroup_run = measure_call(partial(result.hulls, kind))
        yield report_comparison(job, "our convex", geogroup_run, baseline_run)


def benchmark_wide_buffers(_: Namespace) -> Iterator[bool]:
    for crs in (32618, 4326):
        result = layers.make_city(5000).to_crs(crs).group.dbscan("300 m", min_samples=3)
        for kind in ("convex", "concave", "envelope", "rectangle", "circle", "ellipse"):
            wide_run, narrow_run = (
                measure_call(partial(result.hulls, kind, buffer=buffer, overlap=False), 3)
                for buffer in ("50 km", "300 m")
            )
            job = f"{result.n_clusters} disjoint hulls, 50 km buffer, {kind}, EPSG:{crs}"
            yield report_comparison(job, "ours with 300 m", wide_run, narrow_run)


def make_coastline(vertex_count: int) -> shapely.Polygon:
    """Return an island of 20 km radius around the city, with bays at every scale."""
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    frequencies = 3 ** np.arange(1, int(np.log(vertex_count / 4) / np.log(3)) + 1)
    radii = 20_000 * (1 + sum(np.sin(frequency * angles) / frequency for frequency in frequencies))
    offsets = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return shapely.Polygon(np.median(layers.to_array(layers.make_city(1000)), axis=0) + offsets)


def benchmark_detailed_clip(arguments: Namespace) -> Iterator[bool]:
    layer = layers.make_city(arguments.rows)
    result = layer.group.kmeans(100)
    coastlines = make_coastline(1_000_000), make_coastline(76_000)
    for name, call in (
        ("hulls", result.hulls),
        ("territories", partial(result.hulls, "territory")),
        ("grid", partial(layer.group.grid, "500 m", keep_empty=True)),
    ):
        with warnings.catch_warnings(action="ignore", category=GeogroupWarning):
            runs = [measure_call(partial(call, clip=coastline), 3) for coastline in coastlines]
        job = f"{name}, clipped to 1,000,000 vertices"
        yield report_comparison(job, "ours with 76,000", *runs)


def benchmark_hexagons(arguments: Namespace, resolution: int = 9) -> Iterator[bool]:
    def build_reference_h3_grid(layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        lon, lat = shapely.get_coordinates(layer.geometry.array).T.tolist()
        cells = [h3.latlng_to_cell(y, x, resolution) for x, y in zip(lon, lat, strict=True)]
        counts = pd.DataFrame({"cell": cells}).groupby("cell").size().to_frame("count")
        rings = [[(x, y) for y, x in h3.cell_to_boundary(cell)] for cell in counts.index]
        return gpd.GeoDataFrame(counts, geometry=list(map(shapely.Polygon, rings)), crs=4326)

    for name, layer in layers.generate_layers(arguments.rows):
        geogroup_run = measure_call(partial(layer.group.grid, "250 m", shape="hex"))
        baseline_run = measure_call(partial(layer.group.grid, "250 m", shape="square"))
        yield report_comparison(f"hexagons, {name}", "our squares", geogroup_run, baseline_run)
        layer = layer.to_crs(4326)
        geogroup_run = measure_call(partial(layer.group.grid, shape="h3", resolution=resolution))
        peer_run = measure_call(partial(build_reference_h3_grid, layer))
        counts = geogroup_run.result.set_index("cell")["count"].to_dict()
        is_equal = counts == peer_run.result["count"].to_dict()
        yield report_comparison(f"H3, {name}", "h3 + `groupby`", geogroup_run, peer_run, is_equal)
