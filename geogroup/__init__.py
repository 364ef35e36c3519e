"""Group points, lines and polygons in GeoPandas, with true ground distances and areas.

Importing this package adds the accessor ``layer.group`` to every GeoDataFrame and GeoSeries.
"""

from geogroup import accessor as _accessor
from geogroup import samples
from geogroup.api.clusters import by, dbscan, hdbscan, hierarchical, kmeans
from geogroup.api.counts import compare_grids, count_in_polygons, estimate_density
from geogroup.api.files import read_pickle, to_geopackage
from geogroup.api.measures import diffusion_map, distances, k_distances
from geogroup.api.polygons import cells, grid, hulls
from geogroup.api.regions import build_regions
from geogroup.api.statistics import find_hotspots, scan_clusters
from geogroup.api.sweeps import sweep
from geogroup.api.thinning import thin_features
from geogroup.clustering import Clustering
from geogroup.errors import GeogroupWarning, InputError
from geogroup.settings import options

__version__ = "0.1.0"

__all__ = [
    "Clustering",
    "GeogroupWarning",
    "InputError",
    "build_regions",
    "by",
    "cells",
    "compare_grids",
    "count_in_polygons",
    "dbscan",
    "diffusion_map",
    "distances",
    "estimate_density",
    "find_hotspots",
    "grid",
    "hdbscan",
    "hierarchical",
    "hulls",
    "k_distances",
    "kmeans",
    "options",
    "read_pickle",
    "samples",
    "scan_clusters",
    "sweep",
    "thin_features",
    "to_geopackage",
]

_accessor.register_accessor()
