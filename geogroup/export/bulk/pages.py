"""The pages of an SQLite database file that no connection has open."""

import struct
import threading
from typing import Any, BinaryIO

import numpy as np

from geogroup.algorithms.arrays.types import IntArray

# SQLite locks the bytes at this offset, and stores nothing in their page.
_LOCK_BYTE_OFFSET = 2**30
_PAGE_COUNT_OFFSET = 28


class PageFile:
    """Appends pages to a UTF-8 database without auto-vacuum. The methods are thread-safe."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        page_size, reserved_size = struct.unpack_from(">H2xB", file.read(100), 16)
        self._page_size: int = 65_536 if page_size == 1 else page_size
        self.usable_size: int = self._page_size - reserved_size
        self._file = file
        self._page_count = file.seek(0, 2) // self._page_size
        self._lock = threading.Lock()

    def allocate_pages(self, count: int) -> IntArray:
        """Return the numbers of ``count`` new pages, which the caller must write."""
        lock_page = _LOCK_BYTE_OFFSET // self._page_size + 1
        with self._lock:
            numbers = np.arange(count) + self._page_count + 1
            if self._page_count < lock_page:
                numbers += numbers >= lock_page
            self._page_count = int(numbers[-1])
        return numbers

    def write_pages(self, numbers: IntArray, data: Any) -> None:
        """Write the pages with ``numbers``. ``data`` has ``usable_size`` bytes for each."""
        pages = data[: len(numbers) * self.usable_size].reshape(-1, self.usable_size)
        if self.usable_size < self._page_size:
            pages = np.pad(pages, [(0, 0), (0, self._page_size - self.usable_size)])
        gaps = (np.flatnonzero(np.diff(numbers) != 1) + 1).tolist()
        with self._lock:
            for start, stop in zip([0, *gaps], [*gaps, len(numbers)], strict=True):
                self._file.seek((int(numbers[start]) - 1) * self._page_size)
                self._file.write(pages[start:stop].data)

    def write_page_count(self) -> None:
        """Update the database's header, after the last page is allocated."""
        with self._lock:
            self._file.seek(_PAGE_COUNT_OFFSET)
            self._file.write(struct.pack(">I", self._page_count))
