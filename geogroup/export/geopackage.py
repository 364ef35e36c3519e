"""Write layers to a GeoPackage atomically.

GDAL writes only to a temporary file, because it silently replaces a file that it cannot open. The
staged file is then linked to the target path, or is merged into the target in one transaction.
"""

import os
import shutil
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pandas as pd

from geogroup.errors import emit_warning
from geogroup.export.bulk.loader import open_temporary_database
from geogroup.export.merge import check_target, merge_layers
from geogroup.export.qml import build_qml
from geogroup.export.staging import ExportLayer, create_empty_layers, fill_layers, scan_layer
from geogroup.export.styles import Style, store_styles
from geogroup.export.summary import PartitionedLayer

# ArcGIS Desktop reads up to 1.2, and no layer needs a later version.
_NEW_FILE_VERSION = "1.2"


def write_geopackage(
    path: Path, layers: Mapping[str, pd.DataFrame | PartitionedLayer], overwrite: bool
) -> None:
    """Add the layers to the file at ``path``, which is created if it does not exist."""
    try:
        version = check_target(path, list(layers), overwrite) if _has_content(path) else None
        scanned = [_scan_source(name, layer) for name, layer in layers.items()]
        styles = {
            layer.name: Style(layer.schema.geometry_field, build_qml(layer)) for layer in scanned
        }
        # pyogrio misreads some directory names, such as those with a "!", so it writes to a
        # temporary directory. A failed cleanup must not report a finished write as failed.
        with tempfile.TemporaryDirectory(
            prefix=".geogroup-", ignore_cleanup_errors=True
        ) as directory:
            staged_path = Path(directory) / "layers.gpkg"
            create_empty_layers(staged_path, scanned, version or _NEW_FILE_VERSION)
            with closing(open_temporary_database(staged_path)) as database, database:
                store_styles(database, styles)
            if version is None:
                with _copy_to_sibling(staged_path, path) as sibling_path:
                    fill_layers(sibling_path, scanned)
                    if not _publish_file(sibling_path, path):
                        merge_layers(path, sibling_path, styles, overwrite)
            else:
                fill_layers(staged_path, scanned)
                merge_layers(path, staged_path, styles, overwrite)
    except (sqlite3.Error, OSError) as error:
        remedy = "Check the free disk space and permissions, also of the temporary directory"
        if "locked" in str(error):
            remedy = "Wait for the program that holds the lock, or close the file in that program"
        message = f"Could not write {path}: {error}. Nothing has changed. {remedy}."
        error_type = type(error) if isinstance(error, OSError) else OSError
        raise error_type(message) from error


def _scan_source(name: str, source: pd.DataFrame | PartitionedLayer) -> ExportLayer:
    """Scan a frame or a partitioned layer, and warn about its renamed columns."""
    is_partitioned = isinstance(source, PartitionedLayer)
    layer = scan_layer(name, source if is_partitioned else PartitionedLayer.from_frame(source))
    # Warn before the commit, because a filter can turn the warning into an error.
    if renamed := layer.schema.renamed:
        changes = ", ".join(f"{old!r} as {new!r}" for new, old in renamed.items())
        emit_warning(
            f"The layer {name!r} stores {changes}, because a GeoPackage ignores case in column "
            "names, and GeoPandas reads the active geometry as 'geometry'."
        )
    return layer


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


@contextmanager
def _copy_to_sibling(staged_path: Path, path: Path) -> Iterator[Path]:
    """Copy the staged file to a temporary name in the directory of ``path``, within the context."""
    # A file inherits the directory's group and ACL only if it is created in that directory.
    temporary_path = path.with_name(f".geogroup-{uuid.uuid4().hex}")
    try:
        with staged_path.open("rb") as source, temporary_path.open("xb") as target:
            _copy_permissions(path, temporary_path)
            shutil.copyfileobj(source, target)
        yield temporary_path
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _publish_file(temporary_path: Path, path: Path) -> bool:
    """Create ``path`` from its sibling atomically. Return False if another writer created it."""
    with temporary_path.open("r+b") as file:
        os.fsync(file.fileno())
    if _has_content(path):
        return False
    # SQLite would replay the journal of a deleted file of this name into the new file.
    for suffix in ("-wal", "-shm", "-journal"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    try:
        os.link(temporary_path, path)  # unlike a rename, this never replaces a file
    except OSError:
        if _has_content(path):
            return False
        os.replace(temporary_path, path)  # an empty file, or a file system without links
    return True


def _copy_permissions(path: Path, temporary_path: Path) -> None:
    """Keep the mode, ACL and group of an empty file at ``path``, as ``mkstemp`` creates."""
    with suppress(OSError):
        shutil.copystat(path, temporary_path)
        if group_id := path.stat().st_gid:
            shutil.chown(temporary_path, group=group_id)
