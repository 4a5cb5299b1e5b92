"""Find the T1 volumes in what the user named."""

from dataclasses import dataclass

from ad_ray.data.containers.unpack import unpack
from ad_ray.data.inventory import StoredScan
from ad_ray.data.labelling import LeftOut
from ad_ray.data.limits import PICTURE_SUFFIXES
from ad_ray.data.selection.stored import list_scans
from ad_ray.data.source import format_notes
from ad_ray.errors import UserError
from ad_ray.progress.reporter import Reporter
from ad_ray.storage import Location


@dataclass(frozen=True)
class Volumes:
    """The scans to prepare, below `root`, and the files that are not to be."""

    source: str  # What the user named, as an absolute path or a URL.
    root: Location
    scans: list[StoredScan]
    left_out: list[LeftOut]

    def announce(self, reporter: Reporter) -> None:
        """Say how many scans were found, how many files were not taken, and what was assumed."""
        count, others = len(self.scans), len(self.left_out)
        rest = f" left-out.csv names {others:,} other file{'s' * (others > 1)}." * bool(others)
        reporter.say(f"Found {count:,} scan{'s' * (count > 1)}.{rest}")
        for note in format_notes(self.scans):
            reporter.say(note)


def require_exists(data: Location | str) -> None:
    """Refuse a mistyped path before anything is written."""
    if not isinstance(data, str) and not data.exists():
        raise UserError(f"{data} does not exist. Give a T1 scan, or a folder or archive of them.")


def find_volumes(data: Location | str, cache: Location) -> Volumes:
    """List the T1 volumes in a file, a folder or an archive, which is unpacked into `cache`.

    A file that cannot be read is among them, so that quality.csv says what is wrong with it.
    """
    root = unpack(data, cache).root.absolute()
    scans, left_out = list_scans(root, cache, skims=True)
    slices = [scan for scan in scans if _is_one_slice(scan)]
    if len(slices) == len(scans):
        raise UserError(
            f"{data} holds only single slices, such as {slices[0].path}. `prepare` needs whole T1 "
            "scans; the other commands take slices as they are."
        )
    return Volumes(
        data if isinstance(data, str) else str(data.resolve()),
        root if root.is_dir() else root.parent,
        [scan for scan in scans if not _is_one_slice(scan)],
        [*left_out, *(LeftOut("file", scan.path, "being a single slice") for scan in slices)],
    )


def _is_one_slice(scan: StoredScan) -> bool:
    is_picture = scan.path.lower().endswith(PICTURE_SUFFIXES)
    return scan.slices == 1 and (is_picture or len(scan.shape) > 1)
