"""Results as text for a terminal."""

from ad_ray.inference.regression import describe_interval
from ad_ray.prediction.answers import AnswerRow, describe_input

_AGE_ORIGINS = {"given": "as given", "table": "from the table", "header": "from the DICOM header"}


def describe_answer(row: AnswerRow) -> str:
    """Put an answer on one line, followed by its notes and the paths of its evidence maps."""
    details = ", ".join(f"{name} {p:.2f}" for name, p in row["probabilities"].items())
    if "interval" in row:
        details = describe_interval(row["interval"], row["coverage"])
    text = f"{describe_input(row)}: {row['label']} ({details})"
    if decision := row["decision"]:
        side = "over" if decision["positive"] else "within"
        text += (
            f"; not {decision['control']}: {decision['probability']:.2f}, "
            f"{side} the threshold of {decision['threshold']:.2f}"
        )
    if row["plausible"]:
        text += f"; plausible: {', '.join(row['plausible'])}"
    if row["adjusted_for_age"]:
        text += f"; adjusted for age {round(row['age'], 1):g}, {_AGE_ORIGINS[row['age_from']]}"
    if row["level"] == "person" and row["calibrated_for"] == "slice":
        text += "; too few different slices for a whole person, so calibrated as one slice"
    return "\n  ".join([text, *row["notes"], *row.get("explanations", [])])
