"""Where a job reads, writes and runs."""

from dataclasses import dataclass
from pathlib import Path

from ad_ray.data.cache import Cache
from ad_ray.data.containers.unpack import unpack
from ad_ray.data.manifest import Source, read_source
from ad_ray.errors import UserError
from ad_ray.storage import Location, require_lasting


@dataclass(frozen=True)
class Places:
    data: Location | str  # Text for hf://.
    out: Location
    labels: Location | None = None
    cache: Location | None = None
    address: str | None = None
    weights: Path | None = None
    command: str = ""  # What would repeat the job, for its report.

    def read_source(self, needs_labels: bool = True) -> Source:
        if self.labels and self.labels.resolve() == (self.out / "manifest.csv").resolve():
            raise UserError(f"--labels {self.labels} would be overwritten; copy it out of --out.")
        root, own_table = unpack(self.data, self.open_cache().folder)
        return read_source(root, self.labels or own_table, needs_labels)

    def open_cache(self) -> Cache:
        require_lasting(*(("--cache", self.cache) if self.cache else ("--out", self.out)))
        # It holds the scans' pixels, so by default it stays with the run.
        return Cache((self.cache or self.out / "cache").absolute())
