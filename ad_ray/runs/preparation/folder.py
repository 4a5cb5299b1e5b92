"""The `--out` folder of `prepare`, which mirrors one set of scans."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ad_ray.auditing.quality import QUALITY_TABLE
from ad_ray.data.folders import PREPARED_RECORD
from ad_ray.errors import UserError, name_some
from ad_ray.report.quality import PREVIEWS
from ad_ray.runs.preparation.names import MASKS, PREPARED, files_named, is_safe
from ad_ray.runs.run_folder import RunFolder, open_run_folder
from ad_ray.storage import Location, for_each, require_format, write_json

FORMAT_VERSION = 1
REPORT = "report.html"
_SETTINGS = {"command": "prepare"}
_OUTPUTS = (PREPARED, MASKS, PREVIEWS, QUALITY_TABLE, REPORT, "left-out.csv")


@dataclass(frozen=True)
class PreparedFolder:
    """Its record lists the scans that it was made from, by the names of their outputs."""

    run_folder: RunFolder

    @property
    def path(self) -> Location:
        return self.run_folder.path

    def adopt(self, source: str, digests: Mapping[str, str]) -> None:
        """Record these scans' digests by name, and remove the outputs of any that have gone.

        Refuses another `source` that lacks some of the recorded scans, whose outputs would be lost.
        """
        earlier_source, earlier = self._read_record()
        if source != earlier_source and not {*earlier.values()} <= {*digests.values()}:
            raise UserError(
                f"{self.path} holds the prepared scans of {earlier_source}; choose another --out."
            )
        self.run_folder.claim(_SETTINGS)
        if digests != earlier:  # They would describe other scans, should this command not finish.
            for name in (REPORT, QUALITY_TABLE):
                (self.path / name).unlink(missing_ok=True)
        self.remove(*(name for name, digest in earlier.items() if digests.get(name) != digest))
        self._write_record(source, digests)

    def remove(self, *names: str) -> None:
        """Delete the outputs with these names, where there are any."""
        files = [self.path / file for name in filter(is_safe, names) for file in files_named(name)]
        for_each(files, lambda file: file.unlink(missing_ok=True))

    def _read_record(self) -> tuple[str, dict[str, str]]:
        record = self.path / PREPARED_RECORD
        try:
            content = json.loads(record.read_bytes())
            require_format(record, content, FORMAT_VERSION)
            return content["source"], dict(content["scans"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{record} is damaged; choose another --out.") from error

    def _write_record(self, source: str, digests: Mapping[str, str]) -> None:
        record = {"format_version": FORMAT_VERSION, "source": source, "scans": dict(digests)}
        write_json(self.path / PREPARED_RECORD, record)


@contextmanager
def open_prepared_folder(path: Location, scans: Location | str) -> Iterator[PreparedFolder]:
    """Create or open the folder, locked for the block. One with other results is refused."""
    _require_apart(path, scans)
    _require_ours(RunFolder(path))
    with open_run_folder(path) as run_folder:
        _require_ours(run_folder)  # Another command may have finished in between.
        folder = PreparedFolder(run_folder)
        # Before the scans are listed, since the record is what hides this folder from a listing.
        if not (folder.path / PREPARED_RECORD).is_file():
            folder._write_record("", {})
        yield folder


def _require_ours(folder: RunFolder) -> None:
    if folder.record.is_file() and folder.settings:
        folder.require_same(_SETTINGS)
    elif found := [name for name in _OUTPUTS if (folder.path / name).exists()]:
        raise UserError(
            f"--out {folder.path} already holds {name_some(found)}, which `prepare` did not write "
            "and would replace. Choose another folder."
        )


def _require_apart(out: Location, scans: Location | str) -> None:
    if isinstance(scans, str):  # On the hub.
        return
    inside, outside = (f"{place.resolve()}/" for place in (scans, out))
    if inside == outside:
        raise UserError("--out is the folder of the scans. Choose another; it may be inside it.")
    if inside.startswith(tuple(f"{outside}{name}/" for name in (PREPARED, MASKS))):
        raise UserError(f"{scans} would be overwritten; choose another --out.")
