"""Find the T1 volumes in what the user named."""

from dataclasses import dataclass

from ad_ray.data.containers.unpack import unpack
from ad_ray.data.folders import list_files
from ad_ray.data.inventory import StoredScan, take_inventory
from ad_ray.data.labelling import LeftOut
from ad_ray.errors import UserError
from ad_ray.progress.reporter import Reporter
from ad_ray.storage import Location


@dataclass(frozen=True)
class Listing:
    """The scans to prepare, below `root`, and the files that are not to be."""

    source: str  # What the user named, as an absolute path or a URL.
    root: Location
    scans: list[StoredScan]
    left_out: list[LeftOut]

    def announce(self, reporter: Reporter) -> None:
        """Say how many scans were found, and how many files were not taken."""
        count, others = len(self.scans), len(self.left_out)
        rest = f" left-out.csv names {others:,} other file{'s' * (others > 1)}." * bool(others)
        reporter.say(f"Found {count:,} scan{'s' * (count > 1)}.{rest}")


def require_exists(data: Location | str) -> None:
    """Refuse a mistyped path before anything is written."""
    if not isinstance(data, str) and not data.exists():
        raise UserError(f"{data} does not exist. Give a T1 scan, or a folder or archive of them.")


def list_scans(data: Location | str, cache: Location) -> Listing:
    """List the T1 volumes in a file, a folder or an archive, which is unpacked into `cache`."""
    root = unpack(data, cache).root.absolute()
    root, paths = (root.parent, [root.name]) if root.is_file() else (root, list_files(root)[0])
    source = data if isinstance(data, str) else str(data.resolve())
    return Listing(source, root, take_inventory(root, paths), [])
