"""What an audit found, and what to do about each finding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

_NOTABLE_GAIN = 0.1  # Of the nearest neighbour's accuracy over the largest class's.
_AGAINST_A_SHORTCUT = {
    "image size": "The classes may come from different scanners or exports. Take every class from "
    "the same sources, and export all of them in the same way; resizing them now leaves traces.",
    "file size": "The classes may have been scanned or compressed differently. Export every class "
    "again from the original scans, with the same settings.",
    "age": "Age changes the brain too. Training adjusts for it where there are enough controls, "
    "but cannot make up for missing ages. Add people of those ages, or keep only the ages that "
    "every class has with --where, and quote a run's age-matched AUC.",
    "sex": "Heads differ by sex, most plainly in size. Recruit each class in the same proportions, "
    "or read a run's scores by sex.",
    "site": "Each site leaves traces of its scanner and protocol. Take every class from every "
    "site, or hold out whole sites with --splits, and read a run's scores by site.",
    "scanner": "Scanners differ in contrast, noise and distortion. Scan every class on each "
    "scanner, or keep to one scanner, and read a run's scores by scanner.",
}


class Finding(NamedTuple):
    text: str
    advice: str
    is_problem: bool = True


def findings(data: dict[str, Any]) -> list[Finding]:
    """Return the findings, given the content of audit.json."""
    checks = _subjects, _overlap, _neighbour, _duplicates, _copies, _shortcuts, _left_out
    return [finding for check in checks for finding in check(data)]


def _subjects(data: dict[str, Any]) -> Iterator[Finding]:
    if not data["people"]:
        yield Finding(
            "No split of these images is known to be safe.",
            "Write a CSV table with the columns path, label and subject, and run the audit again "
            "with --labels TABLE. Without it, training stops.",
        )


def _overlap(data: dict[str, Any]) -> Iterator[Finding]:
    if (overlap := data["overlap"]) and overlap["also_in_train"]:
        yield Finding(
            f"The data's own split leaks: {overlap['also_in_train']:,} of the "
            f"{overlap['test_people']:,} people in {overlap['folder']}/ are also in train/.",
            "Do not quote a score from that split. ad-ray run pools the folders and splits by "
            "person, so it needs no change. With another tool, split by the subject column of "
            "manifest.csv.",
        )


def _neighbour(data: dict[str, Any]) -> Iterator[Finding]:
    if not (neighbour := data["nearest_neighbour"]):
        return
    is_high = neighbour["accuracy"] - neighbour["baseline"] >= _NOTABLE_GAIN
    advice = "Nothing to change: looking up a similar image gains little on this split."
    if is_high:
        advice = (
            "A model that scores no higher on that split has shown nothing. Look at the pairs "
            "under “Train/test overlap”: if they show the same head, split by person, and give "
            "each person one name."
        )
    yield Finding(
        "Copying the label of the closest training image, which learns nothing, scores "
        f"{neighbour['accuracy']:.1%} on its own split; the largest class gives "
        f"{neighbour['baseline']:.1%}.",
        advice,
        is_high,
    )


def _duplicates(data: dict[str, Any]) -> Iterator[Finding]:
    repeats = data["duplicates"]
    if not (repeats["exact"] or repeats["near"]):
        yield Finding("There are no duplicates.", "Nothing to change.", is_problem=False)
        return
    yield Finding(
        f"Duplicates: {repeats['exact']:,} exact and {repeats['near']:,} near.",
        "Remove one image of each pair in duplicates.csv, or that picture counts twice. A person's "
        "own duplicates do no other harm in ad-ray, which keeps them in one fold.",
    )
    if pairs := repeats["across_people"]:
        yield Finding(
            f"Pairs of duplicates that are filed under two people: {pairs:,}.",
            "If the two are one person, give them one name in --labels; otherwise remove the "
            "misfiled image. Until then, training stops.",
        )
    if pairs := repeats["across_classes"]:
        yield Finding(
            f"Pairs of duplicates that are filed under two classes: {pairs:,}.",
            "One label of each pair is wrong. Look up the diagnosis, and remove the other image.",
        )


def _copies(data: dict[str, Any]) -> Iterator[Finding]:
    if copies := data["copies"]:
        yield Finding(
            f"Of {copies['images']:,} augmented copies beside the images, {copies['traced']:,} "
            "were traced to a person.",
            "ad-ray run needs no change: it trains on a copy only where it trains on its person. "
            "With another tool, do the same with manifest.csv, and never test on a copy.",
        )


def _shortcuts(data: dict[str, Any]) -> Iterator[Finding]:
    for clue, found in data["shortcuts"].items():
        unmatched, advice = _on_unmatched_ages(found), _AGAINST_A_SHORTCUT[clue]
        if found["is_shortcut"]:
            text = f"The label can be guessed from {clue}{_how_it_differs(found)}."
            yield Finding(
                f"{text} {unmatched}".strip(),
                f"{advice} Until then, an AUC of up to {found['auc']:.2f} for {found['class']} is "
                "no evidence that a model sees the disease.",
            )
        elif unmatched:
            yield Finding(unmatched, f"Age alone tells their class, flattering a score. {advice}")


def _on_unmatched_ages(found: dict[str, Any]) -> str:
    if not (unmatched := found.get("unmatched")):
        return ""
    return (
        f"{unmatched['count']:,} of the {unmatched['of']:,} people in {unmatched['class']} are "
        f"{unmatched['side']} than everyone in the other classes."
    )


def _how_it_differs(found: dict[str, Any]) -> str:
    if medians := found.get("medians"):
        own, others = medians
        return f": the median is {own:.0f} in {found['class']}, and {others:.0f} in the rest"
    if shares := found.get("shares"):
        return (
            f": it is {found['value']} for {shares[0]:.0%} of {found['class']}, and for "
            f"{shares[1]:.0%} of the rest"
        )
    return ""


def _left_out(data: dict[str, Any]) -> Iterator[Finding]:
    if count := data["left_out"]:
        yield Finding(
            f"Files, people or table rows left out: {count:,}.",
            "left-out.csv gives the reason for each. Correct those that you meant to include, "
            "and run the audit again.",
        )
