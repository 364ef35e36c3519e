"""Parsing of grid options: the shape, size, origin and CRS, or a reference grid to match."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.crs.definitions import get_horizontal_crs, parse_projected_crs
from geogroup.errors import InputError, format_value
from geogroup.inputs.lengths import Length, LengthLike, parse_length
from geogroup.inputs.options import (
    is_number,
    parse_position,
    validate_bool,
    validate_choice,
    validate_count,
)

GRID_SHAPES = ("square", "hex", "h3")
MAX_RESOLUTION = 15
_DEFAULT_ORIGIN = (0.0, 0.0)

# The cell id formats of docs/formats.md. The second digit of an H3 index is its resolution.
_NUMBER = r"-?[0-9.]+(?:e[+-]\d+)?"
_LATTICE_ID = re.compile(rf"(square|hex)/([^/]+)/({_NUMBER})/({_NUMBER}),({_NUMBER})/-?\d+/-?\d+")
_H3_ID = re.compile("8([0-9a-f])[0-9a-f]{13}")
_CELL_SUFFIX = r"/-?\d+/-?\d+$|[0-9a-f]{13}$"  # differs between the cells of one grid
_WORLD_CRS_NAME = re.compile("EPSG:6933|cea(@.+)?")
_MAX_SAMPLE_CELLS = 20


class ReferenceGrid(NamedTuple):
    """The lattice of the ``like`` grid, as parsed from its cell ids."""

    crs_name: str
    size: float  # in the unit of that CRS
    # The remaining fields identify the CRS if ``crs_name`` is a digest.
    candidates: list[CRS]  # in decreasing order of confidence
    layer_crs: CRS | None
    sample_vertices: FloatArray  # x and y in ``layer_crs``, then the i and j of the vertex's cell


class GridOptions(NamedTuple):
    """The definition of a grid. Without a size, resolution or reference, the size is automatic."""

    shape: str
    size: Length | None
    resolution: int | None
    origin: tuple[float, float]
    crs: CRS | None
    reference: ReferenceGrid | None = None


class OutputOptions(NamedTuple):
    """The options that select the grid layer's cells and columns."""

    keep_empty: bool = False
    mean_center: bool = False
    min_count: int | None = None


def parse_output_options(
    keep_empty: bool, mean_center: bool, min_count: int | None
) -> OutputOptions:
    """Validate the options that select the grid layer's cells and columns."""
    return OutputOptions(
        keep_empty=validate_bool("keep_empty", keep_empty),
        mean_center=validate_bool("mean_center", mean_center),
        min_count=None if min_count is None else validate_count("min_count", min_count),
    )


def parse_grid_options(
    size: LengthLike | None,
    shape: str | None,
    resolution: int | None,
    origin: tuple[float, float] | None,
    crs: Any,
    like: Any,
) -> GridOptions:
    """Validate each option, and check that the options are consistent with each other."""
    options = GridOptions(
        resolution=None if resolution is None else _parse_resolution(resolution),
        shape="square" if shape is None else validate_choice("shape", shape, GRID_SHAPES),
        size=None if size is None else parse_length("size", size),
        origin=_DEFAULT_ORIGIN if origin is None else parse_position("origin", origin),
        crs=None if crs is None else parse_projected_crs("crs", crs),
    )
    if like is not None:
        like_options = _parse_like(like, options.crs)
        for name, value in (("shape", shape), ("resolution", resolution), ("origin", origin)):
            like_value = getattr(like_options, name)
            if value is not None and not _is_same_option(getattr(options, name), like_value):
                raise InputError(
                    f"{name}={format_value(value)} conflicts with like, whose {name} is "
                    f"{like_value!r}. Omit {name}."
                )
        if size is not None:
            raise InputError(f"size={format_value(size)} cannot be combined with like. Omit size.")
        options = like_options
    if options.shape != "h3" and resolution is not None:
        raise InputError(
            f"resolution={format_value(resolution)} applies only to H3 cells. "
            'Add shape="h3", or use size instead.'
        )
    for parameter, argument in (("size", size), ("origin", origin), ("crs", crs)):
        if options.shape == "h3" and argument is not None:
            raise InputError(
                f'{parameter}={format_value(argument)} is not supported: shape="h3" is a fixed '
                f"global "
                "grid, which accepts no size, origin or crs. Use a resolution, such as 8 for a "
                'cell spacing of about 900 m, or use shape="hex".'
            )
    return options


def get_cell_ids(like: Any) -> pd.Series:
    """Return the non-missing cell ids of a reference grid, indexed by row position."""
    if not (isinstance(like, pd.DataFrame) and "cell" in like.columns):
        return pd.Series([], dtype=str)
    return like["cell"].reset_index(drop=True).dropna().astype(str)


def check_grids_align(current: gpd.GeoDataFrame, previous: gpd.GeoDataFrame) -> None:
    """Reject layers that are not grids, or whose cells are not those of one tiling."""
    tilings = {}
    for name, grid in {"current": current, "previous": previous}.items():
        ids = get_cell_ids(grid)
        if "count" not in grid or "cell" not in grid or len(ids) < len(grid) or not ids.is_unique:
            raise InputError(
                f"{name} is not one grid. Use a layer from grid() that has its cell and count "
                "columns, with each cell once."
            )
        prefixes = set(ids.str.replace(_CELL_SUFFIX, "", regex=True).unique())
        # Points outside the domain of a grid's CRS have cells in a fallback grid, in a world CRS.
        primary = {
            item for item in prefixes if not _WORLD_CRS_NAME.fullmatch(f"{item}/".split("/")[1])
        }
        if prefixes:
            tilings[name] = primary or prefixes
    if len(set().union(*tilings.values())) > 1:
        examples = " and ".join(
            repr(get_cell_ids(grid).iloc[0]) for grid in (current, previous) if len(grid)
        )
        raise InputError(
            "The grids do not line up: they differ in shape, size, origin or CRS, as in the cells "
            f"{examples}. Build the current one with grid(like=previous)."
        )
    if (current.crs is None) != (previous.crs is None):
        raise InputError("Only one of the grids has a CRS. Set the other's with .set_crs(...).")


def parse_cell_indices(ids: pd.Series) -> pd.DataFrame:
    """Split the ids of squares or hexagons into ``crs_name``, ``i`` and ``j``."""
    # Each pattern matches everything except its field.
    patterns = {"crs_name": r"^\w+/|/.*", "i": r"^(?:[^/]*/){4}|/[^/]*$", "j": r"^.*/"}
    columns = {name: ids.str.replace(pattern, "", regex=True) for name, pattern in patterns.items()}
    return pd.DataFrame(columns).astype({"i": np.int64, "j": np.int64})


def _parse_resolution(resolution: int) -> int:
    if is_number(resolution) and resolution in range(MAX_RESOLUTION + 1):
        return int(resolution)
    raise InputError(
        f"resolution={format_value(resolution)} is not an H3 resolution. "
        f"Use an integer from 0 to {MAX_RESOLUTION}."
    )


def _is_same_option(first: Any, second: Any) -> bool:
    """Return whether two option values are equal. Origins are compared at an id's precision."""
    if isinstance(first, tuple):
        return _round_to_id_precision(first) == _round_to_id_precision(second)
    return bool(first == second)


def _round_to_id_precision(numbers: Iterable[float]) -> list[float]:
    return [float(f"{number:.12g}") for number in numbers]


def _parse_like(like: Any, crs: CRS | None) -> GridOptions:
    """Return the options of the single grid that the cell ids of ``like`` belong to."""
    ids = get_cell_ids(like)
    representative_ids = ids[~ids.str.replace(_CELL_SUFFIX, "", regex=True).duplicated()]
    grids = [grid for cell_id in representative_ids if (grid := _parse_cell_id(cell_id, like, crs))]
    # Points outside the domain of a grid's CRS have cells in a fallback grid, in a world CRS.
    primary_grids = [grid for grid in grids if not _has_world_crs(grid)] or grids
    if len(primary_grids) != 1 or len(grids) < len(representative_ids):
        raise InputError(
            f"like={format_value(like)} is not one grid. Use a layer from grid() that has its "
            "cell column and at least one row."
        )
    return primary_grids[0]._replace(crs=crs)


def _has_world_crs(grid: GridOptions) -> bool:
    return bool(grid.reference and _WORLD_CRS_NAME.fullmatch(grid.reference.crs_name))


def _parse_cell_id(cell_id: str, like: Any, crs: CRS | None) -> GridOptions | None:
    """Return the options of the grid that a cell of ``like`` is in, or None for an invalid id."""
    if match := _H3_ID.fullmatch(cell_id):
        return GridOptions(
            shape="h3", size=None, resolution=int(match[1], 16), origin=_DEFAULT_ORIGIN, crs=None
        )
    if not (match := _LATTICE_ID.fullmatch(cell_id)):
        return None
    shape, crs_name, *number_fields = match.groups()
    numbers = [float(number) for number in number_fields]
    layer_crs = get_horizontal_crs(getattr(like, "crs", None))
    candidates = [crs, layer_crs]
    # Ids have 12 significant digits. The exact values are in attrs, which a file does not keep.
    params = like.attrs.get("geogroup", {})
    exact_numbers = [params.get("size"), *(params.get("origin") or [])]
    if all(map(is_number, exact_numbers)) and _round_to_id_precision(exact_numbers) == numbers:
        numbers = exact_numbers
        candidates.insert(0, params["crs"] and CRS(params["crs"]))
    size, origin_x, origin_y = numbers
    has_digest = crs_name.startswith("crs-") and layer_crs is not None
    reference = ReferenceGrid(
        crs_name=crs_name,
        size=size,
        candidates=list(filter(None, map(get_horizontal_crs, candidates))),
        layer_crs=layer_crs,
        sample_vertices=_sample_vertices(like, crs_name) if has_digest else np.empty((0, 4)),
    )
    origin = (origin_x, origin_y)
    return GridOptions(
        shape=shape, size=None, resolution=None, origin=origin, crs=None, reference=reference
    )


def _sample_vertices(like: gpd.GeoDataFrame, crs_name: str) -> FloatArray:
    """Return x, y, i and j for each vertex of a sample of the cells in the CRS ``crs_name``."""
    ids = get_cell_ids(like)
    ids = ids[ids.str.contains(f"/{crs_name}/", regex=False)]
    ids = ids.iloc[:: len(ids) // _MAX_SAMPLE_CELLS + 1]
    polygons = np.asarray(like.geometry.array)[ids.index]
    vertices, polygon_indices = shapely.get_coordinates(polygons, return_index=True)
    cell_indices = parse_cell_indices(ids)[["i", "j"]].to_numpy()
    return np.column_stack([vertices, cell_indices[polygon_indices]])
