"""The disk cache of compiled kernels, which can be queried without importing numba.

An entry is a directory, named after a kernel and a hash of its source, its argument types and the
versions of Python and numba. It has a file of machine code for each processor. Files are replaced
atomically and have a checksum, so a concurrent or killed writer, or a corrupt or unwritable file,
only costs a recompilation.
"""

import functools
import hashlib
import importlib.util
import os
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_ALGORITHMS_DIRECTORY = Path(__file__).parents[1]
_MACHINE_CODE_SUFFIX = ".bin"
_REQUEST_NAME = "requested"
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class CacheEntry:
    """An entry in each cache directory. It is read from any, and written to the first writable."""

    def __init__(self, name: str, key: str) -> None:
        digest = _compute_digest(key, sys.implementation.cache_tag, _read_numba_version())
        self.paths = [directory / f"{name}-{digest}" for directory in list_cache_directories()]
        self.is_requested = self.has_file(_REQUEST_NAME)

    def has_file(self, name: str) -> bool:
        return any(os.path.exists(path / name) for path in self.paths)

    def has_machine_code(self) -> bool:
        return any(any(path.glob(f"*{_MACHINE_CODE_SUFFIX}")) for path in self.paths)

    def read_machine_code(self, target: str) -> bytes | None:
        """Return the payload for ``target``, or None if it is absent or corrupt."""
        for path in self.paths:
            with suppress(OSError):
                content = (path / _get_file_name(target)).read_bytes()
                checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
                if checksum == _compute_checksum(target, payload):
                    return payload
        return None

    def write_machine_code(self, target: str, payload: bytes) -> None:
        self.write_file(_get_file_name(target), _compute_checksum(target, payload) + payload)

    def write_request(self) -> None:
        self.write_file(_REQUEST_NAME)

    def write_file(self, name: str, content: bytes = b"") -> Path | None:
        """Write the file atomically. Return its path, or None if no directory is writable."""
        for path in self.paths:
            temporary_path = path / f"{uuid.uuid4().hex}.tmp"
            with suppress(OSError):
                path.mkdir(parents=True, exist_ok=True)
                try:
                    temporary_path.write_bytes(content)
                    return temporary_path.replace(path / name)
                finally:
                    temporary_path.unlink(missing_ok=True)
        return None


def list_cache_directories() -> list[Path]:
    """Return the directory in NUMBA_CACHE_DIR or else those of the package and of the user."""
    if directory := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(directory, "geogroup")]
    user_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_ALGORITHMS_DIRECTORY / "__pycache__" / "kernels", Path(user_directory, "geogroup")]


def find_kernel_entry(function: Callable[..., Any], signature: Any) -> CacheEntry:
    """Return the entry of the kernel ``function`` for the argument types ``signature``."""
    source_digest = compute_source_digest(Path(function.__code__.co_filename))
    return CacheEntry(function.__name__, f"{source_digest} {signature!r}")


def find_package_entry() -> CacheEntry:
    """Return an entry for files that are valid until any kernel changes."""
    paths = sorted(_ALGORITHMS_DIRECTORY.rglob("*.py"))
    return CacheEntry("package", _compute_digest(*map(compute_source_digest, paths)))


@functools.cache
def compute_source_digest(path: Path, root: Path = _ALGORITHMS_DIRECTORY) -> str:
    """Return a hash of a module, and of all modules under ``root`` that it depends on."""
    source = path.read_text("utf-8")
    dependencies = []
    for package, name in re.findall(r"from geogroup\.algorithms\.([\w.]+) import (\w*)", source):
        stem = root / package.replace(".", "/")
        dependencies.append(stem / f"{name}.py" if stem.is_dir() else stem.with_suffix(".py"))
    return _compute_digest(source, *(compute_source_digest(path, root) for path in dependencies))


@functools.cache
def _read_numba_version() -> str:
    """Return the text of numba's version module. ``importlib.metadata`` is slow to import."""
    specification: Any = importlib.util.find_spec("numba")
    return Path(specification.origin).with_name("_version.py").read_text("utf-8")


def _compute_digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def _compute_checksum(target: str, payload: bytes) -> bytes:
    return hashlib.sha256(target.encode() + payload).digest()


def _get_file_name(target: str) -> str:
    return _compute_digest(target) + _MACHINE_CODE_SUFFIX
