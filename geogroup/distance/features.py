"""Distance between rows by their attribute columns: scaled, mixed with location, or embedded."""

from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd
import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.manifold.diffusion import DiffusionOptions, compute_diffusion_map
from geogroup.crs.definitions import Unit
from geogroup.distance.index_types import index_points
from geogroup.distance.metric import JOIN_TERRITORIES_HINT, CoordinateMetric, Metric
from geogroup.distance.scaling import (
    Encoder,
    Scaling,
    compute_means,
    compute_variance,
    encode_columns,
    fit_scaling,
    restore_encoder,
)
from geogroup.distance.search import NeighborSearch
from geogroup.distance.spatial import SpatialMetric
from geogroup.errors import InputError
from geogroup.inputs.categories import Categories
from geogroup.inputs.features import FeatureMatrix
from geogroup.inputs.labels import Classes
from geogroup.inputs.lengths import Length
from geogroup.inputs.rows import RowRequirements, RowSelection, parse_layer

SCALED_UNIT = Unit("scaled unit", None)


@dataclass(frozen=True)
class FeatureMetric(CoordinateMetric):
    """Euclidean distance between the scaled features of the valid rows, or their embedding."""

    location: SpatialMetric
    features: FeatureMatrix
    encoders: tuple[Encoder, ...]
    scaling: Scaling  # of the encoded columns, followed by location's if that has weight
    limited_columns: tuple[int, ...]  # those whose outliers scale="auto" limited
    scaled: FloatArray
    embedding: FloatArray | None

    name = "features"
    description = "between columns"

    @property
    def unit(self) -> Unit:
        return SCALED_UNIT

    def convert_length(self, length: Length) -> float:
        return convert_scaled_length(length)

    def compute_coords(self) -> Coords:
        return _to_coords(self.scaled if self.embedding is None else self.embedding)

    def get_score_coords(self, coords: Coords, members: IntArray | slice) -> Coords:
        return coords if self.embedding is None else _to_coords(self.scaled[members])

    def get_features(self) -> FeatureMatrix:
        return self.features

    def get_input_columns(self) -> Coords:
        location = self.location.get_input_columns() if self.features.location_weight else ()
        return *self.features.values.T, *location

    def project_to_map(self, coords: Coords) -> None:
        return None

    def check_queries_supported(self) -> None:
        if self.embedding is not None:
            raise InputError(
                "predict() is not supported after embed=: the diffusion map has no coordinates for "
                f"new rows. {JOIN_TERRITORIES_HINT}"
            )

    def index_queries(
        self, frame: gpd.GeoDataFrame, per: Classes | None
    ) -> tuple[RowSelection, NeighborSearch]:
        features = self.features.extract_columns(frame)
        layer = parse_layer(
            frame, None, RowRequirements(features, per=per, accepts_geometries=True)
        )
        rows, points = self.location.reproject_layer(layer) if features.location_weight else layer
        encoded = encode_columns(self.encoders, rows.select_valid(features.values))
        location = replace(self.location, points=points)
        unscaled = _append_location(encoded, location, features.location_weight)
        return rows, index_points(_to_coords(self.scaling.scale_values(unscaled)))

    def report_params(self) -> dict[str, Any]:
        features, weights = self.features, self.features.column_weights
        names = [str(name) for name in features.names]
        params = {
            "columns": names if weights is None else dict(zip(names, weights, strict=True)),
            "scale": "auto" if self.limited_columns else features.scale,
            "location_weight": features.location_weight,
            "embed": features.embed and features.embed._asdict(),
        }
        if self.limited_columns:
            limited = ", ".join(names[column] for column in self.limited_columns)
            params["automatic"] = {"scale": f"{features.scale}, with outliers limited in {limited}"}
        return params

    def to_state(self) -> dict[str, Any]:
        features = self.features
        categories = (features.categories or {}).items()
        return {
            "columns": features.names,
            "values": features.values,
            "scale": features.scale,
            "location_weight": features.location_weight,
            "embed": features.embed and tuple(features.embed),
            "column_weights": features.column_weights,
            "categories": {column: tuple(category) for column, category in categories},
            "limits_outliers": features.limits_outliers,
            "encoders": [encoder.to_state() for encoder in self.encoders],
            "scaling": tuple(self.scaling),
            "limited_columns": self.limited_columns,
            "scaled": self.scaled,
            "embedding": self.embedding,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], location: SpatialMetric) -> Metric:
        categories = state["categories"].items()
        features = FeatureMatrix(
            names=state["columns"],
            values=state["values"],
            scale=state["scale"],
            location_weight=state["location_weight"],
            embed=state["embed"] and DiffusionOptions(*state["embed"]),
            column_weights=state["column_weights"],
            categories={column: Categories(*values) for column, values in categories},
            limits_outliers=state["limits_outliers"],
        )
        return cls(
            location=location,
            features=features,
            encoders=tuple(restore_encoder(*encoder) for encoder in state["encoders"]),
            scaling=Scaling(*state["scaling"]),
            limited_columns=state["limited_columns"],
            scaled=state["scaled"],
            embedding=state["embedding"],
        )


def fit_feature_metric(
    rows: RowSelection, location: SpatialMetric, features: FeatureMatrix
) -> FeatureMetric:
    """Scale the features of the valid rows, and give location its fraction of the variance."""
    features = features._replace(values=rows.select_valid(features.values))
    location_weight, row_weights = features.location_weight, rows.effective_weights
    encoders, scaling, limited_columns = fit_scaling(features, row_weights)
    encoded = encode_columns(encoders, features.values)
    if location_weight and len(encoded):
        points = np.column_stack(location.compute_coords())
        scaling = _extend_scaling(scaling, encoded, points, location_weight, row_weights)
    elif location_weight:
        scaling = Scaling()
    scaled = scaling.scale_values(_append_location(encoded, location, location_weight))
    embedding = None
    if features.embed is not None:
        per_codes = rows.get_per_codes()
        embedding, _ = compute_diffusion_map(scaled, features.embed, per_codes, row_weights)
    return FeatureMetric(location, features, encoders, scaling, limited_columns, scaled, embedding)


def convert_scaled_length(length: Length) -> float:
    """Return ``length`` as a distance between scaled columns."""
    if length.meters_per_unit is not None:
        raise InputError(
            f"{length.argument} has a unit, but distance between columns has none. Use a "
            "unitless number in the scaled columns; k_distances(columns=...) helps to choose it."
        )
    return float(length.number)


def count_dimensions(location: SpatialMetric, features: FeatureMatrix | None) -> int:
    """Return the number of coordinates that a method will cluster."""
    spatial_count = len(location.surface.to_coords(np.empty(0), np.empty(0)))
    if features is None or (features.location_weight == 1 and features.embed is None):
        return spatial_count
    if features.embed is not None:
        return features.embed.n_components
    category_counts = map(features.count_nominal_categories, range(len(features.names)))
    encoded_count = sum(count if count and count > 2 else 1 for count in category_counts)
    return encoded_count + (spatial_count if features.location_weight else 0)


def _append_location(
    values: FloatArray, location: SpatialMetric, location_weight: float
) -> FloatArray:
    if location_weight == 0:
        return values
    if location_weight == 1:
        return np.column_stack(location.compute_coords())
    return np.column_stack([values, *location.compute_coords()])


def _extend_scaling(
    scaling: Scaling,
    values: FloatArray,
    points: FloatArray,
    location_weight: float,
    row_weights: FloatArray | None,
) -> Scaling:
    """Scale ``points`` too, so that they have ``location_weight`` of the same total variance."""
    total_variance = compute_variance(scaling.scale_values(values), row_weights) or 1.0
    minimum = points.min(axis=0)
    point_variance = compute_variance(points - minimum, row_weights) or 1.0
    divisor = np.sqrt(point_variance / (location_weight * total_variance))
    mean = compute_means(points - minimum, row_weights)
    location_scaling = Scaling(minimum, mean, np.full(len(minimum), divisor))
    if location_weight == 1:
        return location_scaling
    scaling = scaling._replace(divisor=scaling.divisor / np.sqrt(1 - location_weight))
    return Scaling(
        *(
            np.append(np.broadcast_to(feature_term, values.shape[1]), location_term)
            for feature_term, location_term in zip(scaling, location_scaling, strict=True)
        )
    )


def _to_coords(values: FloatArray) -> Coords:
    """Return an array for each axis. Kernels need at least two axes."""
    coords = tuple(values.T.copy())
    return coords if len(coords) > 1 else (*coords, np.zeros(len(values)))
