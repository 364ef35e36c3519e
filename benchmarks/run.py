"""Compare geogroup with its peers, and print a Markdown table. Exits 1 if any results differ.

geogroup's time includes the entire accessor call on a GeoDataFrame. The clustering peers are
timed on a coordinate array that is prepared in advance.
"""

import argparse
import sys
from pathlib import Path

from measure import HEADER
from suites import (
    constraints,
    density,
    export,
    geometries,
    hierarchical,
    hotspots,
    kmeans,
    plots,
    polygons,
    scores,
    startup,
)

from geogroup.precompile import precompile_kernels

# By value of --only.
SUITES = {
    "dbscan": density.benchmark_dbscan,
    "lonlat": density.benchmark_dbscan_lonlat,
    "growth": density.benchmark_dbscan_scaling,
    "hdbscan": density.benchmark_hdbscan,
    "kmeans": kmeans.benchmark_kmeans,
    "automatic_k": kmeans.benchmark_automatic_kmeans,
    "single": hierarchical.benchmark_single_linkage,
    "linkages": hierarchical.benchmark_linkages,
    "large": hierarchical.benchmark_large_hierarchies,
    "hulls": polygons.benchmark_convex_hulls,
    "concave": polygons.benchmark_concave_hulls,
    "territories": polygons.benchmark_territories,
    "small_clusters": polygons.benchmark_small_clusters,
    "wide_buffers": polygons.benchmark_wide_buffers,
    "clip": polygons.benchmark_detailed_clip,
    "silhouette": scores.benchmark_silhouette,
    "sweep": scores.benchmark_sweep,
    "diffusion": scores.benchmark_diffusion_map,
    "wide_diffusion": scores.benchmark_wide_diffusion_map,
    "balanced": constraints.benchmark_balanced,
    "balanced_growth": constraints.benchmark_balanced_growth,
    "contiguous": constraints.benchmark_contiguous,
    "space_time": constraints.benchmark_space_time,
    "per": constraints.benchmark_per,
    "constraints_per": constraints.benchmark_constraints_per,
    "predict": constraints.benchmark_predict,
    "grid": polygons.benchmark_grid,
    "hexagons": polygons.benchmark_hexagons,
    "scan": hotspots.benchmark_scan,
    "hotspots": hotspots.benchmark_hotspots,
    "density": hotspots.benchmark_density,
    "counts": hotspots.benchmark_polygon_counts,
    "significance": hotspots.benchmark_significance,
    "buildings": geometries.benchmark_buildings,
    "thinning": geometries.benchmark_thinning,
    "regions": geometries.benchmark_regions,
    "region_growth": geometries.benchmark_region_growth,
    "maps": plots.benchmark_maps,
    "export": export.benchmark_export,
    "wide_export": export.benchmark_wide_export,
    "append": export.benchmark_export_to_large_file,
    "small_export": export.benchmark_small_export,
    "process": startup.benchmark_startup,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows in each synthetic layer")
    parser.add_argument(
        "--layers", nargs="+", type=Path, default=[], help="more layers to cluster, as GeoParquet"
    )
    parser.add_argument("--table", nargs="+", help="a GeoParquet file and the columns to use")
    parser.add_argument("--polygons", type=Path, help="a GeoParquet file of polygons to count in")
    parser.add_argument("--buildings", type=Path, help="a projected GeoParquet file of buildings")
    parser.add_argument(
        "--regions", nargs="+", help="a GeoParquet file of polygons, its population, and columns"
    )
    arguments = parser.parse_args()
    precompile_kernels(is_planar_first=True)  # so that compiling is not timed
    print(HEADER)
    comparisons = [is_equal for name in arguments.only for is_equal in SUITES[name](arguments)]
    sys.exit(0 if all(comparisons) else 1)
