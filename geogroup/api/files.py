"""The public functions that read or write a file."""

import os
import pickle
from collections.abc import Mapping
from typing import Any

import pandas as pd

from geogroup.errors import InputError
from geogroup.inputs.files import parse_layers, parse_path
from geogroup.inputs.frames import Layer
from geogroup.inputs.options import validate_bool
from geogroup.progress import with_call_options
lazy from geogroup.export.geopackage import write_geopackage
lazy from geogroup.storage.migration import MigratingUnpickler


@with_call_options
def to_geopackage(
    path: str | os.PathLike[str],
    layers: Mapping[str, Layer | pd.DataFrame],
    *,
    overwrite: bool = False,
) -> None:
    """Write layers to a GeoPackage. Either all of them are written, or none.

    Other layers in the file are always preserved. The file may be open in QGIS.

    Parameters
    ----------
    path : path
        The path of a new or existing ``.gpkg`` file.
    layers : dict
        The layers by name, as in ``{"name": layer}``. A DataFrame is written as a table without
        geometry.
    overwrite : bool
        Whether to replace existing layers with the same names. If False, they cause an error.

    Raises
    ------
    InputError
        If a layer already exists, or if the file at ``path`` is not a GeoPackage.
    OSError
        If the file is locked or cannot be written.

    Examples
    --------
    >>> deaths = geogroup.samples.load("cholera")
    >>> geogroup.to_geopackage("soho.gpkg", {"deaths": deaths, "grid": deaths.group.grid("50 m")})
    """
    write_geopackage(parse_path(path), parse_layers(layers), validate_bool("overwrite", overwrite))


def read_pickle(path: str | os.PathLike[str]) -> Any:
    """Read a result from a pickle file that was written by any release of geogroup.

    Loading a pickle can run arbitrary code, so read only files that you trust.

    Parameters
    ----------
    path : path
        The path of a file with a ``Clustering``, or with a list, a dict or another object that
        contains such results.

    Returns
    -------
    Clustering, or the object that was pickled

    Examples
    --------
    >>> import pickle
    >>> with open("spots.pickle", "wb") as file:
    ...     pickle.dump(geogroup.samples.load("cholera").group.kmeans(3), file)
    >>> geogroup.read_pickle("spots.pickle").n_clusters
    3
    """
    with open(os.path.expanduser(path), "rb") as file:
        try:
            return MigratingUnpickler(file).load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(
                f"path={str(path)!r} is not a complete pickle file ({error}). Use a file that "
                "pickle.dump wrote."
            ) from error
