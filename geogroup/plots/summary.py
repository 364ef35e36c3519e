"""The repr of a result, as plain text and as an HTML card for notebooks."""

from html import escape
from typing import Any, NamedTuple

import numpy as np

from geogroup.errors import format_count
from geogroup.layers.colors import COLORS, compute_cluster_colors
from geogroup.models.assignment import ClusterAssignment
from geogroup.plots.text import format_size, get_size_name, truncate_label
from geogroup.plots.thumbnail import render_thumbnail

_MAX_LISTED_CLUSTERS = 6
_CARD_BORDER = "1px solid rgba(128,128,128,.35)"


class _ClusterEntry(NamedTuple):
    code: int
    label: str
    size: float  # the row count or the total weight
    description: str  # the size, and any p-value


class _ResultSummary(NamedTuple):
    """The unescaped text that the repr and the card have in common."""

    method: str
    options: str
    metric_description: str
    counts: str
    selection_notes: list[str]  # the rule for each automatically selected option
    largest_clusters: list[_ClusterEntry]
    size_name: str


def format_repr(assignment: ClusterAssignment) -> str:
    """Return the plain-text repr."""
    summary = _summarize_result(assignment)
    lines = [
        f"Clustering {summary.method}({summary.options}), measured {summary.metric_description}",
        summary.counts,
        *summary.selection_notes,
    ]
    if summary.largest_clusters:
        heading = "largest" if assignment.weights is None else f"largest by {summary.size_name}"
        entries = [f"{entry.label} ({entry.description})" for entry in summary.largest_clusters]
        lines.append(f"{heading}: {', '.join(entries)}")
    return "<" + "\n ".join(lines) + ">"


def format_card(assignment: ClusterAssignment) -> str:
    """Return HTML that inherits its text colour and background from the page."""
    summary = _summarize_result(assignment)
    colors = compute_cluster_colors(assignment)
    lines = [summary.options, f"measured {summary.metric_description}", *summary.selection_notes]
    if assignment.weights is not None and summary.largest_clusters:
        lines.append(f"largest by {summary.size_name}:")
    details = "<br>".join(map(escape, lines))
    max_size = max((entry.size for entry in summary.largest_clusters), default=0) or 1
    bars = "".join(
        f'<span style="overflow-wrap:anywhere">{escape(label)}</span>'
        f'<span style="height:.8em;min-width:2px;width:{100 * size / max_size:.0f}%;'
        f'background:{COLORS[colors[code]]}"></span>'
        f'<span style="text-align:right">{description}</span>'
        for code, label, size, description in summary.largest_clusters
    )
    # The classes keep MathJax from parsing text between dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="display:inline-flex;flex-wrap:wrap;'
        f"gap:8px 20px;align-items:center;padding:12px 16px;border:{_CARD_BORDER};"
        'border-radius:8px;font:13px/1.5 sans-serif">'
        f'<div style="max-width:34em"><b>{summary.method}</b>: {summary.counts}'
        f'<div style="opacity:.75;overflow-wrap:anywhere">{details}</div>'
        '<div style="display:grid;grid-template-columns:auto 12em auto;gap:0 8px;'
        f'align-items:center;justify-content:start;margin-top:6px">{bars}</div></div>'
        f"{render_thumbnail(assignment, colors)}</div>"
    )


def _summarize_result(assignment: ClusterAssignment) -> _ResultSummary:
    params = assignment.report_params()
    method = params.pop("method")
    unit = params.pop("unit")
    selection_rules = params.pop("automatic", {})
    del params["planar"]
    options = []
    for name, value in params.items():
        if value is not None:
            unit_suffix = f" {unit}" if name in assignment.model.length_options else ""
            options.append(f"{name}={_format_option(name, value)}{unit_suffix}")

    sizes = assignment.compute_sizes()
    row_count = len(assignment.rows.frame)
    counts = (
        f"{format_count(len(sizes), 'cluster')} in {format_count(row_count, 'row')}, "
        f"{np.count_nonzero(assignment.codes < 0):,} noise, "
        f"{row_count - len(assignment.codes):,} excluded"
    )
    largest_codes = np.argsort(-sizes, kind="stable")[:_MAX_LISTED_CLUSTERS].tolist()
    return _ResultSummary(
        method=method,
        options=", ".join(options),
        metric_description=assignment.metric.description,
        counts=counts,
        selection_notes=[f"{name} is {rule}" for name, rule in selection_rules.items()],
        largest_clusters=[
            _describe_cluster(assignment, code, sizes[code]) for code in largest_codes
        ],
        size_name=get_size_name(assignment),
    )


def _describe_cluster(assignment: ClusterAssignment, code: int, size: float) -> _ClusterEntry:
    description = format_size(size)
    if "p_value" in assignment.model.cluster_columns:
        description += f", p = {assignment.cluster_values['p_value'][code]:.3g}"
    return _ClusterEntry(code, truncate_label(assignment.names[code]), float(size), description)


def _format_option(name: str, value: Any) -> str:
    """Return an option's value as text, or its range if it differs between values of ``per``."""
    if isinstance(value, dict) and name not in ("embed", "columns"):
        minimum = min(value.values(), default=0)
        maximum = max(value.values(), default=0)
        return f"{minimum:.6g}" if minimum == maximum else f"{minimum:.6g} to {maximum:.6g}"
    return f"{value:.10g}" if isinstance(value, float) else truncate_label(repr(value), 300)
