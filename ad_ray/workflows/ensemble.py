"""`ensemble`: combine finished runs from their out-of-fold logits, without the scans or Ray."""

from collections.abc import Sequence

from ad_ray.auditing.audit import AUDIT_FILES
from ad_ray.progress.reporter import Reporter
from ad_ray.report.headlines import headline
from ad_ray.report.pictures import Illustrations
from ad_ray.runs.outputs.files import save_run, write_report
from ad_ray.runs.outputs.finished import combine_runs, newest_of, read_finished_run
from ad_ray.runs.outputs.scoring import score_run
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import Location, write_bytes


def run_ensemble(
    paths: Sequence[Location],
    out: Location,
    command: str,
    reporter: Reporter,
    prevalence: tuple[float, ...] = (),
) -> None:
    """Write one model and report for the runs in `paths`, which must share their data and folds."""
    runs = [read_finished_run(path) for path in paths]
    combined = combine_runs(runs, reporter)
    with open_run_folder(out) as folder:
        folder.claim({"models": [run.bundle.id for run in runs]})
        for name in AUDIT_FILES:
            write_bytes(out / name, (newest_of(runs).path / name).read_bytes())
        scores = score_run(combined)
        content = save_run(folder.path, combined, scores)
        write_report(folder.path, content, Illustrations(), command, prevalence=prevalence)
        reporter.say(headline(scores.metrics))
    reporter.say(f"Report: {folder.path / 'report.html'}\nModel:  {folder.path / 'model'}")
