"""The declaration of a method. All other code asks the ``Model``, and never tests its name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.distance.dataset import Dataset, IndexedRows
from geogroup.distance.search import NeighborSearch
from geogroup.registry import register_class

# Each concrete model by its ``name``, which pickles store.
MODEL_TYPES: dict[str, type[Model]] = {}

# One value for all rows or, if it was selected for each value of ``per``, a dict by their codes.
type PerSubset[Value] = Value | dict[int, Value]
# Arrays by name, with a value for each row or for each cluster.
type NamedArrays = Mapping[str, Any]


class LabeledRows(NamedTuple):
    """The fitted rows of one value of ``per``, or all of them."""

    indexed: IndexedRows
    codes: IntArray
    row_values: NamedArrays  # of these rows
    cluster_values: NamedArrays  # of all clusters


@dataclass(frozen=True, kw_only=True, eq=False)
class Model(ABC):
    """A method's specific behaviour, and in its fields the options that one fit used.

    The fields hold plain values. They are what ``params`` reports and what pickles store, so a
    field's name is part of the pickle format.
    """

    name: ClassVar[str]
    # The dtypes of the row values that ``points`` shows.
    row_columns: ClassVar[Mapping[str, type]] = {}
    # What ``Sweep.best()`` ranks by. None if the method labels noise, which internal scores reward.
    default_score: ClassVar[str | None] = "silhouette"

    automatic: dict[str, str] = field(default_factory=dict)  # the rule for each selected option

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "name"):
            register_class(MODEL_TYPES, cls)

    @property
    def title(self) -> str:
        """What a plot's title calls the result."""
        return self.name

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        """The cluster values that ``summary()``, ``centers()`` and ``hulls()`` show."""
        return ()

    @property
    def length_options(self) -> tuple[str, ...]:
        """The options that are lengths in the metric's unit."""
        return ()

    @property
    def default_hull_kind(self) -> str:
        """The kind of hull that suits the shape of the clusters."""
        return "convex"

    @property
    def is_contiguous(self) -> bool:
        """Whether clusters are contiguous on the map, so that location alone predicts them."""
        return False

    @property
    def uses_minimum_distance(self) -> bool:
        """Whether lines and polygons are measured whole, and not by their centroids."""
        return False

    @property
    def predicts_by_containment(self) -> bool:
        """Whether a new row joins the fitted geometry that it is in, or else the nearest."""
        return self.is_contiguous

    @abstractmethod
    def predict_codes(self, fitted: LabeledRows, queries: NeighborSearch) -> IntArray:
        """Return the cluster of each query, or -1 for noise."""

    def get_centers(self, cluster_values: NamedArrays) -> tuple[FloatArray, FloatArray] | None:
        """Return the centres' x and y in the layer's CRS, or None for the weighted means."""
        return None

    def get_radii(self, cluster_values: NamedArrays) -> FloatArray | None:
        """Return the radii around ``get_centers`` if clusters are circles, in the metric's unit."""
        return None

    def reproject_values(
        self, cluster_values: NamedArrays, source: Dataset, target: Dataset
    ) -> NamedArrays:
        """Return ``cluster_values`` with any centres and radii in the CRS of ``target``."""
        return cluster_values

    def report_options(self) -> dict[str, Any]:
        """Return the method's entries in ``Clustering.params``."""
        options = self._get_fields()
        del options["automatic"]
        return options

    def to_state(self) -> dict[str, Any]:
        """Return the plain values from which ``from_state`` restores the model in a pickle."""
        return self._get_fields()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the model whose ``to_state`` gave ``state``."""
        return cls(**state)

    def _get_fields(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}


def get_subset_value[Value](option: PerSubset[Value], subset: IndexedRows) -> Value:
    """Return the value that an option has for one value of ``per``."""
    return option[subset.per_code] if isinstance(option, dict) else option


def omit_unset(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return ``options`` without those of ``names`` that are None or False."""
    return {
        name: value
        for name, value in options.items()
        if name not in names or not (value is None or value is False)
    }


def predict_nearest_row(fitted: LabeledRows, queries: NeighborSearch, p: float = 2) -> IntArray:
    """Return the cluster of the nearest fitted row, which is the rule of several methods."""
    return fitted.codes[fitted.indexed.search.find_nearest(queries, math.inf, p)]
