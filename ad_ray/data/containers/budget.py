"""How far packed data may expand."""

import shutil
from pathlib import Path

from ad_ray.errors import UserError

MAX_BYTES = 100 * 2**30
MAX_RATIO = 200  # Skull-stripped volumes shrink by a factor of tens, and bombs of thousands.
ANY_RATIO_BYTES = 128 * 2**20


class Budget:
    """Counts the bytes to be unpacked before each write, so none past a limit reach the disk."""

    def __init__(
        self, source: object, packed_bytes: int, folder: Path, writes: bool = True
    ) -> None:
        self._source, self._packed_bytes, self._folder = source, packed_bytes, folder
        self._free = shutil.disk_usage(folder).free if writes else MAX_BYTES
        self._spent = 0

    def spend(self, size: int) -> None:
        """Count `size` more bytes, and refuse if the total is past a limit."""
        self._spent += size
        self.require_room(self._spent)

    def require_room(self, size: int) -> None:
        """Refuse if a total of `size` bytes is past a limit."""
        if size > MAX_BYTES:
            raise UserError(f"{self._source} expands past the limit of {MAX_BYTES >> 30} GiB.")
        if size > max(ANY_RATIO_BYTES, MAX_RATIO * self._packed_bytes):
            raise UserError(
                f"{self._source} expands past the limit of {MAX_RATIO} times its size. "
                "If you trust it, unpack it yourself and give the folder."
            )
        if size > self._free:
            raise UserError(
                f"{self._source} expands past the {self._free >> 20:,} MiB of free disk space "
                f"in {self._folder.parent.parent}. Make room there."
            )
