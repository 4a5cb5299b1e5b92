"""The command that a report shows."""

from pathlib import Path

from ad_ray.api.command_line import format_command


def test_a_call_is_written_as_it_would_be_typed():
    options = {
        "out": "my runs/a",
        "recipes": ["cnn32", "best"],
        "overrides": ("epochs=3",),
        "seed": 0,
        "gpu": False,
        "ids_coincide": True,
        "comparisons": False,
        "labels": None,
        "cache": "changes-no-result",
    }
    assert format_command(["run", Path("s3://bucket/scans")], options) == (
        "ad-ray run s3://bucket/scans --out 'my runs/a' --recipe cnn32 --recipe best "
        "--set epochs=3 --seed 0 --no-gpu --ids-coincide"
    )
