"""The page of `compare`, and its result in a few sentences."""

from typing import Any

from ad_ray.recipes.schema import Protocol
from ad_ray.report.rendering import render


def render_comparison(comparison: dict[str, Any], command: str) -> str:
    """Render the page, given the content of comparison.json."""
    verdict = comparison_headline(comparison)
    return render("comparison.html", data=comparison, verdict=verdict, command=command)


def comparison_headline(comparison: dict[str, Any]) -> str:
    """Say how each run's AUC differs from the first's, given the content of comparison.json."""
    # Over all ages, a run can win by leaning on age.
    is_matched = any(row["score"] == "auc_age_matched" for row in comparison["scores"])
    key, title = ("auc_age_matched", "age-matched AUC") if is_matched else ("auc", "AUC")
    first, *others = (row for row in comparison["scores"] if row["score"] == key)
    leaking = {run["name"] for run in comparison["runs"] if run["protocol"] == Protocol.PAPER}
    who = "synthetic phantoms" if comparison["synthetic"] else "people"
    who = f"{comparison['people']:,} {who}"
    if comparison["count"] > comparison["people"]:
        who = f"{comparison['count']:,} visits of {who}"
    sentences = [
        f"On the {who} that the runs share, {first['run']} has an {title} of {first['value']:.2f}."
    ]
    for row in others:
        low, high = row["difference_low"], row["difference_high"]
        if leaking & {first["run"], row["run"]}:
            judgement = "not comparable, because of the paper's protocol"
        elif not comparison["has_enough_people"]:
            judgement = "too few people to tell a difference from noise"
        else:
            judgement = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
        sentences.append(
            f"{row['run']} has {row['value']:.2f}, a difference of {row['difference']:+.3f} "
            f"(paired interval {low:+.3f} to {high:+.3f}): {judgement}."
        )
    return " ".join(sentences)
