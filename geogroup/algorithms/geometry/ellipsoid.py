"""Geometry on an ellipsoid of revolution. Angles are in degrees, and lengths in metres."""

import math
from typing import Any, NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost
from geogroup.algorithms.runtime.threads import run_chunks

# Geocentric coordinates have a rounding error of about 1e-9 m, and distance limits are inclusive.
_CHORD_TOLERANCE = 1e-8


class Ellipsoid(NamedTuple):
    """An oblate ellipsoid of revolution, defined by its semi-major and semi-minor axes."""

    major: float
    minor: float

    @property
    def semi_axes(self) -> FloatArray:
        """The semi-axes along geocentric x, y and z."""
        return np.array([self.major, self.major, self.minor], np.float64)

    @property
    def mean_radius(self) -> float:
        """The arithmetic mean of the three semi-axes."""
        return (2 * self.major + self.minor) / 3

    def to_chord(self, distance: float) -> float:
        """Return the chord length of a geodesic of length ``distance``, on the mean sphere.

        On Earth, the relative error is at most 1.2e-5 at 1,000 km and 3e-4 at 5,000 km. From half
        the circumference upwards, the result exceeds every chord.
        """
        half_angle = distance / (2 * self.mean_radius)
        if half_angle >= math.pi / 2:
            return 3 * self.major
        return 2 * self.mean_radius * math.sin(half_angle) + _CHORD_TOLERANCE

    def to_min_chord(self, distance: float) -> float:
        """Return a lower bound on the chord length of any geodesic longer than ``distance``.

        The bound uses the minimum radius of curvature.
        """
        radius = self.minor**2 / self.major
        if distance >= math.pi * self.major:
            return 3 * self.major
        return 2 * radius * math.sin(min(distance / (2 * radius), math.pi / 2))

    def from_chord(self, chords: FloatArray) -> FloatArray:
        """Convert chord lengths to geodesic distances, with the same error as ``to_chord``."""
        return 2 * self.mean_radius * np.arcsin(np.minimum(chords / (2 * self.mean_radius), 1))

    def to_xyz(self, lon: FloatArray, lat: FloatArray) -> Coords:
        """Return the geocentric coordinates of locations on the surface."""
        x, y, z = np.empty((3, len(lon)))

        def convert_chunk(rows: slice) -> None:
            _convert_to_geocentric(
                lon[rows], lat[rows], self.major, self.minor, x[rows], y[rows], z[rows]
            )

        run_chunks(convert_chunk, len(lon))
        return x, y, z

    def elevate_points(self, coords: Coords, heights: FloatArray) -> Coords:
        """Move geocentric locations on the surface by ``heights`` along its normals."""
        normals = np.array(coords) / self.semi_axes[:, None] ** 2
        normals *= heights / np.sqrt((normals**2).sum(axis=0))
        return tuple(axis + offsets for axis, offsets in zip(coords, normals, strict=True))

    def to_lonlat(
        self, x: FloatArray, y: FloatArray, z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the longitude and geodetic latitude of the points' radial projections."""
        scaled_axis_distance = np.hypot(x, y) * (self.minor / self.major) ** 2
        return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, scaled_axis_distance))

    def measure_ring_areas(
        self, lon: FloatArray, lat: FloatArray, ring_indices: IntArray
    ) -> FloatArray:
        """Return the area of each closed ring of geodesics: the smaller of its two sides.

        ``ring_indices`` has each vertex's ring, in ascending order. Each edge adds the signed area
        of its triangle with the ring's nearer pole, on the authalic sphere. This keeps small rings
        accurate even at a pole.
        """
        is_southern = np.bincount(ring_indices, lat) < 0
        colatitudes = np.radians(90 - np.where(is_southern[ring_indices], -lat, lat))
        cap_areas = self._compute_cap_areas(2 * np.sin(colatitudes / 2) ** 2)
        total_area = self._compute_cap_areas(np.array(2.0))
        half_tangents = np.sqrt(cap_areas / np.maximum(total_area - cap_areas, 1e-30 * total_area))
        products = half_tangents[:-1] * half_tangents[1:]
        # Relative to a ring's first vertex, its longitude differences cancel exactly, even across
        # the antimeridian.
        first_vertices = np.searchsorted(ring_indices, np.arange(len(is_southern)))
        relative_lon = _wrap_longitudes(lon - lon[first_vertices][ring_indices])
        lon_steps = np.radians(_wrap_longitudes(np.diff(relative_lon)))
        excesses = 2 * np.arctan2(products * np.sin(lon_steps), 1 + products * np.cos(lon_steps))

        is_edge = ring_indices[:-1] == ring_indices[1:]
        solid_angles = np.abs(np.bincount(ring_indices[1:][is_edge], excesses[is_edge]))
        return np.minimum(solid_angles, 4 * np.pi - solid_angles) * total_area / 2

    def _compute_cap_areas(self, versines: FloatArray) -> FloatArray:
        """Return the area per radian of longitude from a pole to ``sin(lat) = 1 - versines``."""
        squared_eccentricity = 1 - (self.minor / self.major) ** 2
        if squared_eccentricity <= 0:
            return self.major**2 * versines
        eccentricity = math.sqrt(squared_eccentricity)
        sines = 1 - versines
        rational_term = (
            versines
            * (1 + squared_eccentricity * sines)
            / ((1 - squared_eccentricity) * (1 - squared_eccentricity * sines**2))
        )
        logarithmic_term = (
            np.arctanh(eccentricity * versines / (1 - squared_eccentricity * sines)) / eccentricity
        )
        return self.minor**2 / 2 * (rational_term + logarithmic_term)


@inline
def compute_ellipsoidal_norm(position: Any, semi_axes: FloatArray) -> Any:
    """Return the divisor that projects a geocentric position radially onto an ellipsoid.

    ``position`` is a sequence of x, y and z: scalars in a kernel, or arrays outside one. Empty
    ``semi_axes`` denote a plane of any dimension, for which the divisor is 1.
    """
    if len(semi_axes) == 0:
        return 1.0
    x = position[0] / semi_axes[0]
    y = position[1] / semi_axes[1]
    z = position[2] / semi_axes[2]
    # The lower limit maps the origin to itself.
    return np.maximum(np.sqrt(x * x + y * y + z * z), 1e-300)


def project_to_ellipsoid(coords: Coords, semi_axes: FloatArray) -> Coords:
    """Project points radially onto an ellipsoid. With empty ``semi_axes``, they are unchanged."""
    norms = compute_ellipsoidal_norm(coords, semi_axes)
    return tuple(axis / norms for axis in coords)


def _wrap_longitudes(degrees: FloatArray) -> FloatArray:
    """Return the equivalent angles in [-180, 180]."""
    return degrees - 360 * np.round(degrees / 360)


@kernel
@row_cost(1.5)
def _convert_to_geocentric(
    lon: FloatArray,
    lat: FloatArray,
    major: float,
    minor: float,
    x: FloatArray,
    y: FloatArray,
    z: FloatArray,
) -> None:
    """Write the geocentric coordinates of each location to ``x``, ``y`` and ``z``.

    The result is identical for longitudes that differ by 360 degrees, and for all those at a pole.
    """
    squared_axis_ratio = (minor / major) ** 2
    for row in range(len(lon)):
        lon_radians = np.radians(lon[row] - 360 * np.floor(lon[row] / 360 + 0.5))
        lat_radians = np.radians(lat[row])
        sine = np.sin(lat_radians)
        prime_vertical_radius = major / np.sqrt(1 - (1 - squared_axis_ratio) * sine * sine)
        axis_distance = prime_vertical_radius * np.cos(lat_radians) * (abs(lat[row]) != 90)
        x[row] = axis_distance * np.cos(lon_radians)
        y[row] = axis_distance * np.sin(lon_radians)
        z[row] = prime_vertical_radius * squared_axis_ratio * sine
