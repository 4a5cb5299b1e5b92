"""Where a job reads, writes and runs."""

from dataclasses import dataclass, field
from pathlib import Path

from ad_ray.data.containers.unpack import unpack
from ad_ray.data.criteria import Criteria
from ad_ray.data.source import Source, read_source
from ad_ray.data.tables.splits import Splits
from ad_ray.errors import UserError
from ad_ray.preprocessing.cache import Cache
from ad_ray.runs.run_folder import RunFolder
from ad_ray.storage import Location, require_lasting

_OWN_TABLES = ("manifest.csv", "subjects.csv", "predictions.csv", "left-out.csv", "trained-on.csv")


@dataclass(frozen=True)
class RunPaths:
    """A command's options that name places, already resolved."""

    data: Location | str  # Text for hf://.
    out: Location
    labels: Location | None = None
    cache: Location | None = None
    address: str | None = None
    weights: Path | None = None
    command: str = ""  # What would repeat the job, for its report.
    criteria: Criteria = field(default_factory=Criteria)  # Which of the scans to use.

    def require_kept(self, option: str, table: Location | None) -> None:
        """Refuse a table that the command would overwrite, such as an edited manifest.csv."""
        if table and table.resolve() in [(self.out / name).resolve() for name in _OWN_TABLES]:
            raise UserError(f"{option} {table} would be overwritten; copy it out of --out.")

    def read_source(
        self, needs_labels: bool = True, splits: Splits | None = None, target: str | None = None
    ) -> Source:
        """List the scans and their labels, first unpacking an archive or a download."""
        self.require_kept("--labels", self.labels)
        self.require_kept(
            "--exclude", self.criteria.exclude.file if self.criteria.exclude else None
        )
        root, own_table = unpack(self.data, cache := self.open_cache().folder)
        names = {*(splits.fold_of if splits else ()), *RunFolder(self.out).earlier_subjects()}
        return read_source(
            root, self.labels or own_table, needs_labels, cache, names, target, self.criteria.apply
        )

    def open_cache(self) -> Cache:
        """Return the cache of preprocessed images."""
        require_lasting(*(("--cache", self.cache) if self.cache else ("--out", self.out)))
        # It holds the scans' pixels, so by default it stays with the run.
        return Cache((self.cache or self.out / "cache").absolute())
