"""Scaling of attribute columns: an encoder for each column, then one linear map for all.

Statistics are weighted as if rows were repeated, and do not depend on the order of the rows.
The order of the fields of ``Scaling`` and of the encoders is part of the pickle format.
"""

from typing import Any, NamedTuple

import numpy as np

from geogroup.algorithms.arrays.quantiles import compute_quantiles
from geogroup.algorithms.arrays.types import FloatArray
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_chunks
from geogroup.inputs.features import FeatureMatrix

_NORMAL_IQR = 1.349
# A categorical column gets the variance that a typical numeric column has after scaling.
_TYPICAL_VARIANCES = {
    "standard": 1.0,
    "robust": _NORMAL_IQR**-2,
    "rank": 1 / 12,
    "minmax": 1 / 12,
}
# The bulk of a column excludes this fraction at each end. An extreme outlier lies more than
# _OUTLIER_WIDTHS times the bulk's width beyond it: 8 standard deviations, in a normal column.
_TAIL_FRACTION = 0.05
_OUTLIER_WIDTHS = 2.0
# With scale="auto", a rare value of an otherwise constant column gets at most this z-score.
_MAX_Z_SCORE = 6.0


class Scaling(NamedTuple):
    """The linear map of each encoded column. Subtracting ``minimum`` makes constants exactly 0."""

    minimum: FloatArray | float = 0.0
    mean: FloatArray | float = 0.0
    divisor: FloatArray | float = 1.0

    def scale_values(self, values: FloatArray) -> FloatArray:
        """Return the scaled values."""
        scaled = values - self.minimum
        scaled -= self.mean
        scaled /= self.divisor
        return scaled


class NumericEncoder(NamedTuple):
    """Removes rounding noise around the median, and compresses the values beyond ``bulk``."""

    median: float = 0.0
    tolerance: float = 0.0
    bulk: tuple[float, float] | None = None

    def encode(self, values: FloatArray) -> FloatArray:
        values = np.array(values, np.float64)
        if self.tolerance:
            values[np.abs(values - self.median) <= self.tolerance] = self.median
        if self.bulk is not None:
            low, high = self.bulk
            tails = np.flatnonzero((values < low) | (values > high))
            clipped = values[tails].clip(low, high)
            offsets, width = values[tails] - clipped, high - low
            # The slope is 1 at the bulk's ends. The excess then grows logarithmically, up to 1.
            excess = np.tanh(np.log1p(4 * np.abs(offsets) / width) / 4)
            values[tails] = clipped + np.sign(offsets) * width * excess
        return values[:, None]

    def to_state(self) -> tuple[Any, ...]:
        return "numeric", *self


class RankEncoder(NamedTuple):
    """Maps a value to its mid-rank: the weight fraction below it, plus half of that of ties."""

    denoiser: NumericEncoder
    unique_values: FloatArray
    ranks: FloatArray

    def encode(self, values: FloatArray) -> FloatArray:
        return np.interp(self.denoiser.encode(values), self.unique_values, self.ranks)

    def to_state(self) -> tuple[Any, ...]:
        return "rank", self.denoiser.to_state(), self.unique_values, self.ranks


class CategoryEncoder(NamedTuple):
    """Encodes categories at pairwise distance 1. Code -1, unknown, is equidistant from all."""

    n_categories: int

    def encode(self, codes: FloatArray) -> FloatArray:
        if self.n_categories <= 2:
            return np.where(codes < 0, 0.5, codes)[:, None]
        return (codes[:, None] == np.arange(self.n_categories)) * np.sqrt(0.5)

    def to_state(self) -> tuple[Any, ...]:
        return "category", *self


type Encoder = NumericEncoder | RankEncoder | CategoryEncoder


def restore_encoder(kind: str, *values: Any) -> Any:
    """Return the encoder whose ``to_state`` returned ``(kind, *values)``."""
    if kind == "rank":
        return RankEncoder(restore_encoder(*values[0]), *values[1:])
    return {"numeric": NumericEncoder, "category": CategoryEncoder}[kind](*values)


class FittedScaling(NamedTuple):
    """How the columns are scaled, and which of them had their outliers limited."""

    encoders: tuple[Encoder, ...]
    scaling: Scaling
    limited_columns: tuple[int, ...]


def fit_scaling(features: FeatureMatrix, weights: FloatArray | None = None) -> FittedScaling:
    """Fit ``features.scale`` and the column weights. ``features`` has no missing values."""
    values = features.values
    if weights is not None:
        values, weights = values[weights > 0], weights[weights > 0]
    fits: dict[int, tuple[Encoder, Scaling, bool]] = {}

    def fit_columns(chunk: slice) -> None:
        for column_index in range(chunk.start, chunk.stop):
            column = values[:, column_index].copy()
            if (n_categories := features.count_nominal_categories(column_index)) is not None:
                fit = _fit_categorical_column(column, n_categories, features, weights)
            elif features.scale is None or len(column) == 0:
                fit = NumericEncoder(), Scaling(), False
            else:
                fit = _fit_numeric_column(column, features, weights)
            fits[column_index] = fit

    run_chunks(fit_columns, values.shape[1], CHUNK_ROWS // max(len(values), 1) + 1)
    encoders, scalings, limited_columns = [], [], []
    for column_index, (encoder, scaling, is_limited) in sorted(fits.items()):
        column_weight = features.column_weights[column_index] if features.column_weights else 1.0
        divisor = scaling.divisor / np.sqrt(column_weight) if column_weight else np.inf
        encoded_count = encoder.encode(np.empty(0)).shape[1]
        parameters = scaling._replace(divisor=divisor)
        scalings.append([np.broadcast_to(parameter, encoded_count) for parameter in parameters])
        encoders.append(encoder)
        if is_limited:
            limited_columns.append(column_index)
    combined = Scaling(*(np.concatenate(arrays) for arrays in zip(*scalings, strict=True)))
    return FittedScaling(tuple(encoders), combined, tuple(limited_columns))


def encode_columns(encoders: tuple[Encoder, ...], values: FloatArray) -> FloatArray:
    """Return the input of the linear map. With no encoders, that is the values themselves."""
    if not encoders:
        return values

    def encode_rows(rows: FloatArray) -> FloatArray:
        pairs = zip(encoders, rows.T, strict=True)
        return np.hstack([encoder.encode(column) for encoder, column in pairs])

    encoded = np.empty((len(values), encode_rows(values[:0]).shape[1]))
    run_chunks(lambda chunk: np.copyto(encoded[chunk], encode_rows(values[chunk])), len(values))
    return encoded


def scale_columns(features: FeatureMatrix) -> FloatArray:
    """Return the scaled values of ``features``, which has no missing values."""
    encoders, scaling, _ = fit_scaling(features)
    return scaling.scale_values(encode_columns(encoders, features.values))


def compute_means(values: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Return the column means, summed in sorted order so that the row order has no effect."""
    if weights is None:
        return np.sort(values.T).mean(axis=-1)
    return np.sort(values.T * weights).sum(axis=-1) / np.sort(weights).sum()


def compute_variance(values: FloatArray, weights: FloatArray | None) -> float:
    """Return the sum of the columns' variances."""
    return float(compute_means((values - compute_means(values, weights)) ** 2, weights).sum())


def _fit_numeric_column(
    values: FloatArray, features: FeatureMatrix, weights: FloatArray | None
) -> tuple[Encoder, Scaling, bool]:
    """Return the column's encoder and linear map, and whether its outliers are limited."""
    low, median, high = _compute_bulk_quantiles(values, weights)
    encoder = NumericEncoder(median, _estimate_rounding_error(values, median))
    values = encoder.encode(values)[:, 0]
    if features.scale == "rank":
        unique_values, inverse_indices = np.unique(values, return_inverse=True)
        value_weights = np.bincount(inverse_indices, weights)
        ranks = (value_weights.cumsum() - value_weights / 2) / value_weights.sum()
        return RankEncoder(encoder, unique_values, ranks), Scaling(), False

    is_mostly_constant = max(high - median, median - low) <= encoder.tolerance
    if features.limits_outliers:
        if is_mostly_constant and (is_rare := values != median).any():
            rare_weights = None if weights is None else weights[is_rare]
            low, _, high = _compute_bulk_quantiles(values[is_rare], rare_weights)
            low, high = min(low, median), max(high, median)
        if max(values.max() - high, low - values.min()) > _OUTLIER_WIDTHS * (high - low):
            encoder = encoder._replace(bulk=(low, high))
            values = encoder.encode(values)[:, 0]
    is_limited = encoder.bulk is not None
    minimum = float(values.min())
    values = values - minimum
    if features.scale == "minmax":
        return encoder, Scaling(minimum, 0.0, float(values.max()) or 1.0), is_limited
    center = float(compute_means(values, weights))
    divisor = float(compute_means((values - center) ** 2, weights)) ** 0.5
    if features.scale == "robust":
        quartiles = compute_quantiles(values, [0.25, 0.5, 0.75], weights, interpolate=True)
        lower_quartile, center, upper_quartile = quartiles.tolist()
        divisor = upper_quartile - lower_quartile or _NORMAL_IQR * divisor
    elif features.limits_outliers and is_mostly_constant:
        min_divisor = max(center, float(values.max()) - center) / _MAX_Z_SCORE
        if min_divisor > divisor:
            divisor = min_divisor
            is_limited = True
    return encoder, Scaling(minimum, center, divisor or 1.0), is_limited


def _fit_categorical_column(
    codes: FloatArray, n_categories: int, features: FeatureMatrix, weights: FloatArray | None
) -> tuple[Encoder, Scaling, bool]:
    """Return the column's encoder and linear map, and whether its rare categories are limited."""
    encoder = CategoryEncoder(n_categories)
    if features.scale is None or len(codes) == 0:
        return encoder, Scaling(), False
    category_weights = np.bincount(codes.astype(np.int64), weights)
    variance = float(1 - ((category_weights / category_weights.sum()) ** 2).sum()) / 2
    divisor = (max(variance, 0) / _TYPICAL_VARIANCES[features.scale]) ** 0.5 or 1.0
    if features.scale in ("minmax", "rank"):
        return encoder, Scaling(divisor=max(divisor, 1.0)), False
    is_limited = features.limits_outliers and divisor < 1 / _MAX_Z_SCORE
    return encoder, Scaling(divisor=1 / _MAX_Z_SCORE if is_limited else divisor), is_limited


def _compute_bulk_quantiles(values: FloatArray, weights: FloatArray | None) -> list[float]:
    """Return the bulk's lower end, the median and the bulk's upper end."""
    total_weight = len(values) if weights is None else max(weights.sum(), 1)
    tail_fraction = _TAIL_FRACTION
    if total_weight >= 10:
        # Each tail contains at least one row, so that a short column can have an outlier.
        tail_fraction = max(tail_fraction, 1.5 / total_weight)
    return compute_quantiles(values, [tail_fraction, 0.5, 1 - tail_fraction], weights).tolist()


def _estimate_rounding_error(values: FloatArray, median: float) -> float:
    """Return the maximum deviation from ``median`` that is attributed to rounding errors."""
    max_magnitude = float(np.abs(values).max())
    if 0 < max_magnitude < 1e-9:
        # Tiny values with at most 10 significant bits are the result of catastrophic cancellation.
        mantissas = np.ldexp(values, 10 - np.frexp(max_magnitude)[1])
        if not (mantissas % 1).any():
            return 2 * max_magnitude
    near_median = values[np.abs(values - median) <= 8 * np.finfo(np.float32).eps * abs(median)]
    if not (near_median % 1).any():
        return 0.0  # integers are exact
    is_majority = 2 * len(near_median) > len(values)
    is_float32 = is_majority and (near_median.astype(np.float32) == near_median).all()
    relative_error = 8 * np.finfo(np.float32).eps if is_float32 else 64 * np.finfo(float).eps
    return abs(median) * float(relative_error)
