"""The table of the cohort, and the flow from files found to subjects scored."""

from collections.abc import Iterator
from typing import Any, NamedTuple

_MOST_VALUES = 12  # Of sites or scanners. More are only counted.


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


class Step(NamedTuple):
    """A row of the flow. Those that take something away have a negative number."""

    step: str
    number: int
    unit: str


def cohort_table(metrics: dict[str, Any], audit: dict[str, Any]) -> Table | None:
    """Describe the subjects by the run's classes or, failing that, by the data's own."""
    if not (cohort := audit.get("cohort")):
        return None
    by_class, everyone = cohort["classes"], cohort["everyone"]
    names = metrics.get("classes") or audit["classes"]
    names = list(names if set(names) <= by_class.keys() else audit["classes"])
    names = names if len(names) > 1 and "target" not in metrics else []
    groups = [*(by_class[name] for name in names), everyone]
    rows = [
        ["People", *(f"{one['people']:,}" for one in groups)],
        ["Visits", *(f"{one['visits']:,}" for one in groups)],
        *_measure("age", "Age in years", groups),
        *_category("sex", groups),
        *_measure("mmse", "MMSE", groups),
        *_category("site", groups),
        *_category("scanner", groups),
    ]
    return Table(["Characteristic", *names, "All"], rows)


def _measure(key: str, title: str, groups: list[dict[str, Any]]) -> Iterator[list[str]]:
    if key not in groups[-1]:
        return
    found = [one.get(key) for one in groups]
    yield [f"{title}, mean (SD)", *(_mean(one) if one else "" for one in found)]
    yield [
        f"{title}, range",
        *(f"{one['min']:.3g}–{one['max']:.3g}" if one else "" for one in found),
    ]
    yield from _unknown(f"{title}, unknown", groups, [one["known"] if one else 0 for one in found])


def _mean(found: dict[str, Any]) -> str:
    return f"{found['mean']:.1f}" + ("" if found["sd"] is None else f" ({found['sd']:.1f})")


def _category(key: str, groups: list[dict[str, Any]]) -> Iterator[list[str]]:
    if key not in groups[-1]:
        return
    title, counts = key.capitalize(), [one.get(key, {}) for one in groups]
    if len(values := sorted({value for one in counts for value in one})) > _MOST_VALUES:
        yield [f"Number of {key}s", *(f"{len(one):,}" for one in counts)]
    else:
        for value in values:
            own = [one.get(value, 0) for one in counts]
            yield [f"{title}: {value}", *map(_share, own, groups)]
    yield from _unknown(f"{title} unknown", groups, [sum(one.values()) for one in counts])


def _unknown(title: str, groups: list[dict[str, Any]], known: list[int]) -> Iterator[list[str]]:
    if any(missing := [one["people"] - count for one, count in zip(groups, known, strict=True)]):
        yield [title, *map(_share, missing, groups)]


def _share(count: int, group: dict[str, Any]) -> str:
    return f"{count:,} ({count / group['people']:.0%})"


def flow_steps(metrics: dict[str, Any], audit: dict[str, Any]) -> list[Step]:
    """Within each unit, a total less the steps that follow it gives the next total."""
    if not (flow := audit.get("flow")):
        return []
    steps = [Step("Image files found", flow["files"], "files")]
    steps.append(Step("Scans in those files", flow["scans"], "scans"))
    steps += [Step(f"Left out, {why}", -count, "scans") for why, count in flow["left_out"].items()]
    if flow["copies"]:
        steps.append(Step("Augmented copies of other scans", -flow["copies"], "scans"))
    steps.append(Step("Scans used", flow["used"], "scans"))
    steps.append(Step("Slices of those scans", audit["images"], "slices"))
    steps.append(Step("People in those scans", audit["people"], "people"))
    return steps + list(_scored(metrics, audit["people"]))


def _scored(metrics: dict[str, Any], people: int) -> Iterator[Step]:
    if not (scores := metrics.get("subject")):
        overlap = metrics["overlap"]
        if untested := people - overlap["test_people"]:
            yield Step("People with no test image", -untested, "people")
        yield Step("People with test images", overlap["test_people"], "people")
        made = overlap["synthetic_test_rows"]
        step = "Test images" + f", of which {made:,} are synthetic" * bool(made)
        yield Step(step, metrics["slice"]["count"], "images")
        return
    if sweep := metrics.get("sweep"):
        yield Step("Set aside to choose among the trials", -sweep["ranking_people"], "people")
    yield Step("People scored", scores.get("people", scores["count"]), "people")
    if "people" in scores:
        yield Step("Visits scored", scores["count"], "visits")
