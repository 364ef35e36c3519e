"""Parameter sweeps, which run a clustering method with every combination of option values."""

import inspect
import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from geogroup.api.indexing import IndexCache, SharedOptions, build_indexed_rows
from geogroup.clustering import Clustering
from geogroup.distance.dataset import Dataset
from geogroup.errors import InputError, capture_warnings, format_value
from geogroup.inputs.columns import PerRow, is_column_tuple
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.labels import parse_truth
from geogroup.inputs.options import validate_choice
from geogroup.models.base import MODEL_TYPES
from geogroup.progress import track_progress, with_call_options
from geogroup.scores.report import compute_scores
lazy from geogroup.plots.parameter_selection import plot_maps, plot_scores

# The public functions that ``sweep`` can call, by name.
_METHODS: dict[str, Callable[..., Clustering]] = {}
_PER_ROW_OPTIONS = ("weights", "time", "per", "z", "cases", "population", "controls")
_HIGHER_IS_BETTER = (
    "silhouette",
    "calinski_harabasz",
    "explained_variance",
    "nmi",
    "mutual_info",
    "ari",
    "purity",
    "matched_accuracy",
)
_LOWER_IS_BETTER = ("davies_bouldin", "noise_share", "seconds")
# Trials are compared on the same sample, so the silhouette can be less precise than in score().
_SILHOUETTE_SAMPLING: dict[str, Any] = {"max_exact_rows": 10_000, "target_error": 0.01}


def register_sweep_method[Function: Callable[..., Clustering]](function: Function) -> Function:
    """Register a public function with ``sweep``. It must have the ``name`` of its ``Model``."""
    _METHODS[function.__name__] = function
    return function


class Sweep:
    """The result of ``layer.group.sweep()``, with one trial for each combination of options."""

    def __init__(
        self, method: str, table: pd.DataFrame, results: list[Clustering], varied: list[str]
    ) -> None:
        # The attribute names are part of the pickle format.
        self._method = method
        self._table = table
        self._results = results
        self._varied = varied  # the options with more than one value

    @property
    def table(self) -> pd.DataFrame:
        """A row for each trial, with its options, scores and clustering time in ``seconds``."""
        return self._table.copy()

    def best(self, by: str | None = None) -> Clustering:
        """Return the clustering with the best score. In a tie, this is the first such trial.

        Parameters
        ----------
        by : str, optional
            The name of a score in ``table``. The default is "silhouette" for k-means and
            hierarchical clustering. The other methods have no default.
        """
        score_names = [name for name in _HIGHER_IS_BETTER + _LOWER_IS_BETTER if name in self._table]
        default_score = MODEL_TYPES[self._method].default_score
        if by is None and default_score is None:
            raise InputError(
                f"best() requires by= for {self._method}, because the silhouette rewards labelling "
                "rows as noise. Select a trial from .table, or use one of: "
                f"{', '.join(map(repr, score_names))}."
            )
        by = validate_choice("by", default_score if by is None else by, score_names)
        scores = -self._table[by] if by in _LOWER_IS_BETTER else self._table[by]
        if scores.isna().all():
            raise InputError(
                f"No trial has a value for by={by!r}. Use options that give at least two clusters."
            )
        return self._results[scores.idxmax()]

    @with_call_options
    def plot(self, kind: str = "scores", ax: Any = None) -> Any:
        """Plot the trials with matplotlib, and return an array of Axes.

        Parameters
        ----------
        kind : {"scores", "maps"}
            "scores" plots the scores against the option that has the most values. "maps" plots a
            map of each trial, for up to 36 trials.
        ax : Axes or array of Axes, optional
            One Axes to divide into panels, or one Axes for each panel.
        """
        table = self._table
        option_values = {
            name: table.get(f"{name}_asked", table[name]).tolist() for name in self._varied
        }
        if validate_choice("kind", kind, ("scores", "maps")) == "scores":
            has_noise = MODEL_TYPES[self._method].default_score is None
            return plot_scores(table, option_values, has_noise, ax)
        return plot_maps([result._assignment for result in self._results], option_values, ax)

    def _repr_html_(self) -> str | None:
        return self._table._repr_html_()

    def __repr__(self) -> str:
        return f"<Sweep of {self._method}>\n{self._table}"


@with_call_options
def sweep(layer: Layer, method: str, *, truth: PerRow | None = None, **options: Any) -> Sweep:
    """Cluster and score the layer with every combination of the option values.

    Trials share the spatial index, the embedding and the hierarchy if their options allow it. All
    trials are scored with the same distance metric, even if ``columns``, ``scale`` or ``embed``
    vary.

    Parameters
    ----------
    method : {"dbscan", "hdbscan", "kmeans", "hierarchical", "build_regions", "scan_clusters"}
        The clustering method to run.
    truth : column name, array or Series, optional
        The known class of each row. This adds the scores of agreement with those classes.
    **options
        The options of the method. A list, range or array contains several values to try. To try
        several values of ``columns``, use a list of lists. For an option with a value for each
        row, such as ``weights`` or ``cases``, use a list of column names.

    Returns
    -------
    Sweep
        The trials, with ``.table``, ``.best()`` and ``.plot()``.

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> trials = deaths.group.sweep("hierarchical", n_clusters=range(2, 6))
    >>> len(trials.table), trials.best().params["linkage"]
    (4, 'ward')
    """
    frame = to_geodataframe(layer)
    method = validate_choice("method", method, list(_METHODS))
    _check_option_names(method, options)
    candidates = {name: _list_candidates(name, value, frame) for name, value in options.items()}
    classes = None if truth is None else parse_truth(frame, truth)
    trials = [
        dict(zip(candidates, combination, strict=True))
        for combination in itertools.product(*candidates.values())
    ]

    index_cache = IndexCache(frame)
    results, durations = [], []
    for trial in track_progress(trials):
        start_time = time.perf_counter()
        results.append(_METHODS[method](index_cache, **trial))
        durations.append(time.perf_counter() - start_time)

    references = _build_reference_datasets(index_cache, trials, results)
    scores = [
        compute_scores(result._assignment, classes, reference, **_SILHOUETTE_SAMPLING).to_dict()
        | {"seconds": duration}
        for result, reference, duration in zip(
            track_progress(results), references, durations, strict=True
        )
    ]
    varied_names = [name for name, values in candidates.items() if len(values) > 1]
    return Sweep(method, _build_trial_table(trials, results, scores), results, varied_names)


def _check_option_names(method: str, options: Mapping[str, Any]) -> None:
    _, *supported_names = inspect.signature(_METHODS[method]).parameters  # without the layer
    for name in options:
        if name not in supported_names:
            raise InputError(
                f"{method} has no option {name!r}. Use one of: {', '.join(supported_names)}."
            )


def _list_candidates(name: str, value: Any, frame: pd.DataFrame) -> list[Any]:
    """Return the values to try for the option ``name``."""
    if not _has_multiple_candidates(name, value, frame):
        return [value]
    candidates = sorted(value, key=str) if isinstance(value, set) else list(value)
    if not candidates:
        raise InputError(f"{name}={format_value(value)} has no values to try. Pass at least one.")
    return candidates


def _has_multiple_candidates(name: str, value: Any, frame: pd.DataFrame) -> bool:
    """Return whether ``value`` is a collection of candidates, and not itself a single one."""
    if not pd.api.types.is_list_like(value) or isinstance(value, Mapping):
        return False
    if name == "columns":
        return any(
            pd.api.types.is_list_like(item) and not is_column_tuple(frame, item) for item in value
        )
    if name in _PER_ROW_OPTIONS:
        return isinstance(value, list | tuple) and len(value) != len(frame)
    return True


def _build_reference_datasets(
    index_cache: IndexCache, trials: list[dict[str, Any]], results: list[Clustering]
) -> list[Dataset | None]:
    """Return the dataset in which to score each trial, or None for each if they share a metric."""
    common_options = _select_common_metric(results)
    if common_options is None:
        return [None] * len(trials)
    references: list[Dataset | None] = []
    with capture_warnings():  # the trials have already emitted them
        for trial in trials:
            options = replace(
                common_options,
                planar=trial.get("planar"),
                weights=trial.get("weights"),
                per=trial.get("per"),
            )
            references.append(build_indexed_rows(index_cache, options).dataset)
    return references


def _select_common_metric(results: list[Clustering]) -> SharedOptions | None:
    """Return the options of one metric for all results, or None if they already share one.

    Scores in different metrics are not comparable. Where the results differ, the common metric has
    the union of the columns, the automatic scale, and the mean of the location weights.
    """
    result_features = [result._assignment.metric.get_features() for result in results]
    matrices = [features for features in result_features if features is not None]
    column_sets = {(tuple(matrix.names), matrix.column_weights) for matrix in matrices}
    scales = {(matrix.scale, matrix.limits_outliers) for matrix in matrices}
    location_weights = {
        1.0 if features is None else features.location_weight for features in result_features
    }
    if not matrices or len(column_sets) == len(scales) == len(location_weights) == 1:
        return None
    first_matrix = matrices[0]
    if len(column_sets) == 1 and first_matrix.column_weights:
        columns = dict(zip(first_matrix.names, first_matrix.column_weights, strict=True))
    else:
        columns = {name: 1.0 for matrix in matrices for name in matrix.names}
    has_explicit_scale = len(scales) == 1 and not first_matrix.limits_outliers
    return SharedOptions(
        columns=columns,
        scale=first_matrix.scale if has_explicit_scale else "auto",
        location_weight=statistics.fmean(location_weights),
    )


def _build_trial_table(
    trials: list[dict[str, Any]], results: list[Clustering], scores: list[dict[str, float]]
) -> pd.DataFrame:
    """Return a row for each trial: its options, any automatically selected values, its scores."""
    result_params = [result.params for result in results]
    columns = {}
    for name in trials[0]:
        # An option with one value per row is shown by its name, which is in params.
        records = result_params if name in _PER_ROW_OPTIONS else trials
        values = [record.get(name) for record in records]
        has_none = any(value is None for value in values)  # pandas would convert None to NaN
        columns[name] = pd.Series(values, dtype=object if has_none else None)
    cluster_counts = [result.n_clusters for result in results]
    if "n_clusters" in columns and columns["n_clusters"].tolist() != cluster_counts:
        columns["n_clusters_asked"] = columns["n_clusters"]
    automatic_names = {name for result in results for name in result._assignment.model.automatic}
    for name in result_params[0]:
        if name in automatic_names and name != "n_clusters":  # n_clusters always has a column
            columns[f"{name}_chosen"] = pd.Series([params[name] for params in result_params])
    columns.update(pd.DataFrame(scores).items())
    columns["n_clusters"] = cluster_counts
    return pd.DataFrame(columns)
