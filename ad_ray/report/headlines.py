"""What a result means, in a few plain sentences."""

from typing import Any

from ad_ray.evaluation.beside_age import MATCHED
from ad_ray.evaluation.subgroups import AGED_60_OR_MORE, AGED_80_OR_MORE, EVERYONE, UNDER_70
from ad_ray.inference.predictor import MOST_FOREIGN_SHARE
from ad_ray.report.findings import findings
from ad_ray.report.wording import count_scored, listing, on_adjustment

_NOTABLE_SHARE = 0.01


def headline(metrics: dict[str, Any]) -> str:
    """Sum a result up in a few sentences, given the content of metrics.json."""
    if "sweep" in metrics:
        parts = _on_a_sweep(metrics["sweep"]), _on_unseen_subjects(metrics)
        return " ".join(reversed(parts) if "age" in metrics else parts)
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


def describe_scored(metrics: dict[str, Any]) -> str:
    """Say how many were scored, and how they relate to the training data."""
    who = count_scored(
        metrics["subject"], "synthetic phantoms" if metrics["synthetic"] else "people"
    )
    if metrics["protocol"] != "external":
        who += " that the models never saw"
    elif metrics["overlap_checked_by"]:
        who += " with no match in the training data"
    else:
        who += " that the model may have trained on"
    return who


def _on_unseen_subjects(metrics: dict[str, Any]) -> str:
    who, subjects, baseline = describe_scored(metrics), metrics["subject"], metrics["baseline"]
    aucs = metrics.get("age", {}).get("auc", {})
    # A few known ages say little of the whole cohort.
    if aucs and aucs[EVERYONE]["count"] >= metrics["age"]["unknown"]:
        text = f"On {who}, {_apart_from_age(metrics)} {_with_age(metrics)}"
    else:
        auc = _judge(metrics, subjects["auc"], subjects["intervals"]["auc"])
        text = f"On {who}, the AUC ({metrics['auc_of']}) is {auc}."
    if "age" in metrics:
        text += f" {on_adjustment(metrics)}{_on_false_alarms(metrics)}"
    return (
        f"{text} Accuracy is {subjects['accuracy']:.0%}; always answering {baseline['class']} "
        f"gives {baseline['subject']['accuracy']:.0%}.{_beside_the_best_member(metrics)}"
        f"{_on_repeats(metrics)}{on_foreign_slices(metrics)}"
    )


def _on_repeats(metrics: dict[str, Any]) -> str:
    if not (repeats := metrics.get("repeats")):
        return ""
    name, scores = "AUC", repeats["scores"]["auc"]
    if "auc_age_matched" in repeats["scores"]:
        name, scores = "age-matched AUC", repeats["scores"]["auc_age_matched"]
    low, high = scores["interval"]
    return (
        f" Those figures are the first repeat's. Over {repeats['count']} repeats with other folds, "
        f"the mean {name} is {scores['mean']:.2f} ({low:.2f}–{high:.2f}), with a standard "
        f"deviation between repeats of {scores['sd']:.3f}."
    )


def _judge(metrics: dict[str, Any], auc: float, interval: list[float], if_better: str = "") -> str:
    low, high = interval
    judgement = "not shown to be better than chance"
    if metrics.get("foreign_share", 0) > MOST_FOREIGN_SHARE:
        judgement = "not to be relied on"
    elif low > 0.5:
        judgement = f"better than chance{if_better}"
    confidence = metrics["intervals"]["confidence"]
    return f"{auc:.2f}, with a {confidence:.0%} interval of {low:.2f}–{high:.2f}: {judgement}"


def _apart_from_age(metrics: dict[str, Any]) -> str:
    age = metrics["age"]
    if not ((matched := age["auc"].get(MATCHED)) and matched["model"]["interval"]):
        return (
            f"too few are within {age['within_years']} years of someone in another class to tell "
            "the disease from age."
        )
    model, alone = matched["model"], matched["age_alone"]
    beside = "and better" if alone["gain_interval"][0] > 0 else "but not shown to be better"
    beside = f", {beside} than age alone ({alone['auc']:.2f})"
    return (
        f"the age-matched AUC ({metrics['auc_of']}, in pairs within {age['within_years']} years) "
        f"is {_judge(metrics, model['auc'], model['interval'], beside)}."
    )


def _with_age(metrics: dict[str, Any]) -> str:
    aucs = metrics["age"]["auc"]
    everyone, older = aucs[EVERYONE], aucs.get(AGED_60_OR_MORE)
    ages = "known ages" if metrics["age"]["unknown"] else "ages"
    text = (
        f"Over all {ages} the AUC is {everyone['model']['auc']:.2f}, where age alone gives "
        f"{everyone['age_alone']['auc']:.2f}"
    )
    if older and older["count"] < everyone["count"]:
        text += f". Among those aged 60 or more, the AUC is {older['model']['auc']:.2f}"
    return f"{text}."


def _on_false_alarms(metrics: dict[str, Any]) -> str:
    bands = metrics["age"].get("false_alarms", {})
    counts = [
        f"{found['model']['flagged']:,} of {found['count']:,} {ages}"
        for name, ages in ((AGED_80_OR_MORE, "aged 80 or more"), (UNDER_70, "under 70"))
        if (found := bands.get(name))
    ]
    healthy = "healthy people's visits" if "people" in metrics["subject"] else "healthy people"
    return f" Among {healthy}, it flags {listing(counts)}." if counts else ""


def on_foreign_slices(metrics: dict[str, Any]) -> str:
    """Warn of slices that the input check refuses, in sentences that follow others."""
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
