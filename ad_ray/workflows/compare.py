"""`compare`: paired differences between finished runs, without the scans or Ray."""

from collections.abc import Sequence

from ad_ray.progress.reporter import Reporter
from ad_ray.report.comparison import comparison_headline, render_comparison
from ad_ray.runs.comparison.differences import compare_runs
from ad_ray.runs.comparison.pairing import pair_runs
from ad_ray.runs.comparison.reading import read_runs
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import Location, write_bytes, write_csv, write_json


def run_comparison(
    paths: Sequence[Location], out: Location, command: str, reporter: Reporter
) -> None:
    """Compare each run in `paths` with the first, on the subjects that all of them scored."""
    runs = read_runs(paths)
    comparison = compare_runs(runs, pair_runs(runs))
    with open_run_folder(out) as folder:
        folder.claim({"command": "compare"})
        rows = comparison["scores"]
        write_csv(out / "comparison.csv", rows[0], ([*row.values()] for row in rows))
        write_json(out / "comparison.json", comparison)
        write_bytes(out / "report.html", render_comparison(comparison, command).encode())
    for line in (comparison_headline(comparison), *comparison["notes"]):
        reporter.say(line)
    reporter.say(f"Report: {folder.path / 'report.html'}")
