"""Kulldorff's scan statistic for high rates, in space or in space and time."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.neighbors.unique_points import find_unique_points
from geogroup.algorithms.statistics.scan import Scan, ScanCluster
from geogroup.algorithms.statistics.scan_counts import MAX_STEPS, CaseTable
from geogroup.algorithms.statistics.scan_maxima import Periods
from geogroup.algorithms.statistics.scan_windows import WindowFinder
from geogroup.crs.points import Points
from geogroup.distance.dataset import Dataset
from geogroup.distance.search import NeighborSearch
from geogroup.distance.spatial import reproject_points
from geogroup.errors import InputError, format_count, format_value
from geogroup.inputs.lengths import Length
from geogroup.inputs.statistics.cases import Cases
from geogroup.inputs.statistics.options import SimulationOptions
from geogroup.inputs.statistics.time_steps import TimeSteps
from geogroup.models.assignment import ClusterAssignment
from geogroup.models.base import LabeledRows, Model, NamedArrays, omit_unset

# About a quarter of an hour on two cores.
MAX_OPERATIONS = 2e13
_TIME_OPTIONS = ("time", "time_step", "max_steps", "prospective")


class WindowOptions(NamedTuple):
    """The limits on a window, in space and in time."""

    max_radius: Length | None
    max_population_fraction: float
    steps: TimeSteps | None
    max_duration: Any
    prospective: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class ScanModel(Model):
    """A new row joins the most likely cluster whose circle contains it."""

    name = "scan_clusters"
    default_score = None
    length_options = ("max_radius",)
    default_hull_kind = "circle"

    model: str
    cases: str | None
    population: str | None
    controls: str | None
    max_radius: float | None
    max_population_fraction: float
    time: str | None = None
    time_step: float | str | None = None
    max_steps: int | None = None
    prospective: bool = False
    alpha: float
    n_simulations: int
    random_state: int
    radius_column: str

    @property
    def title(self) -> str:
        return f"{self.model.capitalize()} scan"

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        names = ("observed", "expected", "relative_risk", "llr", "p_value", self.radius_column)
        return names if self.time is None else (*names, "start", "end")

    def report_options(self) -> dict[str, Any]:
        options = super().report_options()
        del options["radius_column"]
        return omit_unset(options, *_TIME_OPTIONS) if self.time is None else options

    def get_centers(self, cluster_values: NamedArrays) -> tuple[FloatArray, FloatArray]:
        return cluster_values["center_x"], cluster_values["center_y"]

    def get_radii(self, cluster_values: NamedArrays) -> FloatArray:
        return cluster_values["distance"]

    def reproject_values(
        self, cluster_values: NamedArrays, source: Dataset, target: Dataset
    ) -> NamedArrays:
        x, y = self.get_centers(cluster_values)
        centers = Points.from_locations(x, y, source.points.crs)
        centers = reproject_points(centers, target.points.crs, ("the centres", "the layer"))
        source_meters, target_meters = source.surface.unit.meters, target.surface.unit.meters
        # A radius in degrees has no length. With 0, the circle still encloses the cluster's rows.
        scale = source_meters / target_meters if source_meters and target_meters else 0
        radii = scale * self.get_radii(cluster_values)
        return {**cluster_values, "center_x": centers.x, "center_y": centers.y, "distance": radii}

    def predict_codes(self, fitted: LabeledRows, queries: NeighborSearch) -> IntArray:
        if self.time is not None:
            raise InputError(
                "predict() is not supported after time=, because a cluster also has a period. "
                'Join the rows to .hulls(), and compare their times with "start" and "end".'
            )
        values, query_coords = fitted.cluster_values, queries.get_point_index().coords
        centers = fitted.indexed.dataset.surface.to_coords(*self.get_centers(values))
        codes = np.full(queries.row_count, -1)
        for code, chord in reversed(
            list(enumerate(map(fitted.indexed.metric.to_chord, values["distance"])))
        ):
            pairs = zip(query_coords, centers, strict=True)
            squared_distances = sum((axis - center[code]) ** 2 for axis, center in pairs)
            codes[squared_distances <= (chord * (1 + 1e-9)) ** 2] = code
        return codes


class _StepIndex(NamedTuple):
    """The steps that the scan distinguishes, which omit those without cases or population."""

    row_codes: IntArray  # an index into ``steps``
    steps: IntArray  # the sorted codes of ``TimeSteps``
    periods: Periods
    max_steps: int


def fit_scan(
    dataset: Dataset, cases: Cases, options: WindowOptions, simulation: SimulationOptions
) -> ClusterAssignment:
    """Return the significant clusters, by decreasing llr."""
    rows, metric = dataset.rows, dataset.spatial_metric
    counts = rows.select_valid(cases.counts)
    populations = None if cases.populations is None else rows.select_valid(cases.populations)
    _check_totals(cases, counts, populations)
    row_steps = np.zeros(len(counts), np.int64)
    if options.steps is not None:
        row_steps = rows.select_valid(options.steps.codes)
    is_at_risk = rows.select_valid(cases.find_rows_at_risk())
    step_index = _index_steps(row_steps, is_at_risk, options)
    tree, _, row_locations = find_unique_points(metric.compute_coords())
    table = _tabulate_cases(row_locations, step_index, counts, populations, cases)
    if cases.model == "poisson":
        _check_populations(dataset, row_locations, row_steps, counts, populations)

    radius = None if options.max_radius is None else metric.convert_length(options.max_radius)
    max_chord = np.inf if radius is None else metric.to_chord(radius)
    finder = WindowFinder(tree.coords, max_chord, options.max_population_fraction)
    scan = Scan(tree, finder, table, step_index.periods)
    _check_size(scan, simulation.n_simulations, options)
    clusters, p_values = scan.find_clusters(
        simulation.n_simulations, simulation.alpha, simulation.random_state
    )

    model = ScanModel(
        model=cases.model,
        cases=cases.names["cases"],
        population=cases.names["population"],
        controls=cases.names["controls"],
        max_radius=radius,
        max_population_fraction=options.max_population_fraction,
        radius_column="radius_m" if metric.unit.meters else "radius",
        **simulation._asdict(),
    )
    values = _describe_clusters(dataset, row_locations, table, clusters, model.radius_column)
    values["p_value"] = p_values
    first_steps = step_index.steps[[cluster.first_step for cluster in clusters]]
    last_steps = step_index.steps[[cluster.last_step for cluster in clusters]]
    if (steps := options.steps) is not None:
        values["start"], values["end"] = steps.get_periods(
            first_steps.tolist(), last_steps.tolist()
        )
        model = replace(
            model,
            time=steps.name,
            time_step=steps.report_step(),
            max_steps=step_index.max_steps,
            prospective=options.prospective,
        )
    location_codes = np.full(table.location_count, -1)
    for code, cluster in enumerate(clusters):
        location_codes[cluster.locations] = code
    codes = location_codes[row_locations]
    is_early = row_steps < np.append(first_steps, 0)[codes]
    is_late = row_steps > np.append(last_steps, 0)[codes]
    codes[(is_early | is_late) & (row_steps >= 0)] = -1
    names = pd.RangeIndex(len(clusters), name="cluster")
    return ClusterAssignment(dataset, model, codes, names, cluster_values=values)


def _check_totals(cases: Cases, counts: FloatArray, populations: FloatArray | None) -> None:
    if not counts.sum() >= 2:
        raise InputError(
            f"The total of cases is {counts.sum():g}, and a cluster needs 2. Check that cases is "
            "the column of counts."
        )
    if cases.model == "bernoulli" and populations is not None and (populations == counts).all():
        raise InputError(
            "Every row is a case, and the Bernoulli model needs controls. Add rows where cases is "
            "False, or pass controls=, population= or time=."
        )


def _index_steps(row_steps: IntArray, is_at_risk: BoolArray, options: WindowOptions) -> _StepIndex:
    """Return the steps and the periods. By default, a period is at most half of all steps."""
    step_count = int(np.ptp(row_steps[row_steps >= 0])) + 1
    max_steps = max(step_count // 2, 1)
    if options.steps is not None:
        if step_count < 2:
            raise InputError(
                f"All rows are in one time_step ({options.steps.report_step()}). Use a shorter "
                "time_step, or omit time."
            )
        if options.max_duration is not None:
            max_steps = min(
                options.steps.count_steps("max_duration", options.max_duration), step_count
            )
    last_step = row_steps.max()
    if options.prospective:  # the steps before the longest period are all equivalent
        row_steps = np.maximum(row_steps, last_step - max_steps)
    steps = np.unique(np.append(row_steps[is_at_risk], last_step))
    if len(steps) > MAX_STEPS:
        raise InputError(
            f"time_step gives {len(steps):,} steps with cases, and the limit is {MAX_STEPS:,}. "
            "Use a longer time_step."
        )
    min_starts = np.searchsorted(steps, steps - max_steps + 1)
    periods = Periods(min_starts, (len(steps) - 1) * options.prospective, max_steps / step_count)
    return _StepIndex(np.searchsorted(steps, row_steps), steps, periods, max_steps)


def _tabulate_cases(
    row_locations: IntArray,
    step_index: _StepIndex,
    counts: FloatArray,
    populations: FloatArray | None,
    cases: Cases,
) -> CaseTable:
    step_count = len(step_index.steps)
    rows = np.flatnonzero(counts if populations is None else counts + populations)
    keys = row_locations[rows] * step_count + step_index.row_codes[rows]
    keys, cell_codes = np.unique(keys, return_inverse=True)

    def sum_by_cell(values: FloatArray) -> FloatArray:
        order = values[rows].argsort()  # so that rounding does not depend on the row order
        return sum_by_group(cell_codes[order], len(keys), values[rows[order]])

    return CaseTable(
        locations=keys // step_count,
        steps=keys % step_count,
        cases=sum_by_cell(counts),
        populations=None if populations is None else sum_by_cell(populations),
        has_controls=cases.model == "bernoulli",
        location_count=int(row_locations.max()) + 1,
        step_count=step_count,
    )


def _check_populations(
    dataset: Dataset,
    row_locations: IntArray,
    row_steps: IntArray,
    counts: FloatArray,
    populations: Any,
) -> None:
    """Reject cases that have no population, and a population that is given for only some steps."""
    steps, step_codes = np.unique(row_steps, return_inverse=True)
    _, cell_codes = np.unique(row_locations * len(steps) + step_codes, return_inverse=True)
    has_population = np.bincount(cell_codes, populations) > 0
    if (is_invalid := (counts > 0) & ~has_population[cell_codes]).any():
        label = dataset.rows.select_valid(dataset.rows.frame.index)[is_invalid.argmax()]
        raise InputError(
            f"population is zero where there are cases in {format_count(is_invalid.sum(), 'row')}, "
            f"such as row {format_value(label)}. Correct the population, move those cases to a "
            "populated location, or drop these rows."
        )
    if 2 * len(has_population) < (row_locations.max() + 1) * len(steps):
        raise InputError(
            "With time, population is needed for each location in each time_step, but most such "
            "combinations have no row. Add rows with zero cases, use a longer time_step, or omit "
            "population to use the space-time permutation model."
        )


def _check_size(scan: Scan, n_simulations: int, options: WindowOptions) -> None:
    operations = scan.estimate_operations(n_simulations)
    if operations > MAX_OPERATIONS:
        time_hint = "" if options.steps is None else "a shorter max_duration, a longer time_step, "
        raise InputError(
            f"A scan of {scan.table.location_count:,} locations with these limits needs about "
            f"{operations:.0e} operations, and the limit is {MAX_OPERATIONS:.0e}. Use a smaller "
            f'max_radius, such as "1 km", {time_hint}a smaller max_population_fraction or fewer '
            "n_simulations, or aggregate the rows to fewer locations."
        )


def _describe_clusters(
    dataset: Dataset,
    row_locations: IntArray,
    table: CaseTable,
    clusters: list[ScanCluster],
    radius_column: str,
) -> dict[str, Any]:
    """Return the clusters' counts, risks and circles."""
    points, metric = dataset.points, dataset.spatial_metric
    observed, expected = np.empty((2, len(clusters)))
    for code, cluster in enumerate(clusters):
        steps = slice(cluster.first_step, cluster.last_step + 1)
        observed[code], expected[code] = table.count_cases(cluster.locations, steps)
    total = table.totals.cases
    with np.errstate(divide="ignore"):  # a cluster can have all cases
        relative_risks = observed / expected * (total - expected) / np.maximum(total - observed, 0)
    location_rows = np.empty(table.location_count, np.int64)
    location_rows[row_locations] = np.arange(len(row_locations))
    center_rows = location_rows[[cluster.center for cluster in clusters]]
    radii = metric.from_chord(np.array([cluster.radius for cluster in clusters]))
    return {
        "observed": observed,
        "expected": expected,
        "relative_risk": relative_risks,
        "llr": np.array([cluster.llr for cluster in clusters]),
        radius_column: radii * (metric.unit.meters or 1),
        "distance": radii,
        "center_x": points.x[center_rows],
        "center_y": points.y[center_rows],
    }
