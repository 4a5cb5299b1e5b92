"""Write each prepared scan's NIfTI files, unless an earlier command has."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, replace

import joblib

from ad_ray.auditing.preparation import PreparedCache
from ad_ray.auditing.quality import quality_row
from ad_ray.data.inventory import StoredScan
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.report.quality import QualityRow
from ad_ray.runs.preparation.folder import PreparedFolder
from ad_ray.runs.preparation.names import files_named
from ad_ray.storage import for_each, write_bytes

_RECEIPT = "receipt"
_MOST_THREADS = 8  # Each holds a scan while it compresses it.


@dataclass(frozen=True)
class Outputs:
    """The files of the scans, by their paths. The cache keeps a receipt for what was written."""

    folder: PreparedFolder
    names: Mapping[str, str]
    cache: PreparedCache

    def finished(self, scans: Sequence[StoredScan]) -> dict[str, QualityRow]:
        """Return, by path, the rows of the scans whose files are already there and undamaged."""
        at = {self.folder.path / files_named(self.names[scan.path])[0]: scan for scan in scans}
        rows = for_each(list(at), lambda place: self._finished(at[place]))
        return {row.path: row for row in rows if row}

    def write(
        self, results: Iterable[tuple[StoredScan, PreparedScan | str]]
    ) -> Iterator[QualityRow]:
        """Write the files of each scan as it arrives, several at a time, and yield its row."""
        threads = min(_MOST_THREADS, joblib.cpu_count())
        writing: set[Future[QualityRow]] = set()
        with ThreadPoolExecutor(threads) as pool:
            for scan, prepared in results:
                writing.add(pool.submit(self._write, scan, prepared))
                # It waits only if all threads are busy, so that scans do not pile up in memory.
                timeout = None if len(writing) > threads else 0
                done, writing = wait(writing, timeout, FIRST_COMPLETED)
                yield from (future.result() for future in done)
            yield from (future.result() for future in writing)

    def _write(self, scan: StoredScan, prepared: PreparedScan | str) -> QualityRow:
        row, name, checksums = quality_row(scan.path, prepared), self.names[scan.path], []
        if isinstance(prepared, str):  # The next attempt may succeed, so there is no receipt.
            self.folder.remove(name)
            return row
        if prepared.refusal:  # Whoever trains on the folder must not get this scan.
            self.folder.remove(name)
        else:
            for file, content in zip(files_named(name), prepared.nifti_files(), strict=True):
                write_bytes(self.folder.path / file, content)
                checksums.append(_checksum(content))
        fields = asdict(row) | {"path": "", "preview": base64.b64encode(row.preview).decode()}
        self.cache.write(scan, json.dumps([fields, checksums]).encode(), _RECEIPT)
        return self._with_files(row)

    def _finished(self, scan: StoredScan) -> QualityRow | None:
        if scan.problem or (receipt := self.cache.read(scan, _RECEIPT)) is None:
            return None
        fields, checksums = json.loads(receipt)
        files = (self.folder.path / file for file in files_named(self.names[scan.path]))
        if [_checksum(file.read_bytes()) for file in files if file.is_file()] != checksums:
            return None
        fields |= {"path": scan.path, "preview": base64.b64decode(fields["preview"])}
        return self._with_files(QualityRow(**fields))

    def _with_files(self, row: QualityRow) -> QualityRow:
        prepared, mask = ("", "") if row.reason else files_named(self.names[row.path])
        return replace(row, prepared=prepared, mask=mask)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
