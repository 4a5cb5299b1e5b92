"""What a result means, in a few plain sentences."""

from typing import Any

from ad_ray.inference.predictor import MOST_FOREIGN_SHARE
from ad_ray.report.findings import findings

_NOTABLE_SHARE = 0.01


def headline(metrics: dict[str, Any]) -> str:
    """Sum a result up in a few sentences, given the content of metrics.json."""
    if "sweep" in metrics:
        return f"{_on_a_sweep(metrics['sweep'])} {_on_unseen_subjects(metrics)}"
    return _on_unseen_subjects(metrics) if "subject" in metrics else _on_a_papers_split(metrics)


def _on_a_sweep(sweep: dict[str, Any]) -> str:
    winner = sweep["trials"][sweep["winner"]]
    gain, low, high = (winner[f"balanced_accuracy_gain{end}"] for end in ("", "_low", "_high"))
    ranked = f"Of {len(sweep['trials'])} trials, '{sweep['names'][sweep['winner']]}' ranks first"
    ranked += f" on {sweep['ranking_people']:,} people set aside for the choice"
    if not sweep["winner"]:
        return f"{ranked}: no change to the recipe is shown to be better than noise."
    text = f"{ranked}. On the others its balanced accuracy is {winner['balanced_accuracy']:.1%}"
    if not sweep["has_enough_people"]:
        return f"{text}, but there are too few people to tell a gain from noise."
    if gain is None:
        return f"{text}; the trial with no strategy failed, so there is no comparison."
    judgement = "better than noise" if low > 0 else "worse" if high < 0 else "no better than noise"
    return (
        f"{text}, {100 * gain:+.1f} points against none (paired interval {100 * low:+.1f} to "
        f"{100 * high:+.1f}): {judgement}."
    )


def _on_unseen_subjects(metrics: dict[str, Any]) -> str:
    subjects, baseline = metrics["subject"], metrics["baseline"]
    low, high = subjects["intervals"]["auc"]
    judgement = "better than chance" if low > 0.5 else "not shown to be better than chance"
    if metrics.get("foreign_share", 0) > MOST_FOREIGN_SHARE:
        judgement = "not to be relied on"
    who = "synthetic phantoms" if metrics["synthetic"] else "people"
    if metrics["protocol"] != "external":
        who += " that the models never saw"
    elif metrics["overlap_checked_by"]:
        who += " with no match in the training data"
    else:
        who += " that the model may have trained on"
    return (
        f"On {subjects['count']:,} {who}, the AUC "
        f"({metrics['auc_of']}) is {subjects['auc']:.2f}, with a "
        f"{metrics['intervals']['confidence']:.0%} interval of {low:.2f}–{high:.2f}: {judgement}. "
        f"Accuracy is {subjects['accuracy']:.0%}; always answering {baseline['class']} "
        f"gives {baseline['subject']['accuracy']:.0%}.{_beside_the_best_member(metrics)}"
        f"{_on_foreign_slices(metrics)}"
    )


def _on_foreign_slices(metrics: dict[str, Any]) -> str:
    if (share := metrics.get("foreign_share", 0)) < _NOTABLE_SHARE:
        return ""
    return (
        f" {share:.0%} of the slices are unlike those that the model was trained on. They are "
        "scored here, but predict would refuse them."
    )


def _beside_the_best_member(metrics: dict[str, Any]) -> str:
    if not (best := metrics.get("ensemble", {}).get("best_member")):
        return ""
    low, high = best["interval"]
    if low == high == 0:
        return f" The best member, {best['name']}, scores the same alone."
    judgement = "better" if low > 0 else "worse" if high < 0 else "not shown to be better"
    return (
        f" The best member, {best['name']}, has an AUC of "
        f"{metrics['members'][best['name']]['subject']['auc']:.2f} alone; the ensemble is "
        f"{judgement} ({best['auc_gain']:+.3f}, interval {low:+.3f} to {high:+.3f})."
    )


def _on_a_papers_split(metrics: dict[str, Any]) -> str:
    tested = metrics["slice"]
    text = f"Accuracy on {tested['count']:,} test images is {tested['accuracy']:.1%}"
    if real := metrics.get("real_slice"):
        text += f", and {real['accuracy']:.1%} on the {real['count']:,} that are not synthetic"
    if metrics["shuffled"]:
        text += ", with the diagnoses shuffled between people"
    elif metrics["claim"]:
        text += f"; the paper claims {metrics['claim']:.2%}"
    return f"{text}. {metrics['warning']}"


def audit_size(data: dict[str, Any]) -> str:
    """Say how many images and subjects there are, given the content of audit.json."""
    subjects = f"{data['people']:,} people" if data["people"] else "people who cannot be told apart"
    return f"{data['images']:,} images of {subjects}."


def audit_headline(data: dict[str, Any]) -> str:
    """Sum an audit up in a few sentences, given the content of audit.json."""
    return " ".join([audit_size(data), *(finding.text for finding in findings(data))])
