"""Plots for parameter selection: the k-distance curve, and a sweep's scores or maps."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.errors import InputError, format_count
from geogroup.layers.colors import PALETTE
from geogroup.models.assignment import ClusterAssignment
from geogroup.plots import canvas
from geogroup.plots.maps import plot_map
from geogroup.plots.text import truncate_label

_MAX_CURVE_VERTICES = 4000
_MAX_MAPS = 36

# Each option that a sweep varies, with its value in each trial.
type VariedOptions = dict[str, list[Any]]


def plot_k_distances(
    distances: FloatArray, knee: float, min_samples: float, unit: str, ax: Any
) -> Any:
    """Draw the sorted ``distances`` up to 4 times ``knee``, since outliers would flatten them."""
    ax = canvas.resolve_axes(ax)
    row_count = len(distances)
    vertex_count = min(row_count, _MAX_CURVE_VERTICES)
    ranks = np.unique(np.linspace(0, row_count - 1, vertex_count).round().astype(int))
    ax.plot(ranks + 1, distances[ranks], color=PALETTE[0])

    core_count = int(np.searchsorted(distances, knee, "right"))
    ax.axhline(knee, color=PALETTE[3], linestyle="--", linewidth=1)
    ax.plot([core_count], [knee], "o", color=PALETTE[3])
    ax.annotate(
        f"eps = {knee:.4g} {unit}: {core_count / max(row_count, 1):.0%} core points",
        xy=(0.02, knee),
        xytext=(0, 4),
        xycoords=("axes fraction", "data"),
        textcoords="offset points",
        color=PALETTE[3],
        **canvas.LITERAL_TEXT,
    )

    y_limit = min(max(distances.max(initial=0), knee) * 1.08, 4 * knee or np.inf) or 1.0
    ax.set_ylim(0, y_limit)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    canvas.set_axis_labels(ax, "rows, sorted", f"radius that contains {min_samples} rows ({unit})")
    clipped_count = int((distances > y_limit).sum())
    note = f"{format_count(clipped_count, 'row')} above the axis limit" if clipped_count else ""
    canvas.set_title(ax, "k-distances", note)
    return ax


def plot_scores(
    scores: pd.DataFrame, varied_options: VariedOptions, has_noise: bool, ax: Any
) -> Any:
    """Draw a panel for each score, against the option that has the most distinct values.

    Each combination of the other options is one line.
    """
    x_option = max(
        varied_options, key=lambda name: len(set(map(str, varied_options[name]))), default="trial"
    )
    x_values = varied_options.get(x_option, list(range(len(scores))))
    other_options = {name: values for name, values in varied_options.items() if name != x_option}
    line_labels = pd.Series(_describe_trials(other_options, len(scores)))
    is_numeric = all(map(_is_finite_number, x_values))
    if is_numeric:
        x, tick_labels = np.array(x_values), []
    else:
        x, tick_labels = pd.factorize(pd.Series([truncate_label(value, 20) for value in x_values]))

    score_names = _select_score_names(scores, has_noise)
    axes = canvas.resolve_panels(ax, 2, len(score_names) // 2, (4, 2.8), len(score_names))
    for panel, score_name in zip(axes.flat, score_names, strict=False):
        lines = []
        for line_index, (_, trials) in enumerate(line_labels.groupby(line_labels, sort=False)):
            rows = trials.index[np.argsort(x[trials.index], kind="stable")]
            color = PALETTE[line_index % len(PALETTE)]
            lines += panel.plot(x[rows], scores[score_name][rows], "o-", markersize=4, color=color)
        if not is_numeric:
            panel.set_xticks(
                range(len(tick_labels)),
                tick_labels,
                rotation=30 if len(tick_labels) > 4 else 0,
                fontsize="small",
                **canvas.LITERAL_TEXT,
            )
        elif x.dtype.kind == "i":
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        canvas.set_axis_labels(panel, x_option, score_name)
        panel.grid(alpha=0.25)
    if 1 < len(lines) <= len(PALETTE):
        canvas.add_legend(panel, lines, list(line_labels.unique()), "", on_figure=ax is None)
    return axes


def plot_maps(assignments: list[ClusterAssignment], varied_options: VariedOptions, ax: Any) -> Any:
    """Draw a panel with the map of each trial."""
    trial_count = len(assignments)
    if trial_count > _MAX_MAPS:
        raise InputError(
            f'plot("maps") supports at most {_MAX_MAPS} trials, and this sweep has '
            f'{trial_count:,}. Use plot("scores"), or sweep fewer values.'
        )
    column_count = math.ceil(math.sqrt(trial_count)) if trial_count > 3 else trial_count
    row_count = math.ceil(trial_count / column_count)
    axes = canvas.resolve_panels(ax, row_count, column_count, (3.4, 3.4), trial_count)
    titles = _describe_trials(varied_options, trial_count)
    for panel, assignment, title in zip(axes.flat, assignments, titles, strict=False):
        plot_map(assignment, panel, panel_title=title.replace(", ", "\n"))
    return axes


def _select_score_names(scores: pd.DataFrame, has_noise: bool) -> list[str]:
    if has_noise:
        internal_scores = ["silhouette", "n_clusters", "noise_share"]
    else:
        internal_scores = ["silhouette", "calinski_harabasz", "explained_variance"]
    external_scores = [name for name in ("nmi", "ari") if name in scores]
    return [*internal_scores, *external_scores, "seconds"]


def _is_finite_number(value: object) -> bool:
    return (
        isinstance(value, int | float | np.number)
        and not isinstance(value, bool)
        and math.isfinite(value)
    )


def _describe_trials(options: VariedOptions, trial_count: int) -> list[str]:
    """Return "name=value, ..." for each trial."""
    return [
        ", ".join(f"{name}={truncate_label(values[trial], 30)}" for name, values in options.items())
        for trial in range(trial_count)
    ]
