"""What a model was trained on, as its card says it. It names no subject and no folder."""

from typing import Any


def describe_training(card: dict[str, Any]) -> str:
    """Say in a few sentences what a card's model was trained on.

    Cards from before the key `training_data` say only how many subjects and slices were scored.
    """
    who = "synthetic phantoms" if card.get("synthetic") else "people"
    if not (data := card.get("training_data")):
        if "subject" not in card:
            return "Not recorded."
        return f"{card['slice']['count']:,} slices of {card['subject']['count']:,} {who}."
    classes = ", ".join(f"{count:,} {name}" for name, count in data["classes"].items())
    parts = [f"{data['slices']:,} slices of {data['people']:,} {who}: {classes}."]
    if ages := data["ages"]:
        parts.append(f"The middle 80% of them are {ages[0]} to {ages[1]} years old.")
    if data["sites"]:
        parts.append(f"Sites: {data['sites']:,}.")
    parts.append(f"The slices show {'the skull' if data['skull'] else 'no skull'}.")
    if data["studies"]:
        parts.append(f"Their IDs are those of {' and '.join(data['studies'])}.")
    return " ".join(parts)
