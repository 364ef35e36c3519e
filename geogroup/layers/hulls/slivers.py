"""Removal of the sliver faces that an overlay of nearly coincident lines leaves."""

import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.vectors import compute_norms
from geogroup.crs.polygons import dissolve_polygons, get_rounding_margins, measure_widths, to_rings
from geogroup.layers.hulls.voronoi_partition import Sites

_MAX_ITERATIONS = 4
# A sliver and its neighbour must share this fraction of its perimeter: a long side, not an end.
_MIN_SHARED_FRACTION = 0.1


def dissolve_faces(
    faces: ObjectArray, labels: IntArray, sites: Sites, max_sliver_widths: FloatArray
) -> ObjectArray:
    """Merge slivers, and return one polygon per cluster. Faces with the label -1 are dropped."""
    labels = _merge_slivers(faces, labels, sites.xy, sites.labels, max_sliver_widths)
    return dissolve_polygons(faces[labels >= 0], labels[labels >= 0], len(max_sliver_widths))


def _merge_slivers(
    faces: ObjectArray,
    labels: IntArray,
    site_xy: FloatArray,
    site_labels: IntArray,
    max_widths: FloatArray,
) -> IntArray:
    """Return labels in which each sliver has that of the neighbour with the longest shared edge.

    A sliver is as thin as rounding error, or is thinner than the ``max_widths`` of both labels and
    detached from the other faces with its label. A face that covers a site with the same label is
    never a sliver. The label -1 marks a face that is dropped.
    """
    widths = measure_widths(faces)
    is_rounding_error = widths < 8 * get_rounding_margins(faces)
    is_sliver = is_rounding_error | (widths < max_widths[labels])
    is_sliver &= labels >= 0
    if is_sliver.any():
        is_sliver[is_sliver] = ~_has_matching_site(
            faces[is_sliver], labels[is_sliver], site_xy, site_labels
        )
    if not is_sliver.any():
        return labels

    slivers, neighbors, shared_lengths = _find_neighbors(faces, is_sliver, labels >= 0)
    is_eligible = is_rounding_error[slivers] | (widths[slivers] < max_widths[labels[neighbors]])
    is_eligible &= shared_lengths > _MIN_SHARED_FRACTION * shapely.length(faces)[slivers]
    slivers, neighbors = slivers[is_eligible], neighbors[is_eligible]
    # A neighbour with the same label takes priority, so that an attached face keeps its label.
    is_attached = (labels[slivers] == labels[neighbors]) & ~is_rounding_error[slivers]
    order = np.argsort(~is_attached, kind="stable")
    slivers, neighbors = slivers[order], neighbors[order]
    is_sliver &= is_rounding_error | (np.bincount(slivers, minlength=len(faces)) > 0)

    labels = labels.copy()
    for _ in range(_MAX_ITERATIONS):  # all neighbours of a sliver can be slivers
        pairs = np.flatnonzero(is_sliver[slivers] & ~is_sliver[neighbors])
        merged, first_pairs = np.unique(slivers[pairs], return_index=True)
        labels[merged] = labels[neighbors[pairs[first_pairs]]]
        is_sliver[merged] = False
    labels[is_sliver & is_rounding_error] = -1
    return labels


def _has_matching_site(
    faces: ObjectArray, labels: IntArray, site_xy: FloatArray, site_labels: IntArray
) -> BoolArray:
    """Return whether each face covers a site that has the same label."""
    candidates = np.flatnonzero(np.isin(site_labels, labels))
    bounds = np.sort(shapely.bounds(faces), axis=0)
    for axis in (0, 1):  # keep the sites at which more intervals have started than ended
        values = site_xy[candidates, axis]
        started_counts = np.searchsorted(bounds[:, axis], values, "right")
        candidates = candidates[started_counts > np.searchsorted(bounds[:, axis + 2], values)]
    tree = shapely.STRtree(shapely.points(site_xy[candidates]))
    face_indices, candidate_indices = tree.query(faces, "intersects")
    is_match = labels[face_indices] == site_labels[candidates[candidate_indices]]
    return np.bincount(face_indices, is_match, len(faces)) > 0


def _find_neighbors(
    faces: ObjectArray, is_query: BoolArray, is_labeled: BoolArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return adjacent pairs of a query face and a labelled one, by decreasing shared length.

    The results are the indices of both faces, and that length.
    """
    candidates = np.unique(shapely.STRtree(faces).query(faces[is_query])[1])
    candidates = candidates[is_labeled[candidates]]
    linear_rings, candidate_indices = shapely.get_rings(faces[candidates], return_index=True)
    rings = to_rings(linear_rings)
    edges = rings.find_edges()
    edge_faces = candidates[candidate_indices[rings.ring_indices[edges]]]
    # Adjacent faces of one overlay have identical vertices, so segments can be joined by value.
    x = pd.Series(rings.points[:, 0])
    is_shared = x.isin(x[is_query[candidates[candidate_indices]][rings.ring_indices]]).to_numpy()
    is_shared = is_shared[edges] & is_shared[edges + 1]
    starts, ends = rings.points[edges[is_shared]], rings.points[edges[is_shared] + 1]
    segments = pd.DataFrame(np.hstack([np.minimum(starts, ends), np.maximum(starts, ends)]))
    segments["face"] = edge_faces[is_shared]
    queries = segments.assign(length=compute_norms(ends - starts))[is_query[segments["face"]]]
    pairs = queries.merge(segments.rename(columns={"face": "neighbor"}))
    pairs = pairs[pairs["face"] != pairs["neighbor"]]
    totals = pairs.groupby(["face", "neighbor"], as_index=False)[["length"]].sum()
    totals = totals.sort_values("length", ascending=False, kind="stable")
    return totals["face"].to_numpy(), totals["neighbor"].to_numpy(), totals["length"].to_numpy()
