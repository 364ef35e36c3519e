"""The calls that corners.py times, and for some the equivalent recipe with other libraries."""

import io
import tempfile
from functools import cached_property
from pathlib import Path

import layers
import matplotlib.pyplot as plt
import numpy as np
import shapely
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics

import geogroup  # noqa: F401

TWO_COLUMNS = list("ab")
SEVEN_COLUMNS = list("abcdefg")


class Case:
    """A layer, lengths for its scale, and cached inputs for the calls that need a result."""

    CACHED_INPUTS = ("dbscan_result", "kmeans_result", "ward_result", "labeled_points", "boundary")

    def __init__(self, layer, is_globe: bool) -> None:
        self.layer = layer
        self.group = layer.group
        # On the globe, eps is proportional to the point spacing, so clusters grow with the rows.
        self.eps_meters = round(min(28e6 / len(layer) ** 0.5, 200_000)) if is_globe else 20
        self.eps = f"{self.eps_meters} m"
        self.size = f"{self.eps_meters * 5} m"
        self.radius = f"{self.eps_meters * 50} m"

    @cached_property
    def dbscan_result(self):
        return self.group.dbscan(self.eps)

    @cached_property
    def kmeans_result(self):
        return self.group.kmeans(20)

    @cached_property
    def ward_result(self):
        return self.group.hierarchical(20)

    @cached_property
    def boundary(self):
        low, high = np.quantile(self.layer.get_coordinates(), [0.1, 0.9], axis=0)
        return shapely.box(*low, *high).buffer(1e-4)

    @property
    def xy(self):
        return layers.to_array(self.layer)

    @cached_property
    def labeled_points(self):
        return self.kmeans_result.points[["cluster", "geometry"]]


def render_figure(axes) -> None:
    """Render the current figure, which contains ``axes``, and close it."""
    plt.gcf().savefig(io.BytesIO())
    plt.close("all")


def write_temporary_file(write) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write(Path(directory) / "out.gpkg")


def make_hull_call(result_name: str, kind: str):
    return lambda case: getattr(case, result_name).hulls(kind)


def make_column_call(call, columns: list[str]):
    return lambda case: call(case.group, columns)


HULL_KINDS = ("convex", "concave", "envelope", "rectangle", "circle", "ellipse", "territory")
CALLS = {
    "dbscan": lambda case: case.group.dbscan(case.eps),
    "dbscan auto": lambda case: case.group.dbscan(),
    "dbscan wide eps": lambda case: case.group.dbscan(
        case.radius, min_samples=200, weights="demand"
    ),
    "dbscan time": lambda case: case.group.dbscan(case.eps, time="time", time_eps="7D"),
    "dbscan per": lambda case: case.group.dbscan(case.eps, per="kind"),
    "hdbscan": lambda case: case.group.hdbscan(20),
    "kmeans": lambda case: case.group.kmeans(20),
    "kmeans 500": lambda case: case.group.kmeans(500, weights="a"),
    "kmeans auto": lambda case: case.group.kmeans(),
    "balanced": lambda case: case.group.kmeans(20, balanced=True),
    "balanced weights": lambda case: case.group.kmeans(20, balanced=True, weights="demand"),
    "max_size": lambda case: case.group.kmeans(max_size=len(case.layer) // 15),
    "max_radius": lambda case: case.group.kmeans(max_radius=case.radius),
    "ward": lambda case: case.group.hierarchical(20),
    "single": lambda case: case.group.hierarchical(20, linkage="single"),
    "complete": lambda case: case.group.hierarchical(distance=case.size),
    "centroid": lambda case: case.group.hierarchical(20, linkage="centroid"),
    "average": lambda case: case.group.hierarchical(20, linkage="average"),
    "contiguous": lambda case: case.group.hierarchical(20, contiguous=True),
    "contiguous columns": lambda case: case.group.hierarchical(
        20, columns=SEVEN_COLUMNS, contiguous=True
    ),
    "regions": lambda case: case.group.build_regions(20, columns=SEVEN_COLUMNS),
    "thin": lambda case: case.group.thin_features(case.eps, priority="a"),
    "k_distances": lambda case: case.group.k_distances(),
    "sweep": lambda case: case.group.sweep(
        "dbscan", eps=[case.eps, case.size], min_samples=[5, 20]
    ),
    "distances": lambda case: case.group.distances(),
    "by": lambda case: case.group.by("kind").hulls(),
    "points": lambda case: case.dbscan_result.points,
    "card": lambda case: case.dbscan_result._repr_html_(),
    "centers": lambda case: case.dbscan_result.centers({"kind": "mode", "a": "median"}),
    "summary": lambda case: case.dbscan_result.summary(),
    "score": lambda case: case.kmeans_result.score("kind"),
    "score spots": lambda case: case.dbscan_result.score("kind"),
    "silhouette": lambda case: case.kmeans_result.silhouette(),
    "match": lambda case: case.dbscan_result.match("kind"),
    "predict": lambda case: case.dbscan_result.predict(case.layer),
    "cut": lambda case: case.ward_result.cut(50).linkage,
    **{
        f"{kind} {suffix}": make_hull_call(result_name, kind)
        for kind in HULL_KINDS
        for suffix, result_name in (("spots", "dbscan_result"), ("zones", "kmeans_result"))
    },
    "hulls apart": lambda case: case.kmeans_result.hulls(
        buffer=case.size, overlap=False, clip=case.boundary
    ),
    "grid": lambda case: case.group.grid(case.size, weights="demand", agg={"a": "mean"}),
    "grid auto": lambda case: case.group.grid(keep_empty=True, clip=case.boundary),
    "hexagons": lambda case: case.group.grid(case.size, shape="hex"),
    "h3": lambda case: case.group.grid(shape="h3"),
    "cells": lambda case: case.group.cells(case.size),
    "map": lambda case: render_figure(case.dbscan_result.plot()),
    "spider": lambda case: render_figure(case.kmeans_result.plot("spider")),
    "silhouette plot": lambda case: render_figure(case.kmeans_result.plot("silhouette")),
    "dendrogram": lambda case: render_figure(case.ward_result.plot("dendrogram")),
    "explore": lambda case: case.dbscan_result.explore().get_root().render(),
    "export": lambda case: write_temporary_file(case.dbscan_result.to_geopackage),
}
# These do not depend on the rows' locations.
COLUMN_CALLS = {
    f"{name} {len(columns)} columns": make_column_call(call, columns)
    for columns in (TWO_COLUMNS, SEVEN_COLUMNS)
    for name, call in {
        "dbscan": lambda group, columns: group.dbscan(0.3, columns=columns),
        "hdbscan": lambda group, columns: group.hdbscan(20, columns=columns),
        "kmeans": lambda group, columns: group.kmeans(20, columns=columns),
        "ward": lambda group, columns: group.hierarchical(20, columns=columns),
        "diffusion": lambda group, columns: group.diffusion_map(columns),
        "score": lambda group, columns: group.by("kind", columns=columns).score(),
        "pairs": lambda group, columns: render_figure(
            group.by("kind", columns=columns).plot("pairs")
        ),
    }.items()
}
RECIPES = {
    "dbscan": lambda case: cluster.DBSCAN(case.eps_meters).fit(case.xy),
    "hdbscan": lambda case: cluster.HDBSCAN(20, copy=False).fit(case.xy),
    "kmeans": lambda case: cluster.KMeans(20).fit(case.xy),
    "ward": lambda case: cluster.AgglomerativeClustering(20).fit(case.xy),
    "single": lambda case: cluster.AgglomerativeClustering(20, linkage="single").fit(case.xy),
    "k_distances": lambda case: KDTree(case.xy).query(case.xy, 5, workers=-1),
    "distances": lambda case: cdist(case.xy, case.xy),
    "silhouette": lambda case: metrics.silhouette_samples(case.xy, case.labeled_points["cluster"]),
    "convex zones": lambda case: case.labeled_points.dissolve("cluster").convex_hull,
    "concave zones": lambda case: case.labeled_points.dissolve("cluster").concave_hull(0.3),
    "circle zones": lambda case: case.labeled_points.dissolve("cluster").minimum_bounding_circle(),
    "territory zones": lambda case: case.layer.voronoi_polygons(),
    "map": lambda case: render_figure(case.labeled_points.plot("cluster")),
    "export": lambda case: write_temporary_file(case.layer.to_file),
    "kmeans 7 columns": lambda case: cluster.KMeans(20).fit(case.layer[SEVEN_COLUMNS]),
}
