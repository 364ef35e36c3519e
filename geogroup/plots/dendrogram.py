"""The dendrogram, with a box around each cluster of the cut."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
lazy from scipy.cluster.hierarchy import leaves_list

from geogroup.algorithms.arrays.groups import select_representative_rows
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.hierarchy.dendrogram import (
    Merges,
    build_linkage_matrix,
    cut_dendrogram,
    expand_merges_to_rows,
)
from geogroup.distance.search import Dendrogram
from geogroup.errors import InputError
from geogroup.layers.colors import COLORS, compute_cluster_colors
from geogroup.models.assignment import ClusterAssignment
from geogroup.models.hierarchical import get_hierarchy
from geogroup.plots import canvas
from geogroup.plots.text import format_title, truncate_label

# Up to this many rows are drawn as labelled leaves. With more, the dendrogram is truncated.
_MAX_LABELED_LEAVES = 80
_MIN_TRUNCATED_LEAVES = 40
_MAX_TRUNCATED_LEAVES = 300
_MAX_LABELED_BOXES = 20


def plot_dendrogram(assignment: ClusterAssignment, ax: Any) -> Any:
    """Draw all merges of a few rows, or the last merges of many."""
    hierarchy = get_hierarchy(assignment)
    rows = assignment.rows
    row_count = len(assignment.codes)
    cluster_count = len(assignment.names)
    if hierarchy is None or rows.per is not None or row_count < 2:
        raise InputError(
            'plot("dendrogram") requires a single hierarchy of at least two rows. Cluster with '
            "layer.group.hierarchical(...), without per."
        )
    is_truncated = row_count > _MAX_LABELED_LEAVES
    leaf_count = row_count
    if is_truncated:
        max_leaves = np.clip(2 * cluster_count, _MIN_TRUNCATED_LEAVES, _MAX_TRUNCATED_LEAVES)
        leaf_count = min(int(max_leaves), row_count)
    matrix, leaf_of_row = _truncate_dendrogram(hierarchy.dendrograms[0], leaf_count)
    matrix[:, 2] = hierarchy.convert_heights(assignment.metric, matrix[:, 2])
    heights = matrix[:, 2]
    leaf_order = leaves_list(matrix)
    row_of_leaf = select_representative_rows(leaf_of_row, leaf_count)

    ax = canvas.resolve_axes(ax, (float(np.clip(2 + 0.16 * leaf_count, 6, 13)), 5))
    colors = compute_cluster_colors(assignment)
    is_cut_visible = cluster_count <= leaf_count
    leaf_codes = assignment.codes[row_of_leaf] if is_cut_visible else np.full(leaf_count, -1)
    _draw_links(ax, matrix, leaf_order, leaf_codes, colors)
    if is_cut_visible:
        cut_height = _compute_cut_height(heights, leaf_count - cluster_count)
        _draw_cluster_boxes(ax, leaf_codes[leaf_order], colors, cut_height)

    if is_truncated:
        leaf_labels = [f"{count:,}" for count in np.bincount(leaf_of_row)]
    else:
        leaf_labels = rows.select_valid(rows.frame.index)[row_of_leaf]
    has_ticks = leaf_count <= _MAX_LABELED_LEAVES
    ticks = np.arange(leaf_count if has_ticks else 0)
    tick_labels = [truncate_label(leaf_labels[leaf], 25) for leaf in leaf_order[ticks]]
    ax.set_xticks(ticks, tick_labels, rotation=90, fontsize="x-small", **canvas.LITERAL_TEXT)
    ax.set(xlim=(-1, leaf_count), ylim=(0, 1.08 * heights.max() or 1))
    ax.yaxis.set_major_formatter("{x:,.10g}")
    ax.spines[["top", "right"]].set_visible(False)
    unit_suffix = f" ({assignment.metric.unit.name})" if hierarchy.heights_are_lengths else ""
    canvas.set_axis_labels(
        ax,
        "rows in each branch" if is_truncated and has_ticks else "",
        f"{hierarchy.linkage} height{unit_suffix}",
    )
    canvas.set_title(
        ax,
        format_title(assignment),
        f"the last {leaf_count - 1} merges" if is_truncated else "",
        "" if is_cut_visible else "the cut is below them",
    )
    return ax


def _truncate_dendrogram(dendrogram: Dendrogram, leaf_count: int) -> tuple[FloatArray, IntArray]:
    """Return the linkage matrix of the last ``leaf_count - 1`` merges, and each row's leaf."""
    merges, inverse_indices = dendrogram.merges, dendrogram.inverse_indices
    row_count = len(inverse_indices)
    if leaf_count > len(merges.heights) + 1 or leaf_count == row_count:
        merges = expand_merges_to_rows(merges, inverse_indices)
        inverse_indices = np.arange(row_count)
    hidden_count = len(merges.heights) + 1 - leaf_count
    leaf_of_point = cut_dendrogram(merges, hidden_count)
    visible_merges = Merges(
        leaf_of_point[merges.first[hidden_count:]],
        leaf_of_point[merges.second[hidden_count:]],
        merges.heights[hidden_count:],
    )
    return build_linkage_matrix(visible_merges), leaf_of_point[inverse_indices]


def _compute_cut_height(heights: FloatArray, merge_count: int) -> float:
    """Return the height midway between the first ``merge_count`` merges and the next merge."""
    levels = np.concatenate([[0], np.maximum.accumulate(heights), [1.1 * heights.max()]])
    return float(levels[merge_count : merge_count + 2].mean())


def _draw_links(
    ax: Any, matrix: FloatArray, leaf_order: IntArray, leaf_codes: IntArray, colors: IntArray
) -> None:
    """Draw a U-shaped link for each merge. One within a cluster has that cluster's colour."""
    leaf_count = len(leaf_order)
    # By node: the leaves first, then one node for each merge.
    x = np.argsort(leaf_order).tolist()
    y = [0.0] * leaf_count
    codes = leaf_codes.tolist()
    links = []
    for (first, second), height in zip(matrix[:, :2].astype(int), matrix[:, 2], strict=True):
        links.append(
            [(x[first], y[first]), (x[first], height), (x[second], height), (x[second], y[second])]
        )
        x.append((x[first] + x[second]) / 2)
        y.append(height)
        codes.append(codes[first] if codes[first] == codes[second] else -1)
    text_color = ax.xaxis.label.get_color()
    link_colors = [text_color if code < 0 else COLORS[colors[code]] for code in codes[leaf_count:]]
    line_width = 1.2 if leaf_count <= _MAX_LABELED_LEAVES else 0.6
    ax.add_collection(LineCollection(links, colors=link_colors, linewidths=line_width))


def _draw_cluster_boxes(ax: Any, ordered_codes: IntArray, colors: IntArray, height: float) -> None:
    """Draw a box around each cluster. ``ordered_codes`` are the leaves' clusters, left to right."""
    codes, starts, leaf_counts = np.unique(ordered_codes, return_index=True, return_counts=True)
    for code, start, leaf_count in zip(codes, starts, leaf_counts, strict=True):
        color = COLORS[colors[code]]
        box = Rectangle(
            (start - 0.4, 0),
            leaf_count - 0.2,
            height,
            facecolor=(color, 0.12),
            edgecolor=color,
            linewidth=0.8,
        )
        ax.add_patch(box)
        if len(codes) <= _MAX_LABELED_BOXES:
            ax.annotate(
                str(code),
                xy=(start - 0.4, height),
                xytext=(1, 2),
                textcoords="offset points",
                color=color,
                fontsize="small",
            )
