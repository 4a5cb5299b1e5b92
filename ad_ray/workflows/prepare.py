"""`prepare`: raw T1 scans to NIfTI files in template space, with a check of each one's quality."""

from collections.abc import Sequence
from contextlib import closing, nullcontext

from ad_ray.auditing.preparation import PreparedCache, needs_ray, prepare_scans
from ad_ray.auditing.quality import QUALITY_TABLE, write_quality
from ad_ray.data.labelling import LeftOut
from ad_ray.distributed.runtime import is_embedded, ray_session
from ad_ray.errors import UserError, name_some
from ad_ray.progress.reporter import Reporter
from ad_ray.report.quality import QualityRow, quality_headline
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.preparation.folder import REPORT, open_prepared_folder
from ad_ray.runs.preparation.listing import Volumes, find_volumes, require_exists
from ad_ray.runs.preparation.names import PREPARED, output_names
from ad_ray.runs.preparation.outputs import Outputs
from ad_ray.storage import write_csv


def run_preparation(paths: RunPaths, gpu: bool | None, reporter: Reporter) -> None:
    """Prepare every T1 scan whose files are not yet in the folder, and report on them all.

    If no scan could even be read, the report is written before the error is raised.
    """
    require_exists(paths.data)
    cache = PreparedCache(paths.open_cache().folder)
    with open_prepared_folder(paths.out, paths.data) as folder:
        found = find_volumes(paths.data, cache.folder)
        names = output_names([scan.path for scan in found.scans])
        folder.adopt(found.source, {names[scan.path]: scan.digest for scan in found.scans})
        write_csv(folder.path / "left-out.csv", LeftOut._fields, found.left_out)
        found.announce(reporter)
        rows = _prepare_missing(found, Outputs(folder, names, cache), paths.address, gpu, reporter)
        write_quality(folder.path, rows, REPORT, paths.command, found.left_out)
    _summarise(rows, paths, reporter)


def _prepare_missing(
    found: Volumes, outputs: Outputs, address: str | None, gpu: bool | None, reporter: Reporter
) -> list[QualityRow]:
    finished = outputs.finished(found.scans)
    if finished:
        reporter.say(f"Already finished: {len(finished):,} of {len(found.scans):,}.")
    if not (missing := [scan for scan in found.scans if scan.path not in finished]):
        return list(finished.values())
    uses_ray = needs_ray(found.scans, outputs.cache.folder) or not is_embedded(address)
    with (
        ray_session(address, outputs.folder.path / "logs") if uses_ray else nullcontext(),
        closing(prepare_scans(found.root, missing, outputs.cache.folder, reporter, gpu)) as scans,
    ):
        return [*finished.values(), *outputs.write(scans)]


def _summarise(rows: Sequence[QualityRow], paths: RunPaths, reporter: Reporter) -> None:
    refused = sorted(f"{row.path}: {row.reason}" for row in rows if row.reason)
    listing = "\n  " + name_some(refused, 5, separator="\n  ") if refused else ""
    if all(row.score is None for row in rows):
        raise UserError(f"No scan could be prepared:{listing}")
    reporter.say(quality_headline(rows) + listing)
    reporter.say(f"Report:  {paths.out / REPORT}\nQuality: {paths.out / QUALITY_TABLE}")
    if len(refused) < len(rows):
        reporter.say(f"Scans:   {paths.out / PREPARED}")
